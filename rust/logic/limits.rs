// SPDX-License-Identifier: GPL-2.0

//! Limits and defaults of the settings, as constants.

use crate::settings::Setting;
use core::ops::RangeInclusive;

/// The most rules that `rdma_cmx` holds.
pub const MAX_RULES: usize = 1024;

/// The range of `disconnect_rate`.
pub const DISCONNECT_RATE: &RangeInclusive<u32> = &Setting::DisconnectRate.row().range;
/// The range of `disconnect_timeout_ms`.
pub const DISCONNECT_TIMEOUT_MS: &RangeInclusive<u32> = &Setting::DisconnectTimeout.row().range;
/// The default of `disconnect_rate`.
pub const DEFAULT_DISCONNECT_RATE: u32 = Setting::DisconnectRate.initial();
/// The default of `disconnect_timeout_ms`.
pub const DEFAULT_DISCONNECT_TIMEOUT_MS: u32 = Setting::DisconnectTimeout.initial();
