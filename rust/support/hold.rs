// SPDX-License-Identifier: GPL-2.0

//! Keeping a module loaded.

use kernel::{bindings, prelude::*};

/// A reference to a module, which cannot be unloaded while this exists.
pub struct ModuleHold(&'static ThisModule);

impl ModuleHold {
    /// Fails with `ENODEV` if the module is already going.
    pub fn new(module: &'static ThisModule) -> Result<Self> {
        // SAFETY: The pointer is null, or a module whose code is running.
        match unsafe { bindings::try_module_get(module.as_ptr()) } {
            true => Ok(Self(module)),
            false => Err(ENODEV),
        }
    }
}

impl Drop for ModuleHold {
    fn drop(&mut self) {
        // SAFETY: We hold a reference, and give it up.
        unsafe { bindings::module_put(self.0.as_ptr()) };
    }
}
