// SPDX-License-Identifier: GPL-2.0

//! Another program's connection: what the CM knows of its id, and which QP is its own.

use super::pinned::{Creator, PinnedId, PinnedQp};
use crate::{Device, Transport};
use hooks::live::ShortDreqs;
use kernel::prelude::*;
use logic::record::{ConnectionState, Side};

fn state_of_ib_cm(state: sys::ib_cm_state) -> ConnectionState {
    match state {
        sys::IB_CM_REQ_SENT..=sys::IB_CM_MRA_REP_RCVD => ConnectionState::Connecting,
        sys::IB_CM_ESTABLISHED => ConnectionState::Established,
        _ => ConnectionState::Closed,
    }
}

/// The other end of a QP on InfiniBand or RoCE.
#[derive(Clone, Copy)]
struct RemoteQp {
    qpn: u32,
    /// Absent within an InfiniBand subnet, and if the driver does not report it.
    gid: Option<[u8; 16]>,
}

impl RemoteQp {
    fn of(attr: &sys::ib_qp_attr) -> Self {
        let has_grh = u32::from(attr.ah_attr.ah_flags) & sys::IB_AH_GRH != 0;
        Self {
            qpn: attr.dest_qp_num,
            // SAFETY: The members of the union are all plain integers.
            gid: has_grh.then_some(unsafe { attr.ah_attr.grh.dgid.raw }),
        }
    }

    fn matches(self, other: Self) -> bool {
        self.qpn == other.qpn && self.gid.zip(other.gid).is_none_or(|(a, b)| a == b)
    }
}

/// A QP that has been shown to belong to a connection, and its attributes.
pub(super) struct OwnQp<'a> {
    pub(super) qp: PinnedQp<'a>,
    pub(super) attr: KBox<sys::ib_qp_attr>,
}

pub(super) struct ForeignConnection<'a> {
    device: &'a Device,
    pub(super) id: PinnedId<'a>,
    /// Only a program's claim, and a QP that has been destroyed passes it on to another.
    qpn: u32,
    pub(super) side: Side,
    pub(super) is_iwarp: bool,
    /// What the IB CM said when the id was pinned.
    cm_state: ConnectionState,
    /// The IB CM tells this from the handshake until the disconnect.
    remote: Option<RemoteQp>,
}

impl<'a> ForeignConnection<'a> {
    /// `side` counts only if the id does not tell.
    pub(super) fn new(device: &'a Device, id: PinnedId<'a>, qpn: u32, side: Side) -> Result<Self> {
        let mut this = Self {
            device,
            id,
            qpn,
            side,
            is_iwarp: (device.ports()).any(|port| port.transport() == Transport::Iwarp),
            cm_state: ConnectionState::Closed,
            remote: None,
        };
        let mut attr = KBox::new(sys::ib_qp_attr::default(), GFP_KERNEL)?;
        attr.qp_state = sys::IB_QPS_RTR;
        let raw = this.id.as_raw();
        let guard = this.id.lock();
        if let Some(ib) = guard.ib_cm_id() {
            // SAFETY: `raw` is pinned, and `ib_cm_id` has found that it has had a REQ.
            this.side = unsafe { hooks::live::side_of(raw) }.unwrap_or(side);
            // SAFETY: `guard` keeps `ib` alive. The IB CM may be writing `state`.
            let state = unsafe { (&raw const (*ib).state).read_volatile() };
            this.cm_state = state_of_ib_cm(state);
            // SAFETY: `guard` keeps `ib` alive, and `ib_cm_init_qp_attr` only copies from it.
            let has_peer = unsafe { sys::ib_cm_init_qp_attr(ib, &mut *attr, &mut 0) } == 0;
            this.remote = has_peer.then(|| RemoteQp::of(&attr));
        }
        drop(guard);
        Ok(this)
    }

