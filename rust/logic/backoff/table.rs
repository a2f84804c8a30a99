// SPDX-License-Identifier: GPL-2.0

//! A table of peers that never allocates.

use super::Peer;

const WAYS: usize = 4;

/// How many peers the kernel remembers.
pub const MAX_PEERS: usize = 4096;

/// A peer, as one local port reaches it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PeerKey {
    /// The index of the local device.
    pub device: u32,
    /// The local port.
    pub port: u32,
    /// The peer's GID.
    pub gid: [u8; 16],
}

#[derive(Clone, Copy, Debug, Default)]
struct Entry {
    key: PeerKey,
    used_ms: u64,
    peer: Peer,
}

/// The places that a [`PeerKey`] can take.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bucket([Entry; WAYS]);

impl Bucket {
    /// How many make room for [`MAX_PEERS`].
    pub const COUNT: usize = MAX_PEERS / WAYS;
}

/// Peers by key. A new one replaces the least recently used of its bucket.
pub struct PeerTable<B> {
    buckets: B,
    seed: u64,
}

impl<B: core::ops::DerefMut<Target = [Bucket]>> PeerTable<B> {
    /// A table in `buckets`. A random `seed` keeps peers from choosing each other's bucket.
    pub fn new(buckets: B, seed: u64) -> Self {
        Self { buckets, seed }
    }

    /// Finds or enters a peer. `None` only if the table has no buckets.
    pub fn get(&mut self, key: &PeerKey, now_ms: u64) -> Option<&mut Peer> {
        let index = self.hash(key).checked_rem(self.buckets.len())?;
        let entries = self.buckets.get_mut(index)?.0.iter_mut();
        let entry = entries.min_by_key(|entry| (entry.key != *key, entry.used_ms))?;
        if entry.key != *key {
            (entry.key, entry.peer) = (*key, Peer::default());
        }
        entry.used_ms = now_ms;
        Some(&mut entry.peer)
    }

    fn hash(&self, key: &PeerKey) -> usize {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let gid = u128::from_be_bytes(key.gid);
        let port = (u64::from(key.device) << 32) | u64::from(key.port);
        let mix = |hash: u64, word: u64| (hash ^ word).wrapping_mul(GOLDEN_RATIO).rotate_left(29);
        let words = [gid as u64, (gid >> 64) as u64, port];
        words.into_iter().fold(self.seed, mix) as usize
    }
}
