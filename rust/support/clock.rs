// SPDX-License-Identifier: GPL-2.0

//! Clocks.

use kernel::{
    prelude::*,
    time::{self, ClockSource, Monotonic},
};

pub use time::Delta;

/// A time on the monotonic clock.
pub type Instant = time::Instant<Monotonic>;

/// The monotonic clock in nanoseconds, for `logic` and `engine`, which have no [`Instant`].
pub fn now_ns() -> u64 {
    Monotonic::ktime_get().unsigned_abs()
}

/// Whether `deadline` has come. An [`Instant`] has no order of its own.
pub fn has_come(deadline: Instant) -> bool {
    !deadline.elapsed().is_negative()
}

/// The nanoseconds of `span`, or 0 if it is negative.
#[inline]
pub fn nanos(span: Delta) -> u64 {
    span.as_nanos().max(0).unsigned_abs()
}

/// The CPU time of the calling thread in nanoseconds, up to its last sleep or tick.
pub fn cpu_ns() -> u64 {
    let task = current!().as_ptr();
    // SAFETY: The running task is alive. The scheduler may update the field meanwhile, so it is
    // read once, as C's `READ_ONCE` would.
    unsafe { (&raw const (*task).se.sum_exec_runtime).read_volatile() }
}
