// SPDX-License-Identifier: GPL-2.0

//! What all channels that use one backstore share, whatever port or logical unit leads them to it.

use crate::{command::Vector, latency::Latencies, submitters::Submitters};
use core::ops::Deref;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use lio::BackstoreId;
use support::{global::Global, work::Waker};

/// How many commands can sleep in one backstore.
const SIMPLE_SUBMITTERS: usize = 64;
const HEAD_SUBMITTERS: usize = 8;

/// A channel's waker as the engine's.
#[derive(Clone)]
pub(crate) struct Wake(pub(crate) Waker);

impl engine::Wake for Wake {
    fn wake(&self) {
        self.0.wake();
    }
}

pub(crate) type WriteTable = engine::WriteTable<Vector<engine::Entry<Wake>>, Wake>;

#[pin_data]
pub(crate) struct Backstore {
    #[pin]
    pub(crate) writes: Mutex<WriteTable>,
    pub(crate) simple: Submitters,
    /// For commands that must get in even if all of `simple` are stuck.
    pub(crate) head: Submitters,
    pub(crate) latencies: Latencies,
}

struct Known {
    id: BackstoreId,
    handles: usize,
    backstore: Arc<Backstore>,
}

/// Each backstore that has a [`Handle`].
static BACKSTORES: Global<KVVec<Known>> = Global::new(KVVec::new);

/// A channel's or an export's hold on a [`Backstore`].
pub(crate) struct Handle {
    pub(crate) id: BackstoreId,
    backstore: Arc<Backstore>,
}

impl Handle {
    pub(crate) fn new(id: BackstoreId) -> Result<Self> {
        let mut all = BACKSTORES.lock();
        if let Some(known) = all.iter_mut().find(|known| known.id == id) {
            known.handles += 1;
            let backstore = known.backstore.clone();
            return Ok(Self { id, backstore });
        }
        let simple = Submitters::new(SIMPLE_SUBMITTERS)?;
        let head = Submitters::new(HEAD_SUBMITTERS)?;
        let init = pin_init!(Backstore {
            writes <- new_mutex!(WriteTable::default()),
            simple,
            head,
            latencies: Latencies::new(),
        });
        let backstore = Arc::pin_init(init, GFP_KERNEL)?;
        let known = Known {
            id,
            handles: 1,
            backstore: backstore.clone(),
        };
        all.push(known, GFP_KERNEL)?;
        Ok(Self { id, backstore })
    }
}

impl Deref for Handle {
    type Target = Backstore;

    #[inline]
    fn deref(&self) -> &Backstore {
        &self.backstore
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let mut all = BACKSTORES.lock();
        all.retain(|known| {
            known.handles -= usize::from(known.id == self.id);
            known.handles > 0
        });
        if all.is_empty() {
            // A static is never dropped.
            *all = KVVec::new();
        }
    }
}
