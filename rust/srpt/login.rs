// SPDX-License-Identifier: GPL-2.0

//! Turning an SRP_LOGIN_REQ into a channel, or rejecting it, if possible before a QP is created.

use crate::{
    adapter,
    admission::Admission,
    channel::{Channel, ALLOWANCE, MAX_HELD},
    command::Payload,
    config,
    ports::max_credits,
    refusal::LoginRefusal,
    registry::{self, ChannelSlot, RegistryEntry},
    stats,
    status::{ChannelStatus, Counts, InitiatorAddress},
};
use engine::ChannelLimits;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        atomic::{Atomic, AtomicFlag},
        Arc,
    },
};
use lio::Session;
use logic::{depth::Wish, sizing::Demand};
use rdma::{Acceptor, Connection, Origin, Pd, Port, QpConfig, RecvBuf, Request, SharedReceives};
use srp::{
    login::{self, OtherChannels},
    names::Hex,
    response,
};
use support::{fifo::Inbox, log_limited};

/// The transfer that queues are sized for. Buffers are mostly contiguous, so one that spans six
/// pages asks for enough SGEs to move megabytes in a work request. Larger ones take more slots.
const TYPICAL_TRANSFER: u32 = 5 * PAGE_SIZE as u32;

/// Answers the requests of every listener.
pub(crate) struct Logins;

/// What a login acquires before its QP is created.
struct LoginResources {
    session: Arc<Session<Payload>>,
    slot: ChannelSlot,
    pd: Pd,
    shared: Option<SharedReceives>,
    others: OtherChannels,
}

impl Acceptor for Logins {
    fn request(&self, request: Request) {
        let peer = InitiatorAddress(request.origin());
        let login = match peer.0 {
            Origin::Ip { .. } => login::LoginReq::from_rdma_cm(request.private_data()),
            Origin::Gid(_) => login::LoginReq::from_ib_cm(request.private_data()),
        };
        let refuse = |refusal: &LoginRefusal| {
            match &login {
                Some(login) => refusal.record(format_args!("{} ({peer})", Hex(login.initiator))),
                None => refusal.record(peer),
            }
            refusal
                .reason()
                .to_bytes(login.map_or(0, |login| login.tag))
        };
        let admitted = login.ok_or(LoginRefusal::NotSrp).and_then(|login| {
            let admission = Admission::new(&request, login)?;
            Ok((admission.gather(&request)?, admission))
        });
        let (parts, admission) = match admitted {
            Ok(admitted) => admitted,
            Err(refusal) => return request.reject_because(&refuse(&refusal), refusal.name()),
        };
        check_mtu(&request, peer);
        let config = QpConfig {
            demand: admission.demand(request.port()),
            message_size: admission.response_size(),
            shared_receives: parts.shared.as_ref(),
            waker: parts.slot.launcher.waker(),
        };
        match request.create_qp(&parts.pd, &config) {
            Ok(connection) => admission.open(connection, parts, peer, refuse),
            Err((error, request)) => {
                let refusal = LoginRefusal::QueuePair(error);
                request.reject_because(&refuse(&refusal), refusal.name());
            }
        }
    }

    fn program(&self) -> &CStr {
        c"srpt_rs"
    }
}

/// On RoCE the initiator chooses the path's MTU from its own port, and the CM takes any.
fn check_mtu(request: &Request, peer: InitiatorAddress) {
    let port = request.port();
    let (Some(asked), Ok(own)) = (request.path_mtu(), port.mtu()) else {
        return;
    };
    if asked > own {
        log_limited!(
            pr_warn,
            "login from {peer} asks for an MTU of {asked}, but port {} of {} has {own}, so larger \
             transfers will fail; give the netdevs of both hosts the same MTU",
            port.number(),
            port.device().name()
        );
    }
}

