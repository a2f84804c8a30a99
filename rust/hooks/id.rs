// SPDX-License-Identifier: GPL-2.0

//! Another program's RDMA CM id, as a hook sees it.

use crate::symbol::Code;
use core::{
    marker::PhantomData,
    mem::{offset_of, transmute},
    net::{IpAddr, Ipv6Addr},
};
use logic::{
    record::{Side, Wire},
    rules::RuleQuery,
};

static IB_HANDLERS: Code = Code::new(b"rdma_cm", &[b"cma_ib_handler", b"cma_sidr_rep_handler"]);
static IWARP_HANDLERS: Code = Code::new(b"rdma_cm", &[b"cma_iw_handler", b"iw_conn_req_handler"]);

/// The bytes of a C string before its terminator.
pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

/// One end of a connection.
#[derive(Clone, Copy, Default)]
pub(crate) struct End {
    /// `None` for a GID, and before the address is known.
    ip: Option<IpAddr>,
    gid: [u8; 16],
    service_id: u64,
}

impl End {
    /// # Safety
    ///
    /// `address` must point to a socket address that is whole for its family.
    pub(crate) unsafe fn read(address: *const sys::sockaddr, port_space: u32) -> Self {
        let of_ip = |ip, port: u16| Self {
            ip: Some(ip),
            gid: [0; 16],
            service_id: (u64::from(port_space) << 16) | u64::from(u16::from_be(port)),
        };
        // SAFETY: Every socket address starts with its family.
        match u32::from(unsafe { address.cast::<u16>().read_unaligned() }) {
            sys::AF_INET => {
                // SAFETY: `address` is whole for its family, and for `AF_INET` that is a
                // `sockaddr_in`.
                let raw = unsafe { address.cast::<sys::sockaddr_in>().read_unaligned() };
                of_ip(raw.sin_addr.s_addr.to_ne_bytes().into(), raw.sin_port)
            }
            sys::AF_INET6 => {
                // SAFETY: `address` is whole for its family, and for `AF_INET6` that is a
                // `sockaddr_in6`.
                let raw = unsafe { address.cast::<sys::sockaddr_in6>().read_unaligned() };
                // SAFETY: The members of the union are all plain integers.
                let ip = unsafe { raw.sin6_addr.in6_u.u6_addr8 };
                of_ip(ip.into(), raw.sin6_port)
            }
            sys::AF_IB => {
                // SAFETY: `address` is whole for its family, and for `AF_IB` that is a
                // `sockaddr_ib`.
                let raw = unsafe { address.cast::<sys::sockaddr_ib>().read_unaligned() };
                Self {
                    ip: None,
                    // SAFETY: The members of the union are all plain integers.
                    gid: unsafe { raw.sib_addr.ib_u.uib_addr8 },
                    service_id: u64::from_be(raw.sib_sid),
                }
            }
            _ => Self::default(),
        }
    }

    /// The IP address or the GID.
    pub(crate) fn address(&self) -> Ipv6Addr {
        match self.ip {
            Some(IpAddr::V4(ip)) => ip.to_ipv6_mapped(),
            Some(IpAddr::V6(ip)) => ip,
            None => self.gid.into(),
        }
    }

    /// Whether it had an address family.
    pub(crate) fn is_set(&self) -> bool {
        self.ip.is_some() || self.service_id != 0
    }

    pub(crate) fn port(&self) -> u16 {
        self.service_id as u16
    }
}

/// An RDMA device.
///
/// # Invariants
///
/// It is alive during `'a`.
#[derive(Clone, Copy)]
pub(crate) struct Device<'a>(*mut sys::ib_device, PhantomData<&'a ()>);

