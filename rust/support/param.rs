// SPDX-License-Identifier: GPL-2.0

//! Module parameters that show in sysfs, which those of `module!` do not.

use crate::{
    attribute::{File, Label},
    text::render_page,
};
use kernel::prelude::*;
use logic::settings::{Row, Unit};

/// Declares module parameters, with the entries of [`files!`](crate::files).
///
/// An entry's doc comment, or its setting's row, is the help for `modinfo`. A setting that
/// [`is_fixed`](Row::is_fixed) is read-only in sysfs.
///
/// A store runs for a load argument before the module's `init`. If the file is writable, it can
/// also run during `init`, and during and after the module's `drop`. Calls for one module never
/// overlap.
///
/// ```ignore
/// support::parameters! {
///     /// Queue depth
///     depth: |()| depth() => |(), text| store_depth(text),
/// }
/// ```
#[macro_export]
#[expect(
    clippy::crate_in_macro_def,
    reason = "`module!` defines `LocalModule` in the caller"
)]
macro_rules! parameters {
    ($($entries:tt)*) => {
        const _: () = {
            use $crate::param::{KernelParams, ModInfo};

            const PARAMETERS: &[$crate::attribute::File<()>] = $crate::files! { $($entries)* };

            #[used(compiler)]
            #[link_section = "__param"]
            static PARAMS: KernelParams<{ PARAMETERS.len() }> = KernelParams::new(
                ::kernel::module::this_module::<crate::LocalModule>(),
                PARAMETERS,
            );

            #[used(compiler)]
            #[link_section = ".modinfo"]
            static MODINFO: [u8; ModInfo::<0>::of(PARAMETERS).len] = ModInfo::of(PARAMETERS).bytes;
        };
    };
}

/// The parameters' lines for `modinfo`: their length, and the first `N` bytes.
#[doc(hidden)]
pub struct ModInfo<const N: usize> {
    pub bytes: [u8; N],
    pub len: usize,
}

impl<const N: usize> ModInfo<N> {
    pub const fn of(mut files: &[File<()>]) -> Self {
        let mut info = Self {
            bytes: [0; N],
            len: 0,
        };
        while let [file, others @ ..] = files {
            info.text("parm=").push(file.name().to_bytes()).text(":");
            match file.label {
                Label::Own(_, help) => info.text(help.trim_ascii()),
                Label::Setting(setting) => info.row(setting.row()),
            }
            .text("\0");
            files = others;
        }
        info
    }

    /// The row's help, with the range and the default of a number.
    const fn row(&mut self, row: &Row) -> &mut Self {
        self.text(row.help);
        match row.unit {
            Unit::Flag => self.text(" (0 or 1"),
            _ if *row.range.end() == 1 => return self,
            _ => (self.text(" (").number(*row.range.start()))
                .text("..")
                .number(*row.range.end()),
        };
        if let Some(default) = row.default {
            self.text(", default ").number(default);
        }
        self.text(")")
    }

    const fn push(&mut self, mut bytes: &[u8]) -> &mut Self {
        while let [byte, others @ ..] = bytes {
            if self.len < N {
                self.bytes[self.len] = *byte;
            }
            self.len += 1;
            bytes = others;
        }
        self
    }

    const fn text(&mut self, text: &str) -> &mut Self {
        self.push(text.as_bytes())
    }

    const fn number(&mut self, number: u32) -> &mut Self {
        if number >= 10 {
            self.number(number / 10);
        }
        self.push(&[b'0' + (number % 10) as u8])
    }
}

/// A part of the module's array of parameters.
#[doc(hidden)]
#[repr(transparent)]
pub struct KernelParams<const N: usize>([sys::kernel_param; N]);

// SAFETY: The array is constant, and points only to `OPS`, the module and static `File`s.
unsafe impl<const N: usize> Sync for KernelParams<N> {}

impl<const N: usize> KernelParams<N> {
    pub const fn new(module: &'static ThisModule, files: &'static [File<()>]) -> Self {
        let mut params = [Self::param(module, &files[0]); N];
        let mut index = 1;
        while index < N {
            params[index] = Self::param(module, &files[index]);
            index += 1;
        }
        Self(params)
    }

    const fn param(module: &'static ThisModule, file: &'static File<()>) -> sys::kernel_param {
        sys::kernel_param {
            name: kernel::str::as_char_ptr_in_const_context(file.name()),
            mod_: module.as_ptr().cast(),
            ops: &OPS,
            perm: match file.label {
                Label::Setting(setting) if setting.row().is_fixed => 0o444,
                _ => file.mode(),
            },
            level: -1,
            flags: 0,
            __bindgen_anon_1: sys::kernel_param__bindgen_ty_1 {
                arg: core::ptr::from_ref(file).cast_mut().cast(),
            },
        }
    }
}

static OPS: sys::kernel_param_ops = sys::kernel_param_ops {
    flags: 0,
    set: Some(set),
    get: Some(get),
    free: None,
};

/// # Safety
///
/// `param` must be a parameter that uses [`OPS`].
unsafe fn file_of(param: *const sys::kernel_param) -> &'static File<()> {
    // SAFETY: Only `KernelParams::param` uses `OPS`, and it stores a `&'static File<()>` in `arg`.
    unsafe { &*(*param).__bindgen_anon_1.arg.cast() }
}

/// # Safety
///
/// Only for the kernel to call, through [`OPS`].
unsafe extern "C" fn set(text: *const c_char, param: *const sys::kernel_param) -> c_int {
    // SAFETY: `param` uses `OPS`, whose `flags` demand a value, so `text` is a C string.
    let (file, text) = unsafe { (file_of(param), CStr::from_char_ptr(text)) };
    let stored = file.store(&(), text.to_bytes());
    stored.map_or_else(Error::to_errno, |()| 0)
}

/// # Safety
///
/// Only for the kernel to call, through [`OPS`].
unsafe extern "C" fn get(page: *mut c_char, param: *const sys::kernel_param) -> c_int {
    // SAFETY: `param` uses `OPS`, and `param_attr_show()` passes a whole page.
    unsafe { render_page(page, |out| file_of(param).show(&(), out)) as c_int }
}
