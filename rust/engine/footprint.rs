// SPDX-License-Identifier: GPL-2.0

//! Which blocks a SCSI command can change.

/// A backstore's NAA IEEE Registered Extended designator, as in its VPD page 0x83.
pub type Designator = [u8; 16];

/// The blocks from `start` up to, but without, `end`. There is at least one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub(crate) start: u64,
    pub(crate) end: u64,
}

impl Extent {
    pub(crate) const ALL: Self = Self {
        start: 0,
        end: u64::MAX,
    };

    #[inline]
    pub(crate) fn new(start: u64, blocks: u64) -> Option<Self> {
        let end = start.saturating_add(blocks);
        (start < end).then_some(Self { start, end })
    }

    #[inline]
    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    fn hull(self, other: Self) -> Self {
        Self {
            start: self.start.min(other.start),
            end: self.end.max(other.end),
        }
    }
}

/// What the CDB of a command without incoming data says about the blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Footprint {
    Nothing,
    Blocks(Extent),
    /// The data names them: see [`unmapped`].
    Unmap,
    /// The data names them, and their backstore: see [`copied`].
    Copy,
}

/// The big-endian number of `N` bytes at `offset`.
#[inline]
fn number<const N: usize>(bytes: &[u8], offset: usize) -> Option<u64> {
    let mut wide = [0; 8];
    wide[8 - N..].copy_from_slice(bytes.get(offset..)?.first_chunk::<N>()?);
    Some(u64::from_be_bytes(wide))
}

impl Footprint {
    #[inline]
    pub(crate) fn of(cdb: &[u8]) -> Self {
        Self::parse(cdb).unwrap_or(Self::Nothing)
    }

    #[inline(always)]
    fn parse(cdb: &[u8]) -> Option<Self> {
        // To WRITE SAME, no blocks means all up to the last.
        let same = |blocks| if blocks == 0 { u64::MAX } else { blocks };
        // LIO goes by the direction of the data, so even a READ can write.
        let (start, blocks) = match *cdb.first()? {
            // WRITE(6), to which no blocks means 256.
            0x08 | 0x0a => (
                number::<3>(cdb, 1)? & 0x1f_ffff,
                (number::<1>(cdb, 4)? + 255) % 256 + 1,
            ),
            // WRITE, WRITE AND VERIFY and XDWRITEREAD(10).
            0x28 | 0x2a | 0x2e | 0x53 => (number::<4>(cdb, 2)?, number::<2>(cdb, 7)?),
            // WRITE and WRITE AND VERIFY(12).
            0xa8 | 0xaa | 0xae => (number::<4>(cdb, 2)?, number::<4>(cdb, 6)?),
            // WRITE, ORWRITE and WRITE AND VERIFY(16).
            0x88 | 0x8a | 0x8b | 0x8e => (number::<8>(cdb, 2)?, number::<4>(cdb, 10)?),
            // WRITE STREAM and WRITE ATOMIC(16).
            0x9a | 0x9c => (number::<8>(cdb, 2)?, number::<2>(cdb, 12)?),
            // COMPARE AND WRITE.
            0x89 => (number::<8>(cdb, 2)?, number::<1>(cdb, 13)?),
            // WRITE SAME(10) and (16).
            0x41 => (number::<4>(cdb, 2)?, same(number::<2>(cdb, 7)?)),
            0x93 => (number::<8>(cdb, 2)?, same(number::<4>(cdb, 10)?)),
            // The 32-byte forms of all these.
            0x7f => (number::<8>(cdb, 12)?, same(number::<4>(cdb, 28)?)),
            // FORMAT UNIT, SANITIZE, WRITE LONG and WRITE SCATTERED, which LIO only passes through.
            0x04 | 0x48 | 0x3f | 0x9f => return Some(Self::Blocks(Extent::ALL)),
            0x42 => return Some(Self::Unmap),
            0x83 => return Some(Self::Copy),
            _ => return None,
        };
        Extent::new(start, blocks).map(Self::Blocks)
    }
}

