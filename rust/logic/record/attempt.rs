// SPDX-License-Identifier: GPL-2.0

//! One id, from its first step to its last.

use super::{Call, Cause, Detail, Diagnosis, Failure, Outcome, Side, Wire};

/// A program that closes within this time of a neighbour's change is taken to be reacting to it.
const REACTION_US: u64 = 60_000_000;

/// The end of a queue whose program has waited in vain for a command or a keep-alive.
const RECOVERY_TIMEOUT: Diagnosis =
    Diagnosis::likely(Cause::NoAnswer, 0).with(Detail::ErrorRecovery);

/// What has set a [`Recovery`](super::Recovery) off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecoveryTrigger {
    /// The program's own timer, for a command or a keep-alive.
    Timeout,
    /// One of its queues was [interrupted](Attempt::interrupted_us), and has its own entry.
    Interruption,
}

/// Something that the program does to an id, or that the CM tells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The address has resolved.
    AddressResolved,
    /// The route has resolved.
    RouteResolved,
    /// The program calls `rdma_connect` or `rdma_accept`, whichever its side has.
    Handshake(Side),
    /// The program calls `rdma_reject`.
    Reject,
    /// The peer has accepted, or confirmed our acceptance.
    Established,
    /// The CM reports a failure, with this status.
    Failed(Failure, i32),
    /// A call has returned this errno.
    CallFailed(Call, i32),
    /// The connection is known to be broken, whatever its program does next.
    Broken(Diagnosis),
    /// The program closes the connection because the peer seems to have stopped answering.
    TimedOut(Diagnosis),
    /// A [`Recovery`](super::Recovery) calls `rdma_disconnect`, for this reason if that is known.
    Recovers(Option<RecoveryTrigger>),
    /// The reason that [`Event::Recovers`] left open.
    TriggerFound(RecoveryTrigger),
    /// The bond under it has failed over, and its program recovers for that.
    BondFailover,
    /// The QP had not failed when its owner gave it up.
    QpChecked,
    /// Whether the QP had failed will not be known.
    QpUnchecked,
    /// `cmxctl disconnect` is about to end the connection.
    OperatorDisconnect,
    /// The program calls `rdma_disconnect`.
    Disconnect,
    /// An iWARP driver has seen the peer close its half of the connection.
    PeerCloses,
    /// The connection has ended, with this status.
    Disconnected(i32),
    /// The device is going.
    DeviceRemoved,
    /// The program destroys the id.
    Destroyed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Address,
    Route,
    Program,
    Handshake,
    Connected,
    Closing,
    /// It has ended as this says, unless its QP turns out to have failed.
    Held(Diagnosis),
    Over,
}

/// The microseconds in each step, if it was reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Steps {
    /// Resolving the address.
    pub address_us: Option<u64>,
    /// Resolving the route.
    pub route_us: Option<u64>,
    /// The local program's own time before it connects, accepts or refuses.
    pub program_us: Option<u64>,
    /// From our request, acceptance or disconnect to the peer's answer.
    pub handshake_us: Option<u64>,
}

impl Steps {
    /// The time spent waiting for the network and the peer.
    pub fn waited_us(&self) -> u64 {
        let steps = [self.address_us, self.route_us, self.handshake_us];
        steps.into_iter().flatten().sum()
    }
}

/// One entry of the record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Report {
    /// This host's part.
    pub side: Side,
    /// What happened.
    pub outcome: Outcome,
    /// Why, unless it connected.
    pub diagnosis: Option<Diagnosis>,
    /// How often our message was sent, or 0 if none was or that is not known.
    pub tries: u32,
    /// The steps.
    pub steps: Steps,
    /// The whole attempt, or the life of the connection.
    pub total_us: u64,
}

impl Report {
    /// A failure that no [`Attempt`] has seen: a REQ that never got an id, or a bind or a listen.
    pub fn without_attempt(side: Side, diagnosis: Diagnosis) -> Self {
        Self {
            side,
            outcome: Outcome::Failed,
            diagnosis: Some(diagnosis),
            tries: 0,
            steps: Steps::default(),
            total_us: 0,
        }
    }

    /// Why, unless it connected.
    pub fn cause(&self) -> Option<Cause> {
        self.diagnosis.map(|diagnosis| diagnosis.cause)
    }
}

