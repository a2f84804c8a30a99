// SPDX-License-Identifier: GPL-2.0

//! Another program's id and QP, which it cannot free while they are pinned.
//!
//! C header: `include/rdma/restrack.h`

use super::layout::{IdLayout, RDMA_CM_CONNECT};
use crate::Device;
use core::{marker::PhantomData, mem::offset_of, ptr::NonNull};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    task::Task,
    types::NotThreadSafe,
};
use support::{net::Net, text::Text};

/// Who has made a resource.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Creator {
    Kernel,
    Root,
    User(u32),
}

/// A reference to a tracked resource, for which the destruction of that resource waits.
///
/// # Invariants
///
/// Holds a reference from `rdma_restrack_get_byid`, on a device that is alive during `'a`.
struct RestrackRef<'a>(*mut sys::rdma_restrack_entry, PhantomData<&'a Device>);

impl<'a> RestrackRef<'a> {
    /// Fails with `ENOENT` if there is none, or if its destruction has begun.
    fn get(device: &'a Device, kind: sys::rdma_restrack_type, number: u32) -> Result<Self> {
        // SAFETY: `device` is alive, and both callers pass a `kind` below `RDMA_RESTRACK_MAX`.
        let entry = unsafe { sys::rdma_restrack_get_byid(device.as_raw(), kind, number) };
        // INVARIANT: `rdma_restrack_get_byid` has taken a reference unless it has failed.
        Ok(Self(from_err_ptr(entry)?, PhantomData))
    }

    fn creator(&self) -> Creator {
        // SAFETY: `task` is set before the entry is tracked, and is put after its last reference.
        // `Task` is a transparent wrapper of `task_struct`.
        let task = unsafe { (*self.0).task.cast::<Task>().as_ref() };
        match task.map(|task| task.uid().into_raw().val) {
            None => Creator::Kernel,
            Some(0) => Creator::Root,
            Some(uid) => Creator::User(uid),
        }
    }
}

impl Drop for RestrackRef<'_> {
    fn drop(&mut self) {
        // SAFETY: We hold a reference from `rdma_restrack_get_byid`, and give it up.
        unsafe { sys::rdma_restrack_put(self.0) };
    }
}

/// An RDMA CM id. `_destroy_id` waits for it before it frees or detaches anything.
///
/// # Invariants
///
/// `raw` is the id that `entry` is part of. `iw` is null, or what its `cm_id.iw` was at a time when
/// the id was in the state `RDMA_CM_CONNECT` with `handler_mutex` held.
pub(super) struct PinnedId<'a> {
    entry: RestrackRef<'a>,
    raw: *mut sys::rdma_cm_id,
    layout: IdLayout,
    iw: *mut sys::iw_cm_id,
}

impl<'a> PinnedId<'a> {
    /// Pins the id that netlink calls `number`.
    pub(super) fn get(device: &'a Device, number: u32, layout: IdLayout) -> Result<Self> {
        let entry = RestrackRef::get(device, sys::RDMA_RESTRACK_CM_ID, number)?;
        // INVARIANT: An entry of this type is the member `res` of a private id.
        let raw = layout.id_of(entry.0);
        let mut this = Self {
            entry,
            raw,
            layout,
            iw: core::ptr::null_mut(),
        };
        if this.node_type() == sys::RDMA_NODE_RNIC {
            let guard = this.lock();
            let iw = guard.is_connected().then(|| guard.cm_id().cast());
            drop(guard);
            // INVARIANT: `is_connected` has held under `guard`.
            this.iw = iw.unwrap_or(this.iw);
        }
        Ok(this)
    }

    fn node_type(&self) -> u32 {
        // SAFETY: The id is pinned, so it keeps its `device`.
        unsafe { (*(*self.raw).device).node_type }.into()
    }

    fn net(&self) -> *mut sys::net {
        // SAFETY: The id is pinned, and `dev_addr.net` is constant.
        unsafe { (*self.raw).route.addr.dev_addr.net }
    }

    /// Whether `net` is its network namespace, or the host's.
    pub(super) fn is_visible_in(&self, net: &Net) -> bool {
        // SAFETY: `net` is alive.
        net.as_raw() == self.net() || unsafe { sys::is_init_net(net.as_raw()) }
    }

