// SPDX-License-Identifier: GPL-2.0

//! The MADs of the IB CM.
//!
//! C header: `include/rdma/ib_mad.h`

use super::disconnects;
use crate::{id::Id, record, symbol::Code};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Full, Relaxed},
};
use logic::backoff::{self, Limits};

const REQ: u16 = 0x10;
const MRA: u16 = 0x11;
const REJ: u16 = 0x12;
const REP: u16 = 0x13;
const RTU: u16 = 0x14;
const DREQ: u16 = 0x15;
const DREP: u16 = 0x16;
const SIDR_REQ: u16 = 0x17;

/// User space can send MADs of the CM's class as well.
static SEND_HANDLER: Code = Code::new(b"ib_cm", &[b"cm_send_handler"]);

/// The kinds of MAD that wait for an answer.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum MadKind {
    #[default]
    Req,
    Rep,
    Dreq,
    SidrReq,
}

/// What finds a MAD again. An answer has the transaction ID of the MAD that it answers.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    transaction: u64,
    pub(super) kind: MadKind,
}

/// A port, by its device's index and its number.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PortKey(u64);

impl PortKey {
    /// # Safety
    ///
    /// `agent` must be a registered MAD agent.
    pub(super) unsafe fn of(agent: *const sys::ib_mad_agent) -> Self {
        // SAFETY: A registered agent holds its `device`, and both fields are constant.
        let (index, number) = unsafe { ((*(*agent).device).index, (*agent).port_num) };
        Self(u64::from(index) << 8 | u64::from(number))
    }

    /// The lowest key above this one.
    pub(super) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// The start of any MAD.
pub(super) struct Header(sys::ib_mad_hdr);

impl Header {
    /// # Safety
    ///
    /// `mad` must point to a MAD.
    pub(super) unsafe fn read(mad: *const c_void) -> Self {
        // SAFETY: `mad` points to a MAD, and every MAD starts with an `ib_mad_hdr`.
        Self(unsafe { mad.cast::<sys::ib_mad_hdr>().read_unaligned() })
    }

    fn attribute(&self) -> Option<u16> {
        (u32::from(self.0.mgmt_class) == sys::IB_MGMT_CLASS_CM)
            .then(|| u16::from_be(self.0.attr_id))
    }

    fn key_of(&self, kind: MadKind) -> Key {
        let transaction = self.0.tid;
        Key { transaction, kind }
    }

    /// Its own key, if it waits for an answer.
    pub(super) fn key(&self) -> Option<Key> {
        Some(self.key_of(match self.attribute()? {
            REQ => MadKind::Req,
            REP => MadKind::Rep,
            DREQ => MadKind::Dreq,
            SIDR_REQ => MadKind::SidrReq,
            _ => return None,
        }))
    }

    /// The keys of the MADs that it may answer.
    pub(super) fn answers(&self) -> impl Iterator<Item = Key> + '_ {
        let kinds: &[MadKind] = match self.attribute() {
            Some(REP) => &[MadKind::Req],
            Some(MRA | REJ) => &[MadKind::Req, MadKind::Rep],
            Some(RTU) => &[MadKind::Rep],
            Some(DREP) => &[MadKind::Dreq],
            _ => &[],
        };
        kinds.iter().map(|&kind| self.key_of(kind))
    }
}

/// If `buffer` is a REJ because nothing listens, the communication ID of the rejected REQ.
///
/// # Safety
///
/// `buffer` must be the argument of a call of `ib_post_send_mad` that has just begun.
pub(super) unsafe fn rejects_for_no_listener(buffer: *const sys::ib_mad_send_buf) -> Option<u32> {
    /// The start of a REJ. All is big-endian.
    #[repr(C)]
    struct RejHead {
        header: sys::ib_mad_hdr,
        local_id: u32,
        remote_id: u32,
        lengths: u16,
        reason: u16,
    }

    // SAFETY: Until it is posted, the buffer is this thread's. It holds its agent.
    let (mad, handler) = unsafe { (buffer.as_ref()?.mad, (*(*buffer).mad_agent).send_handler) };
    // SAFETY: `ib_create_send_mad()` has pointed `mad` at a MAD within the buffer.
    if unsafe { Header::read(mad) }.attribute() != Some(REJ) || !SEND_HANDLER.has(handler? as usize)
    {
        return None;
    }
    // SAFETY: The IB CM has written a whole REJ.
    let reject = unsafe { mad.cast::<RejHead>().read_unaligned() };
    let reason = u32::from(u16::from_be(reject.reason));
    (reason == sys::IB_CM_REJ_INVALID_SERVICE_ID).then_some(reject.remote_id)
}

