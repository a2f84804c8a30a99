// SPDX-License-Identifier: GPL-2.0

//! An SRP channel as a state machine, with no kernel, clock, lock or global of its own.
//!
//! ```text
//! receive -> waiting -> fetching -> contending -> backend -> replies -> response and credit
//! ```
//!
//! A command waits for its turn in its logical unit, for a buffer and for a send slot. Its data is
//! fetched, and a write then waits for earlier ones to the same blocks. It skips each stage that it
//! has no need of.
//!
//! A [`Host`] supplies the [`Wire`], the [`Backend`] and the rest of the [`Target`]. It calls
//! [`Channel::round`] whenever one of them has news, and at last [`Channel::close`]. No call waits
//! for a peer or a disk.

// Kbuild adds `no_std` by itself.
#![cfg_attr(not(any(test, CONFIG_RUST)), no_std)]
#![forbid(unsafe_code)]

mod admit;
mod channel;
mod collections;
mod ending;
mod footprint;
mod host;
mod intake;
mod manage;
mod order;
mod reply;
mod round;
mod task;
mod task_set;
mod write_table;

pub use channel::{Channel, End, Terms};
pub use collections::{NoMemory, Queue, Vector};
pub use footprint::Designator;
pub use host::{Backend, Buffers, Counts, Event, Fence, Host, Notice, Outcome, Target, Wire};
pub use order::PATIENCE_MS;
pub use round::Remains;
pub use task::{Data, Resources, Task, Work};
pub use write_table::{Entry, Wake, WriteTable};
