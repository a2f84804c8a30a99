// SPDX-License-Identifier: GPL-2.0

//! A connected queue pair with its completion queue, and the buffers that are posted to it.
//!
//! One owner posts and polls, so nothing here takes a lock. Work requests are staged, and go to
//! the device together at the next flush.

mod canary;
mod datagram;
mod messages;
mod piece;
mod queues;
mod region;
mod send;
mod slot;
mod transfer;

pub use datagram::Datagrams;
pub use slot::{Mark, Slot};
pub use transfer::{Remote, Remotes};

use crate::{fit, recv::Receive, Buffer, Pd, Port, RecvBuf, SharedReceives};
use kernel::{
    prelude::*,
    time::{delay::fsleep, Delta},
};
use logic::sizing::{Demand, Plan, Registration};
use queues::{Creator, Queues};
use send::SendQueue;
use support::{fifo::Fifo, work::Waker};

/// Completions taken from the device in one call.
const POLL_BATCH: usize = 32;

/// How often to look, a millisecond apart, for the end of a flush before going on without it.
const FLUSH_POLLS: u32 = 1000;

/// The same for the receives of a device that does not say when it has flushed them.
const UNREPORTED_FLUSH_POLLS: u32 = 10;

/// What a queue pair is to be like.
pub struct QpConfig<'a> {
    /// The load to size it for.
    pub demand: Demand,
    /// The longest message for [`Slot::send_with`], at most a page, and less on siw.
    pub message_size: u32,
    /// Where to receive, if not in a queue of its own.
    pub shared_receives: Option<&'a SharedReceives>,
    /// Woken for completions once armed, and for every change of the connection's state.
    pub waker: &'a Waker,
}

/// A buffer that the device is done with.
pub enum Completion {
    /// A message has arrived.
    Received(RecvBuf),
    /// A [`Slot::write`] or [`Slot::send`] has finished.
    Sent(Buffer),
    /// A [`Slot::read`] with this token has finished.
    Fetched(Buffer, u32),
}

/// Says in a completion what it is for, since a failed one has no valid opcode.
#[derive(Clone, Copy)]
pub(crate) enum WrId {
    /// Not signalled, so only a failure reports it.
    Quiet,
    /// A receive, with its place in a shared queue.
    Receive(u32),
    /// A SEND or WRITE, with the count of them up to here.
    Output(u32),
    /// A READ, with the count of them up to here.
    Input(u32),
}

impl From<WrId> for u64 {
    #[inline]
    fn from(id: WrId) -> u64 {
        let (kind, number) = match id {
            WrId::Quiet => (0, 0),
            WrId::Receive(number) => (1, number),
            WrId::Output(number) => (2, number),
            WrId::Input(number) => (3, number),
        };
        kind << 32 | u64::from(number)
    }
}

impl From<u64> for WrId {
    #[inline]
    fn from(raw: u64) -> Self {
        match raw >> 32 {
            1 => Self::Receive(raw as u32),
            2 => Self::Output(raw as u32),
            3 => Self::Input(raw as u32),
            _ => Self::Quiet,
        }
    }
}

/// # Invariants
///
/// `receives` holds the buffers of the receive queue, in the order in which they complete.
pub(crate) struct Qp {
    // Dropped first: the device may touch the buffers below until the queue pair is destroyed.
    queues: Queues,
    sends: SendQueue,
    receives: Fifo<Receive>,
    receive_room: u32,
    completions: KVec<sys::ib_wc>,
    unread: core::ops::Range<usize>,
    /// Counts the polls that brought a completion, and wraps.
    polled: u32,
    stopped: bool,
    lkey: u32,
    wanted: Plan,
    granted: Plan,
    shared: Option<SharedReceives>,
    pd: Pd,
}

// SAFETY: The verbs may be called from any thread, and all pointers lead to what we own.
unsafe impl Send for Qp {}

