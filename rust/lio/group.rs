// SPDX-License-Identifier: GPL-2.0

//! A driver's hold on a portal group.

use core::marker::PhantomData;
use kernel::prelude::*;
use support::wait_group::Member;

/// A handle to a portal group. Removing the group waits until every handle is dropped.
///
/// # Invariants
///
/// `raw` is a registered portal group of a fabric whose commands carry a `T`.
pub struct PortalGroup<T> {
    raw: *mut sys::se_portal_group,
    member: Member,
    _payload: PhantomData<fn(T) -> T>,
}

// SAFETY: LIO locks what we reach of a portal group.
unsafe impl<T> Send for PortalGroup<T> {}
// SAFETY: As for `Send`.
unsafe impl<T> Sync for PortalGroup<T> {}

impl<T> Clone for PortalGroup<T> {
    fn clone(&self) -> Self {
        Self {
            member: self.member.clone(),
            ..*self
        }
    }
}

impl<T> PortalGroup<T> {
    /// # Safety
    ///
    /// `raw` must meet the invariants for as long as `member`, or a clone of it, exists.
    pub(crate) unsafe fn new(raw: *mut sys::se_portal_group, member: Member) -> Self {
        Self {
            raw,
            member,
            _payload: PhantomData,
        }
    }

    pub(crate) fn as_raw(&self) -> *mut sys::se_portal_group {
        self.raw
    }

    /// What the group's `enable` shows. That changes only once the fabric has agreed.
    pub fn is_enabled(&self) -> bool {
        // SAFETY: The group is registered. LIO stores the flag without a lock, so it is read once.
        unsafe { (&raw const (*self.raw).enabled).read_volatile() }
    }

    /// Whether the group has an ACL with exactly this name.
    pub fn has_acl(&self, name: &CStr) -> bool {
        // SAFETY: The group is registered, and the name is a C string.
        unsafe { sys::target_tpg_has_node_acl(self.raw, name.as_char_ptr()) }
    }
}
