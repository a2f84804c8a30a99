// SPDX-License-Identifier: GPL-2.0

//! The little that the record takes from the private data of a REQ or a REJ.

use super::Protocol;
use core::net::{IpAddr, Ipv4Addr, SocketAddr};

/// The addresses in `struct cma_hdr`, with which the RDMA CM begins the private data of a REQ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CmaHeader {
    /// What the sender says its address and port are.
    pub source: SocketAddr,
    /// The address that it asks for.
    pub destination: IpAddr,
}

impl CmaHeader {
    /// Its size in bytes.
    pub const LEN: usize = 36;

    /// Returns `None` for another version, and for `AF_IB`, which has no such header.
    pub fn decode(private_data: &[u8]) -> Option<Self> {
        let [0, ip_version, high, low, ref addresses @ ..] = *private_data else {
            return None;
        };
        let address = |offset: usize| match (ip_version >> 4, addresses.get(offset..offset + 16)?) {
            (4, &[.., a, b, c, d]) => Some(Ipv4Addr::new(a, b, c, d).into()),
            (6, bytes) => <[u8; 16]>::try_from(bytes).ok().map(IpAddr::from),
            _ => None,
        };
        Some(Self {
            source: SocketAddr::new(address(0)?, u16::from_be_bytes([high, low])),
            destination: address(16)?,
        })
    }
}

/// The reason code in a refusal. Nothing else of the private data is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UlpReject {
    /// Whose code it is.
    pub protocol: Protocol,
    /// The code.
    pub reason: u32,
}

impl UlpReject {
    /// Reads the private data of a reject, on a connection of the kernel module `program`.
    pub fn decode(private_data: &[u8], program: &[u8], port: u16) -> Option<Self> {
        const SRP_LOGIN_REJ: u8 = 0xc2;
        const NVME_PORT: u16 = 4420;

        // NVMe's four bytes have no mark of their own.
        let is_nvme = port == NVME_PORT || matches!(program, b"nvme_rdma" | b"nvmet_rdma");
        let (protocol, reason) = match *private_data {
            [SRP_LOGIN_REJ, _, _, _, 0, 1, 0, code @ 0..=7, ..] => {
                (Protocol::Srp, 0x1_0000 | u32::from(code))
            }
            [0, 0, status @ 1..=9, 0, ..] if is_nvme => (Protocol::Nvme, status.into()),
            _ => return None,
        };
        Some(Self { protocol, reason })
    }
}