/// How many [`Mad`]s have been cancelled to make them time out, and are not freed yet.
static TIMING_OUT: Atomic<u32> = Atomic::new(0);

/// Whether the completion of any message still has to be turned into a timeout.
pub(super) fn any_is_timing_out() -> bool {
    TIMING_OUT.load(Relaxed) > 0
}

/// The send buffer of a message of the IB CM that waits for an answer.
///
/// # Invariants
///
/// The buffer has not been freed.
pub(super) struct Mad {
    buffer: *mut sys::ib_mad_send_buf,
    key: Key,
    /// The key of its RDMA CM id, which may be gone.
    owner: Option<usize>,
    /// The tries that the record has been told of.
    reported_tries: u32,
    is_answered: bool,
    is_timing_out: bool,
}

// SAFETY: The MAD layer does its own locking, and `timeout_ms` and `retries` are atomic to us.
unsafe impl Send for Mad {}

impl Mad {
    /// Describes `buffer` if it is such a message, with its id if it is a connection's of the RDMA
    /// CM.
    ///
    /// # Safety
    ///
    /// `buffer` must be the argument of a call of `ib_post_send_mad` that has just begun. The id is
    /// for that call only, and the result must be dropped before the buffer is freed.
    pub(super) unsafe fn posting<'a>(
        buffer: *mut sys::ib_mad_send_buf,
    ) -> Option<(Self, Option<Id<'a>>)> {
        // SAFETY: `ib_post_send_mad` has not queued the buffer yet, so only this thread has it.
        let fields = unsafe { buffer.as_ref() }.filter(|fields| fields.timeout_ms > 0)?;
        // SAFETY: `ib_create_send_mad` has given the buffer a header, and a hold on `mad_agent`.
        let (header, handler) =
            unsafe { (Header::read(fields.mad), (*fields.mad_agent).send_handler) };
        let key = header.key()?;
        if !SEND_HANDLER.has(handler? as usize) {
            return None;
        }
        // `cm_alloc_priv_msg` has put the private id there, which starts with the public one.
        let ib_id = fields.context[0].cast::<sys::ib_cm_id>();
        let is_by_owner = match key.kind {
            MadKind::Req | MadKind::Rep => true,
            // SAFETY: Only `ib_send_cm_dreq` posts a DREQ that has a timeout.
            MadKind::Dreq => unsafe { disconnects::is_by_owner(ib_id) },
            MadKind::SidrReq => false,
        };
        // SAFETY: The owner of `ib_id` is in a call that lasts until the message is posted.
        let id = is_by_owner.then(|| unsafe { Id::of_ib(ib_id) });
        let id = id.flatten();
        // INVARIANT: The caller drops the result before `buffer` is freed.
        let this = Self {
            buffer,
            key,
            owner: id.map(Id::key),
            reported_tries: 0,
            is_answered: false,
            is_timing_out: false,
        };
        Some((this, id))
    }

    pub(super) fn key(&self) -> Key {
        self.key
    }

    pub(super) fn port(&self) -> PortKey {
        // SAFETY: The buffer is alive, and holds `mad_agent`.
        unsafe { PortKey::of((*self.buffer).mad_agent) }
    }

    pub(super) fn is(&self, buffer: *const sys::ib_mad_send_buf) -> bool {
        core::ptr::eq(self.buffer, buffer)
    }

    /// Whether it has been cancelled only to make it time out.
    pub(super) fn is_timing_out(&self) -> bool {
        self.is_timing_out
    }

    fn timeout_ms(&self) -> &Atomic<i32> {
        // SAFETY: The buffer is alive. The MAD layer reads and writes `timeout_ms` whole.
        unsafe { Atomic::from_ptr(&raw mut (*self.buffer).timeout_ms) }
    }

    /// The resends to make until the buffer is posted, and from then on those that were made.
    fn retries(&self) -> &Atomic<i32> {
        // SAFETY: The buffer is alive. The MAD layer reads and writes `retries` whole.
        unsafe { Atomic::from_ptr(&raw mut (*self.buffer).retries) }
    }

    fn wait_ms(&self) -> u32 {
        self.timeout_ms().load(Relaxed).unsigned_abs()
    }

    fn tries(&self) -> u32 {
        self.retries().load(Relaxed).unsigned_abs() + 1
    }

    /// What it is about to be posted with.
    pub(super) fn limits(&self) -> Limits {
        Limits {
            wait_ms: self.wait_ms(),
            tries: self.tries(),
        }
    }

    /// Tells the record how often it has been sent.
    pub(super) fn report_tries(&mut self, tries: u32) {
        let has_changed = core::mem::replace(&mut self.reported_tries, tries) != tries;
        if let Some(owner) = self.owner.filter(|_| has_changed) {
            record::note_tries(owner, self.key.kind == MadKind::Dreq, tries);
        }
    }

    pub(super) fn note_answer(&mut self) {
        self.report_tries(self.tries());
        self.is_answered = true;
    }

    /// Makes the last report, as its buffer is about to be freed.
    pub(super) fn note_free(mut self) {
        if !self.is_answered {
            self.report_tries(self.tries());
        }
    }

    /// Starts the current try's wait anew, and sets that of the later ones. 0 cancels the message.
    fn modify(&mut self, wait_ms: u32) -> bool {
        // SAFETY: The buffer is alive and holds its agent. `find_send_wr` skips one that has ended.
        unsafe { sys::ib_modify_mad(self.buffer, wait_ms) == 0 }
    }
}

