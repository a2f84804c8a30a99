// SPDX-License-Identifier: GPL-2.0

//! The settings of a connected queue pair, and what they mean in time.

use crate::parse::{self, NumberError};
use core::{fmt, ops::RangeInclusive};

/// The ACK timeout that the RDMA CM gives on RoCE unless the program sets its own.
const ROCE_ACK_TIMEOUT: u8 = 17;

/// The largest retry count on the wire, which most programs ask for.
const MAX_RETRIES: u8 = 7;

/// One setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Knob {
    /// The wait for an acknowledgement: 4.096 µs × 2^code.
    AckTimeout,
    /// Resends of an unacknowledged packet.
    RetryCount,
    /// Resends to a peer that has no receive buffer.
    RnrRetry,
    /// The code of the pause that we ask of a peer when we have no receive buffer.
    MinRnrTimer,
    /// The type-of-service byte.
    Tos,
}

impl Knob {
    /// Every setting.
    pub const ALL: [Self; 5] = [
        Self::AckTimeout,
        Self::RetryCount,
        Self::RnrRetry,
        Self::MinRnrTimer,
        Self::Tos,
    ];

    /// The name of its file.
    pub const fn name(self) -> &'static str {
        match self {
            Self::AckTimeout => "ack_timeout",
            Self::RetryCount => "retry_count",
            Self::RnrRetry => "rnr_retry",
            Self::MinRnrTimer => "min_rnr_timer",
            Self::Tos => "tos",
        }
    }

    /// The values that it takes.
    pub const fn range(self) -> RangeInclusive<u8> {
        match self {
            Self::AckTimeout => 1..=31,
            Self::RetryCount | Self::RnrRetry => 0..=MAX_RETRIES - 1,
            Self::MinRnrTimer => 0..=31,
            Self::Tos => 0..=u8::MAX,
        }
    }

    /// Parses a value.
    pub fn parse(self, text: &[u8]) -> Result<u8, KnobError> {
        let never = match (self, parse::narrow(text, 0..=u8::MAX)) {
            (Self::AckTimeout, Ok(0)) => Some("0 would never time out"),
            (Self::RetryCount, Ok(MAX_RETRIES)) => Some("7 would never give up on soft-RoCE"),
            (Self::RnrRetry, Ok(MAX_RETRIES)) => Some("7 would never give up"),
            _ => None,
        };
        parse::narrow(text, self.range()).map_err(|number| KnobError { number, never })
    }
}

/// Why [`Knob::parse`] refused a text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KnobError {
    /// What is wrong with the number.
    pub number: NumberError,
    never: Option<&'static str>,
}

impl fmt::Display for KnobError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (min, max) = (self.number.range.start(), self.number.range.end());
        match self.never {
            Some(why) => write!(f, "{why}; expected {min}..{max}"),
            None => self.number.fmt(f),
        }
    }
}

impl core::error::Error for KnobError {}

/// A value for each [`Knob`] that is set. The others stay as the program chose them.
///
/// ```
/// use logic::transport::{Knob, Transport};
///
/// let mut transport = Transport::UNSET;
/// transport.set(Knob::AckTimeout, Some(14));
/// transport.set(Knob::RetryCount, Some(2));
/// assert_eq!((transport.ack_timeout_us(), transport.dead_link_ms()), (67_109, 202));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transport([Option<u8>; Knob::ALL.len()]);

impl Transport {
    /// Leaves everything to the program.
    pub const UNSET: Self = Self([None; Knob::ALL.len()]);

    /// The value of `knob`, if it is set.
    pub const fn get(&self, knob: Knob) -> Option<u8> {
        self.0[knob as usize]
    }

    /// Sets or clears `knob`. A value outside its range clears it.
    pub fn set(&mut self, knob: Knob, value: Option<u8>) {
        self.0[knob as usize] = value.filter(|value| knob.range().contains(value));
    }

    /// Takes what is not set here from `other`.
    pub fn or(self, other: Self) -> Self {
        Self(Knob::ALL.map(|knob| self.get(knob).or(other.get(knob))))
    }

    fn ack_timeout_ns(&self) -> u64 {
        4096 << self.get(Knob::AckTimeout).unwrap_or(ROCE_ACK_TIMEOUT)
    }

    /// The wait for an acknowledgement. Unset, it is taken to be the RDMA CM's own on RoCE.
    pub fn ack_timeout_us(&self) -> u64 {
        self.ack_timeout_ns().div_ceil(1000)
    }

    /// How long a send over a dead link takes to fail. An unset retry count is taken to be 7.
    pub fn dead_link_ms(&self) -> u64 {
        let tries = self.get(Knob::RetryCount).unwrap_or(MAX_RETRIES) + 1;
        (u64::from(tries) * self.ack_timeout_ns()).div_ceil(1_000_000)
    }

    /// The pause that we ask of a peer. Unset, it is taken to be the CM's own, code 0.
    pub fn min_rnr_timer_us(&self) -> u64 {
        // From 2 on, each two codes double the pause. Code 0 stands for 32.
        match self.get(Knob::MinRnrTimer).unwrap_or(0) {
            0 => 10 << 16,
            1 => 10,
            code if code % 2 == 0 => 10 << (code / 2),
            code => 15 << (code / 2),
        }
    }
}