impl Admission {
    fn gather(&self, request: &Request) -> Result<LoginResources, LoginRefusal> {
        let nexus = &self.nexus;
        registry::outwait_clash(nexus)?;
        let (slot, others) = registry::reserve(
            nexus,
            InitiatorAddress(request.origin()),
            self.login.multichannel,
        )?;
        let (pd, shared) = adapter::resources(request.port(), self.settings.use_srq != 0)?;
        let session = Session::new(&self.handle, nexus.acl.as_c_str(), slot.launcher.waker())?;
        Ok(LoginResources {
            session: Arc::new(session, GFP_KERNEL).map_err(Error::from)?,
            slot,
            pd,
            shared,
            others,
        })
    }

    fn demand(&self, port: &Port) -> Demand {
        let ceiling = self.settings.send_queue_size;
        Demand {
            ceiling,
            receives: max_credits(port, ceiling),
            ..Demand::new(max_credits(port, u32::MAX), TYPICAL_TRANSFER)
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
        parts: LoginResources,
        peer: InitiatorAddress,
        refuse: impl Fn(&LoginRefusal) -> [u8; 32],
    ) {
        let LoginResources {
            session,
            slot,
            shared,
            others,
            ..
        } = parts;
        connection.hold(slot.permit.clone());
        let granted = connection.granted();
        let receives = shared
            .as_ref()
            .map_or(granted.recv_wr, SharedReceives::size);
        let limits = ChannelLimits {
            credits: max_credits(connection.port(), granted.send_wr).min(receives),
            // An SRQ's buffers are not laid out for any one initiator's immediate data offset.
            immediate_offset: self.login.immediate_offset.filter(|_| shared.is_none()),
            memory: MAX_HELD,
            allowance: ALLOWANCE,
        };
        let mut prepare = || -> Result<_, LoginRefusal> {
            if shared.is_none() {
                let device = connection.port().device().clone();
                for _ in 0..limits.credits {
                    let buffer = RecvBuf::new(&device, self.login.iu_len, limits.immediate_offset)?;
                    connection.post_recv(buffer)?;
                }
            }
            let room = KBox::new_uninit(GFP_KERNEL).map_err(Error::from)?;
            let status = self.status(&connection, &slot, peer, limits, shared.is_some());
            let status = Arc::new(status, GFP_KERNEL).map_err(Error::from)?;
            let mut config = config::lock();
            self.confirm(&mut config, &session)?;
            let entry = RegistryEntry::new(&status, self.login.multichannel)?;
            drop(config);
            let response = login::LoginRsp {
                tag: self.login.tag,
                credits: limits.credits,
                iu_len: self.login.iu_len,
                immediate_data: limits.immediate_offset.is_some(),
                others,
            };
            connection.accept(&response.to_bytes(), Wish::default())?;
            Ok((room, status, entry))
        };
        let (room, status, entry) = match prepare() {
            Ok(prepared) => prepared,
            Err(refusal) => return connection.reject_because(&refuse(&refusal), refusal.name()),
        };
        stats::LOGINS.increment();
        report(&status, &connection);
        let channel = Channel::new(connection, session, status, entry, slot.permit, limits);
        let job = KBox::<core::mem::MaybeUninit<Channel>>::write(room, channel);
        slot.launcher.launch(job);
    }

    fn status(
        &self,
        connection: &Connection,
        slot: &ChannelSlot,
        peer: InitiatorAddress,
        limits: ChannelLimits,
        shared_receives: bool,
    ) -> ChannelStatus {
        ChannelStatus {
            id: slot.id,
            nexus: self.nexus,
            peer,
            device: connection.port().device().name(),
            port: connection.port().number(),
            requested_depth: connection.wanted().send_wr,
            granted_depth: connection.granted().send_wr,
            credits: limits.credits,
            shared_receives,
            immediate_data: limits.immediate_offset.is_some(),
            counts: Counts::default(),
            established: AtomicFlag::new(false),
            closing: AtomicFlag::new(false),
            challengers: Atomic::new(0),
            barriers: Inbox::new(),
            fenced: AtomicFlag::new(false),
            account: slot.account.clone(),
            waker: slot.launcher.waker().clone(),
        }
    }
}

/// Logs if the QP is smaller than asked for, or the initiator serves no RDMA READs.
fn report(status: &ChannelStatus, connection: &Connection) {
    let wanted = connection.wanted();
    let granted = connection.granted();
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
