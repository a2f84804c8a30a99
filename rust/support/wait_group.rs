// SPDX-License-Identifier: GPL-2.0

//! Waiting until the last user of something has gone.

use kernel::{
    prelude::*,
    sync::{Arc, Completion},
};

struct Last(Arc<Completion>);

impl Drop for Last {
    fn drop(&mut self) {
        self.0.complete_all();
    }
}

/// Keeps a [`WaitGroup`] waiting. As a struct's last field, it covers the other fields' drops.
#[derive(Clone)]
pub struct Member(#[expect(dead_code, reason = "held for its drop")] Arc<Last>);

/// Sleeps in its `drop` until every [`Member`] has been dropped.
pub struct WaitGroup {
    // Dropped first, so that the group itself is no longer a member when it waits.
    own: Member,
    _wait: Wait,
}

struct Wait(Arc<Completion>);

impl Drop for Wait {
    fn drop(&mut self) {
        self.0.wait_for_completion();
    }
}

impl WaitGroup {
    /// A group without members.
    pub fn new() -> Result<Self> {
        let done = Arc::pin_init(Completion::new(), GFP_KERNEL)?;
        Ok(Self {
            own: Member(Arc::new(Last(done.clone()), GFP_KERNEL)?),
            _wait: Wait(done),
        })
    }

    /// Adds a member.
    pub fn join(&self) -> Member {
        self.own.clone()
    }
}