impl Device<'_> {
    /// # Safety
    ///
    /// `raw` must be null, or a device that outlives the result.
    pub(crate) unsafe fn new(raw: *mut sys::ib_device) -> Option<Self> {
        // INVARIANT: The caller keeps the device alive during `'a`.
        (!raw.is_null()).then_some(Self(raw, PhantomData))
    }

    /// What tells it from every other device, for as long as it lives.
    pub(crate) fn key(self) -> usize {
        self.0.addr()
    }

    pub(crate) fn index(self) -> u32 {
        // SAFETY: The device is alive, and its index is constant.
        unsafe { (*self.0).index }
    }

    pub(crate) fn name(self) -> [u8; 64] {
        const { assert!(offset_of!(sys::ib_device, name) % align_of::<u64>() == 0) };
        // SAFETY: The device is alive. The name is copied because a rename may rewrite it, and in
        // words, for which it is aligned, because a volatile read of bytes takes them one by one.
        unsafe {
            let name: *const [u8; 64] = &raw const (*self.0).name;
            transmute::<[u64; 8], [u8; 64]>(name.cast::<[u64; 8]>().read_volatile())
        }
    }
}

/// An id of the RDMA CM.
///
/// # Invariants
///
/// It is alive during `'a`, and so is any device that it has. Its program may be changing it, so
/// fields are copied out and no reference is made.
#[derive(Clone, Copy)]
pub(crate) struct Id<'a>(*const sys::rdma_cm_id, PhantomData<&'a ()>);

impl<'a> Id<'a> {
    /// # Safety
    ///
    /// `raw` must be an id that is not destroyed during `'a`.
    pub(crate) unsafe fn new(raw: *const sys::rdma_cm_id) -> Self {
        // INVARIANT: The caller keeps the id alive during `'a`, and an id holds its `device`.
        Self(raw, PhantomData)
    }

    /// The id that owns `raw`, unless a direct user of the IB CM does.
    ///
    /// # Safety
    ///
    /// The owner of `raw` must be sending a message with it, in a call that lasts for `'a`.
    pub(crate) unsafe fn of_ib(raw: *const sys::ib_cm_id) -> Option<Self> {
        // SAFETY: The owner of `raw` is sending with it, so it has not been destroyed.
        let (handler, context) = unsafe { ((*raw).cm_handler? as usize, (*raw).context) };
        let is_ours = IB_HANDLERS.has(handler);
        // INVARIANT: The context of these handlers is the private id, which starts with the public.
        is_ours.then_some(Self(context.cast(), PhantomData))
    }

    /// As [`Self::of_ib`], for iWARP.
    ///
    /// # Safety
    ///
    /// As for [`Self::of_ib`].
    pub(crate) unsafe fn of_iwarp(raw: *const sys::iw_cm_id) -> Option<Self> {
        // SAFETY: The owner of `raw` is sending with it, so it has not been destroyed.
        let (handler, context) = unsafe { ((*raw).cm_handler? as usize, (*raw).context) };
        let is_ours = IWARP_HANDLERS.has(handler);
        // INVARIANT: The context of these handlers is the private id, which starts with the public.
        is_ours.then_some(Self(context.cast(), PhantomData))
    }

    /// What tells it from every other id, for as long as it lives.
    pub(crate) fn key(self) -> usize {
        self.0.addr()
    }

    /// The address of its program's event handler.
    pub(crate) fn handler(self) -> usize {
        // SAFETY: By the type invariant, `self.0` is a live id.
        unsafe { (*self.0).event_handler }.map_or(0, |handler| handler as usize)
    }

    pub(crate) fn is_datagram(self) -> bool {
        // SAFETY: By the type invariant, `self.0` is a live id.
        unsafe { (*self.0).qp_type == sys::IB_QPT_UD }
    }

    pub(crate) fn is_reliable_connected(self) -> bool {
        // SAFETY: The id is alive, and its `qp_type` is constant.
        unsafe { (*self.0).qp_type == sys::IB_QPT_RC }
    }

    pub(crate) fn port_space(self) -> u32 {
        // SAFETY: By the type invariant, `self.0` is a live id.
        unsafe { (*self.0).ps }
    }

