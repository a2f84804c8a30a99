// SPDX-License-Identifier: GPL-2.0

//! Sending a DREQ past the port's window.
//!
//! Destroying an established id makes the CM do that (`cm_issue_dreq`). But once the CM has a DREQ
//! for the id, destroying it only cancels that, even if it never left the window's backlog. Nothing
//! tells whether it did, so the pacer sends a copy of its own.

use super::{id::Raw, link::Link};
use crate::mad::{self, Datagram};
use hooks::{CommIdProbe, CommIds};
use kernel::{error::to_result, prelude::*};

/// `IB_CM_CLASS_VERSION` and `CM_DREQ_ATTR_ID`, which are private to the CM.
const CLASS_VERSION: u8 = 2;
const DREQ_ATTR_ID: u16 = 0x15;

/// As `cm_format_dreq` does.
fn format(ids: CommIds, remote_qpn: u32) -> Datagram {
    let mut mad = [0; 256];
    mad[..4].copy_from_slice(&[
        sys::IB_MGMT_BASE_VERSION as u8,
        sys::IB_MGMT_CLASS_CM as u8,
        CLASS_VERSION,
        sys::IB_MGMT_METHOD_SEND as u8,
    ]);
    // The low half of the transaction id.
    mad[12..16].copy_from_slice(&ids.local.to_ne_bytes());
    mad[16..18].copy_from_slice(&DREQ_ATTR_ID.to_be_bytes());
    mad[24..28].copy_from_slice(&ids.local.to_ne_bytes());
    mad[28..32].copy_from_slice(&ids.remote.to_ne_bytes());
    mad[32..36].copy_from_slice(&(remote_qpn << 8).to_be_bytes());
    mad
}

/// The communication IDs of a link whose DREQ is with the CM. It arms `probe` if it needs one.
pub(super) fn comm_ids(link: &Link, probe: &mut Option<CommIdProbe>) -> Result<CommIds> {
    if !link.closing.sent {
        return Err(ENOTCONN);
    }
    match link.id.as_raw() {
        // SAFETY: The link owns the id, and only an established one sets `closing.sent`.
        Raw::Ib(id) => Ok(unsafe { CommIds::of(id) }),
        Raw::Rdma(id) => {
            let probe = match probe {
                Some(armed) => armed,
                None => probe.insert(CommIdProbe::arm()?),
            };
            // SAFETY: The link owns the id, and only an established one sets `closing.sent`.
            unsafe { probe.find(id) }.ok_or(EOPNOTSUPP)
        }
    }
}

/// Sends the link's DREQ once, with no wait for a DREP. Sleeps.
pub(super) fn send(link: &Link, ids: CommIds) -> Result {
    let mut qp = KBox::new(sys::ib_qp_attr::default(), GFP_KERNEL)?;
    let mask = (sys::IB_QP_AV | sys::IB_QP_DEST_QPN | sys::IB_QP_PKEY_INDEX) as c_int;
    let mut unused = sys::ib_qp_init_attr::default();
    // SAFETY: The link owns the QP, and both structures outlive the call.
    to_result(unsafe { sys::ib_query_qp(link.qp.as_raw(), &mut *qp, mask, &mut unused) })?;

    let path = &mut qp.ah_attr;
    // `rvt_query_qp` copies the QP's pointer without a reference. The index finds the GID.
    path.grh.sgid_attr = core::ptr::null();
    // A RoCE driver need not report the peer's MAC address, which the RDMA CM has in its path.
    if let Raw::Rdma(id) = link.id.as_raw() {
        // SAFETY: The link owns the id. It has been connected, so it has a `path_rec` and holds
        // `sgid_attr`. The result holds that too, until `rdma_destroy_ah_attr` below.
        to_result(unsafe {
            let (record, gid) = ((*id).route.path_rec, (*id).route.addr.dev_addr.sgid_attr);
            sys::ib_init_ah_attr_from_path((*id).device, (*id).port_num, record, path, gid)
        })?;
    }
    let datagram = format(ids, qp.dest_qp_num);
    let pkey_index = qp.pkey_index;
    // SAFETY: `grh.sgid_attr` is null, unless `ib_init_ah_attr_from_path` has given it a reference.
    let sent = unsafe { mad::send_once(&link.port, &mut qp.ah_attr, pkey_index, &datagram) };
    // SAFETY: `rdma_destroy_ah_attr()` only puts `grh.sgid_attr`, which is null or ours.
    unsafe { sys::rdma_destroy_ah_attr(&mut qp.ah_attr) };
    sent
}