    /// Whether the iWARP CM has `qp` for it, which it does from the connect or accept to the close.
    ///
    /// The member `qp` of `struct iwcm_id_private` is its third word behind the public id. It is
    /// only compared, so a kernel that has it further back gives `false`.
    pub(super) fn iw_cm_holds(&self, qp: &PinnedQp<'_>) -> bool {
        const SEARCHED_WORDS: usize = 4;
        if self.iw.is_null() {
            return false;
        }
        // SAFETY: By the invariants, `cma_connect_iw` is past its error path, and `iw` is no
        // listener's. Nothing else destroys it before `_destroy_id` has waited for our pin.
        let size = unsafe { kernel::bindings::ksize(self.iw.cast()) };
        let words = size.saturating_sub(size_of::<sys::iw_cm_id>()) / size_of::<usize>();
        let private = self.iw.wrapping_add(1).cast::<usize>();
        // SAFETY: The word is within `size`. The iWARP CM may be writing it.
        let word = |index| unsafe { private.add(index).read_volatile() };
        (0..words.min(SEARCHED_WORDS)).any(|index| word(index) == qp.address())
    }

    /// The id, alive while `self` is.
    pub(super) fn as_raw(&self) -> *mut sys::rdma_cm_id {
        self.raw
    }

    pub(super) fn creator(&self) -> Creator {
        self.entry.creator()
    }

    /// The PID and the name of its process, unless it is the kernel's.
    pub(super) fn process(&self) -> Option<(i32, Text<16>)> {
        // SAFETY: `task` is set before the entry is tracked, and is put after its last reference.
        let task = unsafe { (*self.entry.0).task };
        if task.is_null() {
            return None;
        }
        let mut name = [0; 16];
        // SAFETY: The entry holds `task`, and `name` has `TASK_COMM_LEN` bytes.
        let pid = unsafe { sys::task_program(task, name.as_mut_ptr()) };
        Some((pid, Text::from_bytes(&name)))
    }

    /// The inode number of its network namespace, unless that is the host's.
    pub(super) fn netns(&self) -> Option<u32> {
        let net = self.net();
        // SAFETY: The id is pinned and holds `net`, whose `ns.inum` is constant.
        unsafe { (!sys::is_init_net(net)).then(|| sys::net_inum(net)) }
    }

    /// The address in its `qp`, or 0. Only for comparing: `svc_rdma_free` leaves it dangling.
    pub(super) fn qp_address(&self) -> usize {
        // SAFETY: The id is pinned. Its owner may be writing `qp`, so the read is volatile.
        unsafe { (&raw const (*self.raw).qp).read_volatile() }.addr()
    }

    /// Takes its `handler_mutex`. Sleeps. `&mut` is what keeps a [`PinnedQp`] from being held.
    pub(super) fn lock(&mut self) -> HandlerGuard<'_> {
        // SAFETY: The id is pinned. `_destroy_id` waits for the pin without `handler_mutex`.
        unsafe { sys::rdma_lock_handler(self.raw) };
        // INVARIANT: `rdma_lock_handler` has just taken the mutex.
        HandlerGuard(self, NotThreadSafe)
    }
}

/// Keeps an id's event handler, `rdma_connect` and `rdma_accept` from running.
///
/// # Invariants
///
/// This task holds the id's `handler_mutex`.
pub(super) struct HandlerGuard<'a>(&'a PinnedId<'a>, NotThreadSafe);

impl HandlerGuard<'_> {
    /// Whether it has sent or received a request, and has not been disconnected or destroyed.
    pub(super) fn is_connected(&self) -> bool {
        // SAFETY: By the invariant of `IdLayout`, this is `state`, which has its own lock.
        unsafe { self.0.layout.state(self.0.raw).read_volatile() == RDMA_CM_CONNECT }
    }

    fn cm_id(&self) -> *mut c_void {
        // SAFETY: By the invariant of `IdLayout`, this is `cm_id`. `rdma_listen` sets it without
        // `handler_mutex`, so the read is volatile.
        unsafe { self.0.layout.cm_id(self.0.raw).read_volatile() }
    }

    /// Its IB CM id if it has sent or received a REQ. That is alive while `self` is.
    pub(super) fn ib_cm_id(&self) -> Option<*mut sys::ib_cm_id> {
        let id = self.0.raw;
        // SAFETY: The id is pinned, and `qp_type` is constant.
        let is_datagram = unsafe { (*id).qp_type } == sys::IB_QPT_UD;
        if self.0.node_type() != sys::RDMA_NODE_IB_CA || is_datagram {
            return None;
        }
        let ib = self.cm_id().cast::<sys::ib_cm_id>();
        if ib.is_null() {
            return None;
        }
        // SAFETY: `_destroy_id` destroys `cm_id.ib` only after our pin has gone. `cma_connect_ib`
        // and a handler that fails clear it under `handler_mutex`, which we hold.
        let (context, state) = unsafe { ((*ib).context, (&raw const (*ib).state).read_volatile()) };
        (state != sys::IB_CM_LISTEN && context.addr() == id.addr()).then_some(ib)
    }
}

