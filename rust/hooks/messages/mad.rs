// SPDX-License-Identifier: GPL-2.0

//! The MADs of the IB CM.
//!
//! C header: `include/rdma/ib_mad.h`

use super::disconnects;
use crate::{id::Id, symbol::Code};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};
use logic::backoff::{Limits, Timer};

const REQ: u16 = 0x10;
const MRA: u16 = 0x11;
const REJ: u16 = 0x12;
const REP: u16 = 0x13;
const RTU: u16 = 0x14;
const DREQ: u16 = 0x15;
const DREP: u16 = 0x16;

/// User space can send MADs of the CM's class as well.
static SEND_HANDLER: Code = Code::new(b"ib_cm", &[b"cm_send_handler"]);

/// A message that waits for an answer.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Request {
    #[default]
    Connect,
    Reply,
    Disconnect,
}

/// What finds a message again. An answer has the transaction id of its request.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    transaction: u64,
    pub(super) request: Request,
}

/// The start of any MAD.
pub(super) struct Header(sys::ib_mad_hdr);

impl Header {
    /// # Safety
    ///
    /// `mad` must point to a MAD.
    pub(super) unsafe fn read(mad: *const c_void) -> Self {
        // SAFETY: A MAD starts with this header.
        Self(unsafe { mad.cast::<sys::ib_mad_hdr>().read_unaligned() })
    }

    fn attribute(&self) -> Option<u16> {
        (u32::from(self.0.mgmt_class) == sys::IB_MGMT_CLASS_CM)
            .then(|| u16::from_be(self.0.attr_id))
    }

    fn key_of(&self, request: Request) -> Key {
        let transaction = self.0.tid;
        Key {
            transaction,
            request,
        }
    }

    /// Its own key, if it is a request.
    pub(super) fn key(&self) -> Option<Key> {
        Some(self.key_of(match self.attribute()? {
            REQ => Request::Connect,
            REP => Request::Reply,
            DREQ => Request::Disconnect,
            _ => return None,
        }))
    }

    /// The keys of the requests that it may answer.
    pub(super) fn answers(&self) -> impl Iterator<Item = Key> + '_ {
        let requests: &[Request] = match self.attribute() {
            Some(REP) => &[Request::Connect],
            Some(MRA | REJ) => &[Request::Connect, Request::Reply],
            Some(RTU) => &[Request::Reply],
            Some(DREP) => &[Request::Disconnect],
            _ => &[],
        };
        requests.iter().map(|&request| self.key_of(request))
    }
}

/// If `buffer` turns a request down because nothing listens, the id that its sender gave it.
///
/// # Safety
///
/// `buffer` must be the argument of a call of `ib_post_send_mad` that has just begun.
pub(super) unsafe fn rejects_for_no_listener(buffer: *const sys::ib_mad_send_buf) -> Option<u32> {
    /// The start of a REJ. All is big-endian.
    #[repr(C)]
    struct Reject {
        header: sys::ib_mad_hdr,
        local_id: u32,
        remote_id: u32,
        lengths: u16,
        reason: u16,
    }

    // SAFETY: Until it is posted, the buffer is this thread's. It holds its agent.
    let (mad, handler) = unsafe { (buffer.as_ref()?.mad, (*(*buffer).mad_agent).send_handler) };
    // SAFETY: The buffer has a header.
    if unsafe { Header::read(mad) }.attribute() != Some(REJ) || !SEND_HANDLER.has(handler? as usize)
    {
        return None;
    }
    // SAFETY: The IB CM has written a whole REJ.
    let reject = unsafe { mad.cast::<Reject>().read_unaligned() };
    let reason = u32::from(u16::from_be(reject.reason));
    (reason == sys::IB_CM_REJ_INVALID_SERVICE_ID).then_some(reject.remote_id)
}

/// The send buffer of a request of the RDMA CM.
///
/// # Invariants
///
/// The buffer has not been freed.
pub(super) struct Mad {
    buffer: *mut sys::ib_mad_send_buf,
    key: Key,
}

// SAFETY: The MAD layer does its own locking, and the two fields that we touch are atomic to us.
unsafe impl Send for Mad {}

impl Mad {
    /// Describes `buffer` if it is a request of the RDMA CM that waits for an answer.
    ///
    /// # Safety
    ///
    /// `buffer` must be the argument of a call of `ib_post_send_mad` that has just begun. The id is
    /// for that call only, and the result must be dropped before the buffer is freed.
    pub(super) unsafe fn posting<'a>(buffer: *mut sys::ib_mad_send_buf) -> Option<(Self, Id<'a>)> {
        // SAFETY: Until it is posted, the buffer is this thread's.
        let fields = unsafe { buffer.as_ref() }.filter(|fields| fields.timeout_ms > 0)?;
        // SAFETY: The buffer has a header, and holds its agent.
        let (header, handler) =
            unsafe { (Header::read(fields.mad), (*fields.mad_agent).send_handler) };
        let key = header.key()?;
        if !SEND_HANDLER.has(handler? as usize)
            || (key.request == Request::Disconnect && !disconnects::is_by_owner())
        {
            return None;
        }
        // SAFETY: Any other request with a timeout is posted in a call from the id's owner. Its
        // first context is the private id, which starts with the public one.
        let id = unsafe { Id::of_ib(fields.context[0].cast()) }?;
        Some((Self { buffer, key }, id))
    }

    pub(super) fn key(&self) -> Key {
        self.key
    }

    pub(super) fn is(&self, buffer: *const sys::ib_mad_send_buf) -> bool {
        core::ptr::eq(self.buffer, buffer)
    }

    fn timeout_ms(&self) -> &Atomic<i32> {
        // SAFETY: The buffer is alive. The MAD layer reads and writes the field whole.
        unsafe { Atomic::from_ptr(&raw mut (*self.buffer).timeout_ms) }
    }

    /// The resends to make until the buffer is posted, and from then on those that were made.
    fn retries(&self) -> &Atomic<i32> {
        // SAFETY: The buffer is alive. The MAD layer reads and writes the field whole.
        unsafe { Atomic::from_ptr(&raw mut (*self.buffer).retries) }
    }

    /// What it is about to be posted with.
    pub(super) fn limits(&self) -> Limits {
        Limits {
            wait_ms: self.next_ms(),
            tries: self.resends() + 1,
        }
    }

    /// Changes what it is about to be posted with.
    pub(super) fn set_limits(&mut self, limits: Limits) {
        self.set_next_ms(limits.wait_ms);
        self.retries().store(narrow(limits.tries) - 1, Relaxed);
    }
}

/// Never 0, which as a timeout would cancel the message.
fn narrow(value: u32) -> i32 {
    i32::try_from(value).unwrap_or(i32::MAX).max(1)
}

impl Timer for Mad {
    fn resends(&self) -> u32 {
        self.retries().load(Relaxed).unsigned_abs()
    }

    fn next_ms(&self) -> u32 {
        self.timeout_ms().load(Relaxed).unsigned_abs()
    }

    fn set_next_ms(&mut self, wait_ms: u32) {
        self.timeout_ms().store(narrow(wait_ms), Relaxed);
    }

    fn restart(&mut self, wait_ms: u32) -> bool {
        // SAFETY: The buffer is alive and holds its agent. One that is not waiting is left alone.
        unsafe { sys::ib_modify_mad(self.buffer, narrow(wait_ms).unsigned_abs()) == 0 }
    }
}
