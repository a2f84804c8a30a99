// SPDX-License-Identifier: GPL-2.0

//! Buffers for incoming messages.

use crate::{
    dma::{Flow, Mapped, Memory},
    Device,
};
use kernel::{page::PAGE_SIZE, prelude::*, types::Opaque};
use support::{
    fifo::{self, Item},
    pages::{Lent, PageList},
};

/// # Invariants
///
/// - `start + capacity` is within `mapped`, and the `len` bytes at `start` are initialised.
/// - `payload` describes pages of `mapped`, starting `payload_offset` bytes into the message.
pub(crate) struct Receive {
    request: Opaque<sys::ib_recv_wr>,
    sge: Opaque<sys::ib_sge>,
    payload: PageList,
    mapped: Mapped,
    start: u32,
    capacity: u32,
    payload_offset: u32,
    len: u32,
}

// SAFETY: The request's pointers are followed only during a post, by the buffer's owner.
unsafe impl Send for Receive {}

impl Receive {
    /// Gives the memory to the device, and returns the work request to post.
    ///
    /// The request is valid while `self` stays in place.
    #[inline(always)]
    pub(crate) fn prepare(&mut self, lkey: u32, wr_id: u64) -> *mut sys::ib_recv_wr {
        self.len = 0;
        self.mapped
            .hand_over(self.start + self.capacity, Flow::FromDevice);
        let sge = sys::ib_sge {
            addr: self.mapped.address() + u64::from(self.start),
            length: self.capacity,
            lkey,
        };
        let request = sys::ib_recv_wr {
            next: core::ptr::null_mut(),
            __bindgen_anon_1: sys::ib_recv_wr__bindgen_ty_1 { wr_id },
            sg_list: self.sge.get(),
            num_sge: 1,
        };
        // SAFETY: Both places are ours, and no post is under way.
        unsafe {
            self.sge.get().write(sge);
            self.request.get().write(request);
        }
        self.request.get()
    }

    /// Takes the memory back from the device.
    ///
    /// # Safety
    ///
    /// The device must be done with it, having written the first `len` bytes of the message.
    #[inline(always)]
    pub(crate) unsafe fn complete(&mut self, len: u32) {
        self.len = len.min(self.capacity);
        self.mapped.take_back(self.start + self.len);
    }
}

/// A buffer for one incoming message.
///
/// Posting takes the buffer, and only a completion gives it back.
pub struct RecvBuf(pub(crate) Item<Receive>);

impl RecvBuf {
    /// Allocates room for a message of `capacity` bytes, which must not be 0.
    ///
    /// With a `payload_offset`, the message is placed so that the bytes from that offset on start
    /// a page, and [`Self::payload`] can lend them out.
    pub fn new(device: &Device, capacity: u32, payload_offset: Option<u16>) -> Result<Self> {
        // mlx5 takes a length of 0 to mean 2 GiB.
        if capacity == 0 {
            return Err(EINVAL);
        }
        let offset = payload_offset.map_or(0, u32::from);
        let head = offset.next_multiple_of(PAGE_SIZE as u32);
        let start = head - offset;
        let size = start.checked_add(capacity).ok_or(EINVAL)?;
        let memory = match payload_offset {
            None if size as usize <= PAGE_SIZE => Memory::small(size)?,
            _ => Memory::pages(size)?,
        };
        let mut payload = PageList::default();
        if payload_offset.is_some() {
            let pages = memory.len().checked_sub(head).ok_or(EINVAL)? as usize / PAGE_SIZE;
            payload = PageList::new(pages)?;
            // SAFETY: The pages live as long as the list, and `payload` borrows the whole buffer.
            unsafe { payload.extend(memory.start().add(head as usize), pages) };
        }
        Ok(Self(fifo::item(Receive {
            request: Opaque::uninit(),
            sge: Opaque::uninit(),
            payload,
            mapped: Mapped::new(device, memory, Flow::FromDevice)?,
            start,
            capacity,
            payload_offset: offset,
            len: 0,
        })?))
    }

    #[inline]
    pub(crate) fn is_for(&self, device: &Device) -> bool {
        self.0.mapped.device() == device
    }

    /// The message that was received.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        let this = &*self.0;
        // SAFETY: By the invariants, and a buffer that its user holds is not posted.
        unsafe {
            let start = this.mapped.memory().start().add(this.start as usize);
            core::slice::from_raw_parts(start, this.len as usize)
        }
    }

    /// Lends out `len` bytes from the payload offset on, if that many were received.
    #[inline]
    pub fn payload(&mut self, len: u32) -> Option<Lent<'_>> {
        let received = self.0.len.checked_sub(self.0.payload_offset)?;
        self.0.payload.lend(len).filter(|_| len <= received)
    }
}
