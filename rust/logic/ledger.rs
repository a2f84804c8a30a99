// SPDX-License-Identifier: GPL-2.0

//! The account of a send queue: its free slots and MRs, and which work requests to signal.
//!
//! A completion frees the slot of its own work request and of the unsignalled ones before it. READs
//! are counted apart from SENDs and WRITEs, because siw completes a later SEND before an earlier READ.

use crate::sizing::{Plan, RdmaOp, WORK_REQUESTS_PER_MR};

/// The most work requests that may go without a completion.
const MAX_UNSIGNALLED: u32 = 16;

/// The same for the bytes of the buffers that they hold.
const MAX_UNSIGNALLED_BYTES: u32 = 64 << 10;

/// Work requests that complete in order. The counts wrap.
#[derive(Clone, Copy, Debug, Default)]
struct Counts {
    issued: u32,
    signalled: u32,
    completed: u32,
}

/// There are not that many free slots, or there is no free MR.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full;

/// Each slot is either free, or belongs to a work request that is issued and has not completed.
///
/// The default has no slots. A SEND counts as an [`RdmaOp::Write`].
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    slots: u32,
    free: u32,
    mrs: u32,
    free_mrs: u32,
    max_unsignalled: u32,
    unsignalled_bytes: u32,
    writes: Counts,
    reads: Counts,
}

impl Ledger {
    /// The account of an empty queue.
    pub fn new(granted: &Plan) -> Self {
        Self {
            slots: granted.send_wr,
            free: granted.send_wr,
            mrs: granted.mrs,
            free_mrs: granted.mrs,
            // Three quarters of the queue always come back by themselves, which is room for an MR.
            max_unsignalled: MAX_UNSIGNALLED.min(granted.send_wr / 4),
            ..Self::default()
        }
    }

    #[inline]
    fn counts(&self, op: RdmaOp) -> &Counts {
        match op {
            RdmaOp::Write => &self.writes,
            RdmaOp::Read => &self.reads,
        }
    }

    #[inline]
    fn counts_mut(&mut self, op: RdmaOp) -> &mut Counts {
        match op {
            RdmaOp::Write => &mut self.writes,
            RdmaOp::Read => &mut self.reads,
        }
    }

    /// The free slots.
    #[inline]
    pub fn free(&self) -> u32 {
        self.free
    }

    /// The slots that are not free.
    pub fn in_use(&self) -> u32 {
        self.slots - self.free
    }

    /// Whether the queue pair has any MRs, free or not.
    pub fn has_mrs(&self) -> bool {
        self.mrs > 0
    }

    /// Whether an MR is free, and the slots to register and use it.
    pub fn can_register(&self) -> bool {
        self.free >= WORK_REQUESTS_PER_MR && self.free_mrs > 0
    }

    /// Takes `count` slots. A failure takes none.
    #[inline]
    pub fn issue(&mut self, op: RdmaOp, count: u32) -> Result<(), Full> {
        self.free = self.free.checked_sub(count).ok_or(Full)?;
        let counts = self.counts_mut(op);
        counts.issued = counts.issued.wrapping_add(count);
        Ok(())
    }

    /// [`Self::issue`], and takes an MR until [`Self::release_mr`].
    pub fn issue_with_mr(&mut self, op: RdmaOp, count: u32) -> Result<(), Full> {
        let free_mrs = self.free_mrs.checked_sub(1).ok_or(Full)?;
        self.issue(op, count)?;
        self.free_mrs = free_mrs;
        Ok(())
    }

    /// Frees an MR whose work requests have completed.
    pub fn release_mr(&mut self) {
        self.free_mrs = self.mrs.min(self.free_mrs + 1);
    }

    /// The sequence number of the last work request.
    #[inline]
    pub fn last(&self, op: RdmaOp) -> u32 {
        self.counts(op).issued
    }

    /// Notes that a buffer of `bytes` waits for the last SEND or WRITE.
    #[inline]
    pub fn hold(&mut self, bytes: u32) {
        self.unsignalled_bytes = self.unsignalled_bytes.saturating_add(bytes);
    }

    /// Whether the last SEND or WRITE has to be signalled before it is posted.
    #[inline]
    pub fn is_signal_due(&self) -> bool {
        self.writes.issued.wrapping_sub(self.writes.signalled) >= self.max_unsignalled
            || self.unsignalled_bytes >= MAX_UNSIGNALLED_BYTES
    }

    /// Counts the last work request as signalled, and returns its sequence number.
    #[inline]
    pub fn signal(&mut self, op: RdmaOp) -> u32 {
        if op == RdmaOp::Write {
            self.unsignalled_bytes = 0;
        }
        let counts = self.counts_mut(op);
        counts.signalled = counts.issued;
        counts.issued
    }

    /// Whether the last work request is signalled.
    pub fn is_signalled(&self, op: RdmaOp) -> bool {
        self.counts(op).signalled == self.last(op)
    }

    /// Frees the slots up to the work request with this number from [`Self::signal`].
    #[inline]
    pub fn complete(&mut self, op: RdmaOp, sequence: u32) {
        let before = core::mem::replace(&mut self.counts_mut(op).completed, sequence);
        self.free += sequence.wrapping_sub(before);
    }

    /// The sequence number of the first work request that has not completed.
    pub fn next_to_complete(&self, op: RdmaOp) -> u32 {
        self.counts(op).completed.wrapping_add(1)
    }

    /// Whether the work request with this sequence number has completed.
    #[inline]
    pub fn has_completed(&self, op: RdmaOp, sequence: u32) -> bool {
        self.counts(op).completed.wrapping_sub(sequence) <= u32::MAX / 2
    }
}
