// SPDX-License-Identifier: GPL-2.0

//! What a rule can see of a connection.

use core::net::IpAddr;

/// The RDMA CM's port spaces: IPoIB, TCP, UDP and IB.
const PORT_SPACES: [u64; 4] = [0x0002, 0x0106, 0x0111, 0x013f];

/// A connection or datagram (SIDR) request of the RDMA CM, from either side.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RuleQuery {
    /// The service port: the listener's.
    pub port: u16,
    /// The other host, unless the program addresses it by GID (`AF_IB`).
    pub peer: Option<IpAddr>,
}

impl RuleQuery {
    /// Describes a request, or returns `None` if `service_id` holds no port.
    pub fn new(service_id: u64, peer: Option<IpAddr>) -> Option<Self> {
        PORT_SPACES.contains(&(service_id >> 16)).then_some(Self {
            port: service_id as u16,
            peer,
        })
    }
}
