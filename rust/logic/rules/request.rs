// SPDX-License-Identifier: GPL-2.0

//! What a rule can see of an outgoing CM request.
//!
//! The layouts are those of the RDMA IP CM Service, annex A11 of the InfiniBand specification.

use core::net::IpAddr;

/// The RDMA CM's port spaces: IPoIB, TCP, UDP and IB.
const PORT_SPACES: [u64; 4] = [0x0002, 0x0106, 0x0111, 0x013f];

/// The length of the header that opens the private data: two versions, a port and two addresses.
const HEADER_LEN: usize = 36;

/// A connection or datagram (SIDR) request of the RDMA CM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request<'a> {
    /// The name of the device that sends it.
    pub device: &'a [u8],
    /// The service port at the destination.
    pub port: u16,
    /// The destination, unless the consumer addresses it by GID (`AF_IB`).
    pub destination: Option<IpAddr>,
}

impl<'a> Request<'a> {
    /// Describes a request, or returns `None` if `service_id` is not one of the RDMA CM's.
    pub fn new(device: &'a [u8], service_id: u64, private_data: &[u8]) -> Option<Self> {
        PORT_SPACES.contains(&(service_id >> 16)).then(|| Self {
            device,
            port: service_id as u16,
            destination: destination(private_data),
        })
    }
}

fn destination(private_data: &[u8]) -> Option<IpAddr> {
    let header = private_data.first_chunk::<HEADER_LEN>()?;
    let [version, ip_version, ..] = *header;
    match (version, ip_version >> 4) {
        (0, 4) => header.last_chunk::<4>().copied().map(IpAddr::from),
        (0, 6) => header.last_chunk::<16>().copied().map(IpAddr::from),
        _ => None,
    }
}
