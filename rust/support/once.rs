// SPDX-License-Identifier: GPL-2.0

//! Initialising a static in place, on its first use.

use kernel::sync::atomic::{Acquire, Atomic, Release};

const UNSET: i32 = 0;
const SETTING: i32 = 1;
const READY: i32 = 2;

/// Runs one function, whichever thread brings it first. It never waits.
pub(crate) struct Once(Atomic<i32>);

impl Once {
    pub(crate) const fn new() -> Self {
        Self(Atomic::new(UNSET))
    }

    /// Runs `init` if this is the first call.
    ///
    /// If this returns `true`, the first call's `init` has finished, and its writes are visible.
    #[inline]
    pub(crate) fn try_call(&self, init: impl FnOnce()) -> bool {
        if self.0.load(Acquire) == READY {
            return true;
        }
        match self.0.cmpxchg(UNSET, SETTING, Acquire) {
            Ok(_) => {
                init();
                self.0.store(READY, Release);
                true
            }
            Err(_) => false,
        }
    }
}
