// SPDX-License-Identifier: GPL-2.0

//! The waits of one request.

use super::{
    peer::{elapsed, Answered, Peer},
    FLOOR_MS, INITIAL_MS,
};

/// The wait of a request that queues behind others which the peer is answering. It is cut short as
/// soon as that no longer holds.
const HOLD_MS: u32 = 600_000;

/// The wait of a disconnect while a connect to another peer queues behind it.
const YIELD_MS: u32 = 250;

/// The most tries that the wire's retry count can ask for.
const MAX_TRIES: u32 = 16;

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
    /// So does a connect to another peer that [is stuck](Message::is_stuck).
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
    number: u64,
    posted_ms: u64,
    /// The window was full at the posting, so it is not known when the request left.
    queued: bool,
    /// Each wait is this many 256ths of what is computed.
    jitter: u32,
    tries: u32,
    resends: u32,
    /// The waits of the expired tries, of the current one, and of the next. Holds do not count.
    spent_ms: u64,
    wait_ms: u32,
    next_ms: u32,
    held: bool,
    /// It has had an answer, or pacing has ended, so its waits are the kernel's again.
    settled: bool,
}

impl Message {
    /// Plans a request that is about to be posted. `number` grows with each request.
    pub fn new(
        kind: Kind,
        limits: Limits,
        peer: &Peer,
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
            number,
            posted_ms: now_ms,
            queued: load != Load::Light,
            jitter: 224 + u32::from(random) / 4,
            tries: limits.tries,
            resends: 0,
            spent_ms: 0,
            wait_ms: 0,
            next_ms: 0,
            held: false,
            settled: false,
        };
        match kind {
            Kind::Connect => {
                this.wait_ms = this.jittered(peer.timeout_ms()).min(limits.wait_ms);
                this.tries = this.connect_tries();
            }
            Kind::Disconnect => {
                this.wait_ms = this.disconnect_wait_ms(peer, load, 0, now_ms);
                // Few long tries become more short ones, which a slow peer needs to be heard.
                let fitting = (limits.give_up_ms() / u64::from(INITIAL_MS)).min(MAX_TRIES.into());
                this.tries = limits.tries.max(fitting as u32);
            }
        }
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

    /// Whether its resend is put off because the peer is answering earlier requests.
    pub fn is_held(&self) -> bool {
        self.held
    }

    /// Whether this is a connect that seems not to have left the kernel's queue.
    pub fn is_stuck(&self, now_ms: u64) -> bool {
        let waits = self.queued && self.resends == 0 && !self.held && !self.settled;
        self.kind == Kind::Connect && waits && elapsed(self.posted_ms, now_ms) >= YIELD_MS
    }

