// SPDX-License-Identifier: GPL-2.0

//! Deciding who a login is from, and whether an ACL lets it in.

use crate::{
    acls::{self, AclMatch},
    adapter,
    command::Payload,
    config::{self, Config},
    nexus::{AclName, Nexus},
    parameters::{LISTEN_ON, MATCH_INITIATOR_ADDRESS, MAX_REQUEST_SIZE, SERVICE_GUID},
    ports::Settings,
    refusal::LoginRefusal,
    registry,
    status::InitiatorAddress,
};
use core::net::IpAddr;
use kernel::{prelude::*, sync::atomic::Relaxed};
use lio::{PortalGroup, Session};
use rdma::{Origin, Port, Request, Transport};
use srp::{
    acl::Claims,
    login::{self, PortId, MIN_IU_LEN},
    names::{Address, Guid},
};
use support::{log_limited, text::Text};

/// What a login was admitted under.
pub(crate) struct Admission {
    pub(crate) login: login::LoginReq,
    pub(crate) nexus: Nexus,
    pub(crate) settings: Settings,
    pub(crate) handle: PortalGroup<Payload>,
    caller: LoginIdentity,
}

/// Owns what [`Claims`] borrows.
struct LoginIdentity {
    initiator: PortId,
    origin: Origin,
    netdev: Text<17>,
    match_initiator_address: bool,
}

impl LoginIdentity {
    fn claims(&self) -> Claims<'_> {
        let (guid, peer, local) = match self.origin {
            Origin::Gid(gid) => (Some(u128::from_be_bytes(gid) as u64), None, None),
            Origin::Ip { peer, local } => (None, Some(peer.ip()), Some(local.ip())),
        };
        Claims {
            port_id: self.initiator,
            guid,
            address: peer,
            target_address: local.filter(|_| !self.match_initiator_address),
            netdev: self.netdev.as_bytes(),
        }
    }
}

impl Admission {
    /// Makes the checks of `ib_srpt` in its order, so that an initiator gets the same reason.
    pub(crate) fn new(request: &Request, login: login::LoginReq) -> Result<Self, LoginRefusal> {
        check_arrival(request)?;
        let asked = login.iu_len;
        let limit = MAX_REQUEST_SIZE.load(Relaxed);
        if !(MIN_IU_LEN..=limit).contains(&asked) {
            return Err(LoginRefusal::IuLength { asked, limit });
        }
        let port = request.port();
        let mut config = config::lock();
        config.ports.refresh();
        let Some(open) = config.groups(port).find(|group| group.is_enabled()) else {
            return Err(match config.groups(port).next() {
                Some(group) => LoginRefusal::Disabled(group.wwn.gid),
                None => match config.ports.gid(port).ok_or(ENODEV)? {
                    gid if config.has_group_named(gid) => LoginRefusal::NameTaken(gid),
                    gid => LoginRefusal::NoGroup(gid),
                },
            });
        };
        let asked = login.target;
        let guid = SERVICE_GUID.load(Relaxed);
        if !login.is_for(guid) {
            return Err(LoginRefusal::WrongTarget { asked, guid });
        }

        let initiator = login.initiator;
        let origin = request.origin();
        let caller = LoginIdentity {
            initiator,
            origin,
            netdev: request.netdev_name(),
            match_initiator_address: MATCH_INITIATOR_ADDRESS.load(Relaxed),
        };
        let enabled = config.groups(port).filter(|group| group.is_enabled());
        let Some((group, found)) = acls::search(enabled, &caller.claims()) else {
            return Err(explain(&config, port, &caller, open));
        };
        warn_if_open_to_all(origin, &found);
        let nexus = Nexus {
            wwn: group.wwn,
            group: group.id,
            acl: found.name,
            by_port_id: found.by_port_id,
            initiator,
            host: address_unless_unique(request, initiator),
        };
        Ok(Self {
            login,
            nexus,
            settings: config.ports.settings(group.wwn.key),
            handle: group.handle.clone(),
            caller,
        })
    }

