// SPDX-License-Identifier: GPL-2.0

//! Module parameters that show in sysfs, which those of `module!` do not.

use crate::text::render_page;
use core::fmt;
use kernel::{prelude::*, str::Formatter};
use logic::settings::{Row, Unit};

/// Declares a module parameter with its own parser.
///
/// `set` runs for a load argument before the module's `init`. If the mode allows writes, it can
/// also run during `init`, and during and after the module's `drop`. Calls for one module never
/// overlap. For a row of the table of settings, `setting` replaces the first three fields.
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
    (setting: $setting:expr, set: $set:expr, get: $get:expr $(,)?) => {
        $crate::parameter! {
            @declare $setting.row().c_name,
            if $setting.row().is_fixed { 0o444 } else { 0o644 },
            $crate::param::Info::of($setting.row()),
            $set,
            $get
        }
    };
    (
        name: $name:ident,
        mode: $mode:expr,
        description: $description:expr,
        set: $set:expr,
        get: $get:expr $(,)?
    ) => {
        $crate::parameter! {
            @declare ::kernel::c_str!(::core::stringify!($name)),
            $mode,
            $crate::param::Info::new(::core::stringify!($name), $description),
            $set,
            $get
        }
    };
    (@declare $name:expr, $mode:expr, $info:expr, $set:expr, $get:expr) => {
        const _: () = {
            static ACCESS: $crate::param::Access = $crate::param::Access {
                set: $set,
                get: $get,
            };

            #[used(compiler)]
            #[link_section = "__param"]
            static PARAM: $crate::param::Entry = $crate::param::Entry::new(
                $name,
                ::kernel::module::this_module::<crate::LocalModule>(),
                $mode,
                &ACCESS,
            );

            #[used(compiler)]
            #[link_section = ".modinfo"]
            static MODINFO: [u8; $info.size()] = $info.into_bytes();
        };
    };
}

/// A parameter's line for `modinfo`. Only for constants, where one that is too long fails the build.
#[doc(hidden)]
pub struct Info {
    bytes: [u8; 256],
    len: usize,
}

impl Info {
    pub const fn new(name: &str, description: &str) -> Self {
        let empty = Self {
            bytes: [0; 256],
            len: 0,
        };
        empty.text("parm=").text(name).text(":").text(description)
    }

    /// The row's help, with the range and the default of a number.
    pub const fn of(row: &Row) -> Self {
        let info = Self::new(row.name, row.help);
        let info = match row.unit {
            Unit::Flag => info.text(" (0 or 1"),
            _ if *row.range.end() == 1 => return info,
            _ => (info.text(" (").number(*row.range.start()))
                .text("..")
                .number(*row.range.end()),
        };
        match row.default {
            Some(default) => info.text(", default ").number(default).text(")"),
            None => info.text(")"),
        }
    }

    const fn byte(mut self, byte: u8) -> Self {
        self.bytes[self.len] = byte;
        self.len += 1;
        self
    }

    const fn text(mut self, text: &str) -> Self {
        let mut rest = text.as_bytes();
        while let [byte, others @ ..] = rest {
            (self, rest) = (self.byte(*byte), others);
        }
        self
    }

    const fn number(self, number: u32) -> Self {
        let tens = match number / 10 {
            0 => self,
            tens => self.number(tens),
        };
        tens.byte(b'0' + (number % 10) as u8)
    }

    /// Its length with the terminator.
    pub const fn size(&self) -> usize {
        self.len + 1
    }

    pub const fn into_bytes<const N: usize>(self) -> [u8; N] {
        *self.bytes.first_chunk().unwrap()
    }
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
