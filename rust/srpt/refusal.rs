// SPDX-License-Identifier: GPL-2.0

//! Why a login is refused, and what the operator can do about it.

use crate::{nexus::AclName, status::InitiatorAddress};
use core::{fmt, net::IpAddr};
use kernel::prelude::*;
use srp::{
    acl::AddressTag,
    login::{PortId, RejectReason, MIN_IU_LEN},
    names::{Address, Gid, Guid, Hex},
};
use support::{counter::Counter, files, log::RateLimit, sysfs::File, text::Text};

pub(crate) enum LoginRefusal {
    NotSrp,
    NotListening {
        device: Text<68>,
        local: Option<IpAddr>,
    },
    IbCmOnRoce,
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
        address: Option<IpAddr>,
    },
    /// The matching ACL has changed between `Admission::new` and `Admission::confirm`.
    AclChanged,
    /// An ACL is named after `local`, as `ib_srpt` wants it.
    OwnAddress {
        gid: Gid,
        local: IpAddr,
        peer: IpAddr,
    },
    /// This other host is logged in with the same port ID.
    Clash(InitiatorAddress),
    /// This other host has left a reservation key under the same port ID.
    Registered(IpAddr),
    /// Port ID zero has a key from before any login. The address is that of this login.
    UnclaimedKey(Option<IpAddr>),
    TooManyChannels(u32),
    TooManyClosing(u32),
    TooManySiblings(usize),
    QueuePair(Error),
    Failed(Error),
}

impl From<Error> for LoginRefusal {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl LoginRefusal {
    /// The REASON in the SRP_LOGIN_REJ.
    pub(crate) fn reason(&self) -> RejectReason {
        match self {
            Self::NotSrp => RejectReason::Unspecified,
            Self::IuLength { .. } => RejectReason::IuLength,
            Self::WrongTarget { .. } => RejectReason::WrongTarget,
            Self::NoAcl { .. }
            | Self::AclChanged
            | Self::OwnAddress { .. }
            | Self::Clash(_)
            | Self::Registered(_)
            | Self::UnclaimedKey(_)
            | Self::TooManyChannels(_)
            | Self::TooManyClosing(_)
            | Self::TooManySiblings(_) => RejectReason::ChannelLimit,
            Self::NotListening { .. }
            | Self::IbCmOnRoce
            | Self::NoGroup(_)
            | Self::NameTaken(_)
            | Self::Disabled(_)
            | Self::QueuePair(_)
            | Self::Failed(_) => RejectReason::InsufficientResources,
        }
    }

    /// One word for the record of connections, which is also the name of its counter.
    pub(crate) fn name(&self) -> &'static str {
        cause(self).name
    }

    /// Counts and logs the refusal.
    pub(crate) fn record(&self, who: impl fmt::Display) {
        let cause = cause(self);
        cause.count.increment();
        if cause.limit.admit() {
            support::log!(pr_warn, "login from {who} refused: {self}");
        }
    }
}

struct RefusalCounter {
    /// The name of its file.
    name: &'static str,
    count: Counter,
    /// Each cause has its own limit, so that a flood of one hides no other in the log.
    limit: RateLimit,
}

macro_rules! causes {
    ($($cause:ident $file:ident: $pattern:pat,)+) => {
        $(static $cause: RefusalCounter = RefusalCounter {
            name: stringify!($file),
            count: Counter::new(),
            limit: RateLimit::new(),
        };)+

        fn cause(refusal: &LoginRefusal) -> &'static RefusalCounter {
            match refusal {
                $($pattern => &$cause,)+
            }
        }

        /// The files in `/sys/module/srpt_rs/refusals/`.
        pub(crate) static FILES: &[File<()>] = files! { $($file: |_s| $cause.count.get(),)+ };
    };
}

causes! {
    NOT_SRP not_srp: LoginRefusal::NotSrp,
    NOT_LISTENING not_listening: LoginRefusal::NotListening { .. } | LoginRefusal::IbCmOnRoce,
    REQUEST_SIZE request_size: LoginRefusal::IuLength { .. },
    NO_PORTAL_GROUP no_portal_group: LoginRefusal::NoGroup(_) | LoginRefusal::NameTaken(_),
    DISABLED disabled: LoginRefusal::Disabled(_),
    WRONG_TARGET wrong_target: LoginRefusal::WrongTarget { .. },
    NO_ACL no_acl: LoginRefusal::NoAcl { .. } | LoginRefusal::AclChanged,
    ACL_NAMES_TARGET acl_names_target: LoginRefusal::OwnAddress { .. },
    PORT_ID_IN_USE port_id_in_use: LoginRefusal::Clash(_),
    PORT_ID_REGISTERED port_id_registered:
        LoginRefusal::Registered(_) | LoginRefusal::UnclaimedKey(_),
    TOO_MANY_CHANNELS too_many_channels: LoginRefusal::TooManyChannels(_),
    TOO_MANY_CLOSING too_many_closing: LoginRefusal::TooManyClosing(_),
    TOO_MANY_PER_INITIATOR too_many_per_initiator: LoginRefusal::TooManySiblings(_),
    QUEUE_PAIR queue_pair: LoginRefusal::QueuePair(_),
    SETUP_FAILED setup_failed: LoginRefusal::Failed(_),
}

impl fmt::Display for LoginRefusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotSrp => f.write_str("it is not an SRP login; check which port that peer connects to"),
            Self::NotListening { device, local: Some(local) } => write!(
                f,
                "it came to {local} on {device}, which listen_on does not name; add either"
            ),
            Self::NotListening { device, local: None } => write!(
                f,
                "it came to {device}, which listen_on does not name; add that device"
            ),
            Self::IbCmOnRoce => f.write_str(
                "it came through the IB CM to an Ethernet port; log in with dest=, or load srpt_rs \
                 with ib_cm_on_roce=1",
            ),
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
            Self::NoAcl { gid, initiator, other_name, address } => {
                write!(
                    f,
                    "no ACL matches; create the ACL {} (with or without 0x) under {}, or \
                     {other_name} under {}",
                    Hex(*initiator),
                    Hex(*gid),
                    Guid(*gid)
                )?;
                address.map_or(Ok(()), |own| write!(f, ", or give an ACL the tag {}", AddressTag(own)))
            }
            Self::AclChanged => f.write_str("its ACL changed during the login; log in again"),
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
            Self::UnclaimedKey(address) => {
                f.write_str(
                    "the ACL for port ID zero has a reservation key of an unknown host, as after \
                     a reboot; tag that ACL with the address of the key's owner",
                )?;
                address.map_or(Ok(()), |own| write!(f, ", {} if it is this host", AddressTag(own)))
            }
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
            Self::QueuePair(error) | Self::Failed(error) if *error == ENOBUFS => f.write_str(
                "channels have half of the host's bounce buffers; lower ch_count on the \
                 initiators, or boot with a larger swiotlb=",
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