/// What is known of one id.
#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    side: Side,
    /// What carries the handshake. It is known once the id has a device.
    pub wire: Wire,
    /// How often the message of the current handshake has been sent.
    tries: u32,
    /// A datagram id only looks its peer up, so it has no connection to end.
    is_datagram: bool,
    /// [`Event::PeerCloses`] came before the program's own disconnect.
    peer_closed_first: bool,
    /// Whether the check of its QP is due, so that an end is held until then.
    pub awaits_qp_check: bool,
    /// That check could not be made.
    is_qp_unchecked: bool,
    /// Its end is held until [`Event::TriggerFound`].
    awaits_trigger: bool,
    interrupted_us: Option<u64>,
    connected_us: u64,
    /// A call that failed, and that the program may still repeat.
    failed_call: Option<Diagnosis>,
    /// The QP of an acceptance is live, and can fail, before the RTU has come.
    early_break: Option<Diagnosis>,
    /// When `cma_netevent_callback` reported the connection as unreachable.
    neighbour_changed_us: Option<u64>,
    phase: Phase,
    began_us: u64,
    phase_began_us: u64,
    steps: Steps,
}

impl Attempt {
    /// An id that begins to resolve its peer's address.
    #[inline]
    pub fn resolving(is_datagram: bool, now_us: u64) -> Self {
        Self {
            phase: Phase::Address,
            ..Self::ready(Side::Connect, is_datagram, now_us)
        }
    }

    /// An id that waits for its program to connect, or to accept or refuse a request.
    #[inline]
    pub fn ready(side: Side, is_datagram: bool, now_us: u64) -> Self {
        Self {
            side,
            wire: Wire::Ib,
            tries: 0,
            is_datagram,
            peer_closed_first: false,
            awaits_qp_check: false,
            is_qp_unchecked: false,
            awaits_trigger: false,
            interrupted_us: None,
            connected_us: now_us,
            failed_call: None,
            early_break: None,
            neighbour_changed_us: None,
            phase: Phase::Program,
            began_us: now_us,
            phase_began_us: now_us,
            steps: Steps::default(),
        }
    }

    /// A connection that was there before the record. Its life is counted from `now_us`.
    pub fn established(side: Side, now_us: u64) -> Self {
        Self {
            phase: Phase::Connected,
            ..Self::ready(side, false, now_us)
        }
    }

    /// This host's part.
    #[inline]
    pub fn side(&self) -> Side {
        self.side
    }

    /// Whether there is nothing more to report.
    #[inline]
    pub fn is_over(&self) -> bool {
        self.phase == Phase::Over
    }

    /// Since when its end has been waiting for the check of its QP, or for a trigger.
    #[inline]
    pub fn held_since_us(&self) -> Option<u64> {
        matches!(self.phase, Phase::Held(_)).then_some(self.phase_began_us)
    }

    /// Whether its end is held until [`Event::TriggerFound`].
    #[inline]
    pub fn awaits_trigger(&self) -> bool {
        self.awaits_trigger
    }

    /// When something other than its program ended the connection. `None` once the id has gone.
    #[inline]
    pub fn interrupted_us(&self) -> Option<u64> {
        self.interrupted_us
    }

    /// When it connected, or else began.
    pub(super) fn connected_us(&self) -> u64 {
        self.connected_us
    }

    /// Whether the program has yet to connect or accept.
    #[inline]
    pub fn is_before_handshake(&self) -> bool {
        matches!(self.phase, Phase::Address | Phase::Route | Phase::Program)
    }

    /// Whether [`Event::Handshake`] on this `side` would begin the handshake.
    #[inline]
    pub fn can_shake_hands(&self, side: Side) -> bool {
        // A program that brings its own path gets no route from the CM.
        side == self.side && matches!(self.phase, Phase::Route | Phase::Program)
    }

    /// Notes that the program has repeated a failed call with success.
    pub fn forget_failed_call(&mut self) {
        self.failed_call = None;
    }

    /// Notes that the message of a connect, or else of a disconnect, has been sent `tries` times.
    #[inline]
    pub fn sent(&mut self, is_disconnect: bool, tries: u32) {
        let waits_for_it = if is_disconnect {
            Phase::Closing
        } else {
            Phase::Handshake
        };
        if self.phase == waits_for_it {
            self.tries = tries;
        }
    }

    /// Takes note of `event`, and passes the entries that it makes to `emit`.
    pub fn step(&mut self, event: Event, now_us: u64, emit: &mut dyn FnMut(&Report)) {
        // A DREQ can overtake the RTU, and shows as well that the peer had our REP.
        let is_dreq = event == Event::Disconnected(0) && !self.wire.is_iwarp();
        if is_dreq && (self.side, self.phase) == (Side::Accept, Phase::Handshake) {
            self.step(Event::Established, now_us, emit);
        }
        if matches!(event, Event::QpChecked | Event::QpUnchecked) {
            (self.awaits_qp_check, self.is_qp_unchecked) = (false, event == Event::QpUnchecked);
        }
        if event == Event::Destroyed {
            self.interrupted_us = None;
        }
        match self.phase {
            Phase::Over => {}
            Phase::Held(held) => self.step_held(held, event, emit),
            Phase::Connected | Phase::Closing => self.step_connection(event, now_us, emit),
            _ => self.step_attempt(event, now_us, emit),
        }
    }

