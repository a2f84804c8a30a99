// SPDX-License-Identifier: GPL-2.0

//! Telling why NVMe-oF or `ib_srp` closes all queues of a controller or a session.
//!
//! Their error recovery looks the same after a timeout as after the end of one queue, and which
//! queues belong together is private to them. But a recovery calls `rdma_disconnect` on each of its
//! own queues, and on no other.
//!
//! That includes the queue that has ended, unless nvmet has had its DREQ or `nvme_rdma_timeout` has
//! closed it first. The recovery is then taken for a timeout, which errs towards a failure.

use super::{Attempt, RecoveryTrigger};

/// How long after the end of a queue a recovery can be the reaction to that.
const REACTION_US: u64 = 10_000_000;

/// A recovery that closes no queue for this long is taken to have closed them all.
const QUIET_US: u64 = 5_000_000;

/// One run of the error recovery of one controller or session.
#[derive(Clone, Copy, Debug)]
pub struct Recovery {
    began_us: u64,
    latest_close_us: u64,
    trigger: Option<RecoveryTrigger>,
}

impl Recovery {
    /// `interrupted_us` is that of the latest queue of any controller or session.
    pub fn begin(now_us: u64, interrupted_us: Option<u64>) -> Self {
        let may_be_reaction = interrupted_us.is_some_and(|us| now_us <= us + REACTION_US);
        Self {
            began_us: now_us,
            latest_close_us: now_us,
            trigger: (!may_be_reaction).then_some(RecoveryTrigger::Timeout),
        }
    }

    /// Whether it can be the run that closes `queue`. One that has connected since needs another.
    pub fn covers(&self, queue: &Attempt) -> bool {
        queue.connected_us() <= self.began_us
    }

    /// Notes that it closes `queue`.
    pub fn close(&mut self, queue: &Attempt, now_us: u64) {
        self.latest_close_us = now_us;
        // A later end may be the peer's reaction to this very recovery.
        let is_cause = |us| us < self.began_us && self.began_us <= us + REACTION_US;
        if queue.interrupted_us().is_some_and(is_cause) {
            self.trigger = Some(RecoveryTrigger::Interruption);
        }
    }

    /// The trigger for a queue that was closed at `closed_us`, unless it is too early to tell.
    pub fn trigger(&self, closed_us: u64, now_us: u64) -> Option<RecoveryTrigger> {
        // Nothing is known any more of an earlier run, and in doubt a connection has failed.
        if closed_us < self.began_us {
            return Some(RecoveryTrigger::Timeout);
        }
        let is_quiet = now_us > self.latest_close_us + QUIET_US;
        (self.trigger).or(is_quiet.then_some(RecoveryTrigger::Timeout))
    }

    /// Whether it may be forgotten.
    pub fn is_over(&self, now_us: u64) -> bool {
        now_us > self.latest_close_us + 2 * QUIET_US
    }
}
