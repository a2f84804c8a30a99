// SPDX-License-Identifier: GPL-2.0

//! Each adapter's limits and the counts of its connections: `/sys/module/rdma_cmx/devices/`.

use crate::adapters;
use core::fmt::{self, Write};
use hooks::record;
use kernel::{
    new_mutex,
    prelude::*,
    str::Formatter,
    sync::{Arc, Mutex},
};
use logic::record::Side;
use rdma::{Device, Watch, Watcher};
use support::{
    files,
    sysfs::{Directory, File},
};

static FILES: &[File<Device>] = files! {
    name: |device| device.name(),
    netns: |device, out| match device.foreign_namespace() {
        Some(inode) => writeln!(out, "{inode}"),
        None => writeln!(out, "host"),
    },
    active_mtu: |device, out| show_mtus(device, out),
    connects: |device, out| write!(out, "{}", record::tally(Some(device.index()), Side::Connect)),
    accepts: |device, out| write!(out, "{}", record::tally(Some(device.index()), Side::Accept)),
    max_qp: |device| device.attributes().max_qp,
    max_qp_wr: |device| device.attributes().max_qp_wr,
    max_cqe: |device| device.attributes().max_cqe,
    max_send_sge: |device| device.attributes().max_send_sge,
    max_recv_sge: |device| device.attributes().max_recv_sge,
    max_sge_rd: |device| device.attributes().max_sge_rd,
    max_qp_rd_atom: |device| device.attributes().max_qp_rd_atom,
    max_qp_init_rd_atom: |device| device.attributes().max_qp_init_rd_atom,
    max_srq_wr: |device| device.attributes().max_srq_wr,
    max_mr: |device| device.attributes().max_mr,
    max_fast_reg_page_list_len: |device| device.attributes().max_fast_reg_page_list_len,
};

fn show_mtus(device: &Device, out: &mut Formatter<'_>) -> fmt::Result {
    for port in device.ports() {
        let gap = if port.number() > 1 { " " } else { "" };
        write!(out, "{gap}{}", port.mtu().unwrap_or(0))?;
    }
    writeln!(out)
}

#[pin_data]
struct Devices {
    #[pin]
    children: Mutex<KVec<(Device, Directory)>>,
    parent: Directory,
}

impl Devices {
    fn add(&self, device: &Device) -> Result {
        record::add_device(device.index())?;
        // Not the name, which can change.
        let index = support::text::Text::<12>::new(device.index());
        let source = Arc::new(device.clone(), GFP_KERNEL)?;
        let child = self.parent.child(index.as_c_str(), source, FILES)?;
        Ok(self
            .children
            .lock()
            .push((device.clone(), child), GFP_KERNEL)?)
    }
}

impl Watcher for Devices {
    fn added(&self, device: &Device) {
        adapters::announce(device);
        if self.add(device).is_err() {
            support::log!(pr_warn, "cannot show the limits of {}", device.name());
        }
    }

    fn removed(&self, device: &Device) {
        self.children.lock().retain(|(one, _)| one != device);
        record::remove_device(device.index());
        hooks::rules::device_removed(device.index());
    }

    fn renamed(&self, device: &Device) {
        adapters::announce(device);
    }
}

pub(crate) fn register(module: &'static ThisModule) -> Result<Watch> {
    let parent = Directory::new(module, c"devices", Arc::new((), GFP_KERNEL)?, &[])?;
    let devices = pin_init!(Devices {
        children <- new_mutex!(KVec::new()),
        parent,
    });
    Watch::new(Arc::pin_init(devices, GFP_KERNEL)?)
}
