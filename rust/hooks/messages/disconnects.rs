// SPDX-License-Identifier: GPL-2.0

//! Telling a program's disconnect from one that the IB CM makes by itself.
//!
//! The IB CM disconnects a connection that a peer has shown to be stale. It does not hold the RDMA
//! CM's id then, which may have been freed.

use crate::{probe::caller, symbol::Code};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

static RDMA_DISCONNECT: Code = Code::new(b"rdma_cm", &[b"rdma_disconnect"]);

/// Tasks whose latest call of `ib_send_cm_dreq` came from the RDMA CM. If two meet in one slot,
/// the earlier goes unpaced.
static OWNERS: [Atomic<usize>; 251] = [const { Atomic::new(0) }; 251];

fn current_slot() -> (usize, &'static Atomic<usize>) {
    let task = current!().as_ptr().addr();
    (task, &OWNERS[task % OWNERS.len()])
}

/// # Safety
///
/// Only at the entry of `ib_send_cm_dreq`.
pub(super) unsafe extern "C" fn sending(raw: *const c_ulong) -> bool {
    let (task, slot) = current_slot();
    // SAFETY: This is an entry handler.
    if RDMA_DISCONNECT.has(unsafe { caller(raw) }) {
        slot.store(task, Relaxed);
    } else {
        let _ = slot.cmpxchg(task, 0, Relaxed);
    }
    false
}

/// Whether the disconnect that this task is posting comes from `rdma_disconnect`.
pub(super) fn is_by_owner() -> bool {
    let (task, slot) = current_slot();
    slot.cmpxchg(task, 0, Relaxed).is_ok()
}

/// Forgets the calls that posted nothing, since later ones may have gone unseen.
pub(super) fn forget() {
    OWNERS.iter().for_each(|slot| slot.store(0, Relaxed));
}
