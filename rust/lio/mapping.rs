// SPDX-License-Identifier: GPL-2.0

//! The logical units that a session's ACL maps, and the backstores behind them.

use kernel::sync::rcu;

/// The same for all logical units of one backstore. A removed backstore's may be used again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct BackstoreId(usize);

impl BackstoreId {
    #[inline]
    pub(crate) fn of(device: *const sys::se_device) -> Self {
        Self(device.addr())
    }
}

/// Calls `pick` for each entry of the session's ACL, until it returns something.
///
/// The entry, its logical unit and that unit's device are valid during the call.
///
/// # Safety
///
/// `session` must be running.
#[inline]
unsafe fn find_map<R>(
    session: *mut sys::se_session,
    pick: impl Fn(*const sys::se_dev_entry) -> Option<R>,
) -> Option<R> {
    let _entries = rcu::read_lock();
    // SAFETY: A session holds its ACL.
    let mut entry = unsafe { sys::first_dev_entry((*session).se_node_acl) };
    while !entry.is_null() {
        if let found @ Some(_) = pick(entry) {
            return found;
        }
        // SAFETY: LIO frees an entry only after a grace period.
        entry = unsafe { sys::next_dev_entry(entry) };
    }
    None
}

/// A mapped logical unit.
struct Unit {
    lun: u64,
    read_only: bool,
    device: *const sys::se_device,
}

/// The backstore of the first logical unit that `pick` chooses. Its device is valid during the call.
///
/// # Safety
///
/// `session` must be running.
#[inline]
unsafe fn find(session: *mut sys::se_session, pick: impl Fn(&Unit) -> bool) -> Option<BackstoreId> {
    let look = |entry: *const sys::se_dev_entry| {
        // SAFETY: `find_map` gives a valid entry. Its number never changes, and its flag is read once.
        let unit = unsafe {
            Unit {
                lun: (*entry).mapped_lun,
                read_only: (&raw const (*entry).lun_access_ro).read_volatile(),
                device: sys::dev_entry_device(entry),
            }
        };
        (!unit.device.is_null() && pick(&unit)).then(|| BackstoreId::of(unit.device))
    };
    // SAFETY: By the caller's promise.
    unsafe { find_map(session, look) }
}

/// # Safety
///
/// `session` must be running.
pub(crate) unsafe fn has_registration(session: *mut sys::se_session) -> bool {
    // SAFETY: `find_map` gives a valid entry.
    let registered = |entry| unsafe { sys::dev_entry_is_registered(entry) }.then_some(());
    // SAFETY: By the caller's promise.
    unsafe { find_map(session, registered) }.is_some()
}

/// # Safety
///
/// `session` must be running.
pub(crate) unsafe fn maps(session: *mut sys::se_session, backstore: BackstoreId) -> bool {
    // SAFETY: By the caller's promise.
    unsafe { find(session, |unit| BackstoreId::of(unit.device) == backstore) }.is_some()
}

/// # Safety
///
/// `session` must be running.
#[inline]
pub(crate) unsafe fn writable_backstore(
    session: *mut sys::se_session,
    lun: u64,
) -> Option<BackstoreId> {
    // SAFETY: By the caller's promise.
    unsafe { find(session, |unit| unit.lun == lun && !unit.read_only) }
}

/// Searches as LIO does for a copy: `lun` first, then the units that allow copies.
///
/// # Safety
///
/// `session` must be running.
pub(crate) unsafe fn backstore_named(
    session: *mut sys::se_session,
    lun: u64,
    name: &[u8; 16],
) -> Option<BackstoreId> {
    let is_named = |device: *const sys::se_device| {
        // SAFETY: `find` gives a valid device. Its identity cannot change while it is exported.
        let (company, serial, copies) = unsafe {
            let wwn = &raw const (*device).t10_wwn;
            let copies = (&raw const (*device).dev_attrib.emulate_3pc).read_volatile();
            ((*wwn).company_id, &(*wwn).unit_serial, copies)
        };
        copies && designator(company, serial) == *name
    };
    // SAFETY: By the caller's promise.
    unsafe {
        find(session, |unit| unit.lun == lun && is_named(unit.device))
            .or_else(|| find(session, |unit| is_named(unit.device)))
    }
}

/// What LIO's `spc_gen_naa_6h_vendor_specific()`, which is not exported, makes of a serial number.
fn designator(company: u32, serial: &[u8]) -> [u8; 16] {
    let text = serial.iter().take_while(|&&byte| byte != 0);
    let mut digits = text.filter_map(|&byte| char::from(byte).to_digit(16));
    let head = u128::from((6 << 24) | (company & 0xff_ffff));
    let push = |name: u128, _| (name << 4) | u128::from(digits.next().unwrap_or(0));
    (0..25).fold(head, push).to_be_bytes()
}