impl Qp {
    /// Creates the queue pair of `id`, halving it until the device accepts it.
    ///
    /// # Safety
    ///
    /// A CM id must have no queue pair. If this succeeds, it must be dropped before the result.
    pub(crate) unsafe fn new(
        id: &dyn Creator,
        port: &Port,
        pd: &Pd,
        config: &QpConfig<'_>,
    ) -> Result<Self> {
        let shared = config.shared_receives;
        if port.device() != pd.device() || shared.is_some_and(|shared| !shared.is_in(pd)) {
            return Err(EINVAL);
        }
        let mut limits = port.limits();
        if limits.registration == Registration::Optional {
            // Our chunks are large and stay mapped, which is what registering would buy.
            limits.registration = Registration::Never;
        }
        let demand = Demand {
            // Some drivers refuse a queue pair with no receive queue at all.
            receives: shared.map_or(config.demand.receives.max(1), |_| 0),
            ..config.demand
        };
        let wanted = limits.plan(&demand);

        // Whatever can fail comes first: `id` points to the queue pair once that exists.
        let completions = KVec::from_elem(sys::ib_wc::default(), POLL_BATCH, GFP_KERNEL)?;
        let mut sends =
            SendQueue::new(port, pd, limits, &wanted, config.message_size, config.waker)?;
        let (queues, asked) = fit::halve(wanted, demand.floor, |plan| {
            // SAFETY: By the caller's promise, and nothing after the first success can fail.
            unsafe { Queues::new(id, pd, plan, limits.max_cqe, config) }
        })?;
        let granted = fit::grant(&asked, queues.capabilities());
        sends.attach(&queues, &granted);
        Ok(Self {
            queues,
            sends,
            receives: Fifo::new(),
            receive_room: granted.recv_wr,
            completions,
            unread: 0..0,
            polled: 0,
            stopped: false,
            lkey: pd.lkey(),
            wanted,
            granted,
            shared: shared.cloned(),
            pd: pd.clone(),
        })
    }

    pub(crate) fn as_raw(&self) -> *mut sys::ib_qp {
        self.queues.qp()
    }

    pub(crate) fn wanted(&self) -> Plan {
        self.wanted
    }

    pub(crate) fn granted(&self) -> Plan {
        self.granted
    }

    /// Lets sends be posted, with up to `read_depth` READs at once. To be called once.
    pub(crate) fn open(&mut self, read_depth: u8) {
        self.sends.open(&self.granted, read_depth);
    }

    /// Whether a work request or the queue pair has failed. No buffer comes back after that.
    #[inline]
    pub(crate) fn has_failed(&self) -> bool {
        self.sends.has_failed() || self.queues.has_failed()
    }

    #[inline(always)]
    pub(crate) fn post_recv(&mut self, buffer: RecvBuf) -> Result {
        if !buffer.is_for(self.pd.device()) {
            return Err(EINVAL);
        }
        if let Some(shared) = &self.shared {
            return shared.post(buffer);
        }
        self.receive_room = self.receive_room.checked_sub(1).ok_or(ENOSPC)?;
        let RecvBuf(mut buffer) = buffer;
        let request = buffer.prepare(self.lkey, WrId::Receive(0).into());
        self.receives.push(buffer);
        // SAFETY: `receives` keeps the buffer until it completes or the queue pair is destroyed.
        unsafe { self.sends.stage_receive(request) };
        Ok(())
    }

