// SPDX-License-Identifier: GPL-2.0

//! Counting things against a limit.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// A count of outstanding [`Permit`]s.
pub struct Quota(Arc<Atomic<u32>>);

/// One unit of a [`Quota`], given back when dropped.
pub struct Permit(Arc<Atomic<u32>>);

impl Quota {
    /// A quota of which nothing is taken.
    pub fn new() -> Result<Self> {
        Ok(Self(Arc::new(Atomic::new(0), GFP_KERNEL)?))
    }

    /// The units that are out.
    pub fn taken(&self) -> u32 {
        self.0.load(Relaxed)
    }

    /// Takes a unit, unless `limit` of them are out already.
    pub fn take(&self, limit: u32) -> Option<Permit> {
        let mut taken = self.0.load(Relaxed);
        while taken < limit {
            match self.0.cmpxchg(taken, taken + 1, Relaxed) {
                Ok(_) => return Some(Permit(self.0.clone())),
                Err(found) => taken = found,
            }
        }
        None
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
