// SPDX-License-Identifier: GPL-2.0

//! Giving queue pairs their transport settings.
//!
//! Kernel programs and librdmacm alike ask `rdma_init_qp_attr` for the attributes of each state.
//! Its answer is edited on the way out, after the program's own values have gone in.

use crate::{
    id::Id,
    probe::{arguments, Fprobe},
    settings, stats,
};
use kernel::prelude::*;
use logic::{
    record::Side,
    transport::{Knob, Transport},
};

pub(crate) struct Probes {
    _attributes: Fprobe,
    _iwarp_connect: Fprobe,
    _iwarp_listen: Fprobe,
}

impl Probes {
    pub(crate) fn arm() -> Result<Self> {
        let attributes = sys::rdma_init_qp_attr as *const ();
        let (connect, listen) = (
            sys::iw_cm_connect as *const (),
            sys::iw_cm_listen as *const (),
        );
        // SAFETY: Each handler asks only for the arguments of its function, and does not sleep.
        unsafe {
            Ok(Self {
                _attributes: Fprobe::arm(attributes, is_connecting, Some(tune))?,
                _iwarp_connect: Fprobe::arm(connect, tune_iwarp::<false>, None)?,
                _iwarp_listen: Fprobe::arm(listen, tune_iwarp::<true>, None)?,
            })
        }
    }
}

/// # Safety
///
/// Only at the entry of `rdma_init_qp_attr`.
unsafe extern "C" fn is_connecting(raw: *const c_ulong) -> bool {
    // SAFETY: The second argument is the attributes, in which the caller has set the state.
    let state = unsafe { (*(arguments(raw)[1] as *const sys::ib_qp_attr)).qp_state };
    matches!(state, sys::IB_QPS_RTR | sys::IB_QPS_RTS)
}

/// # Safety
///
/// Only at the return of `rdma_init_qp_attr`.
unsafe extern "C" fn tune(raw: *const c_ulong, result: c_int) {
    if result != 0 {
        return;
    }
    // SAFETY: This is an exit handler.
    let [id, attr, mask, _] = unsafe { arguments(raw) };
    // SAFETY: The caller has not resumed, so the arguments still hold. Success has set the mask.
    let (id, mask) = unsafe { (Id::new(id as *const sys::rdma_cm_id), *(mask as *const u32)) };
    if mask & (sys::IB_QP_AV | sys::IB_QP_TIMEOUT) == 0 {
        return;
    }
    // SAFETY: Only the IB CM gives those two attributes, and only once it has a request.
    let Some((side, _)) = (unsafe { id.path() }) else {
        return;
    };
    let is_last = mask & sys::IB_QP_TIMEOUT != 0;
    let policy = settings::of(id, side, |winner| {
        // The connecting side has counted its request.
        if is_last && side == Side::Accept && winner.rule.transport != Transport::UNSET {
            winner.identity.hits.increment();
        }
    });
    let transport = policy.map_or(Transport::UNSET, |policy| policy.transport);
    if is_last && transport != Transport::UNSET {
        stats::QUEUE_PAIRS_TUNED.increment();
    }

    let attr = attr as *mut sys::ib_qp_attr;
    for knob in Knob::ALL {
        // SAFETY: The attributes are the caller's, and only addresses are computed.
        let (bit, field) = unsafe {
            match knob {
                Knob::AckTimeout => (sys::IB_QP_TIMEOUT, &raw mut (*attr).timeout),
                Knob::RetryCount => (sys::IB_QP_RETRY_CNT, &raw mut (*attr).retry_cnt),
                Knob::RnrRetry => (sys::IB_QP_RNR_RETRY, &raw mut (*attr).rnr_retry),
                Knob::MinRnrTimer => (sys::IB_QP_MIN_RNR_TIMER, &raw mut (*attr).min_rnr_timer),
                Knob::Tos => (sys::IB_QP_AV, &raw mut (*attr).ah_attr.grh.traffic_class),
            }
        };
        if let Some(value) = transport.get(knob).filter(|_| mask & bit != 0) {
            // SAFETY: The caller lent the attributes to be filled in.
            unsafe { field.write(value) };
        }
    }
}

/// iWARP takes only a type of service, which an accepted connection has from its listener.
///
/// # Safety
///
/// Only at the entry of `iw_cm_connect`, or of `iw_cm_listen` if `LISTENS`.
unsafe extern "C" fn tune_iwarp<const LISTENS: bool>(raw: *const c_ulong) -> bool {
    // SAFETY: This is an entry handler.
    let iwarp = unsafe { arguments(raw) }[0] as *mut sys::iw_cm_id;
    let side = if LISTENS { Side::Accept } else { Side::Connect };
    // SAFETY: The id's owner is in the probed call.
    let policy = unsafe { Id::of_iwarp(iwarp) }.and_then(|id| {
        settings::of(id, side, |winner| {
            if winner.rule.transport.get(Knob::Tos).is_some() {
                winner.identity.hits.increment();
            }
        })
    });
    if let Some(tos) = policy.and_then(|policy| policy.transport.get(Knob::Tos)) {
        // SAFETY: The id is new, and its owner has not yet handed it to the driver.
        let iwarp = unsafe { &mut *iwarp };
        iwarp.tos = tos;
        iwarp.set_tos_set(true);
    }
    false
}
