// SPDX-License-Identifier: GPL-2.0

//! Why an attempt failed or a connection ended.

use super::{words, Protocol};

words! {
    /// Why an attempt failed or a connection ended.
    Cause {
        /// The peer's address did not resolve.
        NoAddress = c"no-address",
        /// There is no route or path to the peer.
        NoRoute = c"no-route",
        /// The route to the peer leaves through no RDMA device.
        NoDevice = c"no-device",
        /// The peer did not answer.
        NoAnswer = c"no-answer",
        /// Nothing listens on the port.
        NoListener = c"no-listener",
        /// A program said no: the peer's, or on the accepting side usually our own.
        Refused = c"refused",
        /// The peer's CM still knows an earlier connection of the same queue pair.
        Stale = c"stale",
        /// The peer's CM rejected the request for another reason, which the status gives.
        Rejected = c"rejected",
        /// The local program gave up.
        Abandoned = c"abandoned",
        /// The peer gave up before the handshake was over.
        PeerGaveUp = c"peer-gave-up",
        /// The listener had no room, so the request was dropped or rejected.
        BacklogFull = c"backlog-full",
        /// The TCP connection under iWARP was reset.
        Reset = c"reset",
        /// The local device was removed.
        DeviceRemoved = c"device-removed",
        /// A step on this host failed, with the errno in the status.
        LocalError = c"local-error",
        /// The local program closed the connection.
        ClosedHere = c"closed-here",
        /// The peer closed the connection.
        ClosedByPeer = c"closed-by-peer",
    }
}

// The errnos of the architectures that have Rust.
const ENOMEM: i32 = -12;
const ENODEV: i32 = -19;
const ENETUNREACH: i32 = -101;
const ECONNRESET: i32 = -104;
const ETIMEDOUT: i32 = -110;
const ECONNREFUSED: i32 = -111;
const EHOSTUNREACH: i32 = -113;

const REJ_TIMEOUT: i32 = 4;
const REJ_INVALID_SERVICE_ID: i32 = 8;
const REJ_STALE_CONN: i32 = 10;
const REJ_CONSUMER_DEFINED: i32 = 28;

const SIDR_UNSUPPORTED: i32 = 1;
const SIDR_REJECT: i32 = 2;

/// What carries the handshake.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wire {
    /// The IB CM, on InfiniBand and RoCE.
    #[default]
    Ib,
    /// An iWARP adapter.
    Iwarp,
    /// siw, which reports a program's refusal as a reset.
    Siw,
}

/// A failure as the CM reports it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// `rdma_resolve_addr` failed, at once or later.
    Address,
    /// The route did not resolve.
    Route,
    /// `rdma_connect` or `rdma_accept` failed, at once or later.
    Connect,
    /// The event `UNREACHABLE`.
    Unreachable,
    /// The event `REJECTED`.
    Rejected,
    /// The listener's handler returned an error.
    Handler,
}

impl Failure {
    /// Names the cause. `status` is a negative errno or a positive reason of the IB CM.
    pub fn cause(self, wire: Wire, status: i32) -> Cause {
        match (self, status) {
            (Self::Address, ENODEV) => Cause::NoDevice,
            (Self::Address, ENETUNREACH | EHOSTUNREACH) | (Self::Route, _) => Cause::NoRoute,
            (Self::Address, _) => Cause::NoAddress,
            (Self::Handler, ENOMEM) => Cause::BacklogFull,
            (Self::Handler, _) => Cause::Refused,

            (Self::Unreachable, SIDR_UNSUPPORTED) => Cause::NoListener,
            (Self::Unreachable, SIDR_REJECT) => Cause::Refused,
            (Self::Unreachable, 1..) => Cause::Rejected,
            (Self::Unreachable, ETIMEDOUT) => Cause::NoAnswer,
            (Self::Unreachable, _) => Cause::NoRoute,

            (Self::Rejected, ECONNRESET) if wire == Wire::Iwarp => Cause::Reset,
            (Self::Rejected, ..0 | REJ_CONSUMER_DEFINED) => Cause::Refused,
            (Self::Rejected, REJ_INVALID_SERVICE_ID) => Cause::NoListener,
            (Self::Rejected, REJ_STALE_CONN) => Cause::Stale,
            (Self::Rejected, REJ_TIMEOUT) => Cause::PeerGaveUp,
            (Self::Rejected, _) => Cause::Rejected,

            // Only on iWARP does the call itself go to the network.
            (Self::Connect, _) if wire == Wire::Ib => Cause::LocalError,
            (Self::Connect, ECONNREFUSED) => Cause::NoListener,
            (Self::Connect, ETIMEDOUT) => Cause::NoAnswer,
            (Self::Connect, ENETUNREACH | EHOSTUNREACH) => Cause::NoRoute,
            (Self::Connect, ECONNRESET) => Cause::Reset,
            (Self::Connect, _) => Cause::LocalError,
        }
    }
}

impl Cause {
    /// Why a connection ended, given the status of the event `DISCONNECTED`.
    pub(super) fn of_disconnect(status: i32, we_closed: bool) -> Self {
        match status {
            ETIMEDOUT => Self::NoAnswer,
            _ if we_closed => Self::ClosedHere,
            ECONNRESET => Self::Reset,
            _ => Self::ClosedByPeer,
        }
    }
}

/// The reason code in a refusal. Nothing else of the private data is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// Whose code it is.
    pub protocol: Protocol,
    /// The code.
    pub reason: u32,
}

impl Refusal {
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
