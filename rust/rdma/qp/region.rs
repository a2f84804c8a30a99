// SPDX-License-Identifier: GPL-2.0

//! Scratch memory that a peer may READ and WRITE.

use super::{Qp, Remote};
use crate::dma::{Flow, Mapped, Memory};
use kernel::{
    error::{from_err_ptr, to_result},
    page::PAGE_SIZE,
    prelude::*,
};
use logic::sizing::Direction;

/// # Invariants
///
/// We own `mr`, which maps only memory that its domain keeps. The CPU never touches that memory.
pub(super) struct Region {
    mr: *mut sys::ib_mr,
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: The MR is ours. It was never posted, or else its queue pair is gone.
        unsafe { sys::ib_dereg_mr_user(self.mr, core::ptr::null_mut()) };
    }
}

impl Qp {
    pub(crate) fn expose(&mut self, len: u32) -> Result<Remote> {
        if self.sends.region.is_some() {
            return Err(EEXIST);
        }
        // The second slot is for a signalled request, which is what frees the first.
        if !self.sends.has_room() || self.sends.free < 2 {
            return Err(ENOSPC);
        }
        let memory = Memory::pages(len)?.zeroed();
        let size = memory.len();
        let mut memory = Mapped::new(self.pd.device(), memory, Flow::Both)?;
        memory.hand_over(size, Flow::Both);
        let start = memory.address();
        self.pd.keep_exposed(memory)?;
        let pages = size / PAGE_SIZE as u32;
        // SAFETY: The domain is alive, and outlives the send queue that gets the region.
        let mr = unsafe { sys::ib_alloc_mr(self.pd.as_raw(), sys::IB_MR_TYPE_MEM_REG, pages) };
        let region = Region {
            mr: from_err_ptr(mr)?,
        };
        // SAFETY: The MR is ours, and the range is mapped for its device.
        if !unsafe { sys::ib_map_mr_range(mr, start, size) } {
            return Err(EMSGSIZE);
        }
        // SAFETY: The MR is ours.
        let (key, address) = unsafe { ((*mr).rkey, (*mr).iova) };
        let access =
            sys::IB_ACCESS_LOCAL_WRITE | sys::IB_ACCESS_REMOTE_READ | sys::IB_ACCESS_REMOTE_WRITE;
        let mut request = sys::ib_reg_wr {
            mr,
            key,
            access: access as c_int,
            ..Default::default()
        };
        request.wr.opcode = sys::IB_WR_REG_MR;

        let sends = &mut self.sends;
        sends.flush();
        sends.region = Some(region);
        sends.free -= 1;
        let lane = sends.lane(Direction::Write);
        lane.issued = lane.issued.wrapping_add(1);
        // SAFETY: The request has its slot, and the region stays until the queue pair is gone.
        to_result(unsafe { sys::ib_post_send(sends.qp, &request.wr) })
            .inspect_err(|&error| sends.refused(error))?;
        Ok(Remote { address, key, len })
    }
}
