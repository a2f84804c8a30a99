// SPDX-License-Identifier: GPL-2.0

//! Telling the operator that timers do nothing on iWARP.

use crate::adapters::DeviceSelector;
use rdma::Transport;

/// Logs each iWARP device that new timers might seem to cover.
pub(crate) fn remind(selector: &DeviceSelector) {
    rdma::each_device(|device| {
        let is_iwarp = (device.ports()).all(|port| port.transport() == Transport::Iwarp);
        if is_iwarp && selector.covers(device) {
            let name = device.name();
            support::log_limited!(pr_notice, "{name} is unaffected: iWARP has no CM timers");
        }
    });
}
