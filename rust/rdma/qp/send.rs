// SPDX-License-Identifier: GPL-2.0

//! The send queue: counting its slots, staging work requests, and choosing which to signal.

use super::{
    canary::Canary, datagram::Destination, messages::Messages, piece::Piece, queues::Queues,
    region::Region, transfer::Transfer, Mark, WrId,
};
use crate::{buffer::Pages, Buffer, Pd, Port, Transport};
use core::ptr;
use kernel::{error::to_result, prelude::*, sizes::SZ_64K};
use logic::sizing::{Direction, Limits, Plan};
use support::{fifo::Fifo, work::Waker};

/// Work requests in one post.
const BATCH: usize = 32;

/// The most work requests, and bytes of buffers, that may go without a completion.
const QUIET_REQUESTS: u32 = 16;
const QUIET_BYTES: u32 = SZ_64K as u32;

/// How soon a transfer that could not be mapped tries again.
const RETRY_MS: u32 = 10;

/// Work requests that complete in order, with the resources that wait for them.
///
/// READs have a lane of their own, because siw completes a later SEND before an earlier READ.
/// The counts wrap.
#[derive(Default)]
pub(super) struct Lane {
    pub(super) issued: u32,
    /// `issued` at the last signalled request.
    pub(super) signalled: u32,
    completed: u32,
    /// The lane's last request among the staged ones.
    last_staged: Option<usize>,
    // Dropped first: unmapping a piece can copy to its buffer.
    pub(super) pieces: Fifo<Piece>,
    pub(super) buffers: Fifo<Pages>,
}

impl Lane {
    #[inline]
    fn has_passed(&self, count: u32) -> bool {
        self.completed.wrapping_sub(count) <= u32::MAX / 2
    }

    #[inline(always)]
    fn pop_finished(&mut self) -> Option<Buffer> {
        if !self.has_passed(self.buffers.front()?.until) {
            return None;
        }
        let mut pages = self.buffers.pop()?;
        pages.take_back();
        Some(Buffer(pages))
    }
}

/// # Invariants
///
/// - `free` and the work requests that are issued and not completed add up to the granted depth.
/// - The memory of each of them is in a lane, in `current` or in `messages`.
/// - `requests` and `sges` never grow, so pointers into them stay valid.
pub(super) struct SendQueue {
    /// Null until `attach`. No send is staged before `open`.
    pub(super) qp: *mut sys::ib_qp,
    requests: KVec<sys::ib_rdma_wr>,
    sges: KVec<sys::ib_sge>,
    /// The first and the last of the staged receives, which each flush posts before any send.
    receives: Option<(*mut sys::ib_recv_wr, *mut sys::ib_recv_wr)>,
    output: Lane,
    input: Lane,
    /// A transfer that is only partly issued. Nothing may overtake it.
    pub(super) current: Option<Transfer>,
    pub(super) messages: Messages,
    pub(super) region: Option<Region>,
    /// Set on a datagram queue pair, before `open`.
    pub(super) destination: Option<Destination>,
    pub(super) free: u32,
    pub(super) free_mrs: u32,
    pub(super) total_mrs: u32,
    /// Those of both lanes.
    pub(super) pieces: u32,
    pub(super) bounces: bool,
    /// `current` waits for the timer of `waker`, not for a completion.
    starved: bool,
    waker: Waker,
    pub(super) quiet_bytes: u32,
    quiet_limit: u32,
    /// Signalled requests that are posted and have not completed, even with an error.
    pub(super) awaited: u32,
    staged_signals: u32,
    pub(super) max_sges: u32,
    pub(super) max_inline: u32,
    pub(super) can_read: bool,
    pub(super) splices: bool,
    pub(super) canary: Option<Canary>,
    failed: bool,
    fault: bool,
    pub(super) lkey: u32,
    pub(super) limits: Limits,
    pub(super) port: Port,
}

