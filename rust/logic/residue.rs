// SPDX-License-Identifier: GPL-2.0

//! Whose data a reused buffer still holds.
//!
//! A disk can report a read as done without filling the buffer. Clearing the buffer before every
//! read would be slow, so it is cleared only of what another owner has left there.

/// What is known about a buffer's contents. The default is a buffer of zeros.
#[derive(Clone, Copy, Debug)]
pub struct Residue {
    owner: Option<u32>,
    /// Apart from `unclaimed`, this many bytes at the start are zeros or the owner's.
    clean: u32,
    /// This many bytes at the start were stored for someone who is not known yet.
    unclaimed: u32,
}

impl Default for Residue {
    fn default() -> Self {
        Self {
            owner: None,
            clean: u32::MAX,
            unclaimed: 0,
        }
    }
}

impl Residue {
    /// Notes that the first `len` bytes get data whose owner is not known yet.
    #[inline]
    pub fn overwrite(&mut self, len: u32) {
        if self.unclaimed > len {
            self.clean = 0;
        }
        self.unclaimed = len;
    }

    /// Gives the buffer to `owner`, for whom the first `stored` bytes are meant.
    ///
    /// The caller must clear the bytes from the returned offset up to `len`, if there are any.
    #[inline]
    pub fn claim(&mut self, owner: u32, stored: u32, len: u32) -> u32 {
        if self.owner.is_some_and(|last| last != owner) || self.unclaimed > stored {
            self.clean = 0;
        }
        let clean = self.clean.max(stored);
        *self = Self {
            owner: Some(owner),
            clean: clean.max(len),
            unclaimed: 0,
        };
        clean
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const SIZE: u32 = 8;

    #[derive(Clone, Copy, Debug)]
    enum Use {
        Read,
        Write,
        /// Its data arrives, and is then refused or aborted.
        FailedWrite,
    }

    fn uses(owners: u32) -> impl Strategy<Value = Vec<(Use, u32, u32)>> {
        let kind = prop_oneof![Just(Use::Read), Just(Use::Write), Just(Use::FailedWrite)];
        prop::collection::vec((kind, 1..=owners, 1..=SIZE), 0..30)
    }

    proptest! {
        #[test]
        fn a_reader_finds_only_zeros_and_its_own_data(uses in uses(3)) {
            let (mut residue, mut bytes) = (Residue::default(), [0; SIZE as usize]);
            for (kind, owner, len) in uses {
                let part = &mut bytes[..len as usize];
                match kind {
                    Use::Read => {
                        let clean = residue.claim(owner, 0, len).min(len);
                        part[clean as usize..].fill(0);
                        prop_assert!(part.iter().all(|&byte| byte == 0 || byte == owner));
                    }
                    Use::Write => {
                        residue.overwrite(len);
                        prop_assert!(residue.claim(owner, len, len) >= len);
                    }
                    Use::FailedWrite => residue.overwrite(len),
                }
                part.fill(if let Use::FailedWrite = kind { u32::MAX } else { owner });
            }
        }

        #[test]
        fn a_single_owner_never_clears(uses in uses(1)) {
            let mut residue = Residue::default();
            for (kind, owner, len) in uses {
                let stored = if let Use::Read = kind { 0 } else { len };
                if stored > 0 {
                    residue.overwrite(stored);
                }
                prop_assert!(residue.claim(owner, stored, len) >= len);
            }
        }
    }
}