    pub(crate) fn device(self) -> Option<Device<'a>> {
        // SAFETY: The id is alive during `'a`, and so is any `device` that it has.
        unsafe { Device::new((*self.0).device) }
    }

    /// The number of the device's port.
    pub(crate) fn port_number(self) -> u32 {
        // SAFETY: By the type invariant, `self.0` is a live id.
        unsafe { (*self.0).port_num }
    }

    pub(crate) fn wire(self) -> Wire {
        let (Some(Device(device, _)), port) = (self.device(), self.port_number()) else {
            return Wire::Ib;
        };
        // SAFETY: The device is alive, and the port is checked before it is used.
        let is_iwarp = unsafe {
            sys::rdma_is_port_valid(device, port) && sys::rdma_protocol_iwarp(device, port)
        };
        // SAFETY: The device is alive, and its `driver_id` is constant.
        match (is_iwarp, unsafe { sys::ib_driver_id(device) }) {
            (false, sys::RDMA_DRIVER_BNXT_RE) => Wire::BnxtRe,
            (false, _) => Wire::Ib,
            (true, sys::RDMA_DRIVER_SIW) => Wire::Siw,
            (true, sys::RDMA_DRIVER_IRDMA) => Wire::Irdma,
            (true, sys::RDMA_DRIVER_CXGB4) => Wire::Cxgb4,
            (true, sys::RDMA_DRIVER_QEDR) => Wire::Qedr,
            (true, sys::RDMA_DRIVER_ERDMA) => Wire::Erdma,
            (true, _) => Wire::Iwarp,
        }
    }

    /// The name of the netdev that has its address, or zeroes outside the host's namespace.
    pub(crate) fn host_netdev_name(self) -> [u8; 16] {
        let mut name = [0; 16];
        // SAFETY: The id is alive and holds `dev_addr.net`, and `name` has `IFNAMSIZ` bytes.
        unsafe {
            let address = &raw const (*self.0).route.addr.dev_addr;
            if sys::is_init_net((*address).net) {
                sys::rdma_bound_netdev_name(address, name.as_mut_ptr());
            }
        }
        name
    }

    /// Its namespace, and the netdev that has its address if there is one yet.
    pub(crate) fn netdev(self) -> sys::cmx_netdev {
        let mut netdev = sys::cmx_netdev::default();
        // SAFETY: The id is alive and holds `dev_addr.net`, and `netdev` is ours to write.
        unsafe {
            sys::describe_bound_netdev(&raw const (*self.0).route.addr.dev_addr, &mut netdev)
        };
        netdev
    }

    /// The `enum ib_mtu` of its path, or 0 if it has none.
    ///
    /// # Safety
    ///
    /// Its `path_rec` must not be changing.
    pub(crate) unsafe fn path_mtu(self) -> u8 {
        // SAFETY: The id is alive, and owns `path_rec` unless that is null.
        unsafe { (*self.0).route.path_rec.as_ref() }.map_or(0, |path| path.mtu)
    }

    pub(crate) fn local(self) -> End {
        // SAFETY: The storage is large enough for any family.
        unsafe {
            End::read(
                (&raw const (*self.0).route.addr.src_addr).cast(),
                self.port_space(),
            )
        }
    }

    pub(crate) fn remote(self) -> End {
        // SAFETY: The storage is large enough for any family.
        unsafe {
            End::read(
                (&raw const (*self.0).route.addr.dst_addr).cast(),
                self.port_space(),
            )
        }
    }

    /// What rules match against, if the id has a service port.
    pub(crate) fn request(self, side: Side) -> Option<RuleQuery> {
        let remote = self.remote();
        let listener = match side {
            Side::Connect => remote,
            Side::Accept => self.local(),
        };
        let peer = remote.ip.filter(|ip| !ip.is_unspecified());
        RuleQuery::new(listener.service_id, peer)
    }

    /// Which side it is on, and its peer's GID.
    ///
    /// # Safety
    ///
    /// It must have sent or received a REQ, after which its `path_rec` does not change.
    pub(crate) unsafe fn path(self) -> Option<(Side, [u8; 16])> {
        // SAFETY: The id is alive, and has sent or received a REQ, after which `path_rec` does not
        // change.
        let path = unsafe { (*self.0).route.path_rec.as_ref() }?;
        // The path's `service_id` is the REQ's, which has our own port if we accepted it.
        let side = match u64::from_be(path.service_id) == self.local().service_id {
            true => Side::Accept,
            false => Side::Connect,
        };
        // SAFETY: The members of the union are all plain integers.
        Some((side, unsafe { path.dgid.raw }))
    }
}
