// SPDX-License-Identifier: GPL-2.0

//! A part of a transfer that is mapped, and perhaps registered, only while it is under way.

use crate::{
    bounce::Bounced,
    dma::{map_single, DmaDirection},
    Device, Port,
};
use core::ptr;
use kernel::{error::to_result, prelude::*, types::Opaque};
use support::fifo::{self, Item};

/// A mapping for one plain work request.
///
/// # Invariants
///
/// `address` maps `len` bytes for `device`, as `direction` says.
struct Plain {
    address: u64,
    len: usize,
    direction: DmaDirection,
    device: Device,
}

impl Drop for Plain {
    fn drop(&mut self) {
        let (device, direction) = (self.device.as_raw(), self.direction.as_raw());
        // SAFETY: This undoes the mapping with the arguments that made it.
        unsafe { sys::ib_dma_unmap_single(device, self.address, self.len, direction) };
    }
}

/// A mapping of `rdma_rw`, with one of the QP's MRs.
///
/// # Invariants
///
/// Unless `requests` is 0, `context` is initialised for `qp` with all of `list`.
struct Registered {
    context: KBox<Opaque<sys::rdma_rw_ctx>>,
    list: KVec<sys::scatterlist>,
    qp: *mut sys::ib_qp,
    port: u32,
    direction: DmaDirection,
    requests: u32,
}

impl Registered {
    /// Its work requests, of which the last is signalled with `id`. To be called once.
    fn link(&mut self, id: u64) -> *mut sys::ib_send_wr {
        // SAFETY: The context is initialised, and holds the chain. We poll the queue ourselves, so
        // the last request carries an id where `rdma_rw` puts a pointer.
        unsafe {
            let (cqe, more) = (ptr::null_mut(), ptr::null_mut());
            let first = sys::rdma_rw_ctx_wrs(self.context.get(), self.qp, self.port, cqe, more);
            let mut last = first;
            while !(*last).next.is_null() {
                last = (*last).next;
            }
            (*last).__bindgen_anon_1.wr_id = id;
            first
        }
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        if self.requests > 0 {
            let (list, count) = (self.list.as_mut_ptr(), self.list.len() as u32);
            let (context, direction) = (self.context.get(), self.direction.as_raw());
            // SAFETY: The arguments are those of the initialisation, and the QP is alive.
            // The requests have completed, or else the QP is in error and has been given
            // a second to flush them. The MR must go back before it can be destroyed.
            unsafe {
                sys::rdma_rw_ctx_destroy(context, self.qp, self.port, list, count, direction)
            };
        }
    }
}

enum Mapping {
    Plain(Plain),
    Registered(Registered),
}

/// How to post a [`Piece`].
pub(super) enum Work {
    /// As one request, whose only SGE has this address.
    Plain(u64),
    /// As the chain of this many requests that [`Piece::link`] gives.
    Registered(u32),
}

pub(super) struct Piece {
    mapping: Mapping,
    _bounced: Option<Bounced>,
    /// The sequence number of the work request whose completion frees it.
    pub(super) sequence: u32,
}

impl Piece {
    fn new(mapping: Mapping, device: &Device, len: u32) -> Result<Item<Self>> {
        fifo::item(Self {
            mapping,
            _bounced: Bounced::piece(device, len),
            sequence: 0,
        })
    }

    /// Maps the `len` bytes at `start`.
    ///
    /// # Safety
    ///
    /// They must be memory in the direct map that outlives the piece.
    pub(super) unsafe fn map(
        device: &Device,
        (start, len): (*mut u8, u32),
        direction: DmaDirection,
    ) -> Result<Item<Self>> {
        // SAFETY: The caller keeps the `len` bytes at `start` until the piece is dropped, which
        // unmaps them.
        let address = unsafe { map_single(device, start, len as usize, direction) }?;
        // INVARIANT: `map_single` has just made `address` with these arguments.
        let plain = Plain {
            address,
            len: len as usize,
            direction,
            device: device.clone(),
        };
        Self::new(Mapping::Plain(plain), device, len)
    }

    /// Maps and registers `parts`, for a transfer to or from the peer's address and key.
    ///
    /// # Safety
    ///
    /// There must be a part, and each must be as for [`Self::map`]. `qp` must be on `port`, and
    /// outlive the piece.
    pub(super) unsafe fn register(
        qp: *mut sys::ib_qp,
        port: &Port,
        parts: &[(*mut u8, u32)],
        direction: DmaDirection,
        (address, key): (u64, u32),
    ) -> Result<Item<Self>> {
        let mut this = Registered {
            context: KBox::new(Opaque::zeroed(), GFP_KERNEL)?,
            list: KVec::from_elem(sys::scatterlist::default(), parts.len(), GFP_KERNEL)?,
            qp,
            port: port.number(),
            direction,
            requests: 0,
        };
        let count = parts.len() as u32;
        // SAFETY: `this.list` was allocated with `count` entries.
        unsafe { sys::sg_init_table(this.list.as_mut_ptr(), count) };
        for (entry, &(start, len)) in this.list.iter_mut().zip(parts) {
            // SAFETY: The entry is initialised, and the caller answers for the part.
            unsafe { sys::sg_set_buf(entry, start.cast(), len) };
        }
        let (context, list, direction) = (
            this.context.get(),
            this.list.as_mut_ptr(),
            direction.as_raw(),
        );
        // SAFETY: The caller keeps `qp`, which is on `port`, and the memory of `list`. The boxed
        // `context` does not move.
        let requests = unsafe {
            sys::rdma_rw_ctx_init(
                context, qp, this.port, list, count, 0, address, key, direction,
            )
        };
        to_result(requests)?;
        // INVARIANT: `rdma_rw_ctx_init` has succeeded for all of `list`.
        this.requests = requests.unsigned_abs();
        let len = parts.iter().map(|(_, len)| len).sum();
        Self::new(Mapping::Registered(this), port.device(), len)
    }

    pub(super) fn work(&self) -> Work {
        match &self.mapping {
            Mapping::Plain(plain) => Work::Plain(plain.address),
            Mapping::Registered(registered) => Work::Registered(registered.requests),
        }
    }

    pub(super) fn has_mr(&self) -> bool {
        matches!(self.mapping, Mapping::Registered(_))
    }

    /// The chain of a registered piece, whose last request is signalled with `id`.
    pub(super) fn link(&mut self, id: u64) -> Option<*mut sys::ib_send_wr> {
        match &mut self.mapping {
            Mapping::Plain(_) => None,
            Mapping::Registered(registered) => Some(registered.link(id)),
        }
    }
}
