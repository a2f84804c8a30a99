// SPDX-License-Identifier: GPL-2.0

//! A lock for data that any context may reach.

use kernel::{prelude::*, sync::SpinLock};

/// A spinlock that is taken as `spin_lock_irqsave` does.
///
/// Linux 7.3 has `SpinLockIrq`, which counts its guards. Earlier kernels cannot, and there only a
/// closure keeps safe code from restoring the saved flags out of order.
#[pin_data]
pub struct IrqLock<T> {
    #[pin]
    lock: SpinLock<T>,
}

impl<T: Unpin> IrqLock<T> {
    /// Wraps the result of `new_spinlock!`, which gives each lock its own class.
    pub fn new(lock: impl PinInit<SpinLock<T>>) -> impl PinInit<Self> {
        pin_init!(Self { lock <- lock })
    }

    /// Runs `work` under the lock. It must not sleep.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: Interrupts may be turned off anywhere.
        let flags = unsafe { sys::irq_save_for_spinlock() };
        let result = work(&mut self.lock.lock());
        // SAFETY: `flags` come from the matching `irq_save_for_spinlock()`.
        unsafe { sys::irq_restore_for_spinlock(flags) };
        result
    }
}