/// The least extent that covers the descriptors of an UNMAP's parameter list.
pub(crate) fn unmapped(list: &[u8]) -> Option<Extent> {
    let descriptors = list.get(8..)?.chunks_exact(16);
    descriptors
        .take(number::<2>(list, 2)? as usize / 16)
        .filter_map(|entry| Extent::new(number::<8>(entry, 0)?, number::<4>(entry, 8)?))
        .reduce(Extent::hull)
}

/// Where an EXTENDED COPY writes, if it has the only form that LIO carries out: one block-to-block
/// segment between identification descriptors.
pub(crate) fn copied(list: &[u8]) -> Option<(Designator, Extent)> {
    let (devices, segment) = list
        .get(16..)?
        .split_at_checked(number::<2>(list, 2)? as usize)?;
    let device = devices
        .chunks_exact(32)
        .nth(number::<2>(segment, 6)? as usize)?;
    if number::<4>(list, 8)? != 28 || segment.first() != Some(&0x02) || device[0] != 0xe4 {
        return None;
    }
    let extent = Extent::new(number::<8>(segment, 20)?, number::<2>(segment, 10)?)?;
    Some((*device[8..].first_chunk()?, extent))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn hex(text: &str) -> Vec<u8> {
        let digits = text.replace('.', "");
        let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
        (0..digits.len()).step_by(2).map(byte).collect()
    }

    #[test]
    fn each_kind_of_write_names_its_blocks() {
        let long = "7f00000000000018.000d.0000.0000000000000105.0000000000000000.00000007";
        for (cdb, blocks) in [
            ("0a.e00105.07.00", 7),
            ("0a.000105.00.00", 256),
            ("2a00.00000105.1f.0007.00", 7),
            ("2800.00000105.1f.0007.00", 7),
            ("aa00.00000105.00010007.1f00", 0x1_0007),
            ("8a00.0000000000000105.00010007.1f00", 0x1_0007),
            ("9c00.0000000000000105.0001.0007.1f00", 7),
            ("8900.0000000000000105.000000.01.1f00", 1),
            ("4100.00000105.1f.0007.00", 7),
            ("9308.0000000000000105.00000000.0000", u64::MAX),
            (long, 7),
        ] {
            let extent = Extent::new(0x105, blocks).unwrap();
            assert_eq!(Footprint::of(&hex(cdb)), Footprint::Blocks(extent), "{cdb}");
        }
        for cdb in ["2a00.00000105.00.0000.00", "1510.00000c00", "7f"] {
            assert_eq!(Footprint::of(&hex(cdb)), Footprint::Nothing, "{cdb}");
        }
    }

    #[test]
    fn an_unmap_covers_its_descriptors() {
        let list = hex(concat!(
            "0046.0030.00000000",
            "0000000000000040.00000008.00000000",
            "0000000000000001.00000000.00000000",
            "0000000000000010.00000002.00000000",
            "0000000000000900.00000002.00000000",
        ));
        assert_eq!(unmapped(&list), Extent::new(0x10, 0x38));
        assert_eq!(unmapped(&list[..39]), Extent::new(0x40, 8));
    }

    #[test]
    fn a_copy_writes_to_its_destination() {
        let device = |byte: &str| format!("e4000000.01030010.{}.0000000000000200", byte.repeat(16));
        let list = hex(&format!(
            "0000.0040.00000000.0000001c.00000000{}{}\
             0200.0018.0000.0001.0000.0008.0000000000000020.0000000000000300",
            device("61"),
            device("62"),
        ));
        let extent = Extent::new(0x300, 8).unwrap();
        assert_eq!(copied(&list), Some(([0x62; 16], extent)));
        assert_eq!(copied(&list[..list.len() - 1]), None);
    }

    proptest! {
        #[test]
        fn any_bytes_are_taken_calmly(
            bytes in prop::collection::vec(prop_oneof![3 => Just(0u8), 1 => any::<u8>()], 0..120),
        ) {
            let in_cdb = match Footprint::of(&bytes) {
                Footprint::Blocks(extent) => Some(extent),
                _ => None,
            };
            let found = [in_cdb, unmapped(&bytes), copied(&bytes).map(|copy| copy.1)];
            prop_assert!(found.iter().flatten().all(|extent| extent.overlaps(Extent::ALL)));
        }
    }
}
