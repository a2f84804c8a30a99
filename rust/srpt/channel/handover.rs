// SPDX-License-Identifier: GPL-2.0

//! Keeping a channel's writes behind those of the channels that it replaces.
//!
//! An initiator that logs in again repeats its unanswered writes and goes on. If the first copy of
//! one were still in a backstore, it could land on newer data. Writes to such a logical unit get
//! BUSY rather than wait, so that one stalled backstore does not hold up the others.

use super::{Channel, Task};
use crate::{registry, status::Status};
use kernel::sync::atomic::{Acquire, Atomic, Release};
use srp::data::Direction;
use support::log_limited;

/// This can write to other logical units than the one that it is sent to.
const EXTENDED_COPY: u8 = 0x83;

/// The lane that stands for all others.
const EVERYWHERE: usize = u64::BITS as usize;

/// Where `task` writes. Logical units 64 apart share a lane, which at worst delays a write.
#[inline(always)]
fn lane(task: &Task) -> Option<usize> {
    (task.direction == Some(Direction::Out)).then(|| match task.opcode() {
        EXTENDED_COPY => EVERYWHERE,
        _ => task.ticket.lun as usize % EVERYWHERE,
    })
}

fn bits(lane: usize) -> u64 {
    1u64.checked_shl(lane as u32).unwrap_or(u64::MAX)
}

/// How many of a channel's writes LIO has, in each lane. The credits bound that.
pub(super) struct Writes([u16; EVERYWHERE + 1]);

impl Writes {
    pub(super) fn new() -> Self {
        Self([0; EVERYWHERE + 1])
    }

    #[inline(always)]
    pub(super) fn add(&mut self, task: &Task, change: i16) {
        if let Some(count) = lane(task).and_then(|lane| self.0.get_mut(lane)) {
            *count = count.wrapping_add_signed(change);
        }
    }

    /// Tells later channels what is left. No command may start afterwards.
    pub(super) fn publish(&self, status: &Status) {
        let busy = self.0.iter().enumerate().filter(|(_, &count)| count > 0);
        let lanes = busy.fold(0, |lanes, (lane, _)| lanes | bits(lane));
        status.reach.0.store(lanes, Release);
    }
}

/// A bit for each lane that a channel may yet write to: all, until it has stopped.
pub(crate) struct Reach(Atomic<u64>);

impl Default for Reach {
    fn default() -> Self {
        Self(Atomic::new(u64::MAX))
    }
}

/// The lanes that the closing siblings of `status` may yet write to.
pub(super) fn contested(status: &Status) -> u64 {
    registry::with_channels(|channels| {
        channels
            .iter()
            .filter(|other| other.is_sibling(status) && other.is_closing())
            .fold(0, |lanes, other| lanes | other.reach.0.load(Acquire))
    })
}

impl Channel {
    /// Whether `task` is a write that an older one could overtake.
    #[inline(always)]
    pub(super) fn is_contested(&mut self, task: &Task) -> bool {
        self.contested != 0 && self.is_still_contested(task)
    }

    #[cold]
    fn is_still_contested(&mut self, task: &Task) -> bool {
        let lanes = lane(task).map_or(0, bits);
        if self.contested & lanes != 0 {
            self.contested &= contested(&self.status);
        }
        let busy = self.contested & lanes != 0;
        if busy {
            log_limited!(
                pr_info,
                "{}: a write to LUN {} gets BUSY until an earlier channel's writes have ended; \
                 if this goes on, check the backstore",
                *self.status,
                task.ticket.lun
            );
        }
        busy
    }
}
