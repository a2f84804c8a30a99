// SPDX-License-Identifier: GPL-2.0

//! Which settings a connection gets.

use crate::{
    cell::RcuPolicy,
    id::Id,
    rules::{self, InForce},
};
use kernel::sync::rcu;
use logic::{
    policy::{Policy, Resolution},
    record::Side,
    settings::SettingSet,
};

pub(crate) static HOST: RcuPolicy = RcuPolicy::new();

/// The host-wide settings.
pub fn host() -> Policy {
    HOST.get(&rcu::read_lock())
}

/// The settings of `id`, unless it has no service port. `highest` is shown the best matching rule.
pub(crate) fn of(id: Id<'_>, side: Side, highest: impl FnOnce(&InForce)) -> Option<Policy> {
    let mut highest = Some(highest);
    by_rule(id, side, |rule, _| {
        if let Some(highest) = highest.take() {
            highest(rule);
        }
    })
}

/// Like [`of`], but only right for the `wanted` settings. That spares the search if no rule has one.
pub(crate) fn only(wanted: SettingSet, id: Id<'_>, side: Side) -> Option<Policy> {
    let guard = rcu::read_lock();
    if rules::may_decide(wanted, &guard) {
        return resolve(id, side, &mut |_, _| ());
    }
    id.request(side).map(|_| HOST.get(&guard))
}

/// Like [`of`], but `visit` is also shown each lower rule that decides a setting, and which.
pub(crate) fn by_rule(
    id: Id<'_>,
    side: Side,
    mut visit: impl FnMut(&InForce, SettingSet),
) -> Option<Policy> {
    resolve(id, side, &mut visit)
}

/// Not generic, so that all hooks share one copy of the search.
fn resolve(id: Id<'_>, side: Side, visit: &mut dyn FnMut(&InForce, SettingSet)) -> Option<Policy> {
    let request = id.request(side)?;
    let guard = rcu::read_lock();
    let mut resolution = Resolution::new(HOST.get(&guard));
    let mut is_highest = true;
    rules::each_match(id, &request, &guard, |rule| {
        let decided = resolution.add(&rule.rule.choices);
        if core::mem::take(&mut is_highest) || decided != SettingSet::EMPTY {
            visit(rule, decided);
        }
    });
    Some(resolution.policy())
}