    /// Pins its QP, unless that has gone or is plainly another's.
    fn likely_qp(&self) -> Option<PinnedQp<'_>> {
        let qp = PinnedQp::get(self.device, self.qpn, &self.id)?;
        let has_same_owner = match (self.id.creator(), qp.creator()) {
            (Creator::Kernel, Creator::Kernel) => [0, qp.address()].contains(&self.id.qp_address()),
            // An accepted id is the listener's, which may have handed it to a child.
            (Creator::Root, Creator::User(_)) => true,
            (of_id, of_qp) => of_id == of_qp,
        };
        (has_same_owner && qp.is_rc() && (!self.is_iwarp || self.id.iw_cm_holds(&qp))).then_some(qp)
    }

    /// Pins and queries its QP, unless that is another's, has gone or cannot be queried.
    pub(super) fn own_qp(&self) -> Option<OwnQp<'_>> {
        let qp = self.likely_qp()?;
        let attr = qp.query().ok()?;
        let has_same_peer = self.is_iwarp || self.remote?.matches(RemoteQp::of(&attr));
        has_same_peer.then_some(OwnQp { qp, attr })
    }

    /// Stands in for [`Self::own_qp`] on a kernel where no QP can be queried.
    pub(super) fn unconfirmed_qp(&self) -> Option<PinnedQp<'_>> {
        (!PinnedQp::reaches_driver()).then(|| self.likely_qp())?
    }

    /// Its state, given [`Self::own_qp`]. On iWARP only the QP can tell.
    pub(super) fn state(&self, own: Option<&OwnQp<'_>>) -> Option<ConnectionState> {
        use ConnectionState::{Closed, Connecting, Error, Established};

        let qp_state = own.map(|own| own.attr.qp_state);
        if !self.is_iwarp {
            let has_failed = qp_state.is_some_and(|state| state >= sys::IB_QPS_SQE);
            return Some(match self.cm_state {
                Established if has_failed => Error,
                state => state,
            });
        }
        PinnedQp::reaches_driver().then_some(match qp_state {
            Some(sys::IB_QPS_RTS) => Established,
            Some(state) if state < sys::IB_QPS_RTS => Connecting,
            // It has been neither accepted nor refused.
            None if self.qpn == 0 => Connecting,
            _ => Closed,
        })
    }

    /// Has the record follow it. Fails with `ENOTCONN` unless it is up.
    pub(super) fn follow(&mut self) -> Result {
        let own = self.own_qp();
        let (state, is_own) = (self.state(own.as_ref()), own.is_some());
        drop(own);
        // The record only compares the number, so an unconfirmed one will do.
        let is_own = is_own || self.unconfirmed_qp().is_some();
        let qpn = if is_own { self.qpn } else { 0 };

        let (raw, process) = (self.id.as_raw(), self.id.process());
        let process = process.as_ref().map(|(pid, name)| (*pid, name.as_bytes()));
        // The lock orders this before the tracepoints through which the record sees the end.
        let guard = self.id.lock();
        // The iWARP CM holds a QP only from the connect or accept to the close.
        let is_up = state.map_or(is_own, |state| {
            matches!(state, ConnectionState::Established | ConnectionState::Error)
        });
        if !is_up || !guard.is_connected() {
            return Err(ENOTCONN);
        }
        // SAFETY: `raw` is pinned.
        unsafe { hooks::record::follow_established(raw, self.side, qpn, process) };
        Ok(())
    }

    /// Ends it. Fails with `ENOTCONN` unless it is up.
    pub(super) fn disconnect(&mut self, dreqs: &ShortDreqs) -> Result {
        if self.is_iwarp && !PinnedQp::reaches_driver() {
            return Err(EOPNOTSUPP);
        }
        self.follow()?;
        // Before the QP is in error, which the record would take for a failure.
        hooks::record::note_operator_disconnect(self.id.as_raw());
        // On iWARP this closes the TCP connection, which tells both ends.
        let flushed = self.own_qp().map_or(Ok(()), |own| own.qp.set_error());

        // nvmet-rdma and most programs ignore flushed receives, and the peer knows nothing yet.
        let guard = self.id.lock();
        // SAFETY: `guard` keeps `ib` alive.
        let sent = (guard.ib_cm_id()).map_or(Ok(()), |ib| unsafe { dreqs.send(ib) });
        match sent {
            // The owner has seen the flush, and was quicker.
            Err(EINVAL) => flushed,
            sent => flushed.and(sent),
        }
    }
}
