// SPDX-License-Identifier: GPL-2.0

//! What joins a LUN RESET to the initiator's other channels, which it waits for.

use core::ops::{Deref, DerefMut};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, AtomicFlag, Relaxed, Release},
        Arc,
    },
};
use rdma::Mark;
use support::{
    fifo::{self, Fifo, Inbox, Item},
    work::Waker,
};

struct Shared {
    fences: Atomic<u32>,
    /// Cleared when the reset's channel closes, so that fences cannot pile up on a stalled one.
    awaited: AtomicFlag,
    waker: Waker,
}

/// A reset's hold on its fences.
pub(crate) struct Reset(Arc<Shared>);

impl Reset {
    /// `waker` is woken whenever a fence is dropped.
    pub(crate) fn new(waker: &Waker) -> Result<Self> {
        let shared = Shared {
            fences: Atomic::new(0),
            awaited: AtomicFlag::new(true),
            waker: waker.clone(),
        };
        Ok(Self(Arc::new(shared, GFP_KERNEL)?))
    }

    pub(crate) fn fence(&self, lun: u64, inbox: &Inbox<Link>) -> Result {
        self.0.fences.add(1, Relaxed);
        inbox.push(fifo::item(Link {
            reset: self.0.clone(),
            fence: engine::Fence::new(lun),
        })?);
        Ok(())
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.0.fences.load(Acquire) == 0
    }
}

impl Drop for Reset {
    fn drop(&mut self) {
        self.0.awaited.store(false, Relaxed);
    }
}

/// A fence, with the reset that it belongs to.
pub(crate) struct Link {
    reset: Arc<Shared>,
    fence: engine::Fence<Mark>,
}

impl Drop for Link {
    fn drop(&mut self) {
        self.reset.fences.fetch_sub(1, Release);
        self.reset.waker.wake();
    }
}

/// A [`Link`] as the engine sees it.
pub(crate) struct Fence(Item<Link>);

impl Fence {
    pub(crate) fn is_awaited(&self) -> bool {
        self.0.reset.awaited.load(Relaxed)
    }
}

impl Deref for Fence {
    type Target = engine::Fence<Mark>;

    fn deref(&self) -> &Self::Target {
        &self.0.fence
    }
}

impl DerefMut for Fence {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0.fence
    }
}

impl engine::Queue<Fence> for Fifo<Link> {
    fn push_back(&mut self, fence: Fence) {
        self.push(fence.0);
    }

    fn push_front(&mut self, fence: Fence) {
        Fifo::push_front(self, fence.0);
    }

    #[inline]
    fn pop_front(&mut self) -> Option<Fence> {
        self.pop().map(Fence)
    }
}
