// SPDX-License-Identifier: GPL-2.0

//! Turning a connection request into a channel, or refusing it before anything is allocated.

use crate::{
    adapter,
    channel::{Channel, Life, Reach, Terms},
    config::{self, Form, GroupId, PortKey, Settings},
    fabric::Srpt,
    parameters::{MATCH_INITIATOR_ADDRESS, MAX_REQUEST_SIZE, SERVICE_GUID},
    refusal::Refusal,
    registry::{self, Entry, Place},
    status::{AclName, Counts, Peer, Status},
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc,
    },
};
use lio::{PortalGroup, Session};
use logic::{depth::Wish, sizing::Demand};
use rdma::{Acceptor, Connection, Origin, Pd, QpConfig, RecvBuf, Request, SharedReceives};
use srp::{
    login::{self, MIN_IU_LEN},
    names::{Address, Guid, Hex},
    response,
};
use support::{fifo::Inbox, log_limited};

/// The most requests that a channel may have outstanding, as with `ib_srpt`.
pub(crate) const MAX_CREDITS: u32 = 128;

/// The transfer that queues are sized for. Buffers are mostly contiguous, so one that spans six
/// pages asks for enough SGEs to move megabytes in a work request. Larger ones take more slots.
const TYPICAL_TRANSFER: u32 = 5 * PAGE_SIZE as u32;

/// Answers the requests of every listener.
pub(crate) struct Logins;

/// What a login was admitted under.
struct Admission {
    login: login::Request,
    gid: [u8; 16],
    settings: Settings,
    group: GroupId,
    handle: PortalGroup<Srpt>,
    acl: AclName,
}

/// What a channel has before its queue pair.
struct Parts {
    session: Session<Srpt>,
    place: Place,
    pd: Pd,
    shared: Option<SharedReceives>,
}

impl Acceptor for Logins {
    fn request(&self, request: Request) {
        let peer = Peer(request.origin());
        let login = match peer.0 {
            Origin::Ip { .. } => login::Request::from_rdma_cm(request.private_data()),
            Origin::Gid(_) => login::Request::from_ib_cm(request.private_data()),
        };
        let refuse = |refusal: Refusal| {
            match &login {
                Some(login) => refusal.log(format_args!("{} ({peer})", Hex(login.initiator))),
                None => refusal.log(peer),
            }
            refusal
                .reason()
                .to_bytes(login.map_or(0, |login| login.tag))
        };
        let admitted = login.ok_or(Refusal::NotSrp).and_then(|login| {
            let admission = Admission::new(&request, login)?;
            Ok((admission.gather(&request)?, admission))
        });
        let (parts, admission) = match admitted {
            Ok(admitted) => admitted,
            Err(refusal) => return request.reject(&refuse(refusal)),
        };
        let config = QpConfig {
            demand: admission.demand(),
            message_size: admission.response_size(),
            shared_receives: parts.shared.as_ref(),
            waker: parts.place.launcher.waker(),
        };
        match request.create_qp(&parts.pd, &config) {
            Ok(connection) => admission.open(connection, parts, peer, refuse),
            Err((error, request)) => request.reject(&refuse(Refusal::QueuePair(error))),
        }
    }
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

impl Admission {
    /// Makes the checks of `ib_srpt` in its order, so that an initiator gets the same reason.
    fn new(request: &Request, login: login::Request) -> Result<Self, Refusal> {
        let (asked, limit) = (login.iu_len, MAX_REQUEST_SIZE.load(Relaxed));
        if !(MIN_IU_LEN..=limit).contains(&asked) {
            return Err(Refusal::IuLength { asked, limit });
        }
        let gid = request.port().gid()?;
        let (key, config) = (PortKey::of(gid), config::lock());
        if !config.is_enabled(key) {
            return Err(Refusal::Disabled(gid));
        }
        let (asked, guid) = (login.target, SERVICE_GUID.load(Relaxed));
        if !login.is_for(guid) {
            return Err(Refusal::WrongTarget { asked, guid });
        }

        let initiator = login.initiator;
        let other_name = name_by_origin(request.origin());
        let bare = AclName::new(format_args!("{:032x}", u128::from_be_bytes(initiator)));
        let names = [
            (Form::Guid, &[other_name][..]),
            (Form::Gid, &[AclName::new(Hex(initiator)), bare]),
        ];
        let mut refusal = Refusal::NoAcl {
            gid,
            initiator,
            other_name,
        };
        for (form, names) in names {
            for group in config.groups(key).filter(|group| group.wwn.form == form) {
                let Some(&acl) = names
                    .iter()
                    .find(|name| group.handle.has_acl(name.as_c_str()))
                else {
                    continue;
                };
                if !config.is_open(group.id) {
                    refusal = Refusal::Disabled(gid);
                    continue;
                }
                warn_of_surprises(request.origin(), group, &acl);
                return Ok(Self {
                    login,
                    gid,
                    settings: config.settings(key),
                    group: group.id,
                    handle: group.handle.clone(),
                    acl,
                });
            }
        }
        Err(refusal)
    }

    fn gather(&self, request: &Request) -> Result<Parts, Refusal> {
        let (login, key) = (&self.login, PortKey::of(self.gid));
        let place = registry::reserve(|other| {
            login.multichannel && other.initiator == login.initiator && other.port_key == key
        })?;
        let (pd, shared) = adapter::resources(request.port().device(), self.settings.use_srq != 0)?;
        Ok(Parts {
            session: Session::new(&self.handle, self.acl.as_c_str(), place.launcher.waker())?,
            place,
            pd,
            shared,
        })
    }

