// SPDX-License-Identifier: GPL-2.0

//! A connection: one CM id and the queue pair that it owns.

use super::{
    events::{flag, PrivateData},
    id::{self, Id},
    link::{Closing, Link, Phase},
    pacer,
};
use crate::{
    qp::Qp, quirks::PeerHost, stats, Completion, Mark, Pd, Port, QpConfig, RecvBuf, Remote, Slot,
    Transport,
};
use core::mem::ManuallyDrop;
use kernel::{error::to_result, prelude::*, sync::Arc, time::msecs_to_jiffies};
use logic::{
    depth::{self, Depths, Settled, Wish},
    keepalive::{Keepalive, Liveness, CHECKS},
    sizing::Plan,
    timers::Timers,
};
use support::{
    clock::{has_come, Delta, Instant},
    fifo::{self, Item, Node},
    quota::Permit,
    work::{jiffies, Context},
};

/// How long the RTU may trail the peer's first message.
const RTU_GRACE: Delta = Delta::from_millis(100);

/// Where a [`Connection`] is in its life.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ConnectionState {
    /// Not established yet.
    Connecting,
    /// Both sides can send.
    Established,
    /// Over. Drop the connection, which is all that is left to do with it.
    ///
    /// | Error | Cause |
    /// |---|---|
    /// | `ECONNRESET` | The peer disconnected. On siw, also a send that failed. |
    /// | `ECONNREFUSED` | The peer rejected the request or the reply. |
    /// | `ETIMEDOUT` | The peer never answered. |
    /// | `EPROTO` | The peer's reply named a read depth above the request's. |
    /// | `EIO` | A work request or the QP failed. |
    /// | `ENODEV` | The device is being removed, and waits for the drop. |
    Closed(Error),
}

/// A reliable connection and its QP.
///
/// It has one owner, usually a [`Job`](support::work::Job) whose waker it was given. On each run,
/// the owner checks [`state`](Self::state), calls [`poll`](Self::poll), handles each
/// [`next_completion`](Self::next_completion), posts, and ends with [`flush`](Self::flush) and
/// [`arm`](Self::arm). Every method may sleep.
///
/// Dropping it stops all I/O at once. The peer is then told at the pace of `disconnect_rate`, and
/// posted buffers are freed after the QP.
pub struct Connection(ManuallyDrop<Item<Link>>);

impl Connection {
    /// Gives `id` a QP. A failure hands the id back, with its phase.
    pub(super) fn new(
        (id, phase): (Id, Phase),
        port: Port,
        pd: &Pd,
        config: &QpConfig<'_>,
    ) -> Result<Self, (Error, Id, Phase)> {
        let made = KBox::<Node<Link>>::new_uninit(GFP_KERNEL)
            .map_err(Error::from)
            .and_then(|room| {
                // SAFETY: An id gets a QP only here, and a `Link` drops the id first.
                Ok((room, unsafe { Qp::new(&id, &port, pd, config) }?))
            });
        let (room, qp) = match made {
            Ok(made) => made,
            Err(error) => return Err((error, id, phase)),
        };
        id.events().report_to(config.waker, 0);
        let mut link = Link {
            id,
            qp,
            is_passive: matches!(phase, Phase::Requested(_)),
            phase,
            depths: Depths::default(),
            port,
            closing: Closing::default(),
            keepalive: Keepalive::default(),
            checked_at: jiffies(),
            peer_host: None,
            _permit: None,
        };
        link.join_peer_host();
        Ok(Self(ManuallyDrop::new(KBox::write(room, fifo::node(link)))))
    }

    /// The local port.
    pub fn port(&self) -> &Port {
        &self.0.port
    }

    /// The sizes that were asked for first.
    pub fn wanted(&self) -> Plan {
        self.0.qp.wanted()
    }

    /// The sizes that the device granted. Derive credits and the like from these.
    pub fn granted(&self) -> Plan {
        self.0.qp.granted()
    }

    /// The negotiated read depths, once accepted or established.
    ///
    /// iWARP adapters may have settled on less without saying so.
    pub fn depths(&self) -> Depths {
        self.0.depths
    }

    /// The private data of the peer's REP or REJ.
    pub fn private_data(&self) -> PrivateData {
        self.0.id.events().data()
    }

