// SPDX-License-Identifier: GPL-2.0

//! Counting loss from sequence numbers.

/// What a receiver has seen of messages that are numbered from 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sequence {
    next: u32,
    missed: u32,
    late: u32,
}

impl Sequence {
    /// Takes note of an arrival, and returns how many messages are newly accounted for.
    ///
    /// That is this one and those that it skipped, or none if it comes after a later one.
    pub fn arrived(&mut self, number: u32) -> u32 {
        if number < self.next || number == u32::MAX {
            self.late = self.late.saturating_add(1);
            return 0;
        }
        let skipped = self.sent(number);
        self.next += 1;
        skipped + 1
    }

    /// Takes note that `count` messages were sent, and returns how many are newly missed.
    pub fn sent(&mut self, count: u32) -> u32 {
        let skipped = count.saturating_sub(self.next);
        self.next += skipped;
        self.missed += skipped;
        skipped
    }

    /// Messages that arrived in order.
    pub fn received(&self) -> u32 {
        self.next - self.missed
    }

    /// Messages that were repeated or overtaken. An overtaken one also counts as missed.
    pub fn late(&self) -> u32 {
        self.late
    }

    /// Messages that did not arrive in their turn.
    pub fn missed(&self) -> u32 {
        self.missed
    }
}
