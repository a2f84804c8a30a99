// SPDX-License-Identifier: GPL-2.0

//! The subcommands.

pub mod devices;
pub mod generate;
pub mod load;
pub mod persist;
pub mod plan;
pub mod rule;
pub mod set;
pub mod status;