impl Drop for HandlerGuard<'_> {
    fn drop(&mut self) {
        // SAFETY: The id is pinned, and this task holds its `handler_mutex`.
        unsafe { sys::rdma_unlock_handler(self.0.raw) };
    }
}

/// A QP. `ib_destroy_qp` waits for it before it frees the QP and, if [`Self::reaches_driver`],
/// before it calls the driver.
///
/// It borrows an id, whose `handler_mutex` therefore cannot be taken meanwhile. That would
/// deadlock with xprtrdma, which destroys its QP in its event handler.
///
/// # Invariants
///
/// `raw` is the QP that `entry` is part of.
pub(super) struct PinnedQp<'a> {
    entry: RestrackRef<'a>,
    raw: *mut sys::ib_qp,
}

impl<'a> PinnedQp<'a> {
    /// Whether this kernel has `rdma_restrack_begin_del`. An older one waits for the pin only after
    /// the driver has destroyed the QP.
    pub(super) fn reaches_driver() -> bool {
        // SAFETY: It returns a constant.
        unsafe { sys::restrack_pins_qps() }
    }

    /// Pins the QP with this number on the device of `id`, whoever owns it.
    pub(super) fn get(device: &'a Device, qpn: u32, _id: &'a PinnedId<'_>) -> Option<Self> {
        let entry = RestrackRef::get(device, sys::RDMA_RESTRACK_QP, qpn).ok()?;
        // INVARIANT: An entry of this type is the member `res` of an `ib_qp`.
        let raw = (entry.0).wrapping_byte_sub(offset_of!(sys::ib_qp, res));
        let raw = raw.cast();
        Some(Self { entry, raw })
    }

    pub(super) fn address(&self) -> usize {
        self.raw.addr()
    }

    pub(super) fn creator(&self) -> Creator {
        self.entry.creator()
    }

    pub(super) fn is_rc(&self) -> bool {
        // SAFETY: The QP is pinned, and `qp_type` is constant.
        unsafe { (*self.raw).qp_type == sys::IB_QPT_RC }
    }

    fn require_driver() -> Result {
        Self::reaches_driver().then_some(()).ok_or(EOPNOTSUPP)
    }

    /// The module that has allocated its PD, if the QP is the kernel's.
    pub(super) fn pd_owner(&self) -> Option<Text<64>> {
        if self.creator() != Creator::Kernel {
            return None;
        }
        // SAFETY: A module keeps `pd` until `ib_destroy_qp` has returned, which waits for the pin.
        // `kern_name` is null, or a C string that lasts as long as the PD, since
        // `fill_res_name_pid` reads it at any time.
        let name = unsafe {
            let pd = NonNull::new((*self.raw).pd)?;
            let name = (*pd.as_ptr()).res.kern_name;
            (!name.is_null()).then(|| CStr::from_char_ptr(name))?
        };
        Some(Text::from_bytes(name.to_bytes()))
    }

    /// Asks the driver for its attributes. Sleeps.
    pub(super) fn query(&self) -> Result<KBox<sys::ib_qp_attr>> {
        const MASK: u32 = sys::IB_QP_STATE
            | sys::IB_QP_AV
            | sys::IB_QP_PATH_MTU
            | sys::IB_QP_DEST_QPN
            | sys::IB_QP_TIMEOUT
            | sys::IB_QP_RETRY_CNT
            | sys::IB_QP_RNR_RETRY
            | sys::IB_QP_MIN_RNR_TIMER;
        Self::require_driver()?;
        let mut attr = KBox::new(sys::ib_qp_attr::default(), GFP_KERNEL)?;
        let mut unused = sys::ib_qp_init_attr::default();
        // SAFETY: By `require_driver`, the pin keeps the driver's part of the QP.
        to_result(unsafe { sys::ib_query_qp(self.raw, &mut *attr, MASK as c_int, &mut unused) })?;
        Ok(attr)
    }

    /// Moves it to the error state, which flushes its work requests. Sleeps.
    pub(super) fn set_error(&self) -> Result {
        Self::require_driver()?;
        let mut attr = KBox::new(sys::ib_qp_attr::default(), GFP_KERNEL)?;
        attr.qp_state = sys::IB_QPS_ERR;
        // SAFETY: By `require_driver`, the pin keeps the driver's part of the QP. Its owner must
        // expect this transition at any time, from the adapter and from `qp_to_error`.
        to_result(unsafe { sys::ib_modify_qp(self.raw, &mut *attr, sys::IB_QP_STATE as c_int) })
    }
}
