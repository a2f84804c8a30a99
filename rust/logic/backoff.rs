// SPDX-License-Identifier: GPL-2.0

//! `pacing auto`: when to send an unanswered CM request again.
//!
//! It is TCP's retransmission timer (RFC 6298), with a peer's requests in the place of a stream's
//! segments. A request is lost when the peer answers a later one. When the answers stop, only a few
//! requests go again, as probes, and disconnects to a peer that stays silent leave the port's
//! window quickly.
//!
//! The kernel does the resending. It fixes the number of tries when a request is posted, so a
//! [`Message`] chooses that up front, and then steers each wait through a [`Timer`].

mod message;
mod peer;
mod table;

pub use message::{Kind, Limits, Load, Message, Timer};
pub use peer::Peer;
pub use table::{Bucket, PeerKey, PeerTable, MAX_PEERS};

use core::fmt;

/// How often every unanswered [`Message`] must be reviewed.
pub const REVIEW_MS: u32 = 64;

/// Requests that one port lets wait for an answer: a quarter of `ib_core`'s `recv_queue_size`.
pub const WINDOW: usize = 128;

/// The shortest wait that a round-trip estimate gives. Programs answer from their own threads, so
/// one that is usually quick can still be descheduled for a while.
const FLOOR_MS: u32 = 500;

/// The first wait for a peer that has never answered.
const INITIAL_MS: u32 = 1000;

/// Who times the resends of a connection's CM requests.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pacing {
    /// The kernel, at the fixed wait that the timers give.
    #[default]
    Off,
    /// This module.
    Auto,
}

impl Pacing {
    /// Parses `off` or `auto`, in any letter case.
    pub fn parse(text: &[u8]) -> Result<Self, PacingError> {
        let is_meant = |word: &str| text.trim_ascii().eq_ignore_ascii_case(word.as_bytes());
        let mut all = [Self::Off, Self::Auto].into_iter();
        all.find(|one| is_meant(one.word())).ok_or(PacingError)
    }

    fn word(self) -> &'static str {
        match self {
            Self::Off => "off",
            Self::Auto => "auto",
        }
    }
}

impl fmt::Display for Pacing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.word())
    }
}

/// A text that names no [`Pacing`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PacingError;

impl fmt::Display for PacingError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("expected off or auto")
    }
}

impl core::error::Error for PacingError {}
