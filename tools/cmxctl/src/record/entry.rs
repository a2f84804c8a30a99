// SPDX-License-Identifier: GPL-2.0

//! One entry, as the trace event `rdma_cmx_connection` prints it.

use crate::sysfs::unescape;
use jiff::Timestamp;
use logic::record::{Outcome, Protocol, Side, Steps};
use std::{collections::BTreeMap, net::IpAddr};

const PREFIX: &str = "rdma_cmx_connection: ";

#[derive(Clone, Debug)]
pub struct Entry {
    pub seq: u64,
    pub time: Timestamp,
    pub side: Side,
    pub outcome: Outcome,
    /// Text, since a newer module may report causes that we do not know.
    pub cause: Option<String>,
    /// A negative errno, a reject reason of the IB CM, or 0.
    pub status: i32,
    pub peer: Option<IpAddr>,
    /// The listener's port, on either side.
    pub port: u16,
    pub local: Option<IpAddr>,
    pub device: Option<String>,
    pub program: Option<String>,
    /// `None` for a kernel module.
    pub pid: Option<u32>,
    pub rule: Option<String>,
    pub tries: Option<u32>,
    /// The protocol of the program that refused, and its reason code.
    pub refusal: Option<(Protocol, u32)>,
    pub steps: Steps,
    pub total_us: u64,
}

/// Reads only the number of the entry on `line`, which is much quicker than reading it all.
pub fn seq(line: &str) -> Option<u64> {
    let rest = line.strip_prefix(PREFIX)?.strip_prefix("seq=")?;
    rest.split(' ').next()?.parse().ok()
}

impl Entry {
    /// Returns `None` for a line that is no whole entry, such as a header.
    pub fn parse(line: &str) -> Option<Self> {
        let words = line.strip_prefix(PREFIX)?.split_ascii_whitespace();
        let fields: BTreeMap<_, _> = words.filter_map(|word| word.split_once('=')).collect();
        let raw = |name| fields.get(name).copied();
        let word = |name| raw(name).filter(|word| !word.is_empty()).map(unescape);
        let positive = |name| raw(name)?.parse().ok().filter(|&count: &u32| count > 0);
        let step = |name| raw(name)?.parse().ok();
        let address = |name| {
            let address = raw(name)?.parse::<IpAddr>().ok()?.to_canonical();
            (!address.is_unspecified()).then_some(address)
        };
        let nanoseconds: i64 = raw("time_ns")?.parse().ok()?;
        let protocol = raw("protocol").and_then(Protocol::from_word);
        Some(Self {
            seq: raw("seq")?.parse().ok()?,
            time: Timestamp::from_nanosecond(nanoseconds.into()).ok()?,
            side: Side::from_word(raw("side")?)?,
            outcome: Outcome::from_word(raw("outcome")?)?,
            cause: word("cause"),
            status: raw("status")?.parse().ok()?,
            peer: address("peer"),
            port: raw("port")?.parse().ok()?,
            local: address("local"),
            device: word("device"),
            program: word("program"),
            pid: positive("pid"),
            rule: word("rule"),
            tries: positive("tries"),
            refusal: protocol.zip(positive("reason")),
            steps: Steps {
                address_us: step("address_us"),
                route_us: step("route_us"),
                program_us: step("program_us"),
                handshake_us: step("handshake_us"),
            },
            total_us: raw("total_us")?.parse().ok()?,
        })
    }
}