    fn step_held(&mut self, mut held: Diagnosis, event: Event, emit: &mut dyn FnMut(&Report)) {
        match event {
            Event::Broken(why) => return self.close(held.revise(why), self.phase_began_us, emit),
            Event::TriggerFound(trigger) if self.awaits_trigger => {
                if trigger == RecoveryTrigger::Interruption {
                    held = Diagnosis::certain(Cause::ClosedHere, 0);
                }
                (self.phase, self.awaits_trigger) = (Phase::Held(held), false);
            }
            _ => {}
        }
        if !self.awaits_qp_check && !self.awaits_trigger {
            self.close(held, self.phase_began_us, emit);
        }
    }

    fn step_attempt(&mut self, event: Event, now_us: u64, emit: &mut dyn FnMut(&Report)) {
        use Phase::*;

        let waited_us = now_us.saturating_sub(self.phase_began_us);
        let is_unanswered_request = (self.side, self.phase) == (Side::Accept, Program);
        let why = match (self.phase, event) {
            (Address, Event::AddressResolved) => return self.enter(Route, now_us),
            (Route, Event::RouteResolved) => return self.enter(Program, now_us),
            (_, Event::Handshake(side)) if self.can_shake_hands(side) => {
                self.enter(Handshake, now_us);
                // Nothing confirms a SIDR REP.
                if self.is_datagram && side == Side::Accept {
                    self.connect(now_us, emit);
                }
                return;
            }
            (Handshake, Event::Established) => return self.connect(now_us, emit),
            (Handshake, Event::Broken(why)) => {
                self.early_break.get_or_insert(why);
                self.awaits_qp_check = false;
                return;
            }
            (Handshake, Event::PeerCloses) => return self.note_peer_closes(),

            (_, Event::CallFailed(call, errno)) => {
                let why = call.diagnose(self.wire, errno, waited_us);
                match (self.phase, call) {
                    (Address, Call::ResolveAddr)
                    | (Route, Call::ResolveRoute)
                    | (Handshake, Call::Connect | Call::Accept) => why,
                    // It may ask for a smaller QP, or wait for the step that it has skipped.
                    _ => return self.failed_call = Some(why),
                }
            }
            // Only a program rejects a REP.
            (_, Event::Failed(Failure::RejectedWithoutData, status))
                if self.side == Side::Accept =>
            {
                Failure::Rejected.diagnose(self.wire, status, waited_us)
            }
            (_, Event::Failed(failure, status)) => failure.diagnose(self.wire, status, waited_us),
            (_, Event::DeviceRemoved) => Diagnosis::certain(Cause::DeviceRemoved, 0),
            (_, Event::Disconnected(status)) => Diagnosis::certain(Cause::PeerGaveUp, status),
            // Destroying a request rejects it too.
            (_, Event::Reject | Event::Destroyed) if is_unanswered_request => Diagnosis {
                cause: Cause::Refused,
                ..(self.failed_call).unwrap_or(Diagnosis::certain(Cause::Refused, 0))
            },
            // Multicast needs an address and never connects.
            (Route | Program, Event::Destroyed) if self.is_datagram => {
                return self.enter(Over, now_us)
            }
            (_, Event::Destroyed) => {
                (self.failed_call).unwrap_or(Diagnosis::certain(Cause::Abandoned, 0))
            }
            _ => return,
        };
        self.enter(Over, now_us);
        emit(&self.report(Outcome::Failed, Some(why), now_us));
    }

    fn connect(&mut self, now_us: u64, emit: &mut dyn FnMut(&Report)) {
        let next = if self.is_datagram {
            Phase::Over
        } else {
            Phase::Connected
        };
        self.enter(next, now_us);
        self.connected_us = now_us;
        emit(&self.report(Outcome::Connected, None, now_us));
        if let Some(why) = self.early_break.take() {
            self.close(why, now_us, emit);
        }
    }

