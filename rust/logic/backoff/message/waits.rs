// SPDX-License-Identifier: GPL-2.0

//! Whether a request should go again, and how soon.

use super::{Kind, Load, Message, YIELD_MS};
use crate::backoff::{
    peer::{elapsed, Peer},
    INITIAL_MS, WINDOW,
};

/// The wait of a request that there is no reason to hurry: the kernel's own, on RoCE.
const STEADY_MS: u32 = 4608;

/// The silence after which a peer is gone. A shorter one is plausible for a queue that many hosts
/// share, and a longer one would make a dead peer as costly as it is without pacing.
const GONE_MS: u64 = 36_000;

/// How many times longer a long line, or a peer that has paused before, can make that.
const MAX_STRETCH: u64 = 8;

/// The most tries that the wire's retry count can ask for.
const MAX_TRIES: u32 = 16;

fn doubled(wait_ms: u32, times: u32) -> u32 {
    wait_ms.saturating_mul(2u32.saturating_pow(times))
}

impl Message {
    /// How many tries to post it with.
    pub(super) fn planned_tries(&self) -> u32 {
        let mut left_ms = self.limits.give_up_ms();
        if self.kind == Kind::Disconnect {
            // Few long tries become more short ones, which a path that drops needs.
            let fitting = (left_ms / u64::from(INITIAL_MS)).min(MAX_TRIES.into());
            return self.limits.tries.max(fitting as u32);
        }
        // As many as it takes to wait as long as the timers say, doubling up to their wait.
        let (mut wait_ms, mut tries) = (self.shortest_ms, 0);
        while wait_ms < self.limits.wait_ms && left_ms > 0 {
            left_ms = left_ms.saturating_sub(wait_ms.into());
            wait_ms = wait_ms.saturating_mul(2);
            tries += 1;
        }
        tries + left_ms.div_ceil(self.limits.wait_ms.into()) as u32
    }

    /// Whether a storm makes way for this try. That costs each of its disconnects a try.
    pub(super) fn is_urgent(&self, resends: u32) -> bool {
        let tries = match self.kind {
            Kind::Connect => 3,
            Kind::Disconnect => 1,
        };
        self.leads && resends < tries
    }

    /// Whether to put off the resend of a request that is still in its peer's line.
    pub(super) fn should_hold(&self, peer: &Peer, load: Load, now_ms: u64) -> bool {
        if self.must_leave(peer, load, now_ms) || peer.has_forgotten(&self.ticket) {
            return false;
        }
        let is_answering = peer.is_answering(&self.ticket, now_ms);
        if self.is_probe(peer, load, now_ms) {
            // A line that only the first one's resends move has probably been lost as a whole.
            let is_crawling = peer.is_last(&self.ticket) && peer.resent_in_a_row() > 0;
            let is_moving = is_answering && peer.pause_ms(&self.ticket, now_ms) < self.steady_ms();
            return is_moving && !is_crawling;
        }
        // Silence may only mean that the requests of other hosts are ahead in some queue, so the
        // probes alone find out. But a connect has to be done when the timers say.
        is_answering || self.kind == Kind::Disconnect
    }

    /// Whether it is one of the few that go again when the line stands still.
    fn is_probe(&self, peer: &Peer, load: Load, now_ms: u64) -> bool {
        let ahead = u32::try_from(peer.ahead_of(&self.ticket)).unwrap_or(u32::MAX);
        if load == Load::Light {
            // An answer to the last shows that all the others were lost. But its program may have
            // cancelled it, so each first one that had to go again brings another. If none
            // expires, the first ones were cancelled too.
            return peer.is_last(&self.ticket)
                || ahead <= peer.resent_in_a_row()
                || peer.unprobed_ms(&self.ticket, now_ms) >= 2 * STEADY_MS;
        }
        // The last cannot leave a full window's queue. So the first ones expire, at growing
        // intervals, and each lets a later request out.
        let doubling_ms = doubled(peer.timeout_ms(), ahead) - peer.timeout_ms();
        let turn_ms = doubling_ms.min(ahead.saturating_mul(self.steady_ms()));
        peer.pause_ms(&self.ticket, now_ms) >= turn_ms
    }

