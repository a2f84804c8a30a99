// SPDX-License-Identifier: GPL-2.0

//! Telling the operator that timers do nothing on iWARP.

use kernel::{prelude::*, sync::Arc};
use logic::rules::DeviceName;
use rdma::{Device, Transport, Watch, Watcher};

struct Reminder(Option<DeviceName>);

impl Watcher for Reminder {
    fn added(&self, device: &Device) {
        let name = device.name();
        let is_meant = self.0.is_none_or(|only| only.as_bytes() == name.as_bytes());
        if is_meant
            && device
                .ports()
                .all(|port| port.transport() == Transport::Iwarp)
        {
            support::log_limited!(pr_notice, "{name} is unaffected: iWARP has no CM timers");
        }
    }

    fn removed(&self, _device: &Device) {}
}

/// Logs each iWARP device that new timers might seem to cover: all of them, or `only` that one.
pub(crate) fn remind(only: Option<DeviceName>) {
    // A watch starts by visiting the devices that are there. The reminder is not worth an error.
    if let Ok(reminder) = Arc::new(Reminder(only), GFP_KERNEL) {
        drop(Watch::new(reminder));
    }
}
