// SPDX-License-Identifier: GPL-2.0

//! Fine clocks, for measuring.

use kernel::{
    prelude::*,
    time::{ClockSource, Monotonic},
};

/// Nanoseconds on the monotonic clock.
pub fn now_ns() -> u64 {
    Monotonic::ktime_get().unsigned_abs()
}

/// The CPU time of the calling thread in nanoseconds, up to its last sleep or tick.
pub fn cpu_ns() -> u64 {
    let task = current!().as_ptr();
    // SAFETY: The running task is alive. The scheduler may update the field meanwhile, so it is
    // read once, as C's `READ_ONCE` would.
    unsafe { (&raw const (*task).se.sum_exec_runtime).read_volatile() }
}