    #[inline]
    pub(crate) fn reserve(&mut self) -> Option<Slot<'_>> {
        self.sends.has_room().then_some(Slot::new(&mut self.sends))
    }

    pub(crate) fn has_passed(&self, mark: Mark) -> bool {
        self.sends.has_passed(mark)
    }

    #[inline]
    pub(crate) fn flush(&mut self) {
        self.sends.flush();
    }

    /// Takes a batch of completions from the device. Returns whether more may be waiting.
    #[inline]
    pub(crate) fn poll(&mut self) -> bool {
        if !self.unread.is_empty() {
            return true;
        }
        self.sends.retry();
        self.unread = 0..self.queues.poll(&mut self.completions);
        self.polled = self.polled.wrapping_add(u32::from(self.unread.end > 0));
        self.unread.end == POLL_BATCH
    }

    /// A number that changes with each batch of completions.
    pub(crate) fn polled(&self) -> u32 {
        self.polled
    }

    /// Sees to it that a completion is due, which only a live peer brings about.
    pub(crate) fn probe(&mut self) {
        // This also keeps the WRITE from following a READ, which rxe could then not repeat.
        if self.sends.awaited == 0 {
            if let Some(slot) = self.reserve() {
                slot.write_nothing();
            }
            self.flush();
        }
    }

    /// Why the queue pair has failed.
    ///
    /// When the peer hangs up, the queue pair may show it before the CM does, in several ways and
    /// in any order. So that is taken to be the cause unless something points to a fault.
    pub(crate) fn failure(&self) -> Error {
        if self.sends.has_fault() || self.queues.has_failed() {
            EIO
        } else {
            ECONNRESET
        }
    }

    #[cold]
    fn completed_with(&mut self, status: sys::ib_wc_status) {
        match status {
            sys::IB_WC_WR_FLUSH_ERR => self.sends.end(),
            // siw's word for any failed send, most often to a socket that has closed.
            sys::IB_WC_LOC_QP_OP_ERR if self.pd.device().is_siw() => self.sends.end(),
            _ => self.sends.fail(),
        }
    }

    #[inline]
    pub(crate) fn arm(&mut self) -> bool {
        self.queues.arm() || !self.unread.is_empty()
    }

    #[inline(always)]
    pub(crate) fn next_completion(&mut self) -> Option<Completion> {
        loop {
            if let Some(buffer) = self.sends.pop_sent() {
                return Some(Completion::Sent(buffer));
            }
            if let Some(buffer) = self.sends.pop_fetched() {
                let token = buffer.0.token;
                return Some(Completion::Fetched(buffer, token));
            }
            let entry = self.completions.get(self.unread.next()?)?;
            // SAFETY: Our work requests use this member of the union.
            let id = WrId::from(unsafe { entry.__bindgen_anon_1.wr_id });
            let (succeeded, len) = (entry.status == sys::IB_WC_SUCCESS, entry.byte_len);
            let is_message = entry.opcode == sys::IB_WC_RECV;
            if !succeeded {
                self.completed_with(entry.status);
            }
            match id {
                WrId::Receive(index) => {
                    // A WRITE with immediate data takes a receive, and reports bytes that it lacks.
                    if succeeded && !is_message {
                        self.sends.fail();
                    }
                    if let Some(buffer) = self.received(index, succeeded.then_some(len)) {
                        return Some(Completion::Received(buffer));
                    }
                }
                WrId::Quiet => {}
                WrId::Output(_) | WrId::Input(_) => {
                    self.sends.complete(id);
                    self.sends.advance();
                }
            }
        }
    }

    /// The buffer of a receive completion, if it holds a message of `len` bytes.
    #[inline(always)]
    fn received(&mut self, index: u32, len: Option<u32>) -> Option<RecvBuf> {
        let wanted = len.filter(|_| !self.sends.has_failed());
        let Some(shared) = &self.shared else {
            // After a failure the order of completions is no longer certain.
            let len = wanted?;
            let mut buffer = self.receives.pop()?;
            self.receive_room += 1;
            // SAFETY: Receives complete in order, so the completion is this buffer's.
            unsafe { buffer.complete(len) };
            return Some(RecvBuf(buffer));
        };
        let mut buffer = shared.claim(index)?;
        // SAFETY: The completion names this buffer.
        unsafe { buffer.complete(wanted.unwrap_or(0)) };
        if wanted.is_some() {
            return Some(RecvBuf(buffer));
        }
        // Other connections go on using the queue.
        let _ = shared.post(RecvBuf(buffer));
        None
    }

    /// Ends all I/O, and gives back what the queue pair has borrowed. Sleeps for a bounded time.
    pub(crate) fn stop(&mut self) {
        if core::mem::replace(&mut self.stopped, true) {
            return;
        }
        self.sends.end();
        self.queues.move_to_error();
        if self.sends.has_registered_input() && self.pd.device().is_siw() {
            self.queues.outwait_copies();
        }
        let flushed = self.drain();
        if !flushed {
            support::log_limited!(
                pr_warn,
                "a device did not flush a queue pair within a second"
            );
        }
        self.sends.release_pieces(flushed);
    }

    /// Waits for the completions that give back receives and pieces. Returns whether they came.
    fn drain(&mut self) -> bool {
        let device = self.pd.device().clone();
        for polls in 1..=FLUSH_POLLS {
            // Read before polling: the event promises only that the completions are queued.
            let saw_last = self.queues.saw_last_receive();
            let mut more = true;
            while more {
                more = self.poll();
                while self.next_completion().is_some() {}
            }
            if self.shared.is_some() && (saw_last || polls == FLUSH_POLLS) {
                device.note_last_receive(saw_last);
            }
            let may_come = polls < UNREPORTED_FLUSH_POLLS || device.may_report_last_receive();
            let owes_receives = self.shared.is_some() && !saw_last && may_come;
            if !owes_receives && !self.sends.has_pieces_in_flight() {
                return true;
            }
            fsleep(Delta::from_millis(1));
        }
        false
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        self.stop();
    }
}
