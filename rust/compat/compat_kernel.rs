// SPDX-License-Identifier: GPL-2.0

//! The `kernel` crate of an older Linux, plus what we use of later additions.

pub use kernel::*;

#[cfg(lacks = "core_cstr")]
pub mod str;
pub mod sync;

macro_rules! prelude {
    ($($errno:ident)*) => {
        /// The `kernel` prelude.
        pub mod prelude {
            pub use crate::error::code::{$($errno),*};
            pub use kernel::prelude::*;

            #[cfg(lacks = "cursor_mut")]
            pub use crate::RBTreeExt as _;
            #[cfg(lacks = "delta_from_nanos")]
            pub use crate::DeltaExt as _;
            #[cfg(lacks = "core_cstr")]
            pub use {crate::str::CStrExt as _, core::ffi::CStr};

            // `configfs_attrs!` expects these in scope.
            #[cfg(lacks = "core_cstr")]
            pub use crate::c_str;
            #[cfg(lacks = "this_module")]
            pub use crate::module::THIS_MODULE;
        }
    };
}

macro_rules! errors {
    ($($name:ident)*) => {
        /// Kernel errors.
        pub mod error {
            pub use kernel::error::*;

            /// The error codes.
            pub mod code {
                pub use kernel::error::code::*;
                $(
                    #[doc = concat!("The errno `", stringify!($name), "`.")]
                    pub const $name: super::Error = {
                        // SAFETY: An `Error` holds nothing but a negative errno, and this is one.
                        unsafe { core::mem::transmute(-(kernel::bindings::$name as i32)) }
                    };
                )*
            }
        }

        // Named one by one, these win over the same names in the kernel's prelude.
        prelude!($($name)*);
    };
}

errors! {
    EADDRINUSE EADDRNOTAVAIL EAFNOSUPPORT EALREADY EBADMSG ECANCELED ECONNABORTED ECONNREFUSED
    ECONNRESET EDQUOT EHOSTUNREACH EILSEQ EINPROGRESS EISCONN EMSGSIZE ENAMETOOLONG ENETDOWN
    ENETUNREACH ENOBUFS ENODATA ENOTCONN EOPNOTSUPP EPROTO EREMOTEIO ESHUTDOWN ESTALE EUSERS
}

/// The module that is being built.
#[cfg(lacks = "this_module")]
pub mod module {
    use kernel::{bindings, types::Opaque, ModuleMetadata, ThisModule};

    #[allow(
        improper_ctypes,
        reason = "some configurations have empty structs in it"
    )]
    extern "C" {
        static __this_module: Opaque<bindings::module>;
    }

    /// The module that its user is linked into.
    // SAFETY: The loader sets up `__this_module`, which lives as long as the module does.
    pub const THIS_MODULE: ThisModule = unsafe { ThisModule::from_ptr(__this_module.get()) };

    /// Returns [`THIS_MODULE`]. We only ever ask for the caller's own module.
    #[inline]
    pub const fn this_module<M: ModuleMetadata>() -> &'static ThisModule {
        &THIS_MODULE
    }
}

/// Reports a warning if the condition holds, and returns the condition.
#[cfg(lacks = "warn_on")]
#[macro_export]
macro_rules! warn_on {
    ($condition:expr) => {
        $crate::warn_at($condition, file!(), line!())
    };
}

#[cfg(lacks = "warn_on")]
#[doc(hidden)]
#[inline(always)]
pub fn warn_at(condition: bool, file: &'static core::primitive::str, line: u32) -> bool {
    extern "C" {
        fn cmx_shim_warn_at(file: *const u8, file_len: u32, line: u32);
    }
    if condition {
        // SAFETY: The shim reads no more than `file_len` bytes of `file`.
        unsafe { cmx_shim_warn_at(file.as_ptr(), file.len() as u32, line) };
    }
    condition
}

/// Adds to [`time::Delta`].
#[cfg(lacks = "delta_from_nanos")]
pub trait DeltaExt {
    /// So many nanoseconds, rounded towards zero to the microseconds that this kernel takes.
    #[inline]
    fn from_nanos(nanos: i64) -> time::Delta {
        time::Delta::from_micros(nanos / time::NSEC_PER_USEC)
    }
}

#[cfg(lacks = "delta_from_nanos")]
impl DeltaExt for time::Delta {}

/// The later names of the cursors that can change a tree.
#[cfg(lacks = "cursor_mut")]
pub trait RBTreeExt<K, V> {
    /// A cursor at the smallest key.
    fn cursor_front_mut(&mut self) -> Option<rbtree::Cursor<'_, K, V>>;

    /// A cursor at the smallest key that is not below `key`.
    fn cursor_lower_bound_mut(&mut self, key: &K) -> Option<rbtree::Cursor<'_, K, V>>;
}

#[cfg(lacks = "cursor_mut")]
impl<K: Ord, V> RBTreeExt<K, V> for rbtree::RBTree<K, V> {
    #[inline]
    fn cursor_front_mut(&mut self) -> Option<rbtree::Cursor<'_, K, V>> {
        self.cursor_front()
    }

    #[inline]
    fn cursor_lower_bound_mut(&mut self, key: &K) -> Option<rbtree::Cursor<'_, K, V>> {
        self.cursor_lower_bound(key)
    }
}