    /// Checks what may have changed since [`Self::new`].
    ///
    /// The caller must add the channel to the registry before it unlocks `config`. Whatever closes
    /// channels holds that lock, so either this sees the change or the change sees the channel.
    pub(crate) fn confirm(
        &self,
        config: &mut Config,
        session: &Session<Payload>,
    ) -> Result<(), LoginRefusal> {
        let nexus = &self.nexus;
        let group = config
            .group_mut(nexus.group)
            .filter(|group| group.is_enabled());
        let group = group.ok_or(LoginRefusal::Disabled(nexus.wwn.gid))?;
        let found = acls::find(group, &self.caller.claims());
        if !found.is_some_and(|now| now.name == nexus.acl && now.by_port_id == nexus.by_port_id) {
            return Err(LoginRefusal::AclChanged);
        }
        registry::check_clash(nexus)?;
        if nexus.is_nameless() {
            // A registration outlasts its session, and would pass to the next host. With APTPL it
            // also outlasts `nameless_host`, and LIO does not record who made it.
            if group.nameless_host != Some(nexus.host) && session.has_registration() {
                return Err(match group.nameless_host.flatten() {
                    Some(other) => LoginRefusal::Registered(other),
                    None => LoginRefusal::UnclaimedKey(nexus.host),
                });
            }
            group.nameless_host = Some(nexus.host);
        }
        Ok(())
    }
}

/// Refuses a login on an address or a port that `listen_on` or `ib_cm_on_roce` excludes.
fn check_arrival(request: &Request) -> Result<(), LoginRefusal> {
    let port = request.port();
    let local = match request.origin() {
        Origin::Ip { local, .. } => Some(local.ip()),
        // The IB CM listens on whole devices, whose ports may have different link layers.
        Origin::Gid(_) if !adapter::takes_ib_cm(port) => return Err(LoginRefusal::IbCmOnRoce),
        Origin::Gid(_) => None,
    };
    let Some(allowed) = &*LISTEN_ON.lock() else {
        return Ok(());
    };
    let device = port.device().name();
    let netdevs = [port.netdev_name(), request.netdev_name()];
    let is_the_hosts = port.device().foreign_namespace().is_none();
    let names = [
        if is_the_hosts { device.as_bytes() } else { b"" },
        netdevs[0].as_bytes(),
        netdevs[1].as_bytes(),
    ];
    let is_allowed = allowed.iter().any(|one| one.covers(local, &names));
    is_allowed
        .then_some(())
        .ok_or(LoginRefusal::NotListening { device, local })
}

/// Why no enabled group of `port`, such as `open`, admits `caller`.
fn explain(
    config: &Config,
    port: &Port,
    caller: &LoginIdentity,
    open: &config::Group,
) -> LoginRefusal {
    let claims = caller.claims();
    if let Some((group, _)) = acls::search(config.groups(port), &claims) {
        return LoginRefusal::Disabled(group.wwn.gid);
    }
    let other_name = match caller.origin {
        Origin::Gid(gid) => AclName::new(Guid(gid)),
        Origin::Ip { peer, local } => {
            let as_in_ib_srpt = Claims {
                target_address: Some(local.ip()),
                ..claims
            };
            if let Some((group, _)) = acls::search(config.groups(port), &as_in_ib_srpt) {
                return LoginRefusal::OwnAddress {
                    gid: group.wwn.gid,
                    local: local.ip(),
                    peer: peer.ip(),
                };
            }
            AclName::new(Address(claims.target_address.unwrap_or(peer.ip())))
        }
    };
    LoginRefusal::NoAcl {
        gid: open.wwn.gid,
        initiator: caller.initiator,
        other_name,
        address: claims.address,
    }
}

/// The initiator's address, if its port ID need not be unique: the ID is zero, or the port is iWARP
/// and so has no GUID to build one from.
fn address_unless_unique(request: &Request, initiator: PortId) -> Option<IpAddr> {
    let is_vague = request.port().transport() == Transport::Iwarp || initiator == PortId::default();
    match request.origin() {
        Origin::Ip { peer, .. } if is_vague => Some(peer.ip()),
        _ => None,
    }
}

fn warn_if_open_to_all(origin: Origin, found: &AclMatch) {
    if found.by_target_address {
        log_limited!(
            pr_warn,
            "{} is admitted by ACL {}, the target's own address, as anyone who reaches it \
             would be; set match_initiator_address=1 and name initiators instead",
            InitiatorAddress(origin),
            found.name
        );
    }
}
