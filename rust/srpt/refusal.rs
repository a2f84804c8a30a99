// SPDX-License-Identifier: GPL-2.0

//! Why a login is refused, and what the operator can do about it.

use crate::{nexus::AclName, status::Peer};
use core::{fmt, net::IpAddr};
use kernel::prelude::*;
use srp::{
    login::{PortId, Reason, MIN_IU_LEN},
    names::{Address, Gid, Guid, Hex},
};
use support::log::RateLimit;

pub(crate) enum Refusal {
    NotSrp,
    IuLength {
        asked: u32,
        limit: u32,
    },
    NoGroup(Gid),
    /// The target that is named after the port's GID belongs to another port.
    NameTaken(Gid),
    Disabled(Gid),
    WrongTarget {
        asked: PortId,
        guid: u64,
    },
    NoAcl {
        gid: Gid,
        initiator: PortId,
        other_name: AclName,
    },
    /// An ACL is named after `local`, as `ib_srpt` wants it.
    OwnAddress {
        gid: Gid,
        local: IpAddr,
        peer: IpAddr,
    },
    /// This other host is logged in with the same port ID.
    Clash(Peer),
    /// This other host has left a reservation key under the same port ID.
    Registered(IpAddr),
    TooManyChannels(u32),
    TooManyClosing(u32),
    TooManySiblings(usize),
    QueuePair(Error),
    Failed(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Refusal {
    /// What the initiator is told.
    pub(crate) fn reason(&self) -> Reason {
        match self {
            Self::NotSrp => Reason::Unspecified,
            Self::IuLength { .. } => Reason::IuLength,
            Self::WrongTarget { .. } => Reason::WrongTarget,
            Self::NoAcl { .. }
            | Self::OwnAddress { .. }
            | Self::Clash(_)
            | Self::Registered(_)
            | Self::TooManyChannels(_)
            | Self::TooManyClosing(_)
            | Self::TooManySiblings(_) => Reason::ChannelLimit,
            Self::NoGroup(_)
            | Self::NameTaken(_)
            | Self::Disabled(_)
            | Self::QueuePair(_)
            | Self::Failed(_) => Reason::InsufficientResources,
        }
    }

    /// Logs the refusal. Each kind has its own limit, so that a flood of one hides no other.
    pub(crate) fn log(&self, who: impl fmt::Display) {
        static LIMITS: [RateLimit; 14] = [const { RateLimit::new() }; 14];

        let limit = match self {
            Self::NotSrp => &LIMITS[0],
            Self::IuLength { .. } => &LIMITS[1],
            Self::Disabled(_) => &LIMITS[2],
            Self::WrongTarget { .. } => &LIMITS[3],
            Self::NoAcl { .. } => &LIMITS[4],
            Self::TooManyChannels(_) => &LIMITS[5],
            Self::TooManySiblings(_) => &LIMITS[6],
            Self::QueuePair(_) => &LIMITS[7],
            Self::Failed(_) => &LIMITS[8],
            Self::NoGroup(_) | Self::NameTaken(_) => &LIMITS[9],
            Self::OwnAddress { .. } => &LIMITS[10],
            Self::Clash(_) => &LIMITS[11],
            Self::Registered(_) => &LIMITS[12],
            Self::TooManyClosing(_) => &LIMITS[13],
        };
        if limit.admit() {
            support::log!(pr_warn, "login from {who} refused: {self}");
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotSrp => f.write_str("it is not an SRP login; check which port that peer connects to"),
            Self::IuLength { asked, .. } if *asked < MIN_IU_LEN => write!(
                f,
                "it asks for requests of {asked} bytes; the initiator must ask for at least {MIN_IU_LEN}"
            ),
            Self::IuLength { asked, limit } => write!(
                f,
                "it asks for requests of {asked} bytes and the limit is {limit}; load srpt_rs with \
                 srp_max_req_size={asked}, or log in with max_it_iu_size={limit}"
            ),
            Self::NoGroup(gid) => write!(
                f,
                "port {} has no portal group; create one and write 1 to its enable file",
                Hex(*gid)
            ),
            Self::NameTaken(gid) => write!(
                f,
                "target {} belongs to another port that has or had the same GID; give this port \
                 its own MAC address or, if it replaces that port, create the target anew",
                Hex(*gid)
            ),
            Self::Disabled(gid) => write!(
                f,
                "its portal group on port {} is not enabled; write 1 to that group's enable file",
                Hex(*gid)
            ),
            Self::WrongTarget { asked, guid } => write!(
                f,
                "it names the target {}; log in with id_ext={guid:016x},ioc_guid={guid:016x}, or \
                 load srpt_rs with the srpt_service_guid that the initiator expects",
                Hex(*asked)
            ),
            Self::NoAcl { gid, initiator, other_name } => write!(
                f,
                "no ACL matches; create the ACL {} (with or without 0x) under {}, or {other_name} \
                 under {}",
                Hex(*initiator),
                Hex(*gid),
                Guid(*gid)
            ),
            Self::OwnAddress { gid, local, peer } => write!(
                f,
                "the ACL {} names the target's own address, as for ib_srpt, and not the \
                 initiator's; create the ACL {} under {}",
                Address(*local),
                Address(*peer),
                Guid(*gid)
            ),
            Self::Clash(holder) => write!(
                f,
                "{holder} is logged in with the same port ID; give each host its own \
                 initiator_ext, or an ACL named after its address"
            ),
            Self::Registered(holder) => write!(
                f,
                "{holder} has a reservation key under the same port ID; give each host its own \
                 initiator_ext or, if this is that host, create its ACL anew"
            ),
            Self::TooManyChannels(limit) => write!(f, "{limit} channels are open; raise max_channels"),
            Self::TooManyClosing(limit) => write!(
                f,
                "{limit} channels are open or closing, twice max_channels; if this goes on, check \
                 the backstores"
            ),
            Self::TooManySiblings(limit) => write!(
                f,
                "it has {limit} channels already; lower ch_count on the initiator"
            ),
            Self::QueuePair(error) => write!(
                f,
                "the device refused even the smallest queue pair ({error:?}); close other RDMA \
                 connections, or check the driver's messages"
            ),
            Self::Failed(error) if *error == ENOMEM => {
                f.write_str("there is not enough memory; free some, and the initiator will try again")
            }
            Self::Failed(error) => write!(
                f,
                "setting up its channel failed ({error:?}); check that the device and the initiator \
                 are still there"
            ),
        }
    }
}
