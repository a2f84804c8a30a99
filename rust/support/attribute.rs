// SPDX-License-Identifier: GPL-2.0

//! Declaring attribute files.
//!
//! A driver does that in one way, with [`files!`](crate::files). The table goes to a sysfs
//! [`Directory`](crate::sysfs::Directory) or an LIO fabric. [`parameters!`](crate::parameters) and
//! [`configfs_files!`](crate::configfs_files) take the same entries.

use core::fmt;
use kernel::{prelude::*, str::Formatter};
use logic::settings::Setting;

/// Declares a table of [`File`]s.
///
/// An entry is a name, the value that the file shows on one line, and after `=>` the function that
/// takes what is written to it. In place of the name, a [`Setting`] in parentheses gives its own.
/// In place of the value, `|data, out|` writes the whole contents.
///
/// ```ignore
/// static FILES: &[File<Queue>] = support::files! {
///     name: |queue| queue.name,
///     depth: |queue| queue.depth() => Queue::store_depth,
///     (Setting::Waiters): |queue, out| queue.list_waiters(out),
/// };
/// ```
#[macro_export]
macro_rules! files {
    ($(
        $(#[doc = $help:literal])? $($name:ident)? $(($setting:expr))?:
        |$data:pat_param $(, $out:ident)?| $show:expr $(=> $store:expr)?,
    )*) => {
        &[$($crate::files!(
            @writable [$($store)?]
            $crate::attribute::File::new(
                $crate::files!(@label $($name)? $(($setting))? $($help)?),
                $crate::files!(@show $data, [$($out)?], $show),
            )
        ),)*]
    };
    (@writable [] $file:expr) => { $file };
    // Not as a method, so that the table's type reaches the closures.
    (@writable [$store:expr] $file:expr) => { $crate::attribute::File::with_store($file, $store) };
    (@label ($setting:expr)) => { $crate::attribute::Label::Setting($setting) };
    (@label $name:ident $($help:literal)?) => {
        $crate::attribute::Label::Own(::kernel::c_str!(stringify!($name)), concat!($($help)?))
    };
    (@show $data:pat_param, [], $value:expr) => {
        |$data, out| ::core::fmt::Write::write_fmt(out, ::core::format_args!("{}\n", $value))
    };
    (@show $data:pat_param, [$out:ident], $show:expr) => { |$data, $out| $show };
}

/// What names and describes a file.
#[derive(Clone, Copy)]
pub enum Label {
    /// A name, and the help that `modinfo` shows if the file is a module parameter.
    Own(&'static CStr, &'static str),
    /// A row of the table of settings.
    Setting(Setting),
}

impl Label {
    const fn name(self) -> &'static CStr {
        match self {
            Self::Own(name, _) => name,
            Self::Setting(setting) => setting.row().c_name,
        }
    }
}

/// Writes the contents of a file, at most a page.
pub type Show<T> = fn(&T, &mut Formatter<'_>) -> fmt::Result;

/// Takes what was written to a file.
pub type Store<T> = fn(&T, &[u8]) -> Result;

/// A file that shows, and perhaps changes, something of a `T`. See [`files!`](crate::files).
#[repr(C)]
pub struct File<T> {
    // First, so that the attribute that sysfs hands back is the file.
    attribute: sys::attribute,
    pub(crate) label: Label,
    show: Show<T>,
    store: Option<Store<T>>,
}

// SAFETY: A file is constant, and `attribute` points only to the static name in `label`.
unsafe impl<T> Sync for File<T> {}

impl<T> File<T> {
    /// A file that everyone may read.
    pub const fn new(label: Label, show: Show<T>) -> Self {
        // SAFETY: A `struct attribute` holds pointers, integers and lock keys, all valid as zero.
        let mut attribute: sys::attribute = unsafe { core::mem::zeroed() };
        attribute.name = kernel::str::as_char_ptr_in_const_context(label.name());
        attribute.mode = 0o444;
        Self {
            attribute,
            label,
            show,
            store: None,
        }
    }

    /// Lets root write to the file.
    pub const fn with_store(mut self, store: Store<T>) -> Self {
        self.attribute.mode = 0o644;
        self.store = Some(store);
        self
    }

    /// Its name.
    pub const fn name(&self) -> &'static CStr {
        self.label.name()
    }

    /// Its permissions.
    pub const fn mode(&self) -> u16 {
        self.attribute.mode
    }

    /// Whether it has a [`Store`].
    pub const fn is_writable(&self) -> bool {
        self.store.is_some()
    }

    /// Writes its contents for `data`.
    pub fn show(&self, data: &T, out: &mut Formatter<'_>) -> fmt::Result {
        (self.show)(data, out)
    }

    /// Hands `text` to its [`Store`], or fails with `EPERM`.
    pub fn store(&self, data: &T, text: &[u8]) -> Result {
        self.store.ok_or(EPERM)?(data, text)
    }
}
