// SPDX-License-Identifier: GPL-2.0

//! The only way to post to a send queue.

use super::{
    canary::Canary,
    send::SendQueue,
    transfer::{flow_of, opcode_of, Transfer},
    Remotes,
};
use crate::{dma::Flow, Buffer};
use kernel::prelude::*;
use logic::sizing::Direction;

/// A point among a connection's SENDs and WRITEs.
#[derive(Clone, Copy)]
pub struct Mark(pub(super) u32);

/// A free place in the send queue, good for one operation.
///
/// Operations reach the peer in the order in which they are given, starting at the next flush.
/// One that is refused hands its buffer back.
///
/// # Invariants
///
/// The send queue has a free slot and no transfer in progress.
pub struct Slot<'a>(&'a mut SendQueue);

impl<'a> Slot<'a> {
    #[inline]
    pub(super) fn new(sends: &'a mut SendQueue) -> Self {
        Self(sends)
    }

    /// Makes room to stage a request, and returns where its SGEs start.
    #[inline(always)]
    fn begin(&mut self) -> usize {
        if !self.0.can_stage() {
            self.0.flush();
        }
        self.0.staged_sges()
    }

    /// Sends the message that `fill` writes. It gets `message_size` bytes, and returns the length.
    #[inline(always)]
    pub fn send_with(mut self, fill: impl FnOnce(&mut [u8]) -> usize) {
        let first_sge = self.begin();
        let sends = &mut *self.0;
        // SAFETY: There is a message for each slot, and a slot is free.
        let (address, len) = unsafe { sends.messages.compose(fill) };
        let mut flags = 0;
        if len > 0 {
            sends.stage_sge(address, len);
            if len <= sends.max_inline {
                flags = sys::IB_SEND_INLINE;
            }
        }
        // SAFETY: A slot is free, and the message is not reused before the slot is. Only devices
        // whose DMA addresses are kernel addresses send inline.
        unsafe { sends.stage(sys::IB_WR_SEND, flags, first_sge, (0, 0)) };
    }

    /// Sends the first `len` bytes of `buffer` as one message.
    ///
    /// Fails with `EMSGSIZE` if they lie in more pieces than the queue pair has SGEs, and with
    /// `ENOMEM` if they need bounce buffers and there are none.
    pub fn send(mut self, buffer: Buffer, len: u32) -> Result<(), (Error, Buffer)> {
        let sends = &*self.0;
        if !buffer.is_for(sends.port.device()) || len > buffer.size() {
            return Err((EINVAL, buffer));
        }
        let usable = buffer.0.chunks.iter().take(sends.max_sges as usize);
        if usable.map(|chunk| chunk.memory().len()).sum::<u32>() < len {
            return Err((EMSGSIZE, buffer));
        }
        let first_sge = self.begin();
        let (sends, Buffer(mut pages)) = (&mut *self.0, buffer);
        if !sends.bounces {
            pages.hand_over(len, Flow::ToDevice);
        } else if let Err(error) = pages.map(len, Flow::ToDevice) {
            return Err((error, Buffer(pages)));
        }
        pages.spliced |= sends.splices;
        let mut left = len;
        for chunk in &pages.chunks {
            let part = left.min(chunk.memory().len());
            if part == 0 {
                break;
            }
            sends.stage_sge(chunk.address(), part);
            left -= part;
        }
        sends.quiet_bytes = sends.quiet_bytes.saturating_add(pages.size);
        // SAFETY: A slot is free, and the lane gets the pages right below.
        unsafe { sends.stage(sys::IB_WR_SEND, 0, first_sge, (0, 0)) };
        let lane = sends.lane(Direction::Write);
        pages.until = lane.issued;
        lane.buffers.push(pages);
        Ok(())
    }

    /// Writes the first `len` bytes of `buffer` to the peer's memory.
    ///
    /// A transfer that needs more slots than are free goes on as they come back. There is no
    /// further [`Slot`] until all of it is issued.
    #[inline(always)]
    pub fn write(self, buffer: Buffer, len: u32, to: Remotes) -> Result<(), (Error, Buffer)> {
        self.transfer(Direction::Write, buffer, len, to, 0)
    }

