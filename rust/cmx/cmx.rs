// SPDX-License-Identifier: GPL-2.0

//! `rdma_cmx.ko`: knobs, rules and statistics for RDMA connection management.
//!
//! This crate is the operator's view of the `hooks` and `rdma` crates: it parses and shows, and
//! keeps no setting of its own. `Documentation/ABI/testing/` describes every file.

#![forbid(unsafe_code)]

mod adapters;
mod connections;
mod devices;
mod invalid;
mod iwarp;
mod knobs;
mod rules;
mod statistics;

use kernel::{configfs::Subsystem, prelude::*};
use support::{hold::RefusedOpens, sysfs::Directory};

module! {
    type: Cmx,
    name: "rdma_cmx",
    description: "RDMA connection management extensions",
    license: "GPL v2",
}

// Up to Linux 7.2.12, `get_group_data()` in the `kernel` crate takes a `Subsystem` for a `Group`,
// and so passes the wrong address for its data.
kernel::static_assert!(size_of::<(knobs::Knobs, rules::Rules)>() == 0);

// Fields are dropped from the top, so the files go before what they control.
#[pin_data]
struct Cmx {
    connections: Option<connections::Registration>,
    refused_opens: RefusedOpens,
    #[pin]
    rules: Subsystem<rules::Rules>,
    #[pin]
    knobs: Subsystem<knobs::Knobs>,
    statistics: Directory,
    netdevs: adapters::NetdevNames,
    devices: rdma::Watch,
    core: rdma::Core,
    hooks: hooks::Hooks,
}

/// Refuses an RDMA core that has replaced the kernel's, as its structures are laid out differently.
fn check_stack(module: &'static ThisModule) -> Result {
    let mut stack = [c"ib_core", c"ib_cm", c"iw_cm", c"rdma_cm"].into_iter();
    let Some(name) = stack.find(|name| support::imports::is_out_of_tree(module, name)) else {
        return Ok(());
    };
    support::log!(
        pr_err,
        "cannot load because {} is not the kernel's own; remove the vendor's RDMA stack (OFED)",
        support::text::Escaped(name.to_bytes())
    );
    Err(ENOEXEC)
}

impl kernel::InPlaceModule for Cmx {
    fn init(module: &'static ThisModule) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            hooks: check_stack(module).and_then(|()| hooks::Hooks::start())?,
            core: rdma::Core::start()?,
            devices: devices::register(module)?,
            netdevs: adapters::NetdevNames::follow()?,
            statistics: statistics::register(module)?,
            knobs <- knobs::register(),
            // Last, because the load must not fail once a rule or an open file can exist.
            rules <- rules::register(),
            connections: connections::register(),
            refused_opens: RefusedOpens(&connections::OWNER),
        })
    }
}
