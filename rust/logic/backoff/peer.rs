// SPDX-License-Identifier: GPL-2.0

//! What the answers of one peer have shown.

use super::{FLOOR_MS, INITIAL_MS};
use core::time::Duration;

/// The longest wait that an estimate gives. Longer queues are noticed by the answers that flow.
const MAX_TIMEOUT_MS: u32 = 4000;

/// The bounds of the silence after which a peer no longer counts as answering.
const MIN_PATIENCE_MS: u32 = 200;
const MAX_PATIENCE_MS: u32 = 64_000;

/// When no request to a peer has been reviewed for this long, all have ended.
const IDLE_MS: u32 = 2000;

#[derive(Clone, Copy, Debug)]
struct Estimate {
    smoothed_ms: u32,
    variation_ms: u32,
}

/// Where a request stands among the others.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    /// Its rank among all requests, which holds even if the peer is forgotten meanwhile.
    number: u64,
    /// Its rank among those to its peer.
    place: u64,
    pub(super) posted_ms: u64,
}

/// The round trip to a peer, and how its answers are flowing. The default has never answered.
///
/// Its *line* is the requests that were posted after the last one that it has answered.
#[derive(Clone, Copy, Debug, Default)]
pub struct Peer {
    estimate: Option<Estimate>,
    /// The highest number of a request that it has answered.
    newest_answered: u64,
    /// The places before and at the end of the line.
    front: u64,
    back: u64,
    /// When the line last moved, and its longest pause since it was last empty.
    moved_ms: u64,
    longest_gap_ms: u32,
    /// The last pause, if a resend ended it: that may have been an outage. It counts once the line
    /// moves on in order.
    doubtful_gap_ms: u32,
    /// How many of the line's latest steps were answers to requests that had been sent again.
    resent_in_a_row: u32,
    /// When a request of the line last expired.
    probed_ms: u64,
    /// Since when a request that is known to have left has gone without any answer.
    silent_since_ms: Option<u64>,
    /// When it last had a request.
    busy_ms: u64,
}

/// The milliseconds from `since_ms` to `now_ms`.
pub(super) fn elapsed(since_ms: u64, now_ms: u64) -> u32 {
    u32::try_from(now_ms.saturating_sub(since_ms)).unwrap_or(u32::MAX)
}

impl Peer {
    /// A peer that has answered once, some time ago.
    pub fn with_round_trip(round_trip: Duration) -> Self {
        let mut this = Self::default();
        this.sample(u32::try_from(round_trip.as_millis()).unwrap_or(u32::MAX));
        this
    }

    /// How long an answer can take without surprise.
    pub(super) fn bound_ms(&self) -> u32 {
        self.estimate
            .map_or(0, |known| known.smoothed_ms + 4 * known.variation_ms)
    }

    /// The wait before a first resend.
    pub fn timeout_ms(&self) -> u32 {
        match self.estimate {
            Some(_) => self.bound_ms().clamp(FLOOR_MS, MAX_TIMEOUT_MS),
            None => INITIAL_MS,
        }
    }

    pub(super) fn sample(&mut self, round_trip_ms: u32) {
        let sample = round_trip_ms.min(MAX_PATIENCE_MS);
        self.estimate = Some(match self.estimate {
            Some(old) => Estimate {
                smoothed_ms: (7 * old.smoothed_ms + sample) / 8,
                variation_ms: (3 * old.variation_ms + old.smoothed_ms.abs_diff(sample)) / 4,
            },
            None => Estimate {
                smoothed_ms: sample,
                variation_ms: sample / 2,
            },
        });
    }

    /// Puts a request at the end of the line.
    pub(super) fn enter(&mut self, number: u64, now_ms: u64) -> Ticket {
        // Requests that gave up or were cancelled never said so, and the peer may be back.
        if elapsed(self.busy_ms, now_ms) > IDLE_MS {
            (self.front, self.silent_since_ms) = (self.back, None);
        }
        self.note_waiting(now_ms);
        self.back += 1;
        Ticket {
            number,
            place: self.back,
            posted_ms: now_ms,
        }
    }

