// SPDX-License-Identifier: GPL-2.0

//! Which settings a connection gets.

use crate::{
    cell::PolicyCell,
    id::Id,
    rules::{self, InForce},
};
use kernel::sync::rcu;
use logic::{policy::Policy, record::Side};

pub(crate) static HOST: PolicyCell = PolicyCell::new();

/// The host-wide settings.
pub fn host() -> Policy {
    HOST.get()
}

/// The settings of `id`, unless it has no service port. `won` is shown the rule, if one matches.
pub(crate) fn of(id: Id<'_>, side: Side, won: impl FnOnce(&InForce)) -> Option<Policy> {
    let request = id.request(side)?;
    let guard = rcu::read_lock();
    let host = host();
    let winner = rules::select(id, &request, &guard);
    Some(winner.map_or(host, |winner| {
        won(winner);
        winner.rule.policy(host)
    }))
}
