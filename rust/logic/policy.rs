// SPDX-License-Identifier: GPL-2.0

//! Everything that the operator can choose for a connection.

use crate::{
    backoff::Pacing,
    timers::Timers,
    transport::{Knob, Transport},
};

/// The settings of the host, or those that result for one connection.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    /// The CM's timers.
    pub timers: Timers,
    /// The queue pair's settings.
    pub transport: Transport,
    /// Who times the CM's resends.
    pub pacing: Pacing,
}

/// The flag of [`Pacing::Auto`]. The bits below it say which [`Knob`]s are set.
const AUTO: u8 = 0x80;

impl Policy {
    /// Changes nothing.
    pub const KERNEL: Self = Self {
        timers: Timers::KERNEL,
        transport: Transport::UNSET,
        pacing: Pacing::Off,
    };

    /// Packs it into one word, which a hook can read without a lock.
    pub const fn to_bits(self) -> u64 {
        let mut bytes = [0; 8];
        bytes[5] = self.timers.timeout.get();
        bytes[6] = self.timers.retries.get();
        if matches!(self.pacing, Pacing::Auto) {
            bytes[7] = AUTO;
        }
        let mut index = 0;
        while index < Knob::ALL.len() {
            if let Some(value) = self.transport.get(Knob::ALL[index]) {
                bytes[index] = value;
                bytes[7] |= 1 << index;
            }
            index += 1;
        }
        u64::from_le_bytes(bytes)
    }

    /// Unpacks what [`Self::to_bits`] made.
    pub fn from_bits(bits: u64) -> Self {
        let [values @ .., timeout, retries, flags] = bits.to_le_bytes();
        let mut transport = Transport::UNSET;
        for (index, (knob, value)) in Knob::ALL.into_iter().zip(values).enumerate() {
            transport.set(knob, (flags & (1 << index) != 0).then_some(value));
        }
        Self {
            timers: Timers::new(timeout, retries).unwrap_or_default(),
            transport,
            pacing: match flags & AUTO {
                0 => Pacing::Off,
                _ => Pacing::Auto,
            },
        }
    }
}
