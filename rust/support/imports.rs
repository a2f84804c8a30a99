// SPDX-License-Identifier: GPL-2.0

//! The modules that a module depends on.

use kernel::prelude::*;

/// Whether a module called `name` is loaded, and did not come with the kernel.
pub fn is_out_of_tree(this: &'static ThisModule, name: &CStr) -> bool {
    let this = this.as_ptr();
    // SAFETY: A module is in sysfs from before its `init` until after its `drop`.
    !this.is_null() && unsafe { sys::module_is_out_of_tree(this.cast(), name.as_char_ptr()) }
}