    /// Reads `len` bytes of the peer's memory into `buffer`, in pieces like [`Self::write`].
    ///
    /// Fails with `EOPNOTSUPP` if the read depth is 0, where the READ would wait forever.
    #[inline]
    pub fn read(
        self,
        mut buffer: Buffer,
        len: u32,
        from: Remotes,
        token: u32,
    ) -> Result<(), (Error, Buffer)> {
        if !self.0.can_read {
            return Err((EOPNOTSUPP, buffer));
        }
        if buffer.0.is_busy() {
            return Err((EBUSY, buffer));
        }
        buffer.0.list.overwrite(len);
        if let Some(canary) = self.0.canary {
            canary.place(&mut buffer, len);
            if !Canary::guards(len) {
                buffer.0.token = token;
                return self.transfer_in_parts(Direction::Read, buffer, len, from);
            }
        }
        self.transfer(Direction::Read, buffer, len, from, token)
    }

    /// Most transfers are contiguous at both ends, and so one work request with one SGE.
    #[inline(always)]
    fn transfer(
        mut self,
        direction: Direction,
        mut buffer: Buffer,
        len: u32,
        remotes: Remotes,
        token: u32,
    ) -> Result<(), (Error, Buffer)> {
        buffer.0.token = token;
        let (&Remotes::One(remote), Some(chunk)) = (&remotes, buffer.0.chunks.first()) else {
            return self.transfer_in_parts(direction, buffer, len, remotes);
        };
        if !(1..=remote.len.min(chunk.memory().len())).contains(&len)
            || chunk.device() != self.0.port.device()
            || self.0.goes_in_pieces(direction)
        {
            return self.transfer_in_parts(direction, buffer, len, remotes);
        }
        let (address, first_sge) = (chunk.address(), self.begin());
        let (sends, Buffer(mut pages)) = (&mut *self.0, buffer);
        pages.spliced |= sends.splices && direction == Direction::Write;
        pages.hand_over(len, flow_of(direction));
        sends.stage_sge(address, len);
        let target = (remote.address, remote.key);
        // SAFETY: A slot is free, the SGE is inside a chunk that is mapped for our device, and
        // the lane gets the pages right below.
        unsafe { sends.stage(opcode_of(direction), 0, first_sge, target) };
        sends.keep(direction, pages, false);
        Ok(())
    }

    #[inline(never)]
    fn transfer_in_parts(
        self,
        direction: Direction,
        buffer: Buffer,
        len: u32,
        remotes: Remotes,
    ) -> Result<(), (Error, Buffer)> {
        let sends = &*self.0;
        let remote_len: u64 = remotes.as_slice().iter().map(|r| u64::from(r.len)).sum();
        let fits = (1..=buffer.size()).contains(&len) && u64::from(len) <= remote_len;
        if !fits || !buffer.is_for(sends.port.device()) {
            return Err((EINVAL, buffer));
        }
        let registered = sends.limits.registration.is_required(direction);
        if registered && sends.total_mrs == 0 {
            return Err((EOPNOTSUPP, buffer));
        }
        let Buffer(mut pages) = buffer;
        pages.spliced |= sends.splices && direction == Direction::Write;
        // `rdma_rw` makes a mapping of its own.
        if !sends.goes_in_pieces(direction) {
            pages.hand_over(len, flow_of(direction));
        }
        let mut transfer = Transfer::new(direction, pages, len, remotes);
        transfer.checks_tail = direction == Direction::Read && sends.canary.is_some();
        self.0.issue(transfer);
        Ok(())
    }

    /// Asks for the completion of all SENDs and WRITEs so far, most of which are not signalled.
    ///
    /// Their buffers then come back, and the connection's `has_passed` tells when.
    pub fn signal(self) -> Mark {
        self.0.signal(Direction::Write);
        let lane = self.0.lane(Direction::Write);
        match lane.signalled == lane.issued {
            true => Mark(lane.issued),
            false => self.write_nothing(),
        }
    }

    /// Stages an empty WRITE for the sake of its completion.
    pub(super) fn write_nothing(mut self) -> Mark {
        let first_sge = self.begin();
        // SAFETY: A slot is free, and an empty WRITE touches no memory on either side.
        unsafe { self.0.stage(sys::IB_WR_RDMA_WRITE, 0, first_sge, (0, 0)) };
        self.0.signal(Direction::Write);
        Mark(self.0.lane(Direction::Write).issued)
    }
}
