// SPDX-License-Identifier: GPL-2.0

//! Host-wide settings for the listeners and connections of this crate.

use core::ops::RangeInclusive;
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};
use logic::limits;

/// A number that stays within its range.
pub struct Setting {
    value: Atomic<u32>,
    range: RangeInclusive<u32>,
}

impl Setting {
    const fn new(default: u32, range: RangeInclusive<u32>) -> Self {
        let value = Atomic::new(default);
        Self { value, range }
    }

    /// The values that [`Self::set`] takes.
    pub fn range(&self) -> RangeInclusive<u32> {
        self.range.clone()
    }

    /// The current value.
    pub fn get(&self) -> u32 {
        self.value.load(Relaxed)
    }

    /// Changes the value, or fails with `EINVAL` if it is out of range.
    pub fn set(&self, value: u32) -> Result {
        if !self.range.contains(&value) {
            return Err(EINVAL);
        }
        self.value.store(value, Relaxed);
        Ok(())
    }
}

/// How many unanswered requests a listener holds, unless it names its own backlog.
pub static LISTEN_BACKLOG: Setting = Setting::new(limits::DEFAULT_BACKLOG, limits::BACKLOG);

/// Disconnect requests sent per second, or 0 for no pacing.
pub static DISCONNECT_RATE: Setting =
    Setting::new(limits::DEFAULT_DISCONNECT_RATE, limits::DISCONNECT_RATE);

/// How long after its turn a disconnect waits for the peer, in milliseconds.
pub static DISCONNECT_TIMEOUT_MS: Setting = Setting::new(
    limits::DEFAULT_DISCONNECT_TIMEOUT_MS,
    limits::DISCONNECT_TIMEOUT_MS,
);
