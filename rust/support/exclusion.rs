// SPDX-License-Identifier: GPL-2.0

//! Keeping a rival module out while this one is loaded.

use core::ptr::NonNull;
use kernel::{error::to_result, prelude::*, types::Opaque};

#[repr(C)]
struct Notifier {
    block: Opaque<sys::notifier_block>,
    rival: &'static CStr,
    refused: fn(),
}

/// While this exists, the rival module is not loaded and cannot be.
///
/// # Invariants
///
/// Points to a boxed notifier that is registered.
pub struct Exclusion(NonNull<Notifier>);

// SAFETY: A notifier may be unregistered from any thread.
unsafe impl Send for Exclusion {}
// SAFETY: There are no operations on a shared reference.
unsafe impl Sync for Exclusion {}

impl Exclusion {
    /// Fails with `EBUSY` if `rival` is there already. Calls `refused` for each later attempt.
    pub fn new(this: &'static ThisModule, rival: &'static CStr, refused: fn()) -> Result<Self> {
        if this.as_ptr().is_null() {
            return Err(ENODEV);
        }
        let block = Opaque::new(sys::notifier_block {
            notifier_call: Some(Self::notify),
            ..Default::default()
        });
        let notifier = Notifier {
            block,
            rival,
            refused,
        };
        let exclusion = Self(NonNull::from(KBox::leak(KBox::new(notifier, GFP_KERNEL)?)));
        // SAFETY: The block stays in place until `drop` has unregistered it.
        to_result(unsafe { sys::register_module_notifier(exclusion.0.as_ptr().cast()) })?;

        // A module enters sysfs only after the notifiers have let it pass, so one that passed just
        // now may not show yet. It is listed as loading, though, and its sysfs entry follows
        // before its `init`; a second look after a pause covers that gap.
        for pause_ms in [0, 20] {
            kernel::time::delay::fsleep(kernel::time::Delta::from_millis(pause_ms));
            // SAFETY: A loaded module's kobject is in the set of all modules, built-in ones with
            // parameters included. The search returns null or a reference.
            unsafe {
                let modules = (*sys::module_kobject(this.as_ptr().cast())).kset;
                let found = sys::kset_find_obj(modules, rival.as_char_ptr());
                if !found.is_null() {
                    sys::kobject_put(found);
                    return Err(EBUSY);
                }
            }
        }
        Ok(exclusion)
    }

    /// # Safety
    ///
    /// Only for the module notifier chain, with the block of a [`Notifier`].
    unsafe extern "C" fn notify(
        block: *mut sys::notifier_block,
        state: c_ulong,
        module: *mut c_void,
    ) -> c_int {
        // SAFETY: The block starts a `Notifier`, and this chain passes a module.
        let (notifier, name) = unsafe {
            let name = CStr::from_char_ptr(sys::module_name(module.cast()));
            (&*block.cast::<Notifier>(), name)
        };
        if state != sys::MODULE_STATE_COMING || name != notifier.rival {
            return sys::NOTIFY_DONE;
        }
        (notifier.refused)();
        // SAFETY: The shim only computes.
        unsafe { sys::notifier_from_errno(EBUSY.to_errno()) }
    }
}

impl Drop for Exclusion {
    fn drop(&mut self) {
        // SAFETY: Unregistering waits for running calls, after which the box is ours alone.
        unsafe {
            sys::unregister_module_notifier(self.0.as_ptr().cast());
            drop(KBox::from_raw(self.0.as_ptr()));
        }
    }
}
