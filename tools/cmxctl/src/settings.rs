// SPDX-License-Identifier: GPL-2.0

//! The settings of a host, as the kernel, the settings file and the command line all spell them.

pub mod field;
pub mod file;
pub mod give_up;
pub mod policy;
pub mod transport;
mod values;

pub use values::{given, Cm, Settings, Value, Values, MAX_RULES};
