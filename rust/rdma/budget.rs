// SPDX-License-Identifier: GPL-2.0

//! The quarter of the host's memory that all buffer pools share, and who holds it.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};
use support::pages;

/// The bytes in all pools together.
static POOLED: Atomic<u64> = Atomic::new(0);

/// The most that they may hold.
pub(crate) fn total() -> u64 {
    pages::total_bytes() / 4
}

/// The bytes that no pool has.
pub(crate) fn free() -> u64 {
    total().saturating_sub(POOLED.load(Relaxed))
}

/// Counts the bytes in the buffers of several pools, such as those of one peer. Clones share it.
#[derive(Clone)]
pub struct Account(Arc<Atomic<u64>>);

impl Account {
    /// An account with no bytes.
    pub fn new() -> Result<Self> {
        Ok(Self(Arc::new(Atomic::new(0), GFP_KERNEL)?))
    }

    /// The bytes in its buffers, in use or not.
    pub fn bytes(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// A number that only its clones have, while it exists.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

/// A buffer's part of the budget.
#[derive(Default)]
pub(crate) struct Charge {
    size: u64,
    account: Option<Account>,
}

impl Charge {
    /// Charges `size`, and tells whether the pools are still within the budget.
    pub(crate) fn new(size: u64, account: Option<Account>) -> (Self, bool) {
        let pooled = POOLED.fetch_add(size, Relaxed) + size;
        if let Some(account) = &account {
            account.0.add(size, Relaxed);
        }
        (Self { size, account }, pooled <= total())
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        POOLED.fetch_sub(self.size, Relaxed);
        if let Some(account) = &self.account {
            account.0.fetch_sub(self.size, Relaxed);
        }
    }
}
