// SPDX-License-Identifier: GPL-2.0

//! Hooks that run in the context of the caller, where they may take a spinlock.
//!
//! C headers: `include/linux/fprobe.h` and `include/linux/ftrace.h`

use kernel::{error::from_err_ptr, prelude::*};

/// Gets the first four arguments of a call. Returns whether the [`Exit`] is wanted.
pub(crate) type Entry = unsafe extern "C" fn(*const c_ulong) -> bool;

/// Gets the same arguments, and what the function has returned.
pub(crate) type Exit = unsafe extern "C" fn(*const c_ulong, c_int);

/// Reads the arguments. The upper bits of one that is narrower than a register are junk.
///
/// # Safety
///
/// `raw` must be what an [`Entry`] or an [`Exit`] was given.
pub(crate) unsafe fn arguments(raw: *const c_ulong) -> [usize; 4] {
    // SAFETY: The shims pass an array that starts with four.
    unsafe { raw.cast::<[usize; 4]>().read() }
}

/// Where the call will return to.
///
/// # Safety
///
/// As for [`arguments`].
pub(crate) unsafe fn caller(raw: *const c_ulong) -> usize {
    // SAFETY: The shims put it after the arguments.
    unsafe { raw.add(4).read() }
}

/// Handlers at the entry and the return of a function. The kernel may miss a call.
///
/// Dropping it sleeps until no handler is running.
pub(crate) struct Fprobe(*mut c_void);

// SAFETY: An fprobe may be unregistered from any thread.
unsafe impl Send for Fprobe {}

impl Fprobe {
    /// Arms a probe. Sleeps. Fails with `EOPNOTSUPP` on a kernel that cannot have one.
    ///
    /// # Safety
    ///
    /// `function` must be in a module that this one imports from. The handlers must be sound for
    /// every call of it, and must not sleep.
    pub(crate) unsafe fn arm(
        function: *const (),
        entry: Entry,
        exit: Option<Exit>,
    ) -> Result<Self> {
        // SAFETY: By the caller's promise.
        from_err_ptr(unsafe { sys::fprobe_register(function.addr(), Some(entry), exit) }).map(Self)
    }
}

impl Drop for Fprobe {
    fn drop(&mut self) {
        // SAFETY: The handle is that of a registered probe.
        unsafe { sys::fprobe_unregister(self.0) };
    }
}

/// A handler at the entry of a function that sees every call: nothing can switch it off.
///
/// Dropping it sleeps until no handler is running.
pub(crate) struct Tap(*mut c_void);

// SAFETY: An ftrace callback may be unregistered from any thread.
unsafe impl Send for Tap {}

impl Tap {
    /// Arms a tap on the function of this name. Sleeps. Fails as [`Fprobe::arm`] does.
    ///
    /// # Safety
    ///
    /// The function must be in a module that this one imports from. `entry` must be sound for every
    /// call of it, and must neither sleep nor call a tapped function.
    pub(crate) unsafe fn arm(function: &CStr, entry: Entry) -> Result<Self> {
        // SAFETY: By the caller's promise.
        from_err_ptr(unsafe { sys::ftrace_register(function.as_char_ptr(), Some(entry)) }).map(Self)
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        // SAFETY: The handle is that of a registered callback.
        unsafe { sys::ftrace_unregister(self.0) };
    }
}
