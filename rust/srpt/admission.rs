// SPDX-License-Identifier: GPL-2.0

//! Deciding who a login is from, and whether an ACL lets it in.

use crate::{
    adapter,
    command::Payload,
    config::{self, Config},
    nexus::{AclName, Nexus},
    parameters::{LISTEN_ON, MATCH_INITIATOR_ADDRESS, MAX_REQUEST_SIZE, SERVICE_GUID},
    ports::Settings,
    refusal::Refusal,
    registry,
    status::Peer,
};
use core::net::IpAddr;
use kernel::{prelude::*, sync::atomic::Relaxed};
use lio::{PortalGroup, Session};
use rdma::{Origin, Port, Request, Transport};
use srp::{
    login::{self, PortId, MIN_IU_LEN},
    names::{Address, Form, Guid, Hex},
};
use support::log_limited;

/// What a login was admitted under.
pub(crate) struct Admission {
    pub(crate) login: login::Request,
    pub(crate) nexus: Nexus,
    pub(crate) settings: Settings,
    pub(crate) handle: PortalGroup<Payload>,
}

impl Admission {
    /// Makes the checks of `ib_srpt` in its order, so that an initiator gets the same reason.
    pub(crate) fn new(request: &Request, login: login::Request) -> Result<Self, Refusal> {
        check_arrival(request)?;
        let (asked, limit) = (login.iu_len, MAX_REQUEST_SIZE.load(Relaxed));
        if !(MIN_IU_LEN..=limit).contains(&asked) {
            return Err(Refusal::IuLength { asked, limit });
        }
        let (port, mut config) = (request.port(), config::lock());
        config.ports.refresh();
        let Some(open) = config.groups(port).find(|group| group.is_enabled()) else {
            return Err(match config.groups(port).next() {
                Some(group) => Refusal::Disabled(group.wwn.gid),
                None => match config.ports.gid(port).ok_or(ENODEV)? {
                    gid if config.has_group_named(gid) => Refusal::NameTaken(gid),
                    gid => Refusal::NoGroup(gid),
                },
            });
        };
        let (asked, guid) = (login.target, SERVICE_GUID.load(Relaxed));
        if !login.is_for(guid) {
            return Err(Refusal::WrongTarget { asked, guid });
        }

        let (initiator, origin) = (login.initiator, request.origin());
        let other_name = name_by_origin(origin);
        let bare = AclName::new(format_args!("{:032x}", u128::from_be_bytes(initiator)));
        let names = [
            (Form::Guid, other_name),
            (Form::Gid, AclName::new(Hex(initiator))),
            (Form::Gid, bare),
        ];
        let mut disabled = None;
        for (group, acl) in matches(&config, port, &names) {
            if !group.is_enabled() {
                disabled = Some(Refusal::Disabled(group.wwn.gid));
                continue;
            }
            warn_if_open_to_all(origin, group.wwn.form, &acl);
            let nexus = Nexus {
                wwn: group.wwn,
                group: group.id,
                acl,
                initiator,
                host: address_unless_unique(request, initiator),
            };
            return Ok(Self {
                login,
                nexus,
                settings: config.ports.settings(group.wwn.key),
                handle: group.handle.clone(),
            });
        }
        let no_acl = Refusal::NoAcl {
            gid: open.wwn.gid,
            initiator,
            other_name,
        };
        Err(disabled
            .or_else(|| blame_own_address(&config, port, origin))
            .unwrap_or(no_acl))
    }

    /// Checks what may have changed since [`Self::new`]. List the channel before unlocking
    /// `config`: whatever closes channels holds that lock, so it is seen here or sees the entry.
    pub(crate) fn confirm(
        &self,
        config: &mut Config,
        session: &Session<Payload>,
    ) -> Result<(), Refusal> {
        let nexus = &self.nexus;
        let group = config
            .group_mut(nexus.group)
            .filter(|group| group.is_enabled());
        let group = group.ok_or(Refusal::Disabled(nexus.wwn.gid))?;
        registry::check_clash(nexus)?;
        if nexus.is_nameless() {
            // A registration outlasts its session, and would pass to the next host.
            let other = group.nameless_host.filter(|&last| Some(last) != nexus.host);
            if let Some(other) = other.filter(|_| session.has_registration()) {
                return Err(Refusal::Registered(other));
            }
            group.nameless_host = nexus.host;
        }
        Ok(())
    }
}

