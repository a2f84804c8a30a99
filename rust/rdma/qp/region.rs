// SPDX-License-Identifier: GPL-2.0

//! Scratch memory that a peer may READ and WRITE.

use super::transfer::Remote;
use crate::{
    dma::{DmaDirection, Mapped, Memory},
    Pd,
};
use kernel::{error::from_err_ptr, page::PAGE_SIZE, prelude::*};

/// # Invariants
///
/// We own `mr`, which maps only memory that its domain keeps. The CPU never touches that memory.
pub(super) struct Region {
    mr: *mut sys::ib_mr,
}

impl Region {
    /// An MR for `len` zeroed bytes, and how a peer reaches them once it is registered.
    ///
    /// # Safety
    ///
    /// `pd` must outlive the result.
    pub(super) unsafe fn new(pd: &Pd, len: u32) -> Result<(Self, Remote)> {
        let memory = Memory::pages(pd.device(), len)?.zeroed();
        let size = memory.len();
        let mut memory = Mapped::new(pd.device(), memory, DmaDirection::Both)?;
        memory.hand_over(size, DmaDirection::Both);
        let start = memory.address();
        pd.keep_exposed(memory)?;
        let pages = size / PAGE_SIZE as u32;
        // SAFETY: `pd` is alive, and the caller keeps it until the MR is dropped.
        let mr = unsafe { sys::ib_alloc_mr(pd.as_raw(), sys::IB_MR_TYPE_MEM_REG, pages) };
        // INVARIANT: The MR is new, and will map only what `keep_exposed` has taken.
        let this = Self {
            mr: from_err_ptr(mr)?,
        };
        // SAFETY: The MR is ours, and the range is mapped for its device.
        if !unsafe { sys::ib_map_mr_range(mr, start, size) } {
            return Err(EMSGSIZE);
        }
        // SAFETY: `this` owns `mr`.
        let (key, address) = unsafe { ((*mr).rkey, (*mr).iova) };
        Ok((this, Remote { address, key, len }))
    }

    pub(super) fn registration(&self) -> sys::ib_reg_wr {
        let access =
            sys::IB_ACCESS_LOCAL_WRITE | sys::IB_ACCESS_REMOTE_READ | sys::IB_ACCESS_REMOTE_WRITE;
        let mut request = sys::ib_reg_wr {
            mr: self.mr,
            // SAFETY: By the type invariant, `self` owns `mr`.
            key: unsafe { (*self.mr).rkey },
            access: access as c_int,
            ..Default::default()
        };
        request.wr.opcode = sys::IB_WR_REG_MR;
        request
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: The MR is ours. It was never posted, or else its QP is gone.
        unsafe { sys::ib_dereg_mr_user(self.mr, core::ptr::null_mut()) };
    }
}
