// SPDX-License-Identifier: GPL-2.0

//! CM timers for every user of the RDMA CM on this host.
//!
//! The kernel fixes the response timeout and the retry count of a request, so a probe on the IB
//! CM's send functions rewrites them. It takes the first of these that applies:
//!
//! 1. the values that the caller passed to [`with_timers`];
//! 2. those of the most specific [`RuleSlot`] that matches;
//! 3. the host-wide values, from [`update_host`].
//!
//! The probe is armed only while one of them can differ from the kernel's. It takes no lock: rules
//! are immutable snapshots under RCU, and a pair of timers is one atomic word. Each edit ends with
//! a grace period under the state's mutex, so a request overlaps one edit at most and sees the
//! settings wholly before it or wholly after it.

mod arming;
mod calls;
mod cell;
mod intercept;
mod rules;

pub(crate) use arming::Tuning;
pub use calls::with_timers;
pub use rules::{RuleSlot, MAX_RULES};

use arming::STATE;
use cell::TimersCell;
use kernel::{prelude::*, sync::rcu};
use logic::timers::Timers;

static HOST: TimersCell = TimersCell::new();

/// The host-wide timers.
pub fn host() -> Timers {
    HOST.get()
}

/// Changes the host-wide timers in one step. Sleeps.
///
/// Fails, changing nothing, if the probe is needed and cannot be armed. Before the crate has
/// started the values are only recorded, which is how load parameters arrive.
pub fn update_host(edit: impl FnOnce(&mut Timers)) -> Result {
    let mut state = STATE.lock();
    let mut timers = host();
    edit(&mut timers);
    if timers != Timers::KERNEL {
        state.arm()?;
    }
    HOST.set(timers);
    rcu::synchronize_rcu();
    state.disarm_if_idle();
    Ok(())
}