    /// Brings the timer in line with what is known of the peer.
    pub fn review(&mut self, peer: &Peer, load: Load, timer: &mut impl Timer, now_ms: u64) {
        if self.settled {
            self.release(timer);
            return;
        }
        self.count_resends(timer, now_ms);

        let yields = self.kind == Kind::Disconnect && load == Load::Blocking;
        let is_due = self.resends > 0 || elapsed(self.posted_ms, now_ms) >= self.wait_ms / 2;
        let is_in_line = peer.is_answering(self.posted_ms, now_ms) && !peer.has_passed(self.number);
        if is_in_line && !yields {
            self.held = self.held || (is_due && timer.restart(HOLD_MS));
        } else {
            let (wait_ms, differs) = self.current_wait_ms(peer, load, now_ms);
            if (self.held || differs) && timer.restart(wait_ms) {
                (self.wait_ms, self.held) = (wait_ms, false);
            }
        }

        self.next_ms = match self.kind {
            Kind::Connect => self.next_connect_wait_ms(),
            Kind::Disconnect => self.disconnect_wait_ms(peer, load, self.resends + 1, now_ms),
        };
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
        let age_ms = elapsed(self.posted_ms, now_ms);
        let copy = match self.resends {
            0 => Answered::Only,
            _ if !self.queued && u64::from(age_ms) <= prompt_ms => Answered::Latest,
            _ => Answered::Any,
        };
        if !self.settled && !self.queued && copy != Answered::Latest {
            peer.sample(age_ms);
        }
        peer.note_answer(self.number, copy, self.posted_ms, now_ms);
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

    fn count_resends(&mut self, timer: &impl Timer, now_ms: u64) {
        let resends = timer.resends().min(self.tries - 1);
        // Until the kernel has taken the request, the same field holds the resends to come.
        if resends > elapsed(self.posted_ms, now_ms) / (YIELD_MS / 2) {
            return;
        }
        while self.resends < resends {
            self.resends += 1;
            self.spent_ms += u64::from(self.wait_ms);
            self.wait_ms = self.next_ms;
        }
    }

    fn jittered(&self, wait_ms: u32) -> u32 {
        wait_ms.saturating_mul(self.jitter) / 256
    }

    /// The wait that the current try should have, and whether that is worth restarting it.
    fn current_wait_ms(&self, peer: &Peer, load: Load, now_ms: u64) -> (u32, bool) {
        match self.kind {
            // Only a review that came too late can leave time owed to the last try.
            Kind::Connect if self.resends + 1 == self.tries && self.unspent_ms() > 0 => {
                (self.wait_ms.saturating_add(self.unspent_ms()), true)
            }
            Kind::Connect => {
                let learnt_ms = peer.timeout_ms().min(self.limits.wait_ms);
                (self.wait_ms.max(learnt_ms), false)
            }
            Kind::Disconnect => {
                let wait_ms = self.disconnect_wait_ms(peer, load, self.resends, now_ms);
                (wait_ms, wait_ms < self.wait_ms / 4 * 3)
            }
        }
    }

    /// The tries that it takes to wait as long as the timers say, doubling up to their wait.
    fn connect_tries(&self) -> u32 {
        let (mut left_ms, mut wait_ms, mut tries) = (self.limits.give_up_ms(), self.wait_ms, 0);
        while wait_ms < self.limits.wait_ms && left_ms > 0 {
            left_ms = left_ms.saturating_sub(wait_ms.into());
            wait_ms = wait_ms.saturating_mul(2);
            tries += 1;
        }
        tries + left_ms.div_ceil(self.limits.wait_ms.into()) as u32
    }

    /// What the timers allow beyond the end of the current try.
    fn unspent_ms(&self) -> u32 {
        elapsed(
            self.spent_ms + u64::from(self.wait_ms),
            self.limits.give_up_ms(),
        )
    }

    fn next_connect_wait_ms(&self) -> u32 {
        let doubled_ms = self.wait_ms.saturating_mul(2).min(self.limits.wait_ms);
        let later_tries = (self.tries - self.resends).saturating_sub(2);
        let later_ms = later_tries.saturating_mul(self.limits.wait_ms);
        let unspent_ms = self.unspent_ms();
        // The waits add up to what the timers say, so the last takes whatever is left.
        (doubled_ms.min(unspent_ms))
            .max(unspent_ms.saturating_sub(later_ms))
            .max(1)
    }

    fn disconnect_wait_ms(&self, peer: &Peer, load: Load, resends: u32, now_ms: u64) -> u32 {
        let timeout_ms = peer.timeout_ms();
        let is_silent = !peer.is_answering(self.posted_ms, now_ms)
            && peer.silence_ms(self.posted_ms, now_ms) >= timeout_ms;
        let wait_ms = match load {
            Load::Blocking => YIELD_MS,
            Load::Full if is_silent => FLOOR_MS,
            Load::Light if is_silent => INITIAL_MS,
            _ => timeout_ms << resends.min(3),
        };
        let ceiling_ms = match is_silent {
            true => self.limits.wait_ms,
            false => self.limits.wait_ms.max(timeout_ms),
        };
        self.jittered(wait_ms).min(ceiling_ms)
    }
}
