// SPDX-License-Identifier: GPL-2.0

//! Network namespaces and socket addresses.

use core::net::{SocketAddr, SocketAddrV6};

/// A reference to a network namespace.
pub struct Net(*mut sys::net);

// SAFETY: The reference count is atomic, and nothing else is reached through the pointer here.
unsafe impl Send for Net {}
// SAFETY: As for `Send`.
unsafe impl Sync for Net {}

impl Net {
    /// The host's namespace.
    pub fn initial() -> Self {
        // SAFETY: The initial namespace always exists.
        Self(unsafe { sys::get_init_net() })
    }

    /// The namespace of the calling task.
    pub fn current() -> Self {
        // SAFETY: The running task holds a reference to its namespace.
        Self(unsafe { sys::get_current_net() })
    }

    /// The namespace, valid while `self` is.
    pub fn as_raw(&self) -> *mut sys::net {
        self.0
    }
}

impl Clone for Net {
    fn clone(&self) -> Self {
        // SAFETY: We hold a reference.
        Self(unsafe { sys::get_net(self.0) })
    }
}

impl Drop for Net {
    fn drop(&mut self) {
        // SAFETY: We hold a reference, and give it up.
        unsafe { sys::put_net(self.0) };
    }
}

/// The kernel's form of `address`.
pub fn to_sockaddr(address: SocketAddr) -> sys::__kernel_sockaddr_storage {
    let mut storage = sys::__kernel_sockaddr_storage::default();
    let place = &raw mut storage;
    match address {
        SocketAddr::V4(v4) => {
            // SAFETY: The storage is zeroed, and large and aligned enough for any address.
            let sin = unsafe { &mut *place.cast::<sys::sockaddr_in>() };
            sin.sin_family = sys::AF_INET as u16;
            sin.sin_port = v4.port().to_be();
            sin.sin_addr.s_addr = v4.ip().to_bits().to_be();
        }
        SocketAddr::V6(v6) => {
            // SAFETY: As above.
            let sin6 = unsafe { &mut *place.cast::<sys::sockaddr_in6>() };
            sin6.sin6_family = sys::AF_INET6 as u16;
            sin6.sin6_port = v6.port().to_be();
            sin6.sin6_addr.in6_u.u6_addr8 = v6.ip().octets();
            sin6.sin6_scope_id = v6.scope_id();
        }
    }
    storage
}

/// The IP address in `storage`, if it holds one.
pub fn from_sockaddr(storage: &sys::__kernel_sockaddr_storage) -> Option<SocketAddr> {
    let place = core::ptr::from_ref(storage);
    // SAFETY: The storage is large and aligned enough for both, and both are plain integers.
    let (sin, sin6) = unsafe {
        (
            &*place.cast::<sys::sockaddr_in>(),
            &*place.cast::<sys::sockaddr_in6>(),
        )
    };
    let port = u16::from_be(sin.sin_port);
    match u32::from(sin.sin_family) {
        sys::AF_INET => Some((sin.sin_addr.s_addr.to_ne_bytes(), port).into()),
        sys::AF_INET6 => {
            // SAFETY: Every member of the union is the same 16 bytes.
            let ip = unsafe { sin6.sin6_addr.in6_u.u6_addr8 }.into();
            Some(SocketAddrV6::new(ip, port, 0, sin6.sin6_scope_id).into())
        }
        _ => None,
    }
}