    /// Keeps `permit` until the connection's memory is freed, which can be well after the drop.
    pub fn hold(&mut self, permit: Arc<Permit>) {
        self.0._permit = Some(permit);
    }

    pub(crate) fn qp(&self) -> &Qp {
        &self.0.qp
    }

    /// What the CM would give the QP on its way to `qp_state`.
    pub(crate) fn attributes(&self, qp_state: sys::ib_qp_state) -> Result<sys::ib_qp_attr> {
        let (id, mut mask) = (self.0.id.as_rdma_cm()?, 0);
        let mut attributes = sys::ib_qp_attr {
            qp_state,
            ..Default::default()
        };
        // SAFETY: The id is alive, and has had a device since it got its QP.
        to_result(unsafe { sys::rdma_init_qp_attr(id, &mut attributes, &mut mask) })?;
        Ok(attributes)
    }

    fn capacity(&self) -> Depths {
        self.0.port.read_capacity(self.granted().send_wr)
    }

    fn open(&mut self, settled: Settled, phase: Phase) {
        if settled.lowered {
            stats::READ_DEPTHS_LOWERED.increment();
        }
        self.0.depths = settled.depths;
        self.0.phase = phase;
        self.0.qp.open(settled.depths.initiator);
    }

    /// Sends the REQ, after posting the staged receives. [`Self::state`] tells the outcome.
    ///
    /// `timers` win over the host's values and rules. iWARP has none, and ignores them.
    pub fn connect(&mut self, data: &[u8], depths: Wish, timers: Option<Timers>) -> Result {
        let Phase::Routed = self.0.phase else {
            return Err(EINVAL);
        };
        let id = self.0.id.as_rdma_cm()?;
        let asked = depth::request(depths, self.capacity());
        let mut parameters = id::parameters(data, asked.depths)?;
        self.flush();
        hooks::with_timers(id, timers, || {
            // SAFETY: The id is alive, we are not in its handler, and the data outlives the call.
            to_result(unsafe { sys::rdma_connect(id, &mut parameters) })
        })?;
        if asked.lowered {
            stats::READ_DEPTHS_LOWERED.increment();
        }
        self.0.phase = Phase::Connecting(asked.depths);
        Ok(())
    }

    /// Sends the REP, after posting the staged receives. Sends may be posted right away.
    ///
    /// A count in `depths` that is above the request's fails with `EINVAL` and changes nothing.
    pub fn accept(&mut self, data: &[u8], depths: Wish) -> Result {
        let Phase::Requested(pending) = &self.0.phase else {
            return Err(EINVAL);
        };
        let settled = depth::reply(depths, self.capacity(), pending.offer).map_err(|error| {
            support::log_limited!(pr_warn, "cannot accept: {error}");
            EINVAL
        })?;
        self.flush();
        // SAFETY: A `Link` holds an id and the QP that was made for it.
        if let Err(error) = unsafe { self.0.id.accept(self.0.qp.as_raw(), data, settled.depths) } {
            self.abandon(error);
            return Err(error);
        }
        self.open(settled, Phase::Accepted);
        Ok(())
    }

    /// Sends a REJ, if the REQ has not been answered yet.
    pub fn reject(self, data: &[u8]) {
        if let Phase::Requested(_) = self.0.phase {
            self.0.id.reject(data);
        }
    }

    /// Like [`Self::reject`]. The record gets `reason`, a word of up to 27 characters.
    pub fn reject_because(self, data: &[u8], reason: &str) {
        if let Phase::Requested(_) = self.0.phase {
            self.0.id.explain_reject(data, reason);
        }
        self.reject(data);
    }