    /// Whether this is a disconnect that should use up its tries and leave the window.
    fn must_leave(&self, peer: &Peer, load: Load, now_ms: u64) -> bool {
        // A wrong guess floods the path, so wait about as long as using up the line's tries takes.
        let flush_ms = match load {
            Load::Light => 0,
            _ => peer.line_length() * u64::from(MAX_TRIES * YIELD_MS) / WINDOW as u64,
        };
        let least_ms = GONE_MS.min(self.limits.give_up_ms() / 2);
        let gone_ms = flush_ms
            .max(4 * u64::from(peer.longest_gap_ms()))
            .clamp(least_ms, least_ms * MAX_STRETCH);
        let is_gone = u64::from(peer.silence_ms(now_ms)) >= gone_ms;
        self.kind == Kind::Disconnect && (is_gone || load == Load::Blocking)
    }

    /// The wait of the try that follows this many `resends`, whose waits add up to `spent_ms`.
    pub(super) fn wait_of_try(
        &self,
        peer: &Peer,
        load: Load,
        resends: u32,
        spent_ms: u64,
        now_ms: u64,
    ) -> u32 {
        if self.must_leave(peer, load, now_ms) {
            return self.jittered(YIELD_MS).min(self.limits.wait_ms);
        }
        let is_lost = peer.has_passed(&self.ticket);
        // In a full window, a short wait for all would only let more requests out.
        let is_quick = (load == Load::Light && (is_lost || peer.is_last(&self.ticket)))
            || self.is_urgent(resends)
            || (self.kind == Kind::Disconnect
                && resends == 0
                && !is_lost
                && self.is_probe(peer, load, now_ms));
        let mut wait_ms = self.backoff_ms(peer, resends);
        if !is_quick {
            wait_ms = wait_ms.max(self.steady_ms());
        }
        if is_lost {
            // Losing it again and again shows a path that is full, and needs relief.
            if !is_quick && self.kind == Kind::Disconnect {
                wait_ms = doubled(wait_ms, resends.min(2));
            }
            wait_ms = self.spread(wait_ms, resends);
        }
        self.budgeted(wait_ms, resends, spent_ms)
    }

    pub(super) fn steady_ms(&self) -> u32 {
        STEADY_MS.min(self.limits.wait_ms)
    }

    pub(super) fn backoff_ms(&self, peer: &Peer, resends: u32) -> u32 {
        doubled(self.jittered(peer.timeout_ms()), resends).min(match self.kind {
            Kind::Connect => self.limits.wait_ms,
            Kind::Disconnect => self.steady_ms(),
        })
    }

    /// Within an eighth of `wait_ms`.
    fn jittered(&self, wait_ms: u32) -> u32 {
        wait_ms * (224 + u32::from(self.random) / 4) / 256
    }

    /// Within half of `wait_ms`, so that requests which overflowed a queue do not return together.
    fn spread(&self, wait_ms: u32, resends: u32) -> u32 {
        // Steps of 256 over the golden ratio keep a request from being slow every time.
        let draw = self.random.wrapping_add((resends as u8).wrapping_mul(158));
        let spread_ms = u64::from(wait_ms) * (128 + u64::from(draw)) / 256;
        u32::try_from(spread_ms).unwrap_or(u32::MAX).max(1)
    }

    /// The nearest to `wait_ms` that lets a connect's waits add up to what the timers say.
    pub(super) fn budgeted(&self, wait_ms: u32, resends: u32, spent_ms: u64) -> u32 {
        if self.kind == Kind::Disconnect {
            return wait_ms;
        }
        let later_tries = u64::from(self.tries.saturating_sub(resends + 1));
        let leaving = |each_ms: u32| {
            let others_ms = spent_ms.saturating_add(later_tries * u64::from(each_ms));
            elapsed(others_ms, self.limits.give_up_ms())
        };
        // Only the last wait may be too short for a review to follow.
        let least_ms = if later_tries > 0 { self.shortest_ms } else { 0 };
        (wait_ms.min(leaving(self.shortest_ms).max(least_ms)))
            .max(leaving(self.limits.wait_ms))
            .max(1)
    }
}
