// SPDX-License-Identifier: GPL-2.0

//! Module parameters that show in sysfs, which those of `module!` do not.

use crate::text::render_page;
use core::fmt;
use kernel::{prelude::*, str::Formatter};

/// Declares a module parameter with its own parser.
///
/// `set` runs for a load argument before the module's `init`. If the mode allows writes, it can
/// also run during `init`, and during and after the module's `drop`. Calls for one module never
/// overlap.
///
/// ```ignore
/// support::parameter! {
///     name: depth,
///     mode: 0o644,
///     description: "Queue depth",
///     set: |text| store_depth(text),
///     get: |out| writeln!(out, "{}", depth()),
/// }
/// ```
#[macro_export]
#[expect(
    clippy::crate_in_macro_def,
    reason = "`module!` defines `LocalModule` in the caller"
)]
macro_rules! parameter {
    (
        name: $name:ident,
        mode: $mode:expr,
        description: $description:expr,
        set: $set:expr,
        get: $get:expr $(,)?
    ) => {
        const _: () = {
            static ACCESS: $crate::param::Access = $crate::param::Access {
                set: $set,
                get: $get,
            };

            #[used(compiler)]
            #[link_section = "__param"]
            static PARAM: $crate::param::Entry = $crate::param::Entry::new(
                ::kernel::c_str!(::core::stringify!($name)),
                ::kernel::module::this_module::<crate::LocalModule>(),
                $mode,
                &ACCESS,
            );

            const INFO: &str =
                ::core::concat!("parm=", ::core::stringify!($name), ":", $description, "\0");

            #[used(compiler)]
            #[link_section = ".modinfo"]
            static MODINFO: [u8; INFO.len()] = match INFO.as_bytes().first_chunk() {
                Some(bytes) => *bytes,
                None => ::core::unreachable!(),
            };
        };
    };
}

#[doc(hidden)]
pub struct Access {
    pub set: fn(&[u8]) -> Result,
    pub get: fn(&mut Formatter<'_>) -> fmt::Result,
}

#[doc(hidden)]
#[repr(transparent)]
pub struct Entry(sys::kernel_param);

// SAFETY: An entry is constant, and points only to statics that are `Sync`.
unsafe impl Sync for Entry {}

static OPS: sys::kernel_param_ops = sys::kernel_param_ops {
    flags: 0,
    set: Some(Entry::set),
    get: Some(Entry::get),
    free: None,
};

impl Entry {
    pub const fn new(
        name: &'static CStr,
        module: &'static ThisModule,
        mode: u16,
        access: &'static Access,
    ) -> Self {
        Self(sys::kernel_param {
            name: kernel::str::as_char_ptr_in_const_context(name),
            mod_: module.as_ptr().cast(),
            ops: &OPS,
            perm: mode,
            level: -1,
            flags: 0,
            __bindgen_anon_1: sys::kernel_param__bindgen_ty_1 {
                arg: core::ptr::from_ref(access).cast_mut().cast(),
            },
        })
    }

    /// # Safety
    ///
    /// `param` must have been made by [`Self::new`].
    unsafe fn access(param: *const sys::kernel_param) -> &'static Access {
        // SAFETY: `new` stored a `&'static Access` there.
        unsafe { &*(*param).__bindgen_anon_1.arg.cast() }
    }

    /// # Safety
    ///
    /// Only for the kernel to call, through [`OPS`].
    unsafe extern "C" fn set(text: *const c_char, param: *const sys::kernel_param) -> c_int {
        // SAFETY: Only our entries use `OPS`. Its flags demand a value, so `text` is a C string.
        let (access, text) = unsafe { (Self::access(param), CStr::from_char_ptr(text)) };
        (access.set)(text.to_bytes()).map_or_else(Error::to_errno, |()| 0)
    }

    /// # Safety
    ///
    /// Only for the kernel to call, through [`OPS`].
    unsafe extern "C" fn get(page: *mut c_char, param: *const sys::kernel_param) -> c_int {
        // SAFETY: Only our entries use `OPS`, and sysfs passes a zeroed page.
        unsafe { render_page(page, Self::access(param).get) as c_int }
    }
}
