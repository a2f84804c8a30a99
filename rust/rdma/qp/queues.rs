// SPDX-License-Identifier: GPL-2.0

//! The C queue pair and its completion queue.

use super::config::QpConfig;
use crate::{fit, quirks::Quirks, Pd};
use kernel::{
    error::from_err_ptr,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, AtomicFlag, Relaxed, Release},
        rcu, Arc,
    },
};
use logic::sizing::Plan;
use support::work::Waker;

/// Enough for a response without sense data.
const INLINE_BYTES: u32 = 48;

/// Makes the C QP.
pub(crate) trait QpFactory {
    /// Creates a QP that is ready for receives.
    ///
    /// # Safety
    ///
    /// `self` must have no QP yet, and `init` must be valid for `pd`. If this succeeds, the
    /// caller must destroy the QP, and only after dropping a `self` that is a CM id.
    unsafe fn create(&self, pd: &Pd, init: &mut sys::ib_qp_init_attr) -> Result<*mut sys::ib_qp>;
}

const NO_EVENT: u32 = u32::MAX;

/// What the device's callbacks report to, in any context.
struct QpEvents {
    waker: Waker,
    failed: AtomicFlag,
    /// The `ib_event_type` that set `failed` last, or [`NO_EVENT`].
    fatal_event: Atomic<u32>,
    last_receive: AtomicFlag,
    quirks: Quirks,
}

impl QpEvents {
    /// # Safety
    ///
    /// `context` must point to live `QpEvents`.
    unsafe extern "C" fn completion(_cq: *mut sys::ib_cq, context: *mut c_void) {
        // SAFETY: The context is the `QpEvents` that outlive the queue.
        unsafe { &*context.cast::<Self>() }.waker.wake();
    }

    /// # Safety
    ///
    /// `event` must be valid, and `context` must point to live `QpEvents`.
    unsafe extern "C" fn event(event: *mut sys::ib_event, context: *mut c_void) {
        // SAFETY: The event is valid, and the context is the `QpEvents` that outlive both queues.
        let (kind, this) = unsafe { ((*event).event, &*context.cast::<Self>()) };
        match kind {
            // Only a QP in error reports its last receive.
            sys::IB_EVENT_QP_LAST_WQE_REACHED => this.last_receive.store(true, Release),
            _ if this.quirks.is_hang_up_event(kind) => return,
            sys::IB_EVENT_CQ_ERR
            | sys::IB_EVENT_QP_FATAL
            | sys::IB_EVENT_QP_REQ_ERR
            | sys::IB_EVENT_QP_ACCESS_ERR => {}
            _ => return,
        }
        this.fatal_event.store(kind, Relaxed);
        this.failed.store(true, Relaxed);
        this.waker.wake();
    }
}

/// A CQ that its owner polls.
///
/// The core's polling contexts have no hook at the end of a batch, which is where we post.
struct Cq {
    raw: *mut sys::ib_cq,
    signals: Arc<QpEvents>,
}

impl Cq {
    fn new(pd: &Pd, entries: u32, waker: &Waker) -> Result<Self> {
        static NEXT_VECTOR: Atomic<u32> = Atomic::new(0);

        let signals = QpEvents {
            waker: waker.clone(),
            failed: AtomicFlag::new(false),
            fatal_event: Atomic::new(NO_EVENT),
            last_receive: AtomicFlag::new(false),
            quirks: pd.device().quirks(),
        };
        let signals = Arc::new(signals, GFP_KERNEL)?;
        let device = pd.device().as_raw();
        // SAFETY: `pd` holds the `Device`, which keeps `device` usable.
        let vectors = crate::device::limit(unsafe { (*device).num_comp_vectors });
        let vectors = vectors.min(kernel::cpu::nr_cpu_ids()).max(1);
        let attributes = sys::ib_cq_init_attr {
            cqe: entries,
            comp_vector: NEXT_VECTOR.fetch_add(1, Relaxed) % vectors,
            flags: 0,
        };
        // SAFETY: The device is alive. The signals and the domain's name outlive the queue.
        let raw = from_err_ptr(unsafe {
            sys::__ib_create_cq(
                device,
                Some(QpEvents::completion),
                Some(QpEvents::event),
                Arc::as_ptr(&signals).cast_mut().cast(),
                &attributes,
                pd.owner().as_char_ptr(),
            )
        })?;
        Ok(Self { raw, signals })
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        // SAFETY: The queue is ours, and its QP is gone. No callback runs afterwards.
        unsafe { sys::ib_destroy_cq(self.raw) };
    }
}

/// # Invariants
///
/// `qp` is a QP that we own, and both of its queues complete to `cq`.
pub(super) struct Queues {
    qp: *mut sys::ib_qp,
    capabilities: sys::ib_qp_cap,
    outwaits_copies: bool,
    cq: Cq,
}