impl Drop for Mad {
    fn drop(&mut self) {
        if self.is_timing_out {
            TIMING_OUT.fetch_sub(1, Relaxed);
        }
    }
}

/// Never 0, which as a timeout would cancel the message.
fn narrow(value: u32) -> i32 {
    i32::try_from(value).unwrap_or(i32::MAX).max(1)
}

impl backoff::Mad for Mad {
    fn set_limits(&mut self, limits: Limits) {
        self.set_wait_ms(limits.wait_ms);
        self.retries().store(narrow(limits.tries) - 1, Relaxed);
    }

    fn poll_resends(&mut self) -> u32 {
        let tries = self.tries();
        self.report_tries(tries);
        tries - 1
    }

    fn set_wait_ms(&mut self, wait_ms: u32) {
        self.timeout_ms().store(narrow(wait_ms), Relaxed);
    }

    fn restart(&mut self) -> bool {
        self.modify(self.wait_ms().max(1))
    }

    fn expire(&mut self) -> bool {
        let wait_ms = self.wait_ms();
        let is_modified = self.modify(1);
        if is_modified {
            // `retry_send` takes the next try's wait from here. If it comes first, that costs a
            // try.
            self.set_wait_ms(wait_ms);
        }
        is_modified
    }

    /// The kernel can only cancel it, which its owner would never hear of. So the tap on
    /// `cm_send_handler` turns the completion into a timeout.
    fn time_out(&mut self) -> bool {
        if !self.is_timing_out {
            // Counted first, since the completion may run on another CPU at once.
            TIMING_OUT.fetch_add(1, Full);
            self.is_timing_out = self.modify(0);
            if !self.is_timing_out {
                TIMING_OUT.fetch_sub(1, Relaxed);
            }
        }
        self.is_timing_out
    }
}