    fn demand(&self) -> Demand {
        let ceiling = self.settings.send_queue_size;
        Demand {
            ceiling,
            receives: MAX_CREDITS.min(ceiling / 2),
            ..Demand::new(MAX_CREDITS, TYPICAL_TRANSFER)
        }
    }

    fn response_size(&self) -> u32 {
        let allowed = self.settings.max_response_size.min(self.login.iu_len);
        allowed.min(response::MAX_LEN as u32)
    }

    /// Accepts the login and starts its channel, or rejects it with what `refuse` returns.
    fn open(
        &self,
        mut connection: Connection,
        parts: Parts,
        peer: Peer,
        refuse: impl Fn(Refusal) -> [u8; 32],
    ) {
        let Parts {
            session,
            place,
            shared,
            ..
        } = parts;
        connection.hold(place.permit.clone());
        let granted = connection.granted();
        let receives = shared
            .as_ref()
            .map_or(granted.recv_wr, SharedReceives::size);
        let terms = Terms {
            // A command needs a slot for its data and one for its response.
            credits: MAX_CREDITS.min(receives).min(granted.send_wr / 2),
            // Buffers of a shared queue are not laid out for any one initiator's offset.
            immediate_offset: self.login.immediate_offset.filter(|_| shared.is_none()),
        };
        let mut prepare = || -> Result<_, Refusal> {
            if shared.is_none() {
                let device = connection.port().device().clone();
                for _ in 0..terms.credits {
                    let buffer = RecvBuf::new(&device, self.login.iu_len, terms.immediate_offset)?;
                    connection.post_recv(buffer)?;
                }
            }
            let room = KBox::new_uninit(GFP_KERNEL).map_err(Error::from)?;
            let status = self.status(&connection, &place, peer, terms, shared.is_some());
            let status = Arc::new(status, GFP_KERNEL).map_err(Error::from)?;
            // A change that closes channels holds this lock, so it is seen here or sees the entry.
            let config = config::lock();
            if !config.is_open(self.group) {
                return Err(Refusal::Disabled(self.gid));
            }
            let (entry, others) = Entry::new(&status, self.login.multichannel)?;
            drop(config);
            let response = login::Response {
                tag: self.login.tag,
                credits: terms.credits,
                iu_len: self.login.iu_len,
                immediate_data: terms.immediate_offset.is_some(),
                others,
            };
            connection.accept(&response.to_bytes(), Wish::default())?;
            Ok((room, status, entry))
        };
        let (room, status, entry) = match prepare() {
            Ok(prepared) => prepared,
            Err(refusal) => return connection.reject(&refuse(refusal)),
        };
        report(&status, &connection);
        let channel = Channel::new(connection, session, status, entry, place.permit, terms);
        let job = KBox::<core::mem::MaybeUninit<Life>>::write(room, channel.into());
        place.launcher.launch(job);
    }

    fn status(
        &self,
        connection: &Connection,
        place: &Place,
        peer: Peer,
        terms: Terms,
        shared_receives: bool,
    ) -> Status {
        Status {
            id: place.id,
            initiator: self.login.initiator,
            peer,
            acl: self.acl,
            group: self.group,
            port_key: PortKey::of(self.gid),
            gid: self.gid,
            device: connection.port().device().name(),
            port: connection.port().number(),
            requested_depth: connection.wanted().send_wr,
            granted_depth: connection.granted().send_wr,
            credits: terms.credits,
            shared_receives,
            immediate_data: terms.immediate_offset.is_some(),
            counts: Counts::default(),
            established: AtomicFlag::new(false),
            closing: AtomicFlag::new(false),
            reach: Reach::default(),
            fences: Inbox::new(),
            waker: place.launcher.waker().clone(),
        }
    }
}

fn warn_of_surprises(origin: Origin, group: &config::Group, acl: &AclName) {
    let by_address = group.wwn.form == Form::Guid && matches!(origin, Origin::Ip { .. });
    if by_address && !MATCH_INITIATOR_ADDRESS.load(Relaxed) {
        log_limited!(
            pr_warn,
            "{} is admitted by ACL {acl}, the target's own address, as anyone who reaches it \
             would be; set match_initiator_address=1 and name initiators instead",
            Peer(origin)
        );
    }
    if group.enabled.is_none() {
        log_limited!(
            pr_warn,
            "ACL {acl} is in a portal group that was never enabled, and admits because another \
             group of its port is; enable the group, or remove the ACL"
        );
    }
}

/// Says so if the channel got less than it asked for.
fn report(status: &Status, connection: &Connection) {
    let (wanted, granted) = (connection.wanted(), connection.granted());
    if (granted.send_wr, granted.send_sge) != (wanted.send_wr, wanted.send_sge) {
        log_limited!(
            pr_notice,
            "{status}: {} refused a queue pair with {} slots of {} SGEs, and granted a send queue \
             of {} with {} SGEs and {} credits; a lower srp_sq_size avoids the retries",
            status.device,
            wanted.send_wr,
            wanted.send_sge,
            granted.send_wr,
            granted.send_sge,
            status.credits
        );
    }
    let read_depth = connection.depths().initiator;
    status.counts.read_depth.set(read_depth.into());
    if read_depth == 0 {
        log_limited!(
            pr_warn,
            "{status}: the initiator serves no RDMA READs, so writes without immediate data will \
             fail; have it connect with responder_resources above 0"
        );
    }
}
