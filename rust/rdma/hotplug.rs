// SPDX-License-Identifier: GPL-2.0

//! Learning when devices come and go.
//!
//! Lock order: `WATCHERS`, then `DEVICES` or a device's own lock.

use crate::{Device, Transport};
use kernel::{error::to_result, prelude::*, sync::Arc, types::Opaque};
use support::{global::Global, wait_group::WaitGroup};

static DEVICES: Global<KVec<(Device, WaitGroup)>> = Global::new(KVec::new);
static WATCHERS: Global<KVec<Arc<dyn Watcher>>> = Global::new(KVec::new);

/// The handle for `raw`, unless its removal has begun.
pub(crate) fn find(raw: *mut sys::ib_device) -> Result<Device> {
    let devices = DEVICES.lock();
    let found = devices.iter().find(|(device, _)| device.as_raw() == raw);
    found.map(|(device, _)| device.clone()).ok_or(ENODEV)
}

/// Learns of devices. Calls never overlap and may sleep, but must not make or drop a [`Watch`].
pub trait Watcher: Send + Sync + 'static {
    /// `device` is ready for use.
    fn added(&self, device: &Device);

    /// `device` is going, or the watch is. Let go of everything made from it.
    fn removed(&self, device: &Device);

    /// `device` has a new name.
    fn renamed(&self, _device: &Device) {}
}

/// Keeps a [`Watcher`] informed, starting with the devices that are there.
pub struct Watch(Arc<dyn Watcher>);

impl Watch {
    /// Starts to inform `watcher`.
    pub fn new(watcher: Arc<dyn Watcher>) -> Result<Self> {
        let mut watchers = WATCHERS.lock();
        watchers.push(watcher.clone(), GFP_KERNEL)?;
        for_each_device(|device| watcher.added(device));
        Ok(Self(watcher))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut watchers = WATCHERS.lock();
        if let Some(index) = watchers.iter().position(|w| Arc::ptr_eq(w, &self.0)) {
            let _ = watchers.remove(index);
        }
        for_each_device(|device| self.0.removed(device));
    }
}

/// Whether any device is an iWARP one.
pub(crate) fn any_is_iwarp() -> bool {
    let is_iwarp = |device: &Device| {
        device
            .ports()
            .any(|port| port.transport() == Transport::Iwarp)
    };
    DEVICES.lock().iter().any(|(device, _)| is_iwarp(device))
}

/// Calls `visit` with each device. None comes or goes meanwhile. Not for a [`Watcher`] to call.
pub fn each_device(visit: impl FnMut(&Device)) {
    let _watchers = WATCHERS.lock();
    for_each_device(visit);
}

/// The caller holds `WATCHERS`, which keeps the list still while `DEVICES` is free for lookups.
fn for_each_device(mut visit: impl FnMut(&Device)) {
    (0..)
        .map_while(|index| {
            DEVICES
                .lock()
                .get(index)
                .map(|entry: &(Device, _)| entry.0.clone())
        })
        .for_each(|device| visit(&device));
}

/// Our registration with the RDMA core, which reports devices through it.
pub(crate) struct Client(Pin<KBox<Opaque<sys::ib_client>>>);

// SAFETY: A client may be unregistered from any thread.
unsafe impl Send for Client {}
// SAFETY: There are no operations on a shared reference.
unsafe impl Sync for Client {}

impl Client {
    pub(crate) fn register() -> Result<Self> {
        let client = sys::ib_client {
            name: c"rdma_cmx".as_char_ptr(),
            add: Some(Self::add),
            remove: Some(Self::remove),
            rename: Some(Self::rename),
            ..Default::default()
        };
        let client = KBox::pin(Opaque::new(client), GFP_KERNEL)?;
        // SAFETY: The client stays in place until `drop` has unregistered it.
        to_result(unsafe { sys::ib_register_client(client.get()) })?;
        Ok(Self(client))
    }

    /// # Safety
    ///
    /// Only for the RDMA core to call, which later calls [`Self::remove`].
    unsafe extern "C" fn add(raw: *mut sys::ib_device) -> c_int {
        kernel::error::from_result(|| {
            let users = WaitGroup::new()?;
            // SAFETY: The core calls `remove` before the device goes, and that drops `users`.
            let device = unsafe { Device::new(raw, users.join()) }?;
            let watchers = WATCHERS.lock();
            {
                let mut devices = DEVICES.lock();
                // Reserved first: a failed push would drop `users`, which waits for `device`.
                devices.reserve(1, GFP_KERNEL)?;
                let _ = devices.push_within_capacity((device.clone(), users));
            }
            // SAFETY: This client is for kernel verbs only, and `remove` calls `device_removed`.
            // The module drops its hooks after the client.
            unsafe { hooks::record::device_added(raw) };
            watchers.iter().for_each(|watcher| watcher.added(&device));
            Ok(0)
        })
    }

    extern "C" fn rename(raw: *mut sys::ib_device, _data: *mut c_void) {
        let watchers = WATCHERS.lock();
        if let Ok(device) = find(raw) {
            watchers.iter().for_each(|watcher| watcher.renamed(&device));
        }
    }

    /// # Safety
    ///
    /// Only for the RDMA core to call.
    unsafe extern "C" fn remove(raw: *mut sys::ib_device, _data: *mut c_void) {
        let watchers = WATCHERS.lock();
        let entry = {
            let mut devices = DEVICES.lock();
            let index = devices.iter().position(|entry| entry.0.as_raw() == raw);
            index.and_then(|index| devices.remove(index).ok())
        };
        let Some((device, users)) = entry else {
            return;
        };
        // The CM reports the removal only after we return, which is too late for our users.
        device.announce_removal();
        watchers.iter().for_each(|watcher| watcher.removed(&device));
        drop((watchers, device));
        drop(users);
        hooks::record::device_removed(raw);
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // SAFETY: A `Client` exists only after `ib_register_client()` has succeeded.
        unsafe { sys::ib_unregister_client(self.0.get()) };
        // Statics are never dropped, so free what the emptied lists have allocated.
        let (mut watchers, mut devices) = (WATCHERS.lock(), DEVICES.lock());
        if watchers.is_empty() && devices.is_empty() {
            (*watchers, *devices) = (KVec::new(), KVec::new());
        }
    }
}
