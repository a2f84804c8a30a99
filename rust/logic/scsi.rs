// SPDX-License-Identifier: GPL-2.0

//! What a SCSI command is, and its result as a backend hands it to a transport.

mod opcode;

pub use opcode::{number, Layout, Operation, FIXED_CDB_LEN, VARIABLE_LENGTH};

/// How the data that a command moved differs from its buffer's size.
#[derive(Clone, Copy)]
pub enum Residual {
    /// It does not.
    None,
    /// This many bytes fewer.
    Under(u32),
    /// This many bytes did not fit.
    Over(u32),
}

/// A command that has run.
#[derive(Clone, Copy)]
pub struct Done<'a> {
    /// The SCSI status.
    pub status: u8,
    /// The sense data, perhaps empty.
    pub sense: &'a [u8],
    /// The data that was not moved.
    pub residual: Residual,
    /// How many bytes of the buffer go to the initiator. The rest must not.
    pub data_in: u32,
}
