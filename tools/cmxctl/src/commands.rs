// SPDX-License-Identifier: GPL-2.0

//! The subcommands.

pub mod devices;
pub mod generate;
pub mod load;
pub mod plan;
pub mod restore;
pub mod rule;
pub mod save;
pub mod set;
pub mod srpt;
pub mod status;
