// SPDX-License-Identifier: GPL-2.0

//! Telling a dead peer from an idle one.
//!
//! This counts checks rather than time, so a host that was too busy to check does not declare its
//! peers dead.

/// Checks in one timeout. A dead peer is found by the last, and a probe has half of them to return.
pub const CHECKS: u32 = 4;

/// What a check has found out about the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    /// It was heard from since the last check.
    Alive,
    /// It was not. Send something that it must acknowledge.
    Silent,
    /// It has not answered that either.
    Dead,
}

/// The watch over one peer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Keepalive {
    progress: u32,
    silent_checks: u32,
}

impl Keepalive {
    /// Judges the peer by `progress`, any number that changes when it is heard from.
    pub fn check(&mut self, progress: u32) -> Liveness {
        if core::mem::replace(&mut self.progress, progress) != progress {
            self.silent_checks = 0;
            return Liveness::Alive;
        }
        self.silent_checks = self.silent_checks.saturating_add(1);
        if self.silent_checks < CHECKS - 1 {
            Liveness::Silent
        } else {
            Liveness::Dead
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Liveness::*, *};

    fn verdicts<const N: usize>(progress: [u32; N]) -> [Liveness; N] {
        let mut keepalive = Keepalive::default();
        progress.map(|progress| keepalive.check(progress))
    }

    #[test]
    fn a_peer_that_dies_just_after_a_check_is_found_within_the_timeout() {
        assert_eq!(
            verdicts([7; CHECKS as usize]),
            [Alive, Silent, Silent, Dead]
        );
    }

    #[test]
    fn an_answer_may_take_two_checks() {
        assert_eq!(
            verdicts([0, 0, 1, 1, 1, 2]),
            [Silent, Silent, Alive, Silent, Silent, Alive]
        );
    }
}
