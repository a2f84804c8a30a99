// SPDX-License-Identifier: GPL-2.0

//! A mutex for statics that safe code can declare.

use core::{
    cell::UnsafeCell,
    mem::{ManuallyDrop, MaybeUninit},
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Release},
        LockClassKey, Mutex, MutexGuard,
    },
    time::{delay::fsleep, Delta},
};

const UNSET: i32 = 0;
const SETTING: i32 = 1;
const READY: i32 = 2;

/// A static [`Mutex`] that initialises itself on first use.
///
/// Like any static it is never dropped, so empty it before the module unloads.
///
/// # Invariants
///
/// `mutex` is initialised once `state` is `READY`.
pub struct Global<T> {
    state: Atomic<i32>,
    first: fn() -> T,
    key: ManuallyDrop<LockClassKey>,
    mutex: UnsafeCell<MaybeUninit<Mutex<T>>>,
}

// SAFETY: One thread initialises the mutex, and the value is only reached through it.
unsafe impl<T: Send> Sync for Global<T> {}

impl<T> Global<T> {
    /// A mutex whose first value comes from `first`.
    pub const fn new(first: fn() -> T) -> Self {
        Self {
            state: Atomic::new(UNSET),
            first,
            // SAFETY: The key is never dropped, and is used only through `&'static self`.
            // Lockdep checks by itself that its address is a static's.
            key: ManuallyDrop::new(unsafe { LockClassKey::new_static() }),
            mutex: UnsafeCell::new(MaybeUninit::uninit()),
        }
    }

    /// Takes the lock. Sleeps.
    pub fn lock(&'static self) -> MutexGuard<'static, T> {
        let slot = self.mutex.get().cast::<Mutex<T>>();
        while self.state.load(Acquire) != READY {
            if self.state.cmpxchg(UNSET, SETTING, Acquire).is_err() {
                fsleep(Delta::from_micros(50));
                continue;
            }
            let init = Mutex::new((self.first)(), c"Global", Pin::static_ref(&*self.key));
            // SAFETY: Only the thread that left `UNSET` gets here, and `slot` never moves.
            let Ok(()) = unsafe { pin_init::raw_try_init(slot, init) };
            self.state.store(READY, Release);
        }
        // SAFETY: The state is `READY`.
        unsafe { &*slot }.lock()
    }
}
