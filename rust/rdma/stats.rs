// SPDX-License-Identifier: GPL-2.0

//! Host-wide statistics.

use kernel::sync::atomic::{Atomic, Relaxed};

/// A count of events, or of things that are waiting.
pub struct Counter(Atomic<u64>);

impl Counter {
    const fn new() -> Self {
        Self(Atomic::new(0))
    }

    /// The current count.
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Counts one more.
    pub fn increment(&self) {
        self.0.add(1, Relaxed);
    }

    /// Counts one less.
    pub fn decrement(&self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// Connection requests whose timers were changed.
pub static REQUESTS_TUNED: Counter = Counter::new();
/// Requests that listeners hold and have not answered.
pub static BACKLOG_DEPTH: Counter = Counter::new();
/// Requests that found a listener's backlog full.
pub static BACKLOG_OVERFLOWS: Counter = Counter::new();
/// Closed connections that wait for their turn or for the peer.
pub static DISCONNECTS_WAITING: Counter = Counter::new();
/// Disconnects that the peer did not confirm in time.
pub static DISCONNECTS_TIMED_OUT: Counter = Counter::new();
/// Queue pairs that the device granted only at a smaller size.
pub static QUEUE_PAIRS_SHRUNK: Counter = Counter::new();
/// Negotiations in which a limit or the peer lowered a read depth.
pub static READ_DEPTHS_LOWERED: Counter = Counter::new();
