// SPDX-License-Identifier: GPL-2.0

//! `rdma_cmx.ko`: knobs, rules and statistics for RDMA connection management.
//!
//! This crate is the operator's view of the `hooks` and `rdma` crates: it parses and shows, and
//! keeps no setting of its own. `Documentation/ABI/testing/` describes every file.

#![forbid(unsafe_code)]

mod adapters;
mod devices;
mod files;
mod iwarp;
mod knobs;
mod rules;
mod statistics;

use kernel::{configfs::Subsystem, prelude::*};
use support::sysfs::Directory;

module! {
    type: Cmx,
    name: "rdma_cmx",
    description: "RDMA connection management extensions",
    license: "GPL v2",
}

// Fields are dropped from the top, so the files go before what they control.
#[pin_data]
struct Cmx {
    #[pin]
    rules: Subsystem<rules::Rules>,
    #[pin]
    knobs: Subsystem<knobs::Knobs>,
    statistics: Directory,
    devices: rdma::Watch,
    core: rdma::Core,
    hooks: hooks::Hooks,
}

impl kernel::InPlaceModule for Cmx {
    fn init(module: &'static ThisModule) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            hooks: hooks::Hooks::start()?,
            core: rdma::Core::start()?,
            devices: devices::register(module)?,
            statistics: statistics::register(module)?,
            knobs <- knobs::register(),
            // Last, because the load must not fail once a rule can exist.
            rules <- rules::register(),
        })
    }
}
