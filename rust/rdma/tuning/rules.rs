// SPDX-License-Identifier: GPL-2.0

//! The table of rules.
//!
//! Each rule has a fixed place that holds a snapshot of it, so an edit copies one rule and a
//! removal cannot fail.

use super::{arming::STATE, cell::RcuCell};
use core::cmp::Reverse;
use kernel::{
    prelude::*,
    str::CString,
    sync::{
        atomic::{Acquire, Atomic, Relaxed, Release},
        rcu,
    },
};
use logic::rules::{Request, Rule};

/// How many rules can exist, enabled or not.
pub const MAX_RULES: usize = 1024;

struct Snapshot {
    rule: Rule,
    /// Decides between rules that are equally specific.
    name: CString,
}

struct Place {
    taken: Atomic<bool>,
    in_force: RcuCell<Snapshot>,
    hits: Atomic<u64>,
}

static TABLE: [Place; MAX_RULES] = [const {
    Place {
        taken: Atomic::new(false),
        in_force: RcuCell::new(),
        hits: Atomic::new(0),
    }
}; MAX_RULES];

/// A named place in the table of rules. Dropping it takes its rule out of force, and sleeps.
pub struct RuleSlot {
    place: &'static Place,
    name: CString,
}

impl RuleSlot {
    /// Takes a place with no rule in force, or fails with `ENOSPC` if there are [`MAX_RULES`].
    pub fn new(name: &CStr) -> Result<Self> {
        let name = CString::try_from(name)?;
        let claim = |place: &&Place| place.taken.cmpxchg(false, true, Acquire).is_ok();
        let place = TABLE.iter().find(claim).ok_or(ENOSPC)?;
        place.hits.store(0, Relaxed);
        Ok(Self { place, name })
    }

    /// The name that was given to [`Self::new`].
    pub fn name(&self) -> &CStr {
        &self.name
    }

    /// Puts `rule` in force, in place of any before it. Sleeps. A failure changes nothing.
    pub fn enable(&self, rule: Rule) -> Result {
        let name = CString::try_from(self.name())?;
        let snapshot = KBox::new(Snapshot { rule, name }, GFP_KERNEL)?;
        let mut state = STATE.lock();
        state.hold()?;
        if self.place.in_force.replace(Some(snapshot)).is_some() {
            state.release();
        }
        Ok(())
    }

    /// Takes the rule out of force. Sleeps.
    pub fn disable(&self) {
        let mut state = STATE.lock();
        if self.in_force().is_some() {
            self.place.in_force.replace(None);
            state.release();
        }
    }

    /// The rule that requests meet now, if any.
    pub fn in_force(&self) -> Option<Rule> {
        let guard = rcu::read_lock();
        self.place.in_force.get(&guard).map(|found| found.rule)
    }

    /// For how many requests this slot's rules have won.
    pub fn hits(&self) -> u64 {
        self.place.hits.load(Relaxed)
    }
}

impl Drop for RuleSlot {
    fn drop(&mut self) {
        self.disable();
        self.place.taken.store(false, Release);
    }
}

/// Finds the rule that wins `request`, and counts the hit.
pub(super) fn select<'a>(request: &Request<'_>, guard: &'a rcu::Guard) -> Option<&'a Rule> {
    let (place, winner) = TABLE
        .iter()
        .filter_map(|place| Some((place, place.in_force.get(guard)?)))
        .filter(|(_, found)| found.rule.matches(request))
        .max_by_key(|(_, found)| (found.rule.specificity(), Reverse(found.name.to_bytes())))?;
    place.hits.add(1, Relaxed);
    Some(&winner.rule)
}
