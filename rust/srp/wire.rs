// SPDX-License-Identifier: GPL-2.0

//! Checked access to the big-endian fields of an information unit.

/// The `N` bytes at `offset`, if there are that many.
#[inline]
pub(crate) fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

#[inline]
pub(crate) fn be32(bytes: &[u8], offset: usize) -> Option<u32> {
    field(bytes, offset).map(u32::from_be_bytes)
}

#[inline]
pub(crate) fn be64(bytes: &[u8], offset: usize) -> Option<u64> {
    field(bytes, offset).map(u64::from_be_bytes)
}
