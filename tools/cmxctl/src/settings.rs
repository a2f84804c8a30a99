// SPDX-License-Identifier: GPL-2.0

//! The settings of a host, shared by the kernel, the settings file and the command line.

pub mod field;
pub mod policy;
pub mod reader;
pub mod timers;
pub mod transport;
mod values;
pub mod writer;

pub use values::{given, Cm, Settings, Value, Values};