impl Queues {
    /// Tries once to create queues of the size of `plan`.
    ///
    /// # Safety
    ///
    /// `id` must have no QP. If this succeeds, `id` must be dropped before the result,
    /// and `pd` and the SRQ after it.
    pub(super) unsafe fn new(
        id: &dyn QpFactory,
        pd: &Pd,
        plan: &Plan,
        max_cqe: u32,
        config: &QpConfig<'_>,
    ) -> Result<Self> {
        let shared = config.shared_receives;
        // A peer that ignores its credits can fill every buffer of an SRQ.
        let entries = plan.cqe().saturating_add(shared.map_or(0, |s| s.size()));
        let cq = Cq::new(pd, entries.min(max_cqe), config.waker)?;
        let mut attributes = sys::ib_qp_init_attr {
            event_handler: Some(QpEvents::event),
            qp_context: Arc::as_ptr(&cq.signals).cast_mut().cast(),
            send_cq: cq.raw,
            recv_cq: cq.raw,
            srq: shared.map_or(core::ptr::null_mut(), |shared| shared.as_raw()),
            cap: fit::capabilities(plan),
            sq_sig_type: sys::IB_SIGNAL_REQ_WR,
            qp_type: sys::IB_QPT_RC,
            ..Default::default()
        };
        // Hardware drivers disagree on whether kernel users may send inline, and from which address.
        let inline = pd.device().has_virtual_dma();
        if inline {
            attributes.cap.max_inline_data = config.message_size.min(INLINE_BYTES);
        }
        // SAFETY: `id` has no QP, and the caller drops it before the result. `cq` and its `signals`
        // are dropped after the QP.
        let qp = unsafe { id.create(pd, &mut attributes) }?;
        let mut capabilities = attributes.cap;
        if !inline {
            capabilities.max_inline_data = 0;
        }
        // INVARIANT: `qp` has just been made, with `cq` as `send_cq` and `recv_cq`.
        Ok(Self {
            qp,
            capabilities,
            outwaits_copies: false,
            cq,
        })
    }

    #[inline]
    pub(super) fn qp(&self) -> *mut sys::ib_qp {
        self.qp
    }

    pub(super) fn capabilities(&self) -> &sys::ib_qp_cap {
        &self.capabilities
    }

    #[inline]
    pub(super) fn has_failed(&self) -> bool {
        self.cq.signals.failed.load(Relaxed)
    }

    /// The event that [`Self::has_failed`] stands for.
    pub(super) fn fatal_event(&self) -> Option<sys::ib_event_type> {
        Some(self.cq.signals.fatal_event.load(Relaxed)).filter(|&event| event != NO_EVENT)
    }

    /// Whether the QP will take no more buffers from its SRQ.
    pub(super) fn saw_last_receive(&self) -> bool {
        self.cq.signals.last_receive.load(Acquire)
    }

    /// Fills the start of `entries` with completions and returns their number.
    #[inline]
    pub(super) fn poll(&mut self, entries: &mut [sys::ib_wc]) -> usize {
        let room = entries.len() as c_int;
        // SAFETY: The queue is alive, and there is room for that many entries.
        let count = unsafe { sys::ib_poll_cq(self.cq.raw, room, entries.as_mut_ptr()) };
        usize::try_from(count).unwrap_or_else(|_| {
            self.cq.signals.failed.store(true, Relaxed);
            0
        })
    }

    /// Asks for a wake-up at the next completion. Returns whether one may be there already.
    #[inline]
    pub(super) fn arm(&mut self) -> bool {
        let flags = sys::IB_CQ_NEXT_COMP | sys::IB_CQ_REPORT_MISSED_EVENTS;
        // SAFETY: `self.cq` owns `raw`, and destroys it only when dropped.
        unsafe { sys::ib_req_notify_cq(self.cq.raw, flags) > 0 }
    }

    /// Makes the drop wait for a device with [`Quirks::copies_after_deregistration`].
    pub(super) fn outwait_copies(&mut self) {
        self.outwaits_copies = true;
    }

    pub(super) fn move_to_error(&mut self) {
        let mut attributes = sys::ib_qp_attr {
            qp_state: sys::IB_QPS_ERR,
            ..Default::default()
        };
        // SAFETY: The QP is alive. If the device is too broken to do this, destroying the
        // QP still stops it.
        unsafe { sys::ib_modify_qp(self.qp, &mut attributes, sys::IB_QP_STATE as c_int) };
    }
}

impl Drop for Queues {
    fn drop(&mut self) {
        // SAFETY: The QP is ours, its id is gone, and its MRs are back in their pool.
        unsafe { sys::ib_destroy_qp(self.qp) };
        if self.outwaits_copies {
            rcu::synchronize_rcu();
        }
    }
}
