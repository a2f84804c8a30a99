// SPDX-License-Identifier: GPL-2.0

//! The one table of SCSI opcodes: what a command does, and where its CDB names the blocks.

use Layout::*;
use Operation::*;

/// The longest CDB whose length follows from its opcode.
pub const FIXED_CDB_LEN: usize = 16;

/// The opcode of the CDBs that state their own length.
pub const VARIABLE_LENGTH: u8 = 0x7f;

/// What a command does to its logical unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Reports or sets the unit's state, and needs none of its blocks.
    Control,
    /// PERSISTENT RESERVE OUT with PREEMPT AND ABORT, which needs none either.
    PreemptAndAbort,
    /// READ.
    Read(Layout),
    /// WRITE, and the commands that write the blocks of their buffer in some other way.
    Write(Layout),
    /// WRITE SAME.
    WriteSame(Layout),
    /// COMPARE AND WRITE.
    CompareAndWrite,
    /// UNMAP, whose parameter list names the blocks.
    Unmap,
    /// EXTENDED COPY, whose parameter list names the blocks and their logical unit.
    Copy,
    /// SYNCHRONIZE CACHE.
    Flush,
    /// Can change any block, even with no outgoing data. LIO only passes these through.
    Reformat,
    /// Anything else.
    Other,
}

/// Where a CDB has its LBA and its number of blocks, by the CDB's length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// 6 bytes.
    Six,
    /// 10 bytes.
    Ten,
    /// 12 bytes.
    Twelve,
    /// 16 bytes.
    Sixteen,
    /// 16 bytes, with the 16-bit count of WRITE STREAM and WRITE ATOMIC.
    SixteenShort,
    /// 32 bytes.
    ThirtyTwo,
}

impl Operation {
    /// Classifies a CDB by its first bytes.
    #[inline(always)]
    pub fn of(cdb: &[u8; FIXED_CDB_LEN]) -> Self {
        let service_action = cdb[1] & 0x1f;
        match cdb[0] {
            0x08 => Read(Six),
            0x28 => Read(Ten),
            0xa8 => Read(Twelve),
            0x88 => Read(Sixteen),
            0x0a => Write(Six),
            // WRITE, WRITE AND VERIFY, XDWRITE, XPWRITE and XDWRITEREAD.
            0x2a | 0x2e | 0x50 | 0x51 | 0x53 => Write(Ten),
            0xaa | 0xae => Write(Twelve),
            // WRITE, ORWRITE and WRITE AND VERIFY.
            0x8a | 0x8b | 0x8e => Write(Sixteen),
            0x9a | 0x9c => Write(SixteenShort),
            0x41 => WriteSame(Ten),
            0x93 => WriteSame(Sixteen),
            0x89 => CompareAndWrite,
            0x42 => Unmap,
            0x83 => Copy,
            0x35 | 0x91 => Flush,
            VARIABLE_LENGTH => match u16::from_be_bytes([cdb[8], cdb[9]]) {
                0x0009 => Read(ThirtyTwo),
                // XDREAD and VERIFY.
                0x0003 | 0x000a => Other,
                // XDWRITE, XPWRITE, XDWRITEREAD, WRITE, WRITE AND VERIFY, ORWRITE, WRITE ATOMIC
                // and WRITE STREAM.
                0x0004 | 0x0006 | 0x0007 | 0x000b | 0x000c | 0x000e..=0x0010 => Write(ThirtyTwo),
                0x000d => WriteSame(ThirtyTwo),
                _ => Reformat,
            },
            // FORMAT UNIT, REASSIGN BLOCKS, FORMAT WITH PRESET, WRITE LONG, SANITIZE, ZBC OUT and
            // SERVICE ACTION OUT(16).
            0x04 | 0x07 | 0x38 | 0x3f | 0x48 | 0x94 | 0x9f => Reformat,
            // WRITE FILEMARKS and ERASE, of tapes and optical disks.
            0x10 | 0x80 | 0x19 | 0x2c | 0xac => Reformat,
            // ATA PASS-THROUGH can carry the ATA form of any of those.
            0x85 if is_ata_query(cdb[14]) => Other,
            0xa1 if is_ata_query(cdb[9]) => Other,
            0x85 | 0xa1 => Reformat,
            // SERVICE ACTION IN(16) also removes and restores storage elements.
            0x9e if matches!(service_action, 0x18..=0x1a) => Reformat,
            0x5f if service_action == 0x05 => PreemptAndAbort,
            // TEST UNIT READY, REQUEST SENSE, INQUIRY, READ CAPACITY and REPORT LUNS.
            0x00 | 0x03 | 0x12 | 0x25 | 0x9e | 0xa0 => Control,
            // MODE SELECT, MODE SENSE, LOG SENSE and RECEIVE COPY RESULTS.
            0x15 | 0x55 | 0x1a | 0x5a | 0x4d | 0x84 => Control,
            // RESERVE, RELEASE, and PERSISTENT RESERVE IN and OUT.
            0x16 | 0x56 | 0x17 | 0x57 | 0x5e | 0x5f => Control,
            // MAINTENANCE IN and OUT, which report and set ALUA states.
            0xa3 | 0xa4 => Control,
            _ => Other,
        }
    }

    /// Whether the command needs no block of the disk.
    #[inline]
    pub fn is_control(self) -> bool {
        matches!(self, Control | PreemptAndAbort)
    }

    /// The first LBA and the number of blocks, if the CDB names them.
    #[inline(always)]
    pub fn blocks(self, cdb: &[u8]) -> Option<(u64, u64)> {
        match self {
            Read(layout) | Write(layout) => layout.blocks(cdb),
            // No blocks means all up to the last.
            WriteSame(layout) => match layout.blocks(cdb)? {
                (lba, 0) => Some((lba, u64::MAX)),
                blocks => Some(blocks),
            },
            CompareAndWrite => Some((number::<8>(cdb, 2)?, number::<1>(cdb, 13)?)),
            _ => None,
        }
    }
}

/// READ LOG, SMART, CHECK POWER MODE or IDENTIFY, with which a disk is monitored.
#[inline]
fn is_ata_query(command: u8) -> bool {
    matches!(command, 0x2f | 0x47 | 0xb0 | 0xe5 | 0xa1 | 0xec)
}

impl Layout {
    #[inline(always)]
    fn blocks(self, cdb: &[u8]) -> Option<(u64, u64)> {
        Some(match self {
            // No blocks means 256.
            Six => (
                number::<3>(cdb, 1)? & 0x1f_ffff,
                (number::<1>(cdb, 4)? + 255) % 256 + 1,
            ),
            Ten => (number::<4>(cdb, 2)?, number::<2>(cdb, 7)?),
            Twelve => (number::<4>(cdb, 2)?, number::<4>(cdb, 6)?),
            Sixteen => (number::<8>(cdb, 2)?, number::<4>(cdb, 10)?),
            SixteenShort => (number::<8>(cdb, 2)?, number::<2>(cdb, 12)?),
            ThirtyTwo => (number::<8>(cdb, 12)?, number::<4>(cdb, 28)?),
        })
    }
}

/// The big-endian field of `N` bytes at `offset` of a CDB or a parameter list.
#[inline]
pub fn number<const N: usize>(bytes: &[u8], offset: usize) -> Option<u64> {
    let mut wide = [0; 8];
    wide[8 - N..].copy_from_slice(bytes.get(offset..)?.first_chunk::<N>()?);
    Some(u64::from_be_bytes(wide))
}
