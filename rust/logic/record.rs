// SPDX-License-Identifier: GPL-2.0

//! The record of connections: what happened to each attempt, how long it took, and why it ended.
//!
//! An [`Attempt`] follows one RDMA CM id through its [`Event`]s. It gives a [`Report`] when the
//! attempt succeeds or fails, and another when the connection ends.

mod attempt;
mod cause;
mod port_errors;
mod private_data;
mod recovery;
mod tally;

pub use attempt::{Attempt, Event, RecoveryTrigger, Report, Steps};
pub use cause::{Call, Cause, Detail, Diagnosis, Failure, Wire};
pub use port_errors::{ErrorCounts, PortErrors};
pub use private_data::{CmaHeader, UlpReject};
pub use recovery::Recovery;
pub use tally::{Tally, BUCKETS_US};

/// The port of `cmxctl ping`, in the UDP port space. The record leaves out SIDR REQs for it.
pub const PING_PORT: u16 = 7;

/// The bytes of an `enum ib_mtu`, or `None` for 0 and for a code that the IBTA has not defined.
#[inline]
pub fn mtu_bytes(code: u8) -> Option<u16> {
    (1..=5).contains(&code).then(|| 128 << code)
}

const fn pad<const N: usize>(word: &core::ffi::CStr) -> [u8; N] {
    let (word, mut padded, mut at) = (word.to_bytes_with_nul(), [0; N], 0);
    while at < word.len() {
        padded[at] = word[at];
        at += 1;
    }
    padded
}

/// Declares an enum whose variants are words in the record.
macro_rules! words {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name {
            $($(#[$doc])* $variant,)*
        }

        impl $name {
            /// Every value.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The word in the record.
            pub const fn word(self) -> &'static core::ffi::CStr {
                match self {
                    $(Self::$variant => $word,)*
                }
            }

            /// The word, followed by zeroes. The build fails if any word is too long for `N`.
            pub const fn padded<const N: usize>(self) -> [u8; N] {
                match self {
                    $(Self::$variant => const { crate::record::pad($word) },)*
                }
            }

            /// The value that `word` stands for.
            pub fn from_word(word: &str) -> Option<Self> {
                let mut all = Self::ALL.iter().copied();
                all.find(|one| one.word().to_bytes() == word.as_bytes())
            }
        }

        impl core::fmt::Display for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                f.pad(self.word().to_str().unwrap_or_default())
            }
        }
    };
}
use words;

words! {
    /// This host's part in a connection.
    Side {
        /// It sent the request.
        Connect = c"connect",
        /// It received the request.
        Accept = c"accept",
    }
}

words! {
    /// How far a live connection has come.
    ConnectionState {
        /// The handshake is under way.
        Connecting = c"connecting",
        /// It is up.
        Established = c"established",
        /// Its QP has failed or been flushed, and the CM has not disconnected it yet.
        Error = c"error",
        /// It is being disconnected or has ended, and its program still holds the id.
        Closed = c"closed",
    }
}

words! {
    /// What an entry reports.
    Outcome {
        /// The attempt succeeded.
        Connected = c"connected",
        /// The attempt failed.
        Failed = c"failed",
        /// A connection has ended.
        Closed = c"closed",
    }
}

words! {
    /// A protocol whose refusals the record can read.
    Protocol {
        /// The reason is that of an `SRP_LOGIN_REJ`.
        Srp = c"srp",
        /// The reason is an `NVME_RDMA_CM_*` status.
        Nvme = c"nvme",
    }
}