/// Refuses a login that has come where a listener reaches, but the target is not to serve.
fn check_arrival(request: &Request) -> Result<(), Refusal> {
    let port = request.port();
    let local = match request.origin() {
        Origin::Ip { local, .. } => Some(local.ip()),
        // The IB CM listens on whole devices, whose ports may have different link layers.
        Origin::Gid(_) if !adapter::takes_ib_cm(port) => return Err(Refusal::IbCmOnRoce),
        Origin::Gid(_) => None,
    };
    let Some(allowed) = &*LISTEN_ON.lock() else {
        return Ok(());
    };
    let (device, netdevs) = (
        port.device().name(),
        [port.netdev_name(), request.netdev_name()],
    );
    let names = [
        device.as_bytes(),
        netdevs[0].as_bytes(),
        netdevs[1].as_bytes(),
    ];
    let is_allowed = allowed.iter().any(|one| one.covers(local, &names));
    is_allowed
        .then_some(())
        .ok_or(Refusal::NotListening { device, local })
}

/// The ACLs of `port` that have one of `names`, in the order in which `ib_srpt` looks for them.
fn matches<'a>(
    config: &'a Config,
    port: &'a Port,
    names: &'a [(Form, AclName)],
) -> impl Iterator<Item = (&'a config::Group, AclName)> {
    // With `flat_map`, a symbol's name gets too long for objtool.
    let of_form = |form| (config.groups(port)).filter(move |group| group.wwn.form == form);
    let groups = Iterator::chain(of_form(Form::Guid), of_form(Form::Gid));
    groups.filter_map(move |group| {
        let mut names = names.iter().filter(|name| name.0 == group.wwn.form);
        let found = names.find(|name| group.handle.has_acl(name.1.as_c_str()))?;
        Some((group, found.1))
    })
}

/// The name that ACLs under a port's GUID are matched against.
fn name_by_origin(origin: Origin) -> AclName {
    match origin {
        Origin::Gid(gid) => AclName::new(Guid(gid)),
        Origin::Ip { peer, .. } if MATCH_INITIATOR_ADDRESS.load(Relaxed) => {
            AclName::new(Address(peer.ip()))
        }
        Origin::Ip { local, .. } => AclName::new(Address(local.ip())),
    }
}

/// Only a port's GUID makes its ID unique, and an iWARP port has none.
fn address_unless_unique(request: &Request, initiator: PortId) -> Option<IpAddr> {
    let is_vague = request.port().transport() == Transport::Iwarp || initiator == PortId::default();
    match request.origin() {
        Origin::Ip { peer, .. } if is_vague => Some(peer.ip()),
        _ => None,
    }
}

/// The refusal of a login that `ib_srpt` would have admitted by the target's own address.
fn blame_own_address(config: &Config, port: &Port, origin: Origin) -> Option<Refusal> {
    let Origin::Ip { local, peer } = origin else {
        return None;
    };
    let names = [(Form::Guid, AclName::new(Address(local.ip())))];
    let (group, _) = matches(config, port, &names).next()?;
    Some(Refusal::OwnAddress {
        gid: group.wwn.gid,
        local: local.ip(),
        peer: peer.ip(),
    })
}

fn warn_if_open_to_all(origin: Origin, form: Form, acl: &AclName) {
    let by_address = form == Form::Guid && matches!(origin, Origin::Ip { .. });
    if by_address && !MATCH_INITIATOR_ADDRESS.load(Relaxed) {
        log_limited!(
            pr_warn,
            "{} is admitted by ACL {acl}, the target's own address, as anyone who reaches it \
             would be; set match_initiator_address=1 and name initiators instead",
            Peer(origin)
        );
    }
}
