// SPDX-License-Identifier: GPL-2.0

//! Decisions that need no kernel, shared by the modules and `cmxctl`.

// Kbuild adds `no_std` by itself.
#![cfg_attr(not(any(test, CONFIG_RUST)), no_std)]
#![forbid(unsafe_code)]

pub mod backoff;
pub mod parse;
pub mod policy;
pub mod record;
pub mod rules;
pub mod settings;
#[cfg(not(CONFIG_RUST))]
pub mod storm;
pub mod timers;
pub mod transport;

pub mod credits;
pub mod depth;
pub mod keepalive;
pub mod kstrto;
pub mod ledger;
pub mod limits;
pub mod listen;
pub mod pace;
pub mod residue;
pub mod scsi;
pub mod sizing;
