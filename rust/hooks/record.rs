// SPDX-License-Identifier: GPL-2.0

//! The record of every connection attempt, and of every end of a connection.
//!
//! Each entry is counted here and handed to the trace event `rdma_cmx:rdma_cmx_connection`. Whoever
//! wants the entries enables that event in a trace buffer.

mod entry;
mod ledger;
mod program;
mod watch;

pub use ledger::{add_device, is_on, remove_device, tally};
pub(crate) use ledger::{note_no_listener, note_tries, Ledger};
pub(crate) use watch::Watch;
