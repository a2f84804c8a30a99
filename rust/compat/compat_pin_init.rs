// SPDX-License-Identifier: GPL-2.0

//! The `pin_init` crate of Linux 7.2, plus what we use of 7.3's additions.

pub use ::pin_init::*;

/// Runs `init` on `slot`.
///
/// # Safety
///
/// `slot` must be valid for writes, and must not move once it is initialized.
#[inline]
pub unsafe fn raw_try_init<T, E>(slot: *mut T, init: impl PinInit<T, E>) -> Result<(), E> {
    // SAFETY: The caller promises what `__pinned_init` asks for.
    unsafe { init.__pinned_init(slot) }
}
