// SPDX-License-Identifier: GPL-2.0

//! Safe RDMA devices, queues, buffers and connection management.

pub mod settings;
pub mod stats;

use kernel::prelude::*;

/// The crate's own state. `rdma_cmx.ko` holds it while it is loaded.
pub struct Core(());

impl Core {
    /// Starts tracking devices and pacing disconnects.
    pub fn start() -> Result<Self> {
        Ok(Self(()))
    }
}
