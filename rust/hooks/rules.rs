// SPDX-License-Identifier: GPL-2.0

//! The table of the rules that are in force.

mod memo;

use crate::{cell::RcuCell, id::Id};
use core::{cell::OnceCell, cmp::Reverse, ops::Range, ptr};
use kernel::{
    prelude::*,
    str::CString,
    sync::{
        atomic::{Atomic, Relaxed},
        rcu, Arc,
    },
};
use logic::{
    rules::{self, DeviceName, Key, Request, Rule},
    transport::Transport,
};
use memo::Memo;
use support::{counter::Counter, global::Global, text::Word};

/// An RDMA device, or one of its ports, under whatever name it has now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Adapter {
    /// The device's index.
    pub index: u32,
    /// The port, or `None` for all.
    pub port: Option<u32>,
}

const UNPINNED: u64 = u64::MAX;

impl Adapter {
    fn pack(adapter: Option<Self>) -> u64 {
        adapter.map_or(UNPINNED, |one| {
            (u64::from(one.index) << 32) | u64::from(one.port.unwrap_or(0))
        })
    }

    fn unpack(bits: u64) -> Option<Self> {
        (bits != UNPINNED).then(|| Self {
            index: (bits >> 32) as u32,
            port: Some(bits as u32).filter(|&port| port != 0),
        })
    }
}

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
    /// The adapter that had the name which the rule gives.
    pinned: Atomic<u64>,
    /// Lets a rule be withdrawn without a new table, which might not be had.
    is_live: Atomic<bool>,
}

impl InForce {
    pub(crate) fn new(
        rule: &Rule,
        identity: Arc<Identity>,
        adapter: Option<Adapter>,
    ) -> Result<Arc<Self>> {
        let this = Self {
            rule: *rule,
            identity,
            pinned: Atomic::new(Adapter::pack(adapter)),
            is_live: Atomic::new(true),
        };
        Ok(Arc::new(this, GFP_KERNEL)?)
    }

    pub(crate) fn adapter(&self) -> Option<Adapter> {
        Adapter::unpack(self.pinned.load(Relaxed))
    }

    pub(crate) fn sets_more_than_timers(&self) -> bool {
        self.rule.transport != Transport::UNSET || self.rule.pacing.is_some()
    }

    pub(crate) fn is_live(&self) -> bool {
        self.is_live.load(Relaxed)
    }
}

type Entry = (Key, Arc<InForce>);

struct Table {
    /// Sorted by key.
    entries: KVVec<Entry>,
    memo: Memo,
}

impl Table {
    /// The entries that have the best key for `request`, whether they are live or not.
    #[cold]
    fn search(&self, request: &Request) -> Range<usize> {
        let Some(found) = rules::select(&self.entries, request, |_| Some(())) else {
            return 0..0;
        };
        let offset = ptr::from_ref(found).addr() - self.entries.as_ptr().addr();
        let best = self.entries[offset / size_of::<Entry>()].0;
        let start = self.entries.partition_point(|(key, _)| *key < best);
        start..self.entries.partition_point(|(key, _)| *key <= best)
    }
}

static TABLE: RcuCell<Table> = RcuCell::new();

/// Held while the table is walked outside a read-side critical section, or replaced.
static WRITER: Global<()> = Global::new(|| ());

/// Calls `visit` with the entries of the table. It may sleep.
fn with_entries<R>(_writer: &mut (), visit: impl FnOnce(&[Entry]) -> R) -> R {
    // SAFETY: Only a holder of `WRITER` replaces the table.
    visit(unsafe { TABLE.get_unguarded() }.map_or(&[], |table| &table.entries))
}

