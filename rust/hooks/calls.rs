// SPDX-License-Identifier: GPL-2.0

//! Timers that last for one call.
//!
//! `rdma_connect` reaches the probe before it returns, so an id is listed here only for that long
//! and nothing has to be cleared when it is destroyed.

use crate::{cell::PolicyCell, id::Id};
use kernel::{
    sync::atomic::{Acquire, Atomic, Relaxed, Release},
    time::{delay::fsleep, Delta},
};
use logic::{policy::Policy, timers::Timers};

pub(crate) struct Call {
    /// The key of the id that is connecting, or 0 while the entry is free.
    id: Atomic<usize>,
    timers: PolicyCell,
    applied: Atomic<bool>,
}

/// One entry for each thread that is inside `rdma_connect`. Further threads wait their turn.
static CALLS: [Call; 64] = [const { Call::new() }; 64];

/// How many are in use, which spares most requests the search. A call's own thread reads it.
static ACTIVE: Atomic<u32> = Atomic::new(0);

impl Call {
    const fn new() -> Self {
        Self {
            id: Atomic::new(0),
            timers: PolicyCell::new(),
            applied: Atomic::new(false),
        }
    }

    pub(crate) fn begin(id: usize, timers: Timers) -> &'static Self {
        loop {
            let claim = |call: &&Self| call.id.cmpxchg(0, id, Acquire).is_ok();
            if let Some(call) = CALLS.iter().find(claim) {
                let mut policy = Policy::KERNEL;
                policy.set_timers(timers);
                call.timers.set(policy);
                call.applied.store(false, Relaxed);
                ACTIVE.add(1, Relaxed);
                return call;
            }
            fsleep(Delta::from_millis(1));
        }
    }

    /// Frees the entry and tells whether the probe used it.
    pub(crate) fn end(&self) -> bool {
        let applied = self.applied.load(Relaxed);
        ACTIVE.fetch_sub(1, Relaxed);
        self.id.store(0, Release);
        applied
    }
}

/// The timers of the call that is connecting `id`, if there is one.
pub(crate) fn timers_for(id: Id<'_>) -> Option<Timers> {
    if ACTIVE.load(Relaxed) == 0 {
        return None;
    }
    let call = CALLS
        .iter()
        .find(|call| call.id.load(Relaxed) == id.key())?;
    call.applied.store(true, Relaxed);
    Some(call.timers.get().timers())
}
