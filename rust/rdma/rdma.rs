// SPDX-License-Identifier: GPL-2.0

//! Safe RDMA devices, queues, buffers and connection management.

pub mod settings;
pub mod stats;
pub mod tuning;

use kernel::prelude::*;

const __LOG_PREFIX: &[u8] = b"rdma_cmx\0";

/// The crate's own state. `rdma_cmx.ko` holds it while it is loaded.
pub struct Core {
    _tuning: tuning::Tuning,
}

impl Core {
    /// Starts tracking devices and pacing disconnects.
    pub fn start() -> Result<Self> {
        Ok(Self {
            _tuning: tuning::Tuning::start()?,
        })
    }
}
