// SPDX-License-Identifier: GPL-2.0

//! The ranges and defaults of the modules' plain numbers, which `cmxctl` checks a file against.
//!
//! Each is named after its knob or parameter, whose ABI entry says what it means.

#![expect(missing_docs)]

use core::ops::RangeInclusive;

/// The most rules that `rdma_cmx` holds.
pub const MAX_RULES: usize = 1024;

pub const BACKLOG: RangeInclusive<u32> = 1..=65535;
pub const DISCONNECT_RATE: RangeInclusive<u32> = 0..=1_000_000;
pub const DISCONNECT_TIMEOUT_MS: RangeInclusive<u32> = 1..=3_600_000;

pub const DEFAULT_BACKLOG: u32 = 1024;
pub const DEFAULT_DISCONNECT_RATE: u32 = 1000;
pub const DEFAULT_DISCONNECT_TIMEOUT_MS: u32 = 10_000;

pub const MAX_REQUEST_SIZE: RangeInclusive<u32> = 996..=i32::MAX as u32;
pub const SRQ_SIZE: RangeInclusive<u32> = 4..=65535;
pub const MAX_CHANNELS: RangeInclusive<u32> = 1..=1 << 20;
pub const DEAD_PEER_TIMEOUT_S: RangeInclusive<u32> = 4..=86400;

pub const DEFAULT_MAX_REQUEST_SIZE: u32 = 8276;
pub const DEFAULT_SRQ_SIZE: u32 = 4095;
pub const DEFAULT_DEAD_PEER_TIMEOUT_S: u32 = 90;