    /// Why the QP has failed, if more than the peer's disconnect is behind that.
    pub fn fault(&self) -> Option<&'static CStr> {
        // A DREQ flushes nothing, whereas an iWARP peer's close does.
        let is_unexplained = self.0.qp.has_failed()
            && self.0.port.transport() != Transport::Iwarp
            && !self.0.id.events().has(flag::ENDED);
        (self.0.qp.fault()).or(is_unexplained.then_some(c"the queue pair is in the error state"))
    }

    fn abandon(&mut self, error: Error) {
        self.0.phase = Phase::Abandoned;
        self.0.id.events().end(0, error);
    }

    /// Where the connection is now.
    #[inline]
    pub fn state(&mut self) -> ConnectionState {
        let events = self.0.id.events();
        if matches!(self.0.phase, Phase::Open)
            && !events.has(flag::ENDED)
            && !self.0.qp.has_failed()
        {
            return ConnectionState::Established;
        }
        self.update_state()
    }

    fn update_state(&mut self) -> ConnectionState {
        match self.0.phase {
            _ if !self.0.id.events().has(flag::ESTABLISHED) => {}
            Phase::Accepted | Phase::AwaitingRtu(_) => self.0.phase = Phase::Open,
            Phase::Connecting(asked) => self.confirm(asked),
            _ => {}
        }
        self.await_rtu();
        match self.0.id.events().error() {
            Some(error) => ConnectionState::Closed(error),
            // While connecting, the CM is about to report the real reason, such as a REJ.
            None if self.0.qp.has_failed() && !matches!(self.0.phase, Phase::Connecting(_)) => {
                ConnectionState::Closed(self.0.qp.failure())
            }
            None if self.0.phase.is_open() => ConnectionState::Established,
            None => ConnectionState::Connecting,
        }
    }

    /// Calls `rdma_notify(COMM_EST)` if a message has arrived and the RTU is overdue.
    ///
    /// Not at once: if a DREQ closely follows `rdma_notify`, the CM forgets to cancel the resends
    /// of its REP, and the id cannot be destroyed until they end.
    #[cold]
    fn await_rtu(&mut self) {
        let Phase::AwaitingRtu(until) = self.0.phase else {
            return;
        };
        if self.0.id.events().has(flag::ENDED) {
            return;
        }
        if !has_come(until) {
            return self.0.id.events().wake_by(until);
        }
        self.0.id.establish();
        self.0.phase = Phase::Open;
    }

    fn confirm(&mut self, asked: Depths) {
        let replied = self
            .0
            .port
            .depth_events()
            .reply(self.0.id.events().depths(), asked);
        match depth::confirm(asked, replied) {
            Ok(settled) => self.open(settled, Phase::Open),
            Err(error) => {
                support::log_limited!(pr_warn, "closing a new connection: {error}");
                self.abandon(EPROTO);
            }
        }
    }

    /// Watches the peer, and fails with `ETIMEDOUT` within about `timeout_ms` of its death.
    ///
    /// Call this at the end of each run, after the flush. It uses the job's timer. An idle peer gets
    /// an empty RDMA WRITE now and then, which its adapter answers if it allows remote writes.
    ///
    /// An iWARP adapter may hold that WRITE back until the peer's first message. A connection that
    /// has never heard from its peer then fails after the last one from that address that has.
    #[inline]
    pub fn keep_alive(&mut self, context: &Context<'_>, timeout_ms: u32) -> Result {
        let interval = msecs_to_jiffies(timeout_ms / CHECKS);
        if jiffies().wrapping_sub(self.0.checked_at) >= interval {
            self.check_peer()?;
            self.0.checked_at = jiffies();
        }
        context.wake_at(self.0.checked_at.wrapping_add(interval));
        Ok(())
    }

    #[cold]
    fn check_peer(&mut self) -> Result {
        let link = &mut **self.0;
        if !matches!(link.phase, Phase::Accepted) && !link.phase.is_open() {
            return Ok(());
        }
        link.join_peer_host();
        // SAFETY: The connection has been accepted or established.
        let progress = match unsafe { link.id.socket() } {
            Some(socket) => socket.progress(),
            None => link.qp.polled(),
        };
        let may_be_held_back = link.must_hear_first() && progress == 0;
        if let Some(host) = link.peer_host.as_mut().filter(|_| !may_be_held_back) {
            host.heard();
        }
        let verdict = link.keepalive.check(progress);
        let is_lost = || link.peer_host.as_ref().is_some_and(PeerHost::is_lost);
        match verdict {
            Liveness::Alive => {}
            Liveness::Silent => link.qp.probe(),
            Liveness::Dead if may_be_held_back && !is_lost() => {}
            Liveness::Dead => {
                if let Ok(id) = link.id.as_rdma_cm() {
                    hooks::record::note_keepalive_timeout(id);
                }
                return Err(ETIMEDOUT);
            }
        }
        Ok(())
    }

    /// Like [`Self::wait_established`], but also succeeds if the connection has ended since.
    pub(crate) fn wait_accepted(&self, timeout_ms: u32) -> Result {
        self.0.id.events().wait(flag::ESTABLISHED, timeout_ms)
    }

    /// Sleeps until the connection is established, for at most `timeout_ms`.
    pub fn wait_established(&mut self, timeout_ms: u32) -> Result {
        self.wait_accepted(timeout_ms)?;
        match self.state() {
            ConnectionState::Closed(error) => Err(error),
            _ => Ok(()),
        }
    }

    /// Sends the DREQ at once, past the pacer, as stock consumers do.
    ///
    /// This is for measuring them. Anyone else just drops the connection.
    pub fn disconnect_now(&mut self) -> Result {
        match self.0.phase {
            Phase::Open if self.0.id.events().has(flag::ESTABLISHED) => self.0.id.disconnect(),
            _ => Err(ENOTCONN),
        }
    }

    /// How [`Self::disconnect_now`] ended, once it has: `ETIMEDOUT` if the peer never answered.
    pub fn disconnect_answer(&self) -> Option<Result> {
        let events = self.0.id.events();
        events.has(flag::ENDED).then(|| match events.error() {
            _ if events.has(flag::REMOVED) => Err(ENODEV),
            _ if events.has(flag::UNANSWERED) => Err(ETIMEDOUT),
            Some(error) if error != ECONNRESET => Err(error),
            _ => Ok(()),
        })
    }

    /// Gives the peer `len` zeroed bytes to READ and WRITE, for as long as the connection lasts.
    ///
    /// This takes a send slot, and can be done once. The rkey is valid by the time that a later
    /// SEND arrives, on every QP of the PD. The memory is freed only with that PD, which fails with
    /// `ENOSPC` once it has exposed 64 regions.
    pub fn expose(&mut self, len: u32) -> Result<Remote> {
        self.0.qp.expose(len)
    }

    /// Stages a receive. With an SRQ, returns the buffer to that queue at once.
    ///
    /// Fails with `ENOSPC` if the queue is full, and then frees the buffer.
    #[inline]
    pub fn post_recv(&mut self, buffer: RecvBuf) -> Result {
        self.0.qp.post_recv(buffer)
    }

    /// A send slot, if one is free. If not, a completion will free one after the next flush.
    #[inline]
    pub fn reserve(&mut self) -> Option<Slot<'_>> {
        self.0.qp.reserve()
    }

    /// Whether everything before `mark` has completed.
    pub fn has_passed(&self, mark: Mark) -> bool {
        self.0.qp.has_passed(mark)
    }

    /// Posts all that is staged: the receives in one call, then the sends in another.
    #[inline]
    pub fn flush(&mut self) {
        self.0.qp.flush();
    }

    /// Takes a batch of completions from the device. Returns whether more may be waiting.
    #[inline]
    pub fn poll(&mut self) -> bool {
        self.0.qp.poll()
    }

    /// The next buffer that the last [`Self::poll`] brought back.
    #[inline]
    pub fn next_completion(&mut self) -> Option<Completion> {
        let completion = self.0.qp.next_completion()?;
        if matches!(self.0.phase, Phase::Accepted) && matches!(completion, Completion::Received(_))
        {
            self.0.phase = Phase::AwaitingRtu(Instant::now() + RTU_GRACE);
            self.await_rtu();
        }
        Some(completion)
    }

    /// Asks for a wake-up at the next completion. If this returns `true`, poll again instead.
    #[inline]
    #[must_use]
    pub fn arm(&mut self) -> bool {
        self.0.qp.arm()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: This is `drop`, so `self.0` is not used again.
        let mut link = unsafe { ManuallyDrop::take(&mut self.0) };
        // `check_peer` may never have run.
        let has_heard = link.qp.polled() != 0;
        if let Some(host) = link.peer_host.as_mut().filter(|_| has_heard) {
            host.heard();
        }
        link.qp.stop();
        // On iWARP, stopping the QP has closed its TCP connection.
        let was_open = link.phase.is_open() || link.id.events().has(flag::ESTABLISHED);
        if was_open && link.port.transport() != Transport::Iwarp {
            pacer::close(link);
        }
    }
}
