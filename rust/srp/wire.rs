// SPDX-License-Identifier: GPL-2.0

//! The layouts of the information units.
//!
//! C header: `include/scsi/srp.h`

use zerocopy::byteorder::big_endian::{U16, U32, U64};
use zerocopy_derive::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// A login request through the IB CM.
#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct LoginRequest {
    pub(crate) opcode: u8,
    _reserved1: [u8; 7],
    pub(crate) tag: U64,
    pub(crate) iu_len: U32,
    _reserved2: [u8; 4],
    _buffer_formats: U16,
    pub(crate) flags: u8,
    _reserved3: u8,
    pub(crate) immediate_offset: U16,
    _reserved4: [u8; 2],
    pub(crate) port_ids: [[u8; 16]; 2],
}

/// The same, packed into what the RDMA CM leaves of the private data.
#[derive(FromBytes)]
#[repr(C)]
pub(crate) struct RdmaLoginRequest {
    pub(crate) tag: U64,
    _buffer_formats: U16,
    pub(crate) flags: u8,
    pub(crate) opcode: u8,
    pub(crate) iu_len: U32,
    pub(crate) port_ids: [[u8; 16]; 2],
    pub(crate) immediate_offset: U16,
    _reserved: [u8; 6],
}

#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
pub(crate) struct LoginResponse {
    pub(crate) opcode: u8,
    pub(crate) reserved1: [u8; 3],
    pub(crate) credits: U32,
    pub(crate) tag: U64,
    pub(crate) initiator_iu_len: U32,
    pub(crate) target_iu_len: U32,
    pub(crate) buffer_formats: U16,
    pub(crate) flags: u8,
    pub(crate) reserved2: [u8; 25],
}

#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
pub(crate) struct LoginReject {
    pub(crate) opcode: u8,
    pub(crate) reserved1: [u8; 3],
    pub(crate) reason: U32,
    pub(crate) tag: U64,
    pub(crate) reserved2: [u8; 8],
    pub(crate) buffer_formats: U16,
    pub(crate) reserved3: [u8; 6],
}

/// A command up to the end of a 16-byte CDB, or a task-management request.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct RequestHeader {
    _opcode: u8,
    _reserved1: [u8; 4],
    /// Data-out in the high four bits, and data-in in the low.
    pub(crate) buffer_formats: u8,
    pub(crate) out_descriptors: u8,
    pub(crate) in_descriptors: u8,
    pub(crate) tag: U64,
    _reserved2: [u8; 4],
    pub(crate) lun: [u8; 8],
    _reserved3: u8,
    pub(crate) attribute: u8,
    /// Only in task management.
    pub(crate) function: u8,
    pub(crate) additional_cdb_len: u8,
    /// In task management, it starts with the tag of the task to abort.
    pub(crate) cdb: [U64; 2],
}

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct DirectDescriptor {
    pub(crate) address: U64,
    pub(crate) key: U32,
    pub(crate) len: U32,
}

/// Followed by as much of the table as the command carries.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct IndirectDescriptor {
    pub(crate) table: DirectDescriptor,
    pub(crate) len: U32,
}

/// Followed by the response data or the sense data.
#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
pub(crate) struct ResponseHeader {
    pub(crate) opcode: u8,
    pub(crate) reserved1: [u8; 3],
    pub(crate) credits: U32,
    pub(crate) tag: U64,
    pub(crate) reserved2: [u8; 2],
    pub(crate) flags: u8,
    pub(crate) status: u8,
    pub(crate) out_residual: U32,
    pub(crate) in_residual: U32,
    pub(crate) sense_len: U32,
    pub(crate) response_len: U32,
}
