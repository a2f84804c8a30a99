// SPDX-License-Identifier: GPL-2.0

//! The record of every connection attempt, and of every end of a connection.
//!
//! Each entry is counted here and handed to the trace event `rdma_cmx:rdma_cmx_connection`. Whoever
//! wants the entries enables that event in a trace buffer.
//!
//! Lock order: `STATE`, then the mutex of `qp_state` or of `qp_errors`, then the table's spinlock.

mod calls;
mod entry;
mod events;
mod notes;
mod program;
mod qp_errors;
mod qp_state;
mod recovery;
mod table;
mod watch;

pub use notes::{
    follow_established, name_program, note_completion_error, note_keepalive_timeout,
    note_operator_disconnect, note_refusal,
};
pub(crate) use notes::{note_no_listener, note_tries};
pub use qp_state::{device_added, device_removed};
pub use table::{add_device, is_on, remove_device, tally};
pub(crate) use watch::{Record, Watch};
