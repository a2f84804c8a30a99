// SPDX-License-Identifier: GPL-2.0

//! One request, and keeping the kernel's timer of it in line with its waits.

mod waits;

use super::peer::{elapsed, Peer, Ticket};

/// The wait of a request whose resend is put off. It is cut short when the reason ends.
const HOLD_MS: u32 = 600_000;

/// The wait of a disconnect that only has to leave the window: its peer is gone, or a request
/// to another peer is stuck behind it.
const YIELD_MS: u32 = 250;

/// The longest line that is not part of a storm.
const FEW: u64 = 8;

/// What a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A REQ.
    Connect,
    /// A DREQ.
    Disconnect,
}

/// What the timers alone would do with a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The wait after each try.
    pub wait_ms: u32,
    /// The number of tries.
    pub tries: u32,
}

impl Limits {
    fn give_up_ms(self) -> u64 {
        u64::from(self.wait_ms) * u64::from(self.tries)
    }
}

/// How contended the kernel's window is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Load {
    /// Fewer than [`WINDOW`](super::WINDOW) requests are unanswered, so a new one leaves at once.
    #[default]
    Light,
    /// Requests queue for the window.
    Full,
    /// So does one to another peer that [is stuck](Message::is_stuck).
    Blocking,
}

/// The kernel's timer of one request.
pub trait Timer {
    /// How many tries have expired. The try after them may still queue for the window.
    fn resends(&self) -> u32;

    /// The wait of the tries after the current one.
    fn next_ms(&self) -> u32;

    /// Sets [`Self::next_ms`].
    fn set_next_ms(&mut self, wait_ms: u32);

    /// Starts the current try's wait anew, and sets [`Self::next_ms`] to the same.
    ///
    /// Fails while the try is being transmitted, and once the request has ended.
    fn restart(&mut self, wait_ms: u32) -> bool;
}

/// One request, from its posting until the kernel is done with it.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    kind: Kind,
    limits: Limits,
    ticket: Ticket,
    /// The window was full when a try was due, so it is not known when that left.
    queued: bool,
    /// It is the first of a short line.
    leads: bool,
    random: u8,
    tries: u32,
    resends: u32,
    /// The least that a connect leaves to each of its later tries.
    shortest_ms: u32,
    /// The waits of the expired tries, of the current one, and of the next. Holds do not count.
    spent_ms: u64,
    wait_ms: u32,
    next_ms: u32,
    held: bool,
    /// A wait has been restarted, so `spent_ms` is less than the time that has passed.
    retimed: bool,
    /// It has had an answer, or pacing has ended, so its waits are the kernel's again.
    settled: bool,
}

impl Message {
    /// Plans a request that is about to be posted. `number` grows with each request.
    pub fn new(
        kind: Kind,
        limits: Limits,
        peer: &mut Peer,
        load: Load,
        number: u64,
        now_ms: u64,
        random: u8,
    ) -> Self {
        let limits = Limits {
            wait_ms: limits.wait_ms.max(1),
            tries: limits.tries.max(1),
        };
        let mut this = Self {
            kind,
            limits,
            ticket: peer.enter(number, now_ms),
            queued: load != Load::Light,
            leads: peer.line_length() == 1,
            random,
            tries: limits.tries,
            resends: 0,
            shortest_ms: 0,
            spent_ms: 0,
            wait_ms: 0,
            next_ms: 0,
            held: false,
            retimed: false,
            settled: false,
        };
        if !this.queued {
            peer.note_sent(now_ms);
        }
        this.shortest_ms = this.backoff_ms(peer, 0);
        this.tries = this.planned_tries();
        // Each request of a burst is the last of its line for a moment. A review finds the true one.
        this.wait_ms = match this.leads {
            true => this.wait_of_try(peer, load, 0, 0, now_ms),
            false => this.budgeted(this.steady_ms(), 0, 0),
        };
        this.next_ms = this.wait_ms;
        this
    }

    /// The wait and the number of tries to post the request with.
    pub fn posted_with(&self) -> Limits {
        Limits {
            wait_ms: self.wait_ms,
            tries: self.tries,
        }
    }

    /// Whether its resend is put off because it is probably not lost.
    pub fn is_held(&self) -> bool {
        self.held
    }

