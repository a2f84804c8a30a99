// SPDX-License-Identifier: GPL-2.0

//! Safe RDMA devices, queues, buffers and connection management.
//!
//! To connect, resolve an [`Address`] and then a [`Route`]. To accept, give a [`Listener`] an
//! [`Acceptor`], which gets each [`Request`]. Either way, creating the queue pair yields a
//! [`Connection`], which takes [`RecvBuf`]s and hands out send [`Slot`]s.
//!
//! # Examples
//!
//! A whole server and client. The selftests compile this very file into a module, and run it.
//!
//! ```ignore
#![doc = include_str!("examples/echo.rs")]
//! ```

mod bounce;
mod buffer;
mod cm;
pub mod device;
mod dma;
pub mod fit;
pub mod mad;
mod pd;
mod pool;
mod qp;
mod recv;
pub mod settings;
mod srq;
pub mod stats;

pub use buffer::Buffer;
pub use cm::{Acceptor, Address, Connection, Listener, Origin, PrivateData, Request, Route, State};
pub use device::{Device, Port, Transport, Watch, Watcher};
pub use pd::{Domain, Pd};
pub use pool::BufferPool;
pub use qp::{Completion, Datagrams, Mark, QpConfig, Remote, Remotes, Slot};
pub use recv::RecvBuf;
pub use srq::SharedReceives;

use kernel::prelude::*;

const __LOG_PREFIX: &[u8] = b"rdma_cmx\0";

/// The crate's own state. `rdma_cmx.ko` holds it while it is loaded.
pub struct Core {
    // Dropped first: its connections hold their devices.
    _pacer: cm::pacer::Pacer,
    _keeper: cm::Keeper,
    _devices: device::Client,
}

impl Core {
    /// Starts tracking devices and addresses, and pacing disconnects.
    pub fn start() -> Result<Self> {
        Ok(Self {
            _pacer: cm::pacer::Pacer::start()?,
            _devices: device::Client::register()?,
            _keeper: cm::Keeper::start()?,
        })
    }
}
