// SPDX-License-Identifier: GPL-2.0

//! The table of the rules that are in force.

mod devices;

pub use devices::{Adapter, Named};

use crate::{cell::LockedRcuCell, id::Id};
use core::cell::OnceCell;
use devices::{LocalPort, NamedCell};
use kernel::{
    prelude::*,
    str::CString,
    sync::{
        atomic::{Atomic, Relaxed},
        rcu, Arc,
    },
};
use logic::{
    rules::{self, DeviceName, Key, List, Rule, RuleQuery, MAX_VALUES},
    settings::SettingSet,
};
use support::{counter::Counter, text::Word};

/// What a rule keeps through its edits.
pub(crate) struct Identity {
    /// Decides between rules that are equally specific.
    name: CString,
    /// The name as the record has it.
    pub(crate) word: CString,
    pub(crate) hits: Counter,
}

impl Identity {
    pub(crate) fn new(name: &CStr) -> Result<Arc<Self>> {
        let identity = Self {
            name: name.try_into()?,
            word: CString::try_from_fmt(core::format_args!("{}", Word(name.to_bytes())))?,
            hits: Counter::new(),
        };
        Ok(Arc::new(identity, GFP_KERNEL)?)
    }
}

/// One version of a rule.
pub(crate) struct InForce {
    pub(crate) rule: Rule,
    pub(crate) identity: Arc<Identity>,
    /// For each of `rule.devices`.
    named: [NamedCell; MAX_VALUES],
    /// Lets a rule be withdrawn without a new table, which might not be had.
    is_live: Atomic<bool>,
}

impl InForce {
    pub(crate) fn new(
        rule: &Rule,
        identity: Arc<Identity>,
        find: impl Fn(&DeviceName) -> Named,
    ) -> Result<Arc<Self>> {
        let mut found = rule.devices.iter().flat_map(List::iter).map(find);
        let this = Self {
            rule: *rule,
            identity,
            named: core::array::from_fn(|_| NamedCell::new(found.next().unwrap_or_default())),
            is_live: Atomic::new(true),
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    pub(crate) fn devices(&self) -> impl Iterator<Item = (&DeviceName, &NamedCell)> {
        let names = self.rule.devices.iter().flat_map(List::iter);
        names.zip(&self.named)
    }

    pub(crate) fn is_live(&self) -> bool {
        self.is_live.load(Relaxed)
    }
}

type Entry = rules::IndexEntry<Arc<InForce>>;

#[derive(Default)]
struct Table {
    index: KVVec<Entry>,
    /// Each rule of `index` once.
    rules: KVVec<Arc<InForce>>,
    /// The settings that any of them decides.
    decided: SettingSet,
}

impl Table {
    /// A copy in which `new` replaces any earlier version, and which has no withdrawn rule.
    fn with(&self, new: &Arc<InForce>) -> Result<Self> {
        let stays = |one: &InForce| one.is_live() && !Arc::ptr_eq(&one.identity, &new.identity);
        let mut rules = KVVec::with_capacity(self.rules.len() + 1, GFP_KERNEL)?;
        for one in Iterator::chain(self.rules.iter().filter(|one| stays(one)), [new]) {
            rules.push(one.clone(), GFP_KERNEL)?;
        }

        let mut keys = KVec::new();
        for key in Key::all_of(&new.rule) {
            let at = keys.partition_point(|other| *other < key);
            keys.reserve(1, GFP_KERNEL)?;
            keys.insert_within_capacity(at, key)?;
        }
        let mut index = KVVec::with_capacity(self.index.len() + keys.len(), GFP_KERNEL)?;
        let mut old = self.index.iter().filter(|old| stays(&old.rule)).peekable();
        let name = new.identity.name.to_bytes();
        for &key in &keys {
            let is_ahead =
                |old: &&Entry| (old.key, old.rule.identity.name.to_bytes()) < (key, name);
            while let Some(entry) = old.next_if(is_ahead) {
                index.push(entry.clone(), GFP_KERNEL)?;
            }
            index.push(Entry::new(key, new.clone()), GFP_KERNEL)?;
        }
        for entry in old {
            index.push(entry.clone(), GFP_KERNEL)?;
        }
        rules::link(&mut index);
        let decided = rules.iter().map(|one| one.rule.choices.decided());
        let decided = decided.fold(SettingSet::EMPTY, SettingSet::union);
        Ok(Self {
            index,
            rules,
            decided,
        })
    }
}

static TABLE: LockedRcuCell<Table> = LockedRcuCell::new();

/// Puts `new` in force in place of any earlier version, in one step. A failure changes nothing.
pub(crate) fn publish(new: &Arc<InForce>) -> Result {
    let mut writer = TABLE.lock();
    let table = writer.get().unwrap_or(&Table::default()).with(new)?;
    writer.replace(Some(KBox::new(table, GFP_KERNEL)?));
    Ok(())
}

/// Whether a search for any of `settings` could find a rule that decides it.
pub(crate) fn may_decide(settings: SettingSet, guard: &rcu::Guard) -> bool {
    TABLE
        .get(guard)
        .is_some_and(|table| table.decided.overlaps(settings))
}

/// Takes `old` out of force.
pub(crate) fn withdraw(old: &InForce) {
    let mut writer = TABLE.lock();
    old.is_live.store(false, Relaxed);
    if (writer.get()).is_some_and(|table| table.rules.iter().any(|one| one.is_live())) {
        rcu::synchronize_rcu();
    } else {
        writer.replace(None);
    }
}

fn each_device(visit: impl Fn(&DeviceName, &NamedCell)) {
    let writer = TABLE.lock();
    for rule in writer.get().iter().flat_map(|table| &table.rules) {
        rule.devices().for_each(|(name, named)| visit(name, named));
    }
}

/// Tells the rules that `adapter` is called `name` in the host's namespace. Sleeps.
///
/// The name of a port is that of its netdev. It is empty if that namespace has none.
pub fn adapter_named(adapter: Adapter, name: &[u8]) {
    each_device(|own, named| named.update(own, adapter, name));
}

/// Unties the rules from the device with this index, which is going. Sleeps.
pub fn device_removed(index: u32) {
    each_device(|_, named| named.forget(index));
}

/// Calls `visit` with the rules that match `request`, which is that of `id`, the highest first.
pub(crate) fn each_match<'a>(
    id: Id<'_>,
    request: &RuleQuery,
    guard: &'a rcu::Guard,
    mut visit: impl FnMut(&'a InForce),
) {
    let Some(table) = TABLE.get(guard) else {
        return;
    };
    let local = OnceCell::new();
    rules::each_match(&table.index, request, |one| {
        let is_on_device = one.rule.devices.as_ref().is_none_or(|names| {
            let local = local.get_or_init(|| LocalPort::of(id)).as_ref();
            let mut devices = names.iter().zip(&one.named);
            local.is_some_and(|local| devices.any(|(name, named)| local.is(name, named)))
        });
        if is_on_device && one.is_live() {
            visit(one);
        }
    });
}
