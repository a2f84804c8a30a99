// SPDX-License-Identifier: GPL-2.0

//! Values that the probe can read without a lock.

use core::{marker::PhantomData, ptr};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Relaxed},
        rcu,
    },
};
use logic::timers::Timers;

/// Both timers in one word, so that no reader sees one without the other.
pub(super) struct TimersCell(Atomic<u32>);

impl TimersCell {
    /// A cell that holds the kernel's values.
    pub(super) const fn new() -> Self {
        Self(Atomic::new(Self::pack(Timers::KERNEL)))
    }

    const fn pack(timers: Timers) -> u32 {
        u32::from_le_bytes([timers.timeout.get(), timers.retries.get(), 0, 0])
    }

    pub(super) fn get(&self) -> Timers {
        let [timeout, retries, ..] = self.0.load(Relaxed).to_le_bytes();
        Timers::new(timeout, retries).unwrap_or_default()
    }

    pub(super) fn set(&self, timers: Timers) {
        self.0.store(Self::pack(timers), Relaxed);
    }
}

/// An optional boxed value that is replaced whole and read under RCU.
///
/// It is meant for statics, and leaks a value that is left in it.
///
/// # Invariants
///
/// The pointer is null or came from [`KBox::into_raw`]. A box is freed only a grace period after
/// it has left the cell.
pub(super) struct RcuCell<T>(Atomic<*mut T>, PhantomData<KBox<T>>);

// SAFETY: Readers share a `T`, and whoever replaces it drops it.
unsafe impl<T: Send + Sync> Sync for RcuCell<T> {}

impl<T> RcuCell<T> {
    pub(super) const fn new() -> Self {
        Self(Atomic::new(ptr::null_mut()), PhantomData)
    }

    pub(super) fn get<'a>(&'a self, _guard: &'a rcu::Guard) -> Option<&'a T> {
        // SAFETY: By the invariants, the box outlives the read-side critical section.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    /// Publishes `value`, waits for a grace period and returns the value before it.
    pub(super) fn replace(&self, value: Option<KBox<T>>) -> Option<KBox<T>> {
        let new = value.map_or(ptr::null_mut(), KBox::into_raw);
        let old = self.0.xchg(new, Full);
        rcu::synchronize_rcu();
        // SAFETY: The exchange gave the box to this thread alone, and its readers have finished.
        (!old.is_null()).then(|| unsafe { KBox::from_raw(old) })
    }
}
