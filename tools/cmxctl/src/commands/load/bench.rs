// SPDX-License-Identifier: GPL-2.0

//! What the experiments have in common.

use crate::{output::Output, sysfs::Sysfs};
use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

const DEFAULT_PORT: u16 = 18600;

/// What every experiment works with.
pub struct Bench<'a> {
    pub sysfs: &'a Sysfs,
    pub output: Output,
    pub time_limit: Option<Duration>,
}

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let bare = text.parse::<IpAddr>().map(|ip| (ip, DEFAULT_PORT).into());
    (bare.or_else(|_| text.parse())).map_err(|_| "expected ADDRESS, IPV4:PORT or [IPV6]:PORT")
}
