// SPDX-License-Identifier: GPL-2.0

//! RDMA READs and WRITEs of any size, issued in pieces as slots and MRs come free.

use super::{canary::Canary, send::SendQueue};
use crate::{buffer::Pages, dma::Flow};
use kernel::{error::to_result, page::PAGE_SIZE, prelude::*, types::Opaque};
use logic::sizing::{Direction, WORK_REQUESTS_PER_MR};
use support::fifo::{self, Item};

/// A stretch of the peer's memory.
#[derive(Clone, Copy)]
pub struct Remote {
    /// Where it starts.
    pub address: u64,
    /// The key that grants access.
    pub key: u32,
    /// Its size in bytes.
    pub len: u32,
}

/// The peer's side of a transfer.
pub enum Remotes {
    /// One stretch, which needs no allocation.
    One(Remote),
    /// Several, in the order of the data.
    Many(KVVec<Remote>),
}

impl Remotes {
    #[inline]
    pub(super) fn as_slice(&self) -> &[Remote] {
        match self {
            Self::One(remote) => core::slice::from_ref(remote),
            Self::Many(remotes) => remotes,
        }
    }
}

/// A place in a list of stretches.
#[derive(Default)]
struct Cursor {
    index: usize,
    offset: u32,
}

impl Cursor {
    #[inline]
    fn advance(&mut self, by: u32, stretch_len: u32) {
        self.offset += by;
        if self.offset == stretch_len {
            (self.index, self.offset) = (self.index + 1, 0);
        }
    }
}

/// What remains to be issued of a transfer.
pub(super) struct Transfer {
    direction: Direction,
    pages: Item<Pages>,
    remotes: Remotes,
    local: Cursor,
    remote: Cursor,
    left: u32,
    /// Whether the last byte is to be read again, should the canary not guard it.
    pub(super) checks_tail: bool,
}

/// A contiguous part of a buffer.
struct Part {
    start: *mut u8,
    address: u64,
    len: u32,
}

impl Transfer {
    /// `pages` and `remotes` must both have at least `len` bytes.
    #[inline]
    pub(super) fn new(
        direction: Direction,
        pages: Item<Pages>,
        len: u32,
        remotes: Remotes,
    ) -> Self {
        Self {
            direction,
            pages,
            remotes,
            local: Cursor::default(),
            remote: Cursor::default(),
            left: len,
            checks_tail: false,
        }
    }

    /// Steps back over the last byte that [`Self::next_part`] has given out.
    #[cold]
    fn step_back(&mut self) {
        if self.local.offset == 0 {
            self.local.index -= 1;
            let chunk = self.pages.chunks.get(self.local.index);
            self.local.offset = chunk.map_or(1, |chunk| chunk.memory().len());
        }
        self.local.offset -= 1;
    }

    /// The next part of the buffer, of at most `limit` bytes.
    #[inline]
    fn next_part(&mut self, limit: u32) -> Option<Part> {
        let chunk = self
            .pages
            .chunks
            .get(self.local.index)
            .filter(|_| limit > 0)?;
        let (offset, size) = (self.local.offset, chunk.memory().len());
        let part = Part {
            start: chunk.memory().start().wrapping_add(offset as usize),
            address: chunk.address() + u64::from(offset),
            len: limit.min(size - offset),
        };
        self.local.advance(part.len, size);
        Some(part)
    }
}

/// A part of a transfer that goes through one MR of `rdma_rw`.
///
/// # Invariants
///
/// Unless `qp` is null, `context` is initialised for that queue pair with all of `list`, and the
/// piece does not move.
pub(super) struct Piece {
    context: Opaque<sys::rdma_rw_ctx>,
    list: KVec<sys::scatterlist>,
    qp: *mut sys::ib_qp,
    port: u32,
    flow: Flow,
    /// How many work requests of its lane must complete to free it.
    pub(super) until: u32,
}

impl Drop for Piece {
    fn drop(&mut self) {
        if !self.qp.is_null() {
            let (list, count) = (self.list.as_mut_ptr(), self.list.len() as u32);
            let (context, flow) = (self.context.get(), self.flow.as_raw());
            // SAFETY: The arguments are those of the initialisation. A piece is dropped after its
            // completion or the queue pair's flush, and before the queue pair is destroyed. If the
            // flush never comes, the device loses the mapping, but the pages outlive the queue pair.
            unsafe { sys::rdma_rw_ctx_destroy(context, self.qp, self.port, list, count, flow) };
        }
    }
}

#[inline]
pub(super) fn flow_of(direction: Direction) -> Flow {
    match direction {
        Direction::Read => Flow::FromDevice,
        Direction::Write => Flow::ToDevice,
    }
}

#[inline]
pub(super) fn opcode_of(direction: Direction) -> sys::ib_wr_opcode {
    match direction {
        Direction::Read => sys::IB_WR_RDMA_READ,
        Direction::Write => sys::IB_WR_RDMA_WRITE,
    }
}

impl SendQueue {
    /// Issues more of the transfer that had to wait, if there is one.
    #[inline]
    pub(super) fn advance(&mut self) {
        if let Some(transfer) = self.current.take() {
            self.issue(transfer);
        }
    }

