// SPDX-License-Identifier: GPL-2.0

//! The `kernel` crate of Linux 7.2, plus what we use of 7.3's additions.

pub use kernel::*;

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
                    // SAFETY: An `Error` holds nothing but a negative errno, and this is one.
                    pub const $name: super::Error =
                        unsafe { core::mem::transmute(-(kernel::bindings::$name as i32)) };
                )*
            }
        }

        /// The `kernel` prelude.
        pub mod prelude {
            pub use crate::error::code::{$($name),*};
            pub use kernel::prelude::*;

            // `configfs_attrs!` expects it in scope.
            pub use crate::module::THIS_MODULE;
        }
    };
}

errors! {
    EADDRINUSE EADDRNOTAVAIL EAFNOSUPPORT EALREADY EBADMSG ECANCELED ECONNABORTED ECONNREFUSED
    ECONNRESET EDQUOT EHOSTUNREACH EINPROGRESS EISCONN EMSGSIZE ENAMETOOLONG ENETDOWN ENETUNREACH
    ENOBUFS ENODATA ENOTCONN EOPNOTSUPP EPROTO EREMOTEIO ESHUTDOWN ESTALE EUSERS
}

/// The module that is being built.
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

/// Synchronisation primitives.
pub mod sync {
    pub use kernel::sync::*;

    /// RCU support.
    pub mod rcu {
        pub use kernel::sync::rcu::*;

        /// Waits until every read-side section that has begun has ended.
        #[inline]
        pub fn synchronize_rcu() {
            // SAFETY: It has no requirements beyond a context that may sleep.
            unsafe { kernel::bindings::synchronize_rcu() }
        }
    }
}
