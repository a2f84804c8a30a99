// SPDX-License-Identifier: GPL-2.0

//! Telling whether a READ on rxe has brought all of its data.
//!
//! When a late ACK lands among the packets of a response, rxe reports the READ as a success, and
//! only then fails the QP. It fills a buffer in order, so random bytes at the end of the
//! transfer are still there exactly if some data is missing.

use crate::{Buffer, Device};

const LEN: u32 = u64::BITS / 8;

/// Every path MTU is a multiple of this.
const MIN_MTU: u32 = 256;

/// The bytes that a READ must overwrite.
#[derive(Clone, Copy)]
pub(super) struct Canary([u8; LEN as usize]);

impl Canary {
    /// A canary for the QPs of `device`, if they need one.
    pub(super) fn new(device: &Device) -> Option<Self> {
        // SAFETY: `get_random_u64()` may be called in any context.
        let random = || Self(unsafe { sys::get_random_u64() }.to_ne_bytes());
        device.quirks().tears_reads.then(random)
    }

    /// Whether the last packet of a work request for `len` bytes covers a whole canary.
    ///
    /// If not, a second work request must read the last byte again. rxe completes that one only if
    /// nothing failed before it.
    #[inline]
    pub(super) fn guards(len: u32) -> bool {
        !(1..LEN).contains(&(len % MIN_MTU))
    }

    /// Prepares `buffer` for a READ of `len` bytes.
    pub(super) fn place(self, buffer: &mut Buffer, len: u32) {
        let offset = len.checked_sub(LEN);
        buffer.0.canary_at = offset.filter(|&offset| buffer.store(offset, &self.0).is_ok());
    }

    /// Whether the READ that has completed for `buffer` left some of it unfilled.
    pub(super) fn survives(self, buffer: &Buffer) -> bool {
        let mut found = [0; LEN as usize];
        let read = |offset| buffer.read_at(offset, &mut found).is_ok();
        buffer.0.canary_at.is_some_and(read) && found == self.0
    }
}