    pub(super) fn note_waiting(&mut self, now_ms: u64) {
        self.busy_ms = now_ms;
    }

    /// Learns that a request has left. One that still queues for the window says nothing of a peer.
    pub(super) fn note_sent(&mut self, now_ms: u64) {
        self.silent_since_ms.get_or_insert(now_ms);
    }

    pub(super) fn note_expiry(&mut self, ticket: &Ticket, now_ms: u64) {
        self.note_sent(now_ms);
        if !self.has_passed(ticket) {
            self.probed_ms = now_ms;
        }
    }

    pub(super) fn note_answer(&mut self, ticket: &Ticket, was_resent: bool, now_ms: u64) {
        self.silent_since_ms = None;
        if self.has_passed(ticket) {
            return;
        }
        if self.moved_ms < ticket.posted_ms {
            (self.longest_gap_ms, self.doubtful_gap_ms) = (0, 0);
            self.resent_in_a_row = 0;
        }
        let earlier_ms = self.longest_gap_ms.max(self.doubtful_gap_ms);
        let pause_ms = self.pause_ms(ticket, now_ms);
        (self.longest_gap_ms, self.doubtful_gap_ms) = match self.ahead_of(ticket) {
            0 if was_resent => (earlier_ms, pause_ms),
            0 => (earlier_ms.max(pause_ms), 0),
            // Some were lost, so pauses may be our own waits and not the path's.
            lost => (self.longest_gap_ms >> lost.min(31), 0),
        };
        self.resent_in_a_row = self.resent_in_a_row.saturating_add(1) * u32::from(was_resent);
        (self.newest_answered, self.moved_ms) = (ticket.number, now_ms);
        self.front = self.front.max(ticket.place).min(self.back);
    }

    /// Whether it has answered a request that was posted after this one.
    pub(super) fn has_passed(&self, ticket: &Ticket) -> bool {
        self.newest_answered > ticket.number
    }

    /// Whether the table has replaced the peer since, so that the request's place means nothing.
    pub(super) fn has_forgotten(&self, ticket: &Ticket) -> bool {
        ticket.place > self.back
    }

    pub(super) fn line_length(&self) -> u64 {
        self.back - self.front
    }

    pub(super) fn ahead_of(&self, ticket: &Ticket) -> u64 {
        ticket.place.saturating_sub(self.front + 1)
    }

    pub(super) fn is_last(&self, ticket: &Ticket) -> bool {
        ticket.place >= self.back
    }

    /// For how long the line has stood still with this request in it.
    pub(super) fn pause_ms(&self, ticket: &Ticket, now_ms: u64) -> u32 {
        elapsed(self.moved_ms.max(ticket.posted_ms), now_ms)
    }

    /// For how long, within that pause, no request of the line has expired.
    pub(super) fn unprobed_ms(&self, ticket: &Ticket, now_ms: u64) -> u32 {
        elapsed(self.probed_ms, now_ms).min(self.pause_ms(ticket, now_ms))
    }

    /// Whether the line has moved since this request joined it, and still does.
    pub(super) fn is_answering(&self, ticket: &Ticket, now_ms: u64) -> bool {
        let patience_ms = (self.longest_gap_ms.saturating_mul(4))
            .max(2 * self.bound_ms().min(MAX_TIMEOUT_MS))
            .clamp(MIN_PATIENCE_MS, MAX_PATIENCE_MS);
        self.moved_ms > ticket.posted_ms && self.pause_ms(ticket, now_ms) < patience_ms
    }

    pub(super) fn resent_in_a_row(&self) -> u32 {
        self.resent_in_a_row
    }

    pub(super) fn longest_gap_ms(&self) -> u32 {
        self.longest_gap_ms
    }

    /// For how long it has answered nothing that it was sent.
    pub(super) fn silence_ms(&self, now_ms: u64) -> u32 {
        (self.silent_since_ms).map_or(0, |since_ms| elapsed(since_ms, now_ms))
    }
}