    fn step_connection(&mut self, event: Event, now_us: u64, emit: &mut dyn FnMut(&Report)) {
        let at_once = |cause| (Diagnosis::certain(cause, 0), false);
        let (why, may_hide_a_fault) = match event {
            Event::Disconnect | Event::Recovers(Some(RecoveryTrigger::Interruption))
                if self.phase == Phase::Connected =>
            {
                return self.enter(Phase::Closing, now_us)
            }
            Event::Recovers(Some(RecoveryTrigger::Timeout)) => (RECOVERY_TIMEOUT, true),
            Event::Recovers(None) => {
                self.awaits_trigger = true;
                return self.enter(Phase::Held(RECOVERY_TIMEOUT), now_us);
            }
            Event::PeerCloses if self.phase == Phase::Connected => {
                self.note_interruption(now_us);
                return self.note_peer_closes();
            }
            Event::BondFailover => return self.note_interruption(now_us),
            Event::Failed(Failure::Unreachable, _) => {
                return self.neighbour_changed_us = Some(now_us)
            }
            Event::Broken(why) => (why, false),
            Event::TimedOut(why) => (why, true),
            Event::DeviceRemoved => at_once(Cause::DeviceRemoved),
            Event::OperatorDisconnect => at_once(Cause::DisconnectedByOperator),
            Event::Disconnected(status) => {
                // On iWARP librdmacm closes through the QP, before it tells the CM.
                let is_orderly_iwarp = self.wire.is_iwarp() && status == 0;
                let we_closed =
                    !self.peer_closed_first && (self.phase == Phase::Closing || is_orderly_iwarp);
                (Diagnosis::of_disconnect(self.wire, status, we_closed), true)
            }
            // The peer's program can still refuse our REP after the connection is up here.
            Event::Failed(Failure::Rejected | Failure::RejectedWithoutData, status) => {
                (Diagnosis::certain(Cause::ClosedByPeer, status), false)
            }
            Event::Destroyed => {
                let we_closed = !self.peer_closed_first;
                (Diagnosis::of_disconnect(self.wire, 0, we_closed), true)
            }
            _ => return,
        };
        let is_from_outside = matches!(
            event,
            Event::Disconnected(_) | Event::Broken(_) | Event::OperatorDisconnect
        );
        if is_from_outside && why.cause != Cause::ClosedHere {
            self.note_interruption(now_us);
        }
        // A DREP has come along the path, so it works whatever the neighbour table says.
        if event == Event::Disconnected(0) && self.phase == Phase::Closing {
            self.neighbour_changed_us = None;
        }
        if may_hide_a_fault && self.awaits_qp_check {
            self.enter(Phase::Held(why), now_us);
        } else {
            self.close(why, now_us, emit);
        }
    }

    /// Only the first counts, since a recovery may begin before the rest of the end has come.
    fn note_interruption(&mut self, now_us: u64) {
        if self.phase == Phase::Connected {
            self.interrupted_us.get_or_insert(now_us);
        }
    }

    fn note_peer_closes(&mut self) {
        // A driver can also report it late, for an earlier id at the same address.
        self.peer_closed_first |= self.wire.is_iwarp();
    }

    fn close(&mut self, mut why: Diagnosis, now_us: u64, emit: &mut dyn FnMut(&Report)) {
        // The QP goes on sending to the old MAC address, so these only follow from the change.
        let is_consequence = |changed_us: u64| match why.cause {
            Cause::RetriesExceeded | Cause::NoAnswer => true,
            Cause::QueuePairFailed => why.detail == Some(Detail::QpState),
            Cause::ClosedHere => now_us.saturating_sub(changed_us) <= REACTION_US,
            _ => false,
        };
        if self.neighbour_changed_us.is_some_and(is_consequence) {
            (why.cause, why.is_certain) = (Cause::PeerAddressChanged, false);
        }
        if self.is_qp_unchecked && matches!(why.cause, Cause::ClosedHere | Cause::ClosedByPeer) {
            why.is_certain = false;
        }
        self.awaits_trigger = false;
        self.enter(Phase::Over, now_us);
        emit(&self.report(Outcome::Closed, Some(why), now_us));
    }

    fn enter(&mut self, phase: Phase, now_us: u64) {
        let spent_us = Some(now_us.saturating_sub(self.phase_began_us));
        match self.phase {
            Phase::Address => self.steps.address_us = spent_us,
            Phase::Route => self.steps.route_us = spent_us,
            Phase::Program => self.steps.program_us = spent_us,
            Phase::Handshake | Phase::Closing => self.steps.handshake_us = spent_us,
            Phase::Connected => self.tries = 0,
            Phase::Held(_) | Phase::Over => {}
        }
        (self.phase, self.phase_began_us, self.failed_call) = (phase, now_us, None);
    }

    fn report(&mut self, outcome: Outcome, diagnosis: Option<Diagnosis>, now_us: u64) -> Report {
        Report {
            side: self.side,
            outcome,
            diagnosis,
            tries: self.tries,
            steps: core::mem::take(&mut self.steps),
            total_us: now_us.saturating_sub(core::mem::replace(&mut self.began_us, now_us)),
        }
    }
}