/// Puts `new` in force in place of any earlier version, in one step. A failure changes nothing.
pub(crate) fn publish(new: &Arc<InForce>) -> Result {
    let mut writer = WRITER.lock();
    let stays = |one: &InForce| one.is_live() && !Arc::ptr_eq(&one.identity, &new.identity);
    let mut table = with_entries(&mut writer, |entries| -> Result<KVVec<Entry>> {
        let room = entries.len() + Key::all_of(&new.rule).count();
        let mut table = KVVec::with_capacity(room, GFP_KERNEL)?;
        for entry in entries.iter().filter(|(_, one)| stays(one)) {
            table.push(entry.clone(), GFP_KERNEL)?;
        }
        Ok(table)
    })?;
    for key in Key::all_of(&new.rule) {
        let at = table.partition_point(|(other, _)| *other < key);
        table.insert_within_capacity(at, (key, new.clone()))?;
    }
    let table = Table {
        entries: table,
        memo: Memo::new()?,
    };
    TABLE.replace(Some(KBox::new(table, GFP_KERNEL)?));
    Ok(())
}

/// Takes `old` out of force.
pub(crate) fn withdraw(old: &InForce) {
    let mut writer = WRITER.lock();
    old.is_live.store(false, Relaxed);
    match with_entries(&mut writer, |all| all.iter().any(|(_, one)| one.is_live())) {
        true => rcu::synchronize_rcu(),
        false => drop(TABLE.replace(None)),
    }
}

/// Ties the rules that give `name` to `adapter`, so that they outlast a rename. Sleeps.
pub fn pin(name: &[u8], adapter: Adapter) {
    with_entries(&mut WRITER.lock(), |entries| {
        let names_it = |one: &InForce| one.rule.device.is_some_and(|own| own.as_bytes() == name);
        for (_, one) in entries.iter().filter(|(_, one)| names_it(one)) {
            let _ = (one.pinned).cmpxchg(UNPINNED, Adapter::pack(Some(adapter)), Relaxed);
        }
    });
}

/// Unties the rules from the device with this index, which is going. Sleeps.
pub fn unpin(index: u32) {
    with_entries(&mut WRITER.lock(), |entries| {
        for (_, one) in entries {
            if one.adapter().is_some_and(|adapter| adapter.index == index) {
                one.pinned.store(UNPINNED, Relaxed);
            }
        }
    });
}

/// Finds the rule that wins `request`, which is that of `id`.
pub(crate) fn select<'a>(
    id: Id<'_>,
    request: &Request,
    guard: &'a rcu::Guard,
) -> Option<&'a InForce> {
    let table = TABLE.get(guard)?;
    let best = table.memo.get_or(request, || table.search(request));
    if best.is_empty() {
        return None;
    }
    let place = OnceCell::new();
    let rank = |one: &'a Arc<InForce>| {
        let is_on = |name| {
            let place = place.get_or_init(|| LocalPort::of(id)).as_ref();
            place.is_some_and(|place| place.is(name, one.adapter()))
        };
        let device = one.rule.device.as_ref();
        let matches = device.is_none_or(is_on) && one.is_live();
        matches.then(|| (device.is_some(), Reverse(one.identity.name.to_bytes())))
    };
    let candidates = table.entries[best].iter().map(|(_, one)| one);
    let ranked = candidates.filter_map(|one| Some((rank(one)?, one)));
    let winner = ranked.max_by(|(one, _), (other, _)| one.cmp(other));
    match winner {
        Some((_, winner)) => Some(winner),
        // They are withdrawn or for other devices, so a wider rule may win.
        None => Some(rules::select(&table.entries, request, rank)?),
    }
}

/// What a rule's device is compared with.
struct LocalPort {
    index: u32,
    port: u32,
    device: [u8; 64],
    netdev: [u8; 16],
}

impl LocalPort {
    fn of(id: Id<'_>) -> Option<Self> {
        let device = id.device()?;
        Some(Self {
            index: device.index(),
            port: id.port_number(),
            device: device.name(),
            netdev: id.netdev_name(),
        })
    }

    #[inline]
    fn is(&self, name: &DeviceName, pinned: Option<Adapter>) -> bool {
        let is_pinned = pinned.is_some_and(|Adapter { index, port }| {
            // A wildcard listener is on every port, and says 0.
            index == self.index && port.is_none_or(|port| [0, port].contains(&self.port))
        });
        let name = name.as_bytes();
        let is_in = |text: &[u8]| text.get(name.len()) == Some(&0) && text.starts_with(name);
        is_pinned || is_in(&self.device) || is_in(&self.netdev)
    }
}
