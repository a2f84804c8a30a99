// SPDX-License-Identifier: GPL-2.0

//! Statistics.

use kernel::sync::atomic::{Atomic, Relaxed};

/// A count of events, or of things that are waiting.
pub struct Counter(Atomic<u64>);

impl Counter {
    /// A count of 0.
    pub const fn new() -> Self {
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

    /// Counts one more, and returns the count that results.
    pub fn next(&self) -> u64 {
        self.0.fetch_add(1, Relaxed) + 1
    }

    /// Counts one less.
    pub fn decrement(&self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Default for Counter {
    fn default() -> Self {
        Self::new()
    }
}