impl SendQueue {
    pub(super) fn new(
        port: &Port,
        pd: &Pd,
        limits: Limits,
        largest: &Plan,
        message_size: u32,
        waker: &Waker,
    ) -> Result<Self> {
        let batch = BATCH.min(largest.send_wr as usize);
        Ok(Self {
            qp: ptr::null_mut(),
            requests: KVec::with_capacity(batch, GFP_KERNEL)?,
            sges: KVec::with_capacity(2 * batch + largest.send_sge as usize, GFP_KERNEL)?,
            receives: None,
            output: Lane::default(),
            input: Lane::default(),
            current: None,
            messages: Messages::new(port.device(), largest.send_wr, message_size)?,
            region: None,
            destination: None,
            free: 0,
            free_mrs: 0,
            total_mrs: 0,
            pieces: 0,
            bounces: port.device().bounces(),
            starved: false,
            waker: waker.clone(),
            quiet_bytes: 0,
            quiet_limit: 0,
            awaited: 0,
            staged_signals: 0,
            max_sges: 0,
            max_inline: 0,
            can_read: false,
            splices: port.transport() == Transport::Iwarp && port.device().has_virtual_dma(),
            canary: Canary::new(port.device()),
            failed: false,
            fault: false,
            lkey: pd.lkey(),
            limits,
            port: port.clone(),
        })
    }

    /// Adopts the queue pair, which must outlive every later call but the drop.
    pub(super) fn attach(&mut self, queues: &Queues, granted: &Plan) {
        self.qp = queues.qp();
        (self.free_mrs, self.total_mrs) = (granted.mrs, granted.mrs);
        self.max_sges = granted.send_sge.max(1);
        self.max_inline = queues.capabilities().max_inline_data;
        // Three quarters of the queue always come back by themselves, and that is room for an MR.
        self.quiet_limit = QUIET_REQUESTS.min(granted.send_wr / 4);
    }

    /// Frees the slots. To be called once.
    pub(super) fn open(&mut self, granted: &Plan, read_depth: u8) {
        self.free = granted.send_wr;
        self.can_read = read_depth > 0;
    }

    #[inline]
    pub(super) fn has_failed(&self) -> bool {
        self.failed
    }

    pub(super) fn has_fault(&self) -> bool {
        self.fault
    }

    /// Posts nothing more, because the connection is over.
    pub(super) fn end(&mut self) {
        self.failed = true;
    }

    /// Posts nothing more, because something went wrong.
    pub(super) fn fail(&mut self) {
        (self.failed, self.fault) = (true, true);
    }

    /// Takes note of a post that the device refused, or of an error on the way to one.
    #[cold]
    pub(super) fn refused(&mut self, error: Error) {
        // siw's answer while its connection closes.
        if error == ENOTCONN {
            self.end();
        } else {
            self.fail();
        }
    }

    #[inline(always)]
    fn posted(&mut self, status: c_int) {
        if status != 0 {
            self.refused(to_result(status).err().unwrap_or(EIO));
        }
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.free > 0 && self.current.is_none() && !self.failed
    }

    pub(super) fn has_passed(&self, mark: Mark) -> bool {
        self.output.has_passed(mark.0)
    }

    #[inline]
    pub(super) fn lane(&mut self, direction: Direction) -> &mut Lane {
        match direction {
            Direction::Write => &mut self.output,
            Direction::Read => &mut self.input,
        }
    }

    /// Whether a request with as many SGEs as the queue allows can be staged without a flush.
    #[inline(always)]
    pub(super) fn can_stage(&self) -> bool {
        self.requests.len() < self.requests.capacity()
            && self.sges.len() + self.max_sges as usize <= self.sges.capacity()
    }

    /// The most requests in one post.
    pub(super) fn batch(&self) -> usize {
        self.requests.capacity()
    }

    /// The number of SGEs staged, which is where those of the next request start.
    #[inline]
    pub(super) fn staged_sges(&self) -> usize {
        self.sges.len()
    }

