// SPDX-License-Identifier: GPL-2.0

//! The queue that all hosts share. Times are nanoseconds since the storm began.

use super::Storm;
use core::time::Duration;

pub(super) const SECOND: u64 = 1_000_000_000;
pub(super) const MILLISECOND: u64 = SECOND / 1000;

pub(super) fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

pub(super) struct Path {
    /// The time that one request takes, from each of the hosts that a replayed one stands for.
    service: u64,
    /// The queueing delay at which it drops.
    capacity: Option<u64>,
    round_trip: u64,
    /// When it has forwarded all that it holds.
    pub(super) clear: u64,
    pub(super) requests: u64,
    pub(super) dropped: u64,
}

impl Path {
    pub(super) fn new(storm: &Storm, replayed: u32) -> Self {
        let time = |packets: u32| u64::from(packets) * SECOND / u64::from(storm.packet_rate.get());
        Self {
            service: time(storm.hosts.get()) / u64::from(replayed),
            capacity: storm.queue.map(|queue| time(queue.get())),
            round_trip: nanos(storm.round_trip),
            clear: 0,
            requests: 0,
            dropped: 0,
        }
    }

    /// Takes a request. Returns when the reply comes, unless it is dropped.
    pub(super) fn send(&mut self, now: u64) -> Option<u64> {
        self.requests += 1;
        let delay = self.clear.saturating_sub(now);
        if self.capacity.is_some_and(|most| delay > 0 && delay >= most) {
            self.dropped += 1;
            return None;
        }
        self.clear = self.clear.max(now).saturating_add(self.service);
        Some(self.clear.saturating_add(self.round_trip))
    }
}
