// SPDX-License-Identifier: GPL-2.0

//! Where in one table of rules the search for a recent request has ended.
//!
//! Several hooks ask about each connection, and a program makes many to one peer. They take no
//! lock, so each slot has a sequence number that is odd while it is written.

use core::{net::IpAddr, ops::Range};
use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Atomic, Release},
};
use logic::rules::Request;

const SLOT_BITS: u32 = 6;

/// A request, in words that are never all 0.
type Tag = [u64; 3];

#[inline]
fn tag_of(request: &Request) -> Tag {
    let (family, address) = match request.peer {
        None => (1, 0),
        Some(IpAddr::V4(peer)) => (2, peer.to_bits().into()),
        Some(IpAddr::V6(peer)) => (3, peer.to_bits()),
    };
    let service = family << 16 | u64::from(request.port);
    [service, address as u64, (address >> 64) as u64]
}

struct Slot {
    sequence: Atomic<u64>,
    tag: [Atomic<u64>; 3],
    range: Atomic<u64>,
}

impl Slot {
    #[inline]
    fn get(&self, tag: Tag) -> Option<Range<usize>> {
        let sequence = self.sequence.load(Acquire);
        let is_same = (self.tag.iter().zip(tag)).all(|(own, word)| own.load(Acquire) == word);
        let range = self.range.load(Acquire);
        (is_same && sequence % 2 == 0 && self.sequence.load(Acquire) == sequence)
            .then_some((range >> 32) as usize..range as u32 as usize)
    }

    /// Does nothing if the slot is being written.
    fn set(&self, tag: Tag, range: &Range<usize>) {
        let even = self.sequence.load(Acquire) & !1;
        if self.sequence.cmpxchg(even, even + 1, Acquire).is_ok() {
            for (own, word) in self.tag.iter().zip(tag) {
                own.store(word, Release);
            }
            (self.range).store((range.start as u64) << 32 | range.end as u64, Release);
            self.sequence.store(even + 2, Release);
        }
    }
}

pub(super) struct Memo(KVec<Slot>);

impl Memo {
    pub(super) fn new() -> Result<Self> {
        let mut slots = KVec::with_capacity(1 << SLOT_BITS, GFP_KERNEL)?;
        for _ in 0..1 << SLOT_BITS {
            let slot = Slot {
                sequence: Atomic::new(0),
                tag: [0; 3].map(Atomic::new),
                range: Atomic::new(0),
            };
            slots.push(slot, GFP_KERNEL)?;
        }
        Ok(Self(slots))
    }

    /// What `search` returns, or has returned for the same request. It must stay below 2^32.
    #[inline]
    pub(super) fn get_or(
        &self,
        request: &Request,
        search: impl FnOnce() -> Range<usize>,
    ) -> Range<usize> {
        let tag = tag_of(request);
        let mix = |hash: u64, word: &u64| (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let slot = &self.0[(tag.iter().fold(0, mix) >> (u64::BITS - SLOT_BITS)) as usize];
        slot.get(tag).unwrap_or_else(|| {
            let range = search();
            slot.set(tag, &range);
            range
        })
    }
}