    #[inline(always)]
    pub(super) fn stage_sge(&mut self, addr: u64, length: u32) {
        let lkey = self.lkey;
        // The kernel's `push_within_capacity` is not inlined.
        let Some(place) = self.sges.spare_capacity_mut().first_mut() else {
            return self.fail();
        };
        place.write(sys::ib_sge { addr, length, lkey });
        // SAFETY: The first spare element has just been initialised.
        unsafe { self.sges.inc_len(1) };
    }

    /// Takes a slot for a request with the SGEs from `first_sge` on.
    ///
    /// # Safety
    ///
    /// A slot must be free. The memory of the SGEs must be mapped for our device, and stay with
    /// this queue until the request has completed.
    #[inline(always)]
    pub(super) unsafe fn stage(
        &mut self,
        opcode: sys::ib_wr_opcode,
        flags: sys::ib_send_flags,
        first_sge: usize,
        (remote_addr, rkey): (u64, u32),
    ) {
        let index = self.requests.len();
        let next = self.requests.as_mut_ptr().wrapping_add(index + 1).cast();
        let Some(place) = self.requests.spare_capacity_mut().first_mut() else {
            return self.fail();
        };
        place.write(sys::ib_rdma_wr {
            wr: sys::ib_send_wr {
                next,
                sg_list: self.sges.as_mut_ptr().wrapping_add(first_sge),
                num_sge: (self.sges.len() - first_sge) as c_int,
                opcode,
                send_flags: flags as c_int,
                __bindgen_anon_1: sys::ib_send_wr__bindgen_ty_1 {
                    wr_id: WrId::Quiet.into(),
                },
                ex: sys::ib_send_wr__bindgen_ty_2 { imm_data: 0 },
            },
            remote_addr,
            rkey,
        });
        // SAFETY: The first spare element has just been initialised.
        unsafe { self.requests.inc_len(1) };
        self.free -= 1;
        let lane = match opcode {
            sys::IB_WR_RDMA_READ => &mut self.input,
            _ => &mut self.output,
        };
        lane.issued = lane.issued.wrapping_add(1);
        lane.last_staged = Some(index);
    }

    /// Counts the lane's last request as signalled, and returns the id that it must carry.
    #[inline]
    pub(super) fn await_last(&mut self, direction: Direction) -> WrId {
        let lane = self.lane(direction);
        lane.signalled = lane.issued;
        match direction {
            Direction::Read => WrId::Input(self.input.issued),
            Direction::Write => {
                self.quiet_bytes = 0;
                WrId::Output(self.output.issued)
            }
        }
    }

    /// Signals the lane's last request, if it is still staged and not signalled yet.
    #[inline]
    pub(super) fn signal(&mut self, direction: Direction) {
        if let Some(index) = self.lane(direction).last_staged.take() {
            let id = self.await_last(direction);
            self.staged_signals += 1;
            if let Some(request) = self.requests.get_mut(index) {
                request.wr.__bindgen_anon_1.wr_id = id.into();
                request.wr.send_flags |= sys::IB_SEND_SIGNALED as c_int;
            }
        }
    }

    /// Adds a receive to the next flush.
    ///
    /// # Safety
    ///
    /// `request` must be valid until then, and its memory until it has completed.
    #[inline]
    pub(super) unsafe fn stage_receive(&mut self, request: *mut sys::ib_recv_wr) {
        let first = self.receives.map_or(request, |(first, last)| {
            // SAFETY: A staged request is valid until the flush.
            unsafe { (*last).next = request };
            first
        });
        self.receives = Some((first, request));
    }

