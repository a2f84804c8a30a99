// SPDX-License-Identifier: GPL-2.0

//! One id, from its first step to its last.

use super::{Cause, Failure, Outcome, Side, Wire};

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
    /// A step has failed, with this status.
    Failed(Failure, i32),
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
    pub cause: Option<Cause>,
    /// A negative errno, a reject reason of the IB CM, or 0.
    pub status: i32,
    /// How often our message was sent, or 0 if none was or that is not known.
    pub tries: u32,
    /// The steps.
    pub steps: Steps,
    /// The whole attempt, or the life of the connection.
    pub total_us: u64,
}

impl Report {
    /// A request has come for a port on which nothing listens, so it never gets an id.
    pub const NO_LISTENER: Self = Self {
        side: Side::Accept,
        outcome: Outcome::Failed,
        cause: Some(Cause::NoListener),
        status: 0,
        tries: 0,
        steps: Steps {
            address_us: None,
            route_us: None,
            program_us: None,
            handshake_us: None,
        },
        total_us: 0,
    };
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
    phase: Phase,
    began_us: u64,
    phase_began_us: u64,
    steps: Steps,
}

impl Attempt {
    /// An id that begins to resolve its peer's address.
    pub fn resolving(is_datagram: bool, now_us: u64) -> Self {
        Self {
            phase: Phase::Address,
            ..Self::ready(Side::Connect, is_datagram, now_us)
        }
    }

    /// An id that waits for its program to connect, or to accept or refuse a request.
    pub fn ready(side: Side, is_datagram: bool, now_us: u64) -> Self {
        Self {
            side,
            wire: Wire::Ib,
            tries: 0,
            is_datagram,
            peer_closed_first: false,
            phase: Phase::Program,
            began_us: now_us,
            phase_began_us: now_us,
            steps: Steps::default(),
        }
    }

    /// This host's part.
    pub fn side(&self) -> Side {
        self.side
    }

    /// Whether there is nothing more to report.
    pub fn is_over(&self) -> bool {
        self.phase == Phase::Over
    }

    /// Whether [`Event::Handshake`] on this `side` would begin the handshake.
    pub fn can_shake_hands(&self, side: Side) -> bool {
        // A program that brings its own path gets no route from the CM.
        side == self.side && matches!(self.phase, Phase::Route | Phase::Program)
    }

    /// Notes that the message of a connect, or else of a disconnect, has been sent `tries` times.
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

    /// Takes note of `event`, and returns the entries that it makes.
    pub fn step(&mut self, event: Event, now_us: u64) -> [Option<Report>; 2] {
        // A quick disconnect can overtake the confirmation, and shows as well that the peer had
        // our acceptance.
        let confirms =
            (self.side, self.wire, event) == (Side::Accept, Wire::Ib, Event::Disconnected(0));
        let implied = confirms.then(|| self.apply(Event::Established, now_us));
        [implied.flatten(), self.apply(event, now_us)]
    }

    fn apply(&mut self, event: Event, now_us: u64) -> Option<Report> {
        use Phase::*;

        let is_up = matches!(self.phase, Connected | Closing);
        let (cause, status) = match (self.phase, event) {
            (Over, _) => return None,
            (Address, Event::AddressResolved) => return self.enter(Route, now_us),
            (Route, Event::RouteResolved) => return self.enter(Program, now_us),
            (_, Event::Handshake(side)) if self.can_shake_hands(side) => {
                self.enter(Handshake, now_us);
                // Nothing confirms the answer to a datagram request.
                if !(self.is_datagram && side == Side::Accept) {
                    return None;
                }
                (None, 0)
            }
            (Handshake, Event::Established) => (None, 0),
            (Connected, Event::Disconnect) => return self.enter(Closing, now_us),
            (_, Event::PeerCloses) => {
                // A driver can also report it late, for an earlier id at the same address.
                self.peer_closed_first |=
                    self.wire != Wire::Ib && matches!(self.phase, Handshake | Connected);
                return None;
            }

            (_, Event::DeviceRemoved) => (Some(Cause::DeviceRemoved), 0),
            (_, Event::Disconnected(status)) if is_up => {
                let cause = Cause::of_disconnect(status, self.closed_here(status));
                (Some(cause), status)
            }
            // The peer's program can still refuse our acceptance after it has arrived.
            (_, Event::Failed(Failure::Rejected, status)) if is_up => {
                (Some(Cause::ClosedByPeer), status)
            }
            (_, Event::Destroyed) if is_up && self.peer_closed_first => {
                (Some(Cause::ClosedByPeer), 0)
            }
            (_, Event::Destroyed) if is_up => (Some(Cause::ClosedHere), 0),
            _ if is_up => return None,

            (_, Event::Failed(failure, status)) => (Some(failure.cause(self.wire, status)), status),
            (_, Event::Disconnected(status)) => (Some(Cause::PeerGaveUp), status),
            // Destroying a request rejects it too.
            (Program, Event::Reject | Event::Destroyed) if self.side == Side::Accept => {
                (Some(Cause::Refused), 0)
            }
            // Multicast needs an address and never connects.
            (Route | Program, Event::Destroyed) if self.is_datagram => {
                return self.enter(Over, now_us)
            }
            (_, Event::Destroyed) => (Some(Cause::Abandoned), 0),
            _ => return None,
        };
        Some(self.report(is_up, cause, status, now_us))
    }

    /// Whether a connection that has ended with `status` was closed from this side.
    fn closed_here(&self, status: i32) -> bool {
        // On iWARP librdmacm closes through the queue pair, before it tells the CM.
        let is_orderly_iwarp = self.wire != Wire::Ib && status == 0;
        !self.peer_closed_first && (self.phase == Phase::Closing || is_orderly_iwarp)
    }

    fn enter(&mut self, phase: Phase, now_us: u64) -> Option<Report> {
        let spent_us = Some(now_us.saturating_sub(self.phase_began_us));
        match self.phase {
            Phase::Address => self.steps.address_us = spent_us,
            Phase::Route => self.steps.route_us = spent_us,
            Phase::Program => self.steps.program_us = spent_us,
            Phase::Handshake | Phase::Closing => self.steps.handshake_us = spent_us,
            Phase::Connected => self.tries = 0,
            Phase::Over => {}
        }
        (self.phase, self.phase_began_us) = (phase, now_us);
        None
    }

    fn report(&mut self, was_up: bool, cause: Option<Cause>, status: i32, now_us: u64) -> Report {
        let goes_on = cause.is_none() && !self.is_datagram;
        self.enter(
            if goes_on {
                Phase::Connected
            } else {
                Phase::Over
            },
            now_us,
        );
        Report {
            side: self.side,
            outcome: match (was_up, cause) {
                (true, _) => Outcome::Closed,
                (false, Some(_)) => Outcome::Failed,
                (false, None) => Outcome::Connected,
            },
            cause,
            status,
            tries: self.tries,
            steps: core::mem::take(&mut self.steps),
            total_us: now_us.saturating_sub(core::mem::replace(&mut self.began_us, now_us)),
        }
    }
}
