// SPDX-License-Identifier: GPL-2.0

//! Probes on the CM's tracepoints.
//!
//! C header: `include/linux/tracepoint.h`

use kernel::{error::to_result, prelude::*};

/// Handlers for the tracepoints. Dropping it sleeps until none is running.
pub(crate) struct Observer(&'static sys::cmx_observer);

impl Observer {
    /// Attaches the handlers. Sleeps. Fails with `EOPNOTSUPP` on a kernel without trace events.
    ///
    /// # Safety
    ///
    /// Every handler must be set, sound for its tracepoint, and must not sleep. No other observer
    /// may exist.
    pub(crate) unsafe fn attach(handlers: &'static sys::cmx_observer) -> Result<Self> {
        // SAFETY: `handlers` is static, each of them suits its tracepoint, and no other observer
        // uses `cmx_tracepoints`.
        to_result(unsafe { sys::cm_observe(handlers) }).map(|()| Self(handlers))
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        // SAFETY: An `Observer` exists only after `cm_observe()` has attached `self.0`.
        unsafe { sys::cm_unobserve(self.0) };
    }
}
