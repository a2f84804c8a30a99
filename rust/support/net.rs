// SPDX-License-Identifier: GPL-2.0

//! Network namespaces, their addresses, and socket addresses.

use crate::work::Waker;
use core::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6};
use kernel::{error::to_result, prelude::*, types::Opaque};

/// A reference to a network namespace.
pub struct Net(*mut sys::net);

// SAFETY: The reference count is atomic, and nothing else is reached through the pointer here.
unsafe impl Send for Net {}
// SAFETY: A shared `Net` only takes references, or lists addresses under the locks of the
// namespace.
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

    /// The addresses of all its netdevs, each with port 0.
    pub fn addresses(&self) -> Result<KVec<Local>> {
        let mut raw = KVVec::new();
        loop {
            // SAFETY: We hold the namespace, and there is room for that many.
            let count = unsafe { sys::net_addresses(self.0, raw.as_mut_ptr(), raw.len()) };
            if count <= raw.len() {
                raw.truncate(count);
                break;
            }
            raw = KVVec::from_elem(sys::cmx_address::default(), count, GFP_KERNEL)?;
        }
        let mut all = KVec::with_capacity(raw.len(), GFP_KERNEL)?;
        for sys::cmx_address { ip, netdev } in raw {
            let address = match Ipv6Addr::from(ip).to_canonical() {
                IpAddr::V6(ip) if ip.is_unicast_link_local() => {
                    SocketAddrV6::new(ip, 0, 0, netdev).into()
                }
                ip => (ip, 0).into(),
            };
            all.push(Local { address, netdev }, GFP_KERNEL)?;
        }
        Ok(all)
    }

    /// The namespace, valid while `self` is.
    pub fn as_raw(&self) -> *mut sys::net {
        self.0
    }
}

impl Clone for Net {
    fn clone(&self) -> Self {
        // SAFETY: `self` holds a reference to the namespace, so its count is not zero.
        Self(unsafe { sys::get_net(self.0) })
    }
}

impl Drop for Net {
    fn drop(&mut self) {
        // SAFETY: We hold a reference, and give it up.
        unsafe { sys::put_net(self.0) };
    }
}

/// An address of this host.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Local {
    /// The address.
    pub address: SocketAddr,
    /// The index of the netdev that has it.
    pub netdev: u32,
}

#[repr(C)]
struct Notifier {
    // First, so that the block that the kernel hands back is the notifier.
    block: Opaque<sys::notifier_block>,
    waker: Waker,
}

impl Notifier {
    fn new(waker: Waker) -> Self {
        let block = Opaque::new(sys::notifier_block {
            notifier_call: Some(Self::notify),
            ..Default::default()
        });
        Self { block, waker }
    }

    /// # Safety
    ///
    /// Only for a notifier chain, with the block of a `Notifier`.
    unsafe extern "C" fn notify(
        block: *mut sys::notifier_block,
        _: c_ulong,
        _: *mut c_void,
    ) -> c_int {
        // SAFETY: `block` is the first field of a `Notifier`, which is `repr(C)`.
        unsafe { &*block.cast::<Self>() }.waker.wake();
        sys::NOTIFY_DONE
    }
}

/// Wakes a job whenever an address comes or goes, in any namespace.
///
/// # Invariants
///
/// The notifiers are registered, the first for IPv4 and the second for IPv6.
pub struct AddressWatch(Pin<KBox<[Notifier; 2]>>);

// SAFETY: A notifier may be unregistered from any thread.
unsafe impl Send for AddressWatch {}
// SAFETY: There are no operations on a shared reference.
unsafe impl Sync for AddressWatch {}

impl AddressWatch {
    /// Starts to wake `waker`.
    pub fn new(waker: Waker) -> Result<Self> {
        let notifiers = [waker.clone(), waker].map(Notifier::new);
        let both = KBox::pin(notifiers, GFP_KERNEL)?;
        // SAFETY: The blocks stay in place until `drop` has unregistered them.
        to_result(unsafe {
            sys::register_address_notifiers(both[0].block.get(), both[1].block.get())
        })?;
        // INVARIANT: `register_address_notifiers` has succeeded.
        Ok(Self(both))
    }
}

impl Drop for AddressWatch {
    fn drop(&mut self) {
        // SAFETY: Both are registered, and unregistering waits for running calls.
        unsafe { sys::unregister_address_notifiers(self.0[0].block.get(), self.0[1].block.get()) };
    }
}

/// Wakes a job whenever a netdev comes, goes or changes, in any namespace.
///
/// # Invariants
///
/// The notifier is registered.
pub struct NetdevWatch(Pin<KBox<Notifier>>);

// SAFETY: `unregister_netdevice_notifier` may be called from any thread.
unsafe impl Send for NetdevWatch {}
// SAFETY: There are no operations on a shared reference.
unsafe impl Sync for NetdevWatch {}

impl NetdevWatch {
    /// Starts to wake `waker`. This and the drop take the RTNL lock.
    pub fn new(waker: Waker) -> Result<Self> {
        let notifier = KBox::pin(Notifier::new(waker), GFP_KERNEL)?;
        // SAFETY: `block` is pinned, and stays in place until `drop` has unregistered it.
        to_result(unsafe { sys::register_netdevice_notifier(notifier.block.get()) })?;
        // INVARIANT: It has just been registered.
        Ok(Self(notifier))
    }
}

impl Drop for NetdevWatch {
    fn drop(&mut self) {
        // SAFETY: `block` is registered. The chain runs under the RTNL lock, which this call takes.
        unsafe { sys::unregister_netdevice_notifier(self.0.block.get()) };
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
            // SAFETY: `storage` is zeroed, and large and aligned enough for a `sockaddr_in6`.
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
