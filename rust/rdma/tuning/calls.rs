// SPDX-License-Identifier: GPL-2.0

//! Timers that last for one call.
//!
//! `rdma_connect` reaches the probe before it returns, so an id is listed here only for that long
//! and nothing has to be cleared when it is destroyed.

use super::{arming::STATE, cell::TimersCell};
use core::ptr;
use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Atomic, Relaxed, Release},
    time::{delay::fsleep, Delta},
};
use logic::timers::Timers;

struct Call {
    /// The id that is connecting, or null while the entry is free. Only ever compared.
    id: Atomic<*mut c_void>,
    timers: TimersCell,
    applied: Atomic<bool>,
}

/// One entry for each thread that is inside `rdma_connect`. Further threads wait their turn.
static CALLS: [Call; 64] = [const { Call::new() }; 64];

impl Call {
    const fn new() -> Self {
        Self {
            id: Atomic::new(ptr::null_mut()),
            timers: TimersCell::new(),
            applied: Atomic::new(false),
        }
    }

    fn begin(id: *mut c_void, timers: Timers) -> &'static Self {
        loop {
            let claim = |call: &&Self| call.id.cmpxchg(ptr::null_mut(), id, Acquire).is_ok();
            if let Some(call) = CALLS.iter().find(claim) {
                call.timers.set(timers);
                call.applied.store(false, Relaxed);
                return call;
            }
            fsleep(Delta::from_millis(1));
        }
    }

    /// Frees the entry and tells whether the probe used it.
    fn end(&self) -> bool {
        let applied = self.applied.load(Relaxed);
        self.id.store(ptr::null_mut(), Release);
        applied
    }
}

/// Runs `connect`, which calls `rdma_connect` on `id`, so that its request carries `timers`.
///
/// With `None` the rules and the host-wide values apply. Sleeps. Fails without running `connect` if
/// the probe cannot be armed. On iWARP the connect goes ahead, and the log says that it has no
/// timers.
pub fn with_timers(
    id: *mut sys::rdma_cm_id,
    timers: Option<Timers>,
    connect: impl FnOnce() -> Result,
) -> Result {
    let Some(timers) = timers else {
        return connect();
    };
    STATE.lock().hold()?;
    let call = Call::begin(id.cast(), timers);
    let result = connect();
    if !call.end() && result.is_ok() {
        support::log_limited!(
            pr_notice,
            "a connect's own CM timers had no effect: only InfiniBand and RoCE have them, not iWARP"
        );
    }
    let mut state = STATE.lock();
    state.linger();
    state.release();
    result
}

/// The timers of the call that is connecting the IB CM id with this `context`, if there is one.
///
/// The RDMA CM sets that context to its own id.
pub(super) fn timers_for(context: *mut c_void) -> Option<Timers> {
    if context.is_null() {
        return None;
    }
    let call = CALLS.iter().find(|call| call.id.load(Relaxed) == context)?;
    call.applied.store(true, Relaxed);
    Some(call.timers.get())
}
