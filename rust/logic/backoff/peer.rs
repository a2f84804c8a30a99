// SPDX-License-Identifier: GPL-2.0

//! What the answers of one peer have shown.

use super::{FLOOR_MS, INITIAL_MS};

/// The longest wait that an estimate gives. Longer queues are noticed by the answers that flow.
const MAX_TIMEOUT_MS: u32 = 4000;

/// The bounds of the silence after which a peer no longer counts as answering.
const MIN_PATIENCE_MS: u32 = 200;
const MAX_PATIENCE_MS: u32 = 64_000;

#[derive(Clone, Copy, Debug)]
struct Estimate {
    smoothed_ms: u32,
    variation_ms: u32,
}

/// The round trip to a peer, and how its answers are flowing. The default has never answered.
#[derive(Clone, Copy, Debug, Default)]
pub struct Peer {
    estimate: Option<Estimate>,
    last_answer_ms: u64,
    /// The highest number of a request that it has answered.
    newest_answered: u64,
    /// The longest pause between answers since it last had nothing to answer.
    longest_gap_ms: u32,
}

/// Which copy of a request an answer is to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Answered {
    Only,
    /// The latest of several.
    Latest,
    /// There is no telling.
    Any,
}

/// The milliseconds from `since_ms` to `now_ms`.
pub(super) fn elapsed(since_ms: u64, now_ms: u64) -> u32 {
    u32::try_from(now_ms.saturating_sub(since_ms)).unwrap_or(u32::MAX)
}

impl Peer {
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

    pub(super) fn note_answer(&mut self, number: u64, copy: Answered, posted_ms: u64, now_ms: u64) {
        if self.last_answer_ms < posted_ms {
            self.longest_gap_ms = 0;
        }
        // The silence before the answer to a resend may have been an outage, and no queue.
        let credible_ms = match copy {
            Answered::Only => u32::MAX,
            Answered::Any => self.longest_gap_ms.saturating_mul(2).max(FLOOR_MS),
            Answered::Latest => 0,
        };
        let gap_ms = self.silence_ms(posted_ms, now_ms).min(credible_ms);
        self.longest_gap_ms = self.longest_gap_ms.max(gap_ms);
        self.last_answer_ms = now_ms;
        self.newest_answered = self.newest_answered.max(number);
    }

    /// For how long it has answered nothing, as a request from `posted_ms` sees it.
    pub(super) fn silence_ms(&self, posted_ms: u64, now_ms: u64) -> u32 {
        elapsed(self.last_answer_ms.max(posted_ms), now_ms)
    }

    /// Whether it has been answering since `posted_ms`, and still is.
    pub(super) fn is_answering(&self, posted_ms: u64, now_ms: u64) -> bool {
        let patience_ms = (self.longest_gap_ms.saturating_mul(4))
            .max(2 * self.bound_ms().min(MAX_TIMEOUT_MS))
            .clamp(MIN_PATIENCE_MS, MAX_PATIENCE_MS);
        self.last_answer_ms > posted_ms && self.silence_ms(posted_ms, now_ms) < patience_ms
    }

    /// Whether it has answered a request that was posted after the one with this `number`.
    pub(super) fn has_passed(&self, number: u64) -> bool {
        self.newest_answered > number
    }
}