    /// Posts what is staged. Receives go first, as a send may carry the credit for one of them.
    #[inline]
    pub(super) fn flush(&mut self) {
        if let Some((first, _)) = self.receives.take().filter(|_| !self.failed) {
            // SAFETY: By the promise made to `stage_receive`.
            self.posted(unsafe { sys::ib_post_recv(self.qp, first) });
        }
        let Some(last) = self.requests.last_mut() else {
            return;
        };
        last.wr.next = ptr::null_mut();
        self.signal(Direction::Read);
        let quiet = self.output.issued.wrapping_sub(self.output.signalled);
        if quiet >= self.quiet_limit || self.quiet_bytes >= QUIET_BYTES {
            self.signal(Direction::Write);
        }
        self.output.last_staged = None;
        if !self.failed {
            let chain = match &mut self.destination {
                Some(destination) => destination.address(&self.requests),
                None => self.requests.as_ptr().cast(),
            };
            // SAFETY: The chain and its SGEs are valid, and each request has a slot. If only a
            // part is posted, all memory stays here until the queue pair is destroyed.
            self.posted(unsafe { sys::ib_post_send(self.qp, chain) });
        }
        let signals = core::mem::take(&mut self.staged_signals);
        if !self.failed {
            self.awaited += signals;
        }
        self.requests.clear();
        self.sges.clear();
    }

    /// Takes note of the completion of a signalled request, which covers all before it in its lane.
    #[inline]
    pub(super) fn complete(&mut self, id: WrId) {
        self.awaited = self.awaited.saturating_sub(1);
        let (lane, count) = match id {
            WrId::Output(count) if !self.failed => (&mut self.output, count),
            WrId::Input(count) if !self.failed => (&mut self.input, count),
            _ => return,
        };
        self.free += count.wrapping_sub(lane.completed);
        lane.completed = count;
        while lane
            .pieces
            .front()
            .is_some_and(|p| lane.has_passed(p.until))
        {
            self.free_mrs += u32::from(lane.pieces.pop().is_some_and(|piece| piece.has_mr()));
            self.pieces -= 1;
        }
    }

    #[inline(always)]
    pub(super) fn pop_sent(&mut self) -> Option<Buffer> {
        self.output.pop_finished()
    }

    /// The buffer of a READ that has brought all of its data. One that has not fails the queue.
    #[inline(always)]
    pub(super) fn pop_fetched(&mut self) -> Option<Buffer> {
        let buffer = self.input.pop_finished()?;
        if self.canary.is_some_and(|canary| canary.survives(&buffer)) {
            self.torn(buffer);
            return None;
        }
        Some(buffer)
    }

    #[cold]
    fn torn(&mut self, Buffer(mut pages): Buffer) {
        support::log_limited!(
            pr_warn,
            "{} completed a READ without all of its data, so that connection ends; \
             rxe needs a network that keeps packets in order",
            self.port.device().name()
        );
        self.fail();
        // It stays until the queue pair is destroyed, and holds back the READs behind it.
        pages.until = self.input.completed.wrapping_add(1);
        self.input.buffers.push_front(pages);
    }

    /// Has `current` tried again soon, as others hold the mappings that it needs.
    pub(super) fn retry_later(&mut self) {
        self.starved = true;
        self.waker.wake_in(RETRY_MS);
    }

    #[inline]
    pub(super) fn retry(&mut self) {
        if self.starved {
            self.starved = false;
            self.advance();
        }
    }

    pub(super) fn has_pieces_in_flight(&self) -> bool {
        self.pieces > 0 && self.awaited > 0
    }

    /// Whether the peer holds the key of a buffer that a READ is to fill.
    pub(super) fn has_registered_input(&self) -> bool {
        self.input.pieces.front().is_some()
    }

    /// Gives back the MRs, which must happen before the queue pair is destroyed. Other pieces go
    /// too if they have been `flushed`, and otherwise stay mapped until then.
    pub(super) fn release_pieces(&mut self, flushed: bool) {
        for lane in [&mut self.output, &mut self.input] {
            lane.pieces.extract(|piece| flushed || piece.has_mr());
        }
    }
}