    /// Whether it seems not to have left the kernel's queue, and disconnects should make way.
    pub fn is_stuck(&self, now_ms: u64) -> bool {
        let is_new_connect = self.kind == Kind::Connect && self.resends == 0;
        let waits = self.queued && !self.held && !self.settled && self.age_ms(now_ms) >= YIELD_MS;
        waits && (is_new_connect || self.is_urgent(self.resends))
    }

    /// Brings the timer in line with what is known of the peer.
    pub fn review(&mut self, peer: &mut Peer, load: Load, timer: &mut impl Timer, now_ms: u64) {
        if self.settled {
            self.release(timer);
            return;
        }
        peer.note_waiting(now_ms);
        if self.count_resends(timer, now_ms) {
            peer.note_expiry(&self.ticket, now_ms);
            self.queued |= load != Load::Light;
        }
        let is_lost = peer.has_passed(&self.ticket);
        self.leads = !is_lost && peer.ahead_of(&self.ticket) == 0 && peer.line_length() <= FEW;

        if !is_lost && self.should_hold(peer, load, now_ms) {
            // Most are answered sooner, and retiming one walks the kernel's queue.
            let is_due = self.resends > 0 || self.age_ms(now_ms) >= self.wait_ms / 2;
            self.held = self.held || (is_due && timer.restart(HOLD_MS));
        } else {
            let wait_ms = self.wait_of_try(peer, load, self.resends, self.spent_ms, now_ms);
            // Only a review that came too late can leave time owed to a connect's last try.
            let is_last = self.kind == Kind::Connect && self.resends + 1 == self.tries;
            let differs = wait_ms < self.wait_ms / 4 * 3 || (is_last && wait_ms > self.wait_ms);
            if (self.held || differs) && timer.restart(wait_ms) {
                (self.wait_ms, self.held, self.retimed) = (wait_ms, false, true);
            }
        }

        let spent_ms = self.spent_ms + u64::from(self.wait_ms);
        self.next_ms = self.wait_of_try(peer, load, self.resends + 1, spent_ms, now_ms);
        timer.set_next_ms(self.next_ms);
    }

    /// Learns from an answer, which may be one that only asks for more time, and [settles](Self::settle).
    pub fn answered(&mut self, peer: &mut Peer, timer: &mut impl Timer, now_ms: u64) {
        if !self.settled {
            self.count_resends(timer, now_ms);
        }
        // An answer that follows a resend promptly is the resend's, and says nothing of the time
        // since the posting. The kernel's timers run late by up to an eighth.
        let prompt_ms = self.spent_ms + self.spent_ms / 4 + u64::from(peer.bound_ms());
        let age_ms = self.age_ms(now_ms);
        let is_to_first = self.resends == 0 || (!self.retimed && u64::from(age_ms) > prompt_ms);
        if is_to_first && !self.settled && !self.queued {
            peer.sample(age_ms);
        }
        peer.note_answer(&self.ticket, self.resends > 0, now_ms);
        self.settle(timer);
    }

    /// Hands the request back to the timers. Call it again while it [is held](Self::is_held).
    pub fn settle(&mut self, timer: &mut impl Timer) {
        if !self.settled {
            self.settled = true;
            timer.set_next_ms(self.limits.wait_ms);
        }
        self.release(timer);
    }

    fn release(&mut self, timer: &mut impl Timer) {
        // Not our own wait: the CM may have set a longer one, at the peer's request.
        self.held = self.held && !timer.restart(timer.next_ms());
    }

    fn age_ms(&self, now_ms: u64) -> u32 {
        elapsed(self.ticket.posted_ms, now_ms)
    }

    /// Returns whether a try has expired since the last call.
    fn count_resends(&mut self, timer: &impl Timer, now_ms: u64) -> bool {
        let resends = timer.resends().min(self.tries - 1);
        // Until the kernel has taken the request, the same field holds the resends to come.
        if resends <= self.resends || resends > self.age_ms(now_ms) / (YIELD_MS / 2) {
            return false;
        }
        while self.resends < resends {
            self.resends += 1;
            self.spent_ms += u64::from(self.wait_ms);
            self.wait_ms = self.next_ms;
        }
        true
    }
}
