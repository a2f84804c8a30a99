// SPDX-License-Identifier: GPL-2.0

//! `rdma_cmx.ko`: knobs, rules and statistics for RDMA connection management.

#![forbid(unsafe_code)]

use kernel::prelude::*;

module! {
    type: Cmx,
    name: "rdma_cmx",
    description: "RDMA connection management extensions",
    license: "GPL v2",
}

struct Cmx {
    _core: rdma::Core,
}

impl kernel::Module for Cmx {
    fn init(_module: &'static ThisModule) -> Result<Self> {
        Ok(Self {
            _core: rdma::Core::start()?,
        })
    }
}