    /// Issues as much of `transfer` as there is room for, and keeps the rest as `current`.
    #[inline]
    pub(super) fn issue(&mut self, mut transfer: Transfer) {
        let direction = transfer.direction;
        let registered = self.limits.registration.is_required(direction);
        while transfer.left > 0 {
            let has_room = match registered {
                true => self.free >= WORK_REQUESTS_PER_MR && self.free_mrs > 0,
                false => self.free > 0,
            };
            let remote = transfer.remotes.as_slice().get(transfer.remote.index);
            let Some(&remote) = remote.filter(|_| has_room && !self.has_failed()) else {
                self.current = Some(transfer);
                return;
            };
            let target = (
                remote.address.wrapping_add(transfer.remote.offset.into()),
                remote.key,
            );
            let wanted = transfer.left.min(remote.len - transfer.remote.offset);
            let mut issued = match wanted {
                0 => 0,
                _ if registered => self
                    .issue_piece(&mut transfer, wanted, target)
                    .inspect_err(|&error| self.refused(error))
                    .unwrap_or(0),
                _ => self.issue_direct(&mut transfer, wanted, target),
            };
            if issued == transfer.left && transfer.checks_tail && !Canary::guards(issued) {
                transfer.checks_tail = false;
                transfer.step_back();
                issued -= 1;
            }
            transfer.remote.advance(issued, remote.len);
            transfer.left -= issued;
        }
        self.keep(direction, transfer.pages, registered);
    }

    /// Holds the pages of a transfer that is wholly issued, until its last request completes.
    #[inline(always)]
    pub(super) fn keep(&mut self, direction: Direction, mut pages: Item<Pages>, registered: bool) {
        if direction == Direction::Read {
            // Its command goes on as soon as this data is here, whatever follows in the batch.
            self.signal(direction);
        } else if !registered {
            self.quiet_bytes = self.quiet_bytes.saturating_add(pages.size);
        }
        let lane = self.lane(direction);
        pages.until = lane.issued;
        lane.buffers.push(pages);
    }

    /// Stages one work request on the buffer's own mapping. Returns the bytes that it covers.
    #[inline]
    fn issue_direct(&mut self, transfer: &mut Transfer, wanted: u32, target: (u64, u32)) -> u32 {
        if !self.can_stage() {
            self.flush();
        }
        let (first_sge, mut len) = (self.staged_sges(), 0);
        for _ in 0..self.limits.sges(transfer.direction, self.max_sges) {
            let Some(part) = transfer.next_part(wanted - len) else {
                break;
            };
            self.stage_sge(part.address, part.len);
            len += part.len;
        }
        // SAFETY: `issue` saw a free slot, and keeps the pages in `current` or in the lane.
        unsafe { self.stage(opcode_of(transfer.direction), 0, first_sge, target) };
        len
    }

    /// Posts as much as one MR holds. Returns the bytes that it covers.
    fn issue_piece(
        &mut self,
        transfer: &mut Transfer,
        wanted: u32,
        target: (u64, u32),
    ) -> Result<u32> {
        let (direction, pages) = (transfer.direction, self.limits.pages_per_mr);
        let room = (pages * PAGE_SIZE as u32).checked_sub(transfer.local.offset % PAGE_SIZE as u32);
        let wanted = wanted.min(room.filter(|&room| room > 0).ok_or(EINVAL)?);
        let (mut parts, mut len) = (KVec::new(), 0);
        while let Some(part) = transfer.next_part(wanted - len) {
            len += part.len;
            parts.push(part, GFP_KERNEL)?;
        }
        let mut piece = fifo::item(Piece {
            context: Opaque::zeroed(),
            list: KVec::from_elem(sys::scatterlist::default(), parts.len(), GFP_KERNEL)?,
            qp: core::ptr::null_mut(),
            port: self.port.number(),
            flow: flow_of(direction),
            until: 0,
        })?;
        let (list, count) = (piece.list.as_mut_ptr(), parts.len() as u32);
        let (context, port, flow) = (piece.context.get(), piece.port, piece.flow.as_raw());
        // SAFETY: The list has an entry for each part. There is at least one, as the buffer holds
        // the whole transfer. The parts outlive the piece, and the boxed context does not move.
        let requests = unsafe {
            sys::sg_init_table(list, count);
            for (index, part) in parts.iter().enumerate() {
                sys::sg_set_buf(list.add(index), part.start.cast(), part.len);
            }
            sys::rdma_rw_ctx_init(
                context, self.qp, port, list, count, 0, target.0, target.1, flow,
            )
        };
        to_result(requests)?;
        piece.qp = self.qp;
        let requests = requests.unsigned_abs();

        self.flush();
        if self.has_failed() {
            return Err(ENOTCONN);
        }
        self.free = self.free.checked_sub(requests).ok_or(EOVERFLOW)?;
        self.free_mrs -= 1;
        let lane = self.lane(direction);
        lane.issued = lane.issued.wrapping_add(requests);
        piece.until = lane.issued;
        lane.pieces.push(piece);
        let id = u64::from(self.await_last(direction));
        // SAFETY: The context is initialised, its slots are taken, and the lane holds it. We poll
        // the queue ourselves, so its last request carries an id where `rdma_rw` puts a pointer.
        to_result(unsafe {
            let (cqe, chain) = (core::ptr::null_mut(), core::ptr::null_mut());
            let first = sys::rdma_rw_ctx_wrs(context, self.qp, port, cqe, chain);
            let mut last = first;
            while !(*last).next.is_null() {
                last = (*last).next;
            }
            (*last).__bindgen_anon_1.wr_id = id;
            sys::ib_post_send(self.qp, first)
        })?;
        self.awaited += 1;
        Ok(len)
    }
}
