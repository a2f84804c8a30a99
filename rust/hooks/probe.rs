// SPDX-License-Identifier: GPL-2.0

//! The kernel's ways of running code inside its functions.

mod ftrace;
mod kprobe;
mod tracepoints;

pub(crate) use ftrace::{arguments, caller, Fprobe, Tap};
pub(crate) use kprobe::{Function, Probe};
pub(crate) use tracepoints::Observer;
