// SPDX-License-Identifier: GPL-2.0

//! The sole right to a fabric's name.
//!
//! LIO takes a name twice, and then unregisters whichever fabric it finds first. So a driver may
//! use only a name whose other user is known here, and can be kept out.

use kernel::{
    prelude::*,
    sync::atomic::{AtomicFlag, Full},
};
use support::exclusion::Exclusion;

static CLAIMED: AtomicFlag = AtomicFlag::new(false);

/// A fabric's name, which no other fabric has while this exists.
pub struct Claim {
    pub(crate) name: &'static CStr,
    _exclusion: Exclusion,
}

impl Claim {
    /// Claims `srpt`, or fails with `EBUSY` if `ib_srpt` is loaded.
    ///
    /// `refused` is called whenever `ib_srpt` is kept from loading.
    pub fn srpt(module: &'static ThisModule, refused: fn()) -> Result<Self> {
        let exclusion = Exclusion::new(module, c"ib_srpt", refused)?;
        if CLAIMED.xchg(true, Full) {
            return Err(EEXIST);
        }
        Ok(Self {
            name: c"srpt",
            _exclusion: exclusion,
        })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        CLAIMED.xchg(false, Full);
    }
}
