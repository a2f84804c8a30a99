// SPDX-License-Identifier: GPL-2.0

//! Which adapters a rule's `device` means.

use core::fmt;
use hooks::rules::Adapter;
use logic::rules::DeviceName;
use rdma::Device;

/// Calls `visit` with each name that `device` goes by: its own, and that of each port's netdev.
fn each_name(device: &Device, mut visit: impl FnMut(&[u8], Adapter)) {
    let index = device.index();
    visit(device.name().as_bytes(), Adapter { index, port: None });
    for port in device.ports() {
        let (name, port) = (port.netdev_name(), Some(port.number()));
        visit(name.as_bytes(), Adapter { index, port });
    }
}

/// Ties the rules that name `device` to it.
pub(crate) fn pin(device: &Device) {
    each_name(device, hooks::rules::pin);
}

pub(crate) fn is_present(adapter: &Adapter) -> bool {
    let mut found = false;
    rdma::each_device(|device| found |= device.index() == adapter.index);
    found
}

/// A rule's `device`, and the adapter that it has been tied to.
#[derive(Clone, Copy)]
pub(crate) struct Meant {
    pub(crate) name: Option<DeviceName>,
    pub(crate) pinned: Option<Adapter>,
}

impl Meant {
    pub(crate) const ALL: Self = Self {
        name: None,
        pinned: None,
    };

    pub(crate) fn covers(&self, device: &Device) -> bool {
        let Some(wanted) = &self.name else {
            return true;
        };
        let mut found = self.pinned.is_some_and(|one| one.index == device.index());
        each_name(device, |name, _| found |= name == wanted.as_bytes());
        found
    }
}

/// Prints the present names of the adapters, with commas between them.
impl fmt::Display for Meant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.name.is_none() {
            return f.write_str(logic::rules::ANY);
        }
        let (mut result, mut gap) = (Ok(()), "");
        rdma::each_device(|device| {
            if self.covers(device) {
                result = result.and_then(|()| write!(f, "{gap}{}", device.name()));
                gap = ",";
            }
        });
        result
    }
}
