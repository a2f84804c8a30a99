// SPDX-License-Identifier: GPL-2.0

//! RDMA READs and WRITEs of any size, issued in pieces as slots, MRs and mappings come free.

use super::{
    canary::Canary,
    piece::{Piece, Work},
    send::SendQueue,
};
use crate::{bounce, buffer::Pages, dma::Flow};
use kernel::{error::to_result, page::PAGE_SIZE, prelude::*};
use logic::sizing::{Direction, WORK_REQUESTS_PER_MR};
use support::fifo::Item;

/// A piece that cannot be mapped is halved, down to this.
const MIN_PIECE: u32 = 4096;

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
#[derive(Clone, Copy, Default)]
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
    /// Whether a transfer is mapped a [`Piece`] at a time, rather than using its buffer's mapping.
    #[inline(always)]
    pub(super) fn goes_in_pieces(&self, direction: Direction) -> bool {
        self.bounces || self.limits.registration.is_required(direction)
    }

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
        let in_pieces = self.goes_in_pieces(direction);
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
                _ if in_pieces => match self.issue_piece(&mut transfer, wanted, target) {
                    Ok(Some(len)) => len,
                    Ok(None) => {
                        self.current = Some(transfer);
                        return;
                    }
                    Err(error) => {
                        self.refused(error);
                        0
                    }
                },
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
        self.keep(direction, transfer.pages, in_pieces);
    }

    /// Holds the pages of a transfer that is wholly issued, until its last request completes.
    #[inline(always)]
    pub(super) fn keep(&mut self, direction: Direction, mut pages: Item<Pages>, in_pieces: bool) {
        if direction == Direction::Read {
            // Its command goes on as soon as this data is here, whatever follows in the batch.
            self.signal(direction);
        } else if !in_pieces {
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

    /// Posts one piece, as large as can be mapped. Returns the bytes that it covers, if any.
    fn issue_piece(
        &mut self,
        transfer: &mut Transfer,
        wanted: u32,
        target: (u64, u32),
    ) -> Result<Option<u32>> {
        let (direction, start) = (transfer.direction, transfer.local);
        let has_mr = self.limits.registration.is_required(direction);
        let mut limit = wanted;
        if has_mr {
            // A bounce buffer may start anywhere in a page.
            let unused = if self.bounces {
                PAGE_SIZE as u32 - 1
            } else {
                start.offset % PAGE_SIZE as u32
            };
            let room = (self.limits.pages_per_mr * PAGE_SIZE as u32).checked_sub(unused);
            limit = limit.min(room.filter(|&room| room > 0).ok_or(EINVAL)?);
        }
        let Some(allowed) = bounce::allowance(self.port.device(), self.pieces) else {
            return Ok(None);
        };
        limit = limit.min(allowed);
        loop {
            let (mapped, len) = self.map_piece(transfer, limit, target);
            match mapped {
                Ok(piece) => {
                    return self
                        .post_piece(piece, direction, len, target)
                        .map(|()| Some(len))
                }
                Err(error) if error != ENOMEM && error != EIO => return Err(error),
                Err(_) => transfer.local = start,
            }
            if len <= MIN_PIECE {
                self.retry_later();
                return Ok(None);
            }
            limit = (len / 2).next_multiple_of(MIN_PIECE);
        }
    }

    /// Maps up to `limit` more bytes of `transfer`. Also returns how many it has tried.
    fn map_piece(
        &self,
        transfer: &mut Transfer,
        limit: u32,
        target: (u64, u32),
    ) -> (Result<Item<Piece>>, u32) {
        let Some(first) = transfer.next_part(limit) else {
            return (Err(EINVAL), 0);
        };
        let (flow, mut len) = (flow_of(transfer.direction), first.len);
        if !self.limits.registration.is_required(transfer.direction) {
            // SAFETY: The part is of the transfer's pages, which outlive its pieces.
            let piece = unsafe { Piece::map(self.port.device(), (first.start, len), flow) };
            return (piece, len);
        }
        let mut register = || {
            let mut parts = kernel::kvec![(first.start, first.len)]?;
            // Bounce buffers are not contiguous, as the parts of one MR must be.
            while let Some(part) = transfer.next_part(if self.bounces { 0 } else { limit - len }) {
                len += part.len;
                parts.push((part.start, part.len), GFP_KERNEL)?;
            }
            // SAFETY: As above, and registered pieces are dropped before the queue pair.
            unsafe { Piece::register(self.qp, &self.port, &parts, flow, target) }
        };
        (register(), len)
    }

    fn post_piece(
        &mut self,
        mut piece: Item<Piece>,
        direction: Direction,
        len: u32,
        target: (u64, u32),
    ) -> Result {
        let mut chain = None;
        match piece.work() {
            Work::Plain(address) => {
                if !self.can_stage() {
                    self.flush();
                }
                let first_sge = self.staged_sges();
                self.stage_sge(address, len);
                // SAFETY: `issue` saw a free slot, and the lane gets the piece right below.
                unsafe { self.stage(opcode_of(direction), 0, first_sge, target) };
                self.signal(direction);
            }
            Work::Registered(requests) => {
                self.flush();
                if self.has_failed() {
                    return Err(ENOTCONN);
                }
                self.free = self.free.checked_sub(requests).ok_or(EOVERFLOW)?;
                self.free_mrs -= 1;
                let lane = self.lane(direction);
                lane.issued = lane.issued.wrapping_add(requests);
                chain = piece.link(self.await_last(direction).into());
            }
        }
        self.pieces += 1;
        let lane = self.lane(direction);
        piece.until = lane.issued;
        lane.pieces.push(piece);
        if let Some(chain) = chain {
            // SAFETY: The requests have their slots, and the lane holds the piece.
            to_result(unsafe { sys::ib_post_send(self.qp, chain) })?;
            self.awaited += 1;
        }
        Ok(())
    }
}
