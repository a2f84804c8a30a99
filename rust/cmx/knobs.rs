// SPDX-License-Identifier: GPL-2.0

//! The host-wide settings: `/sys/kernel/config/rdma_cmx/` and the module's parameters.

use crate::{
    files::{files, Refusal},
    iwarp,
};
use core::fmt::Write;
use kernel::{configfs::Subsystem, configfs_attrs, prelude::*};
use logic::{
    parse,
    timers::{Retries, Timeout, Timers},
};
use rdma::{
    settings::{Setting, DISCONNECT_RATE, DISCONNECT_TIMEOUT_MS, LISTEN_BACKLOG},
    tuning::{host, update_host},
};

support::parameter! {
    name: cm_response_timeout,
    mode: 0o644,
    description: "Wait for a CM answer, 2^(value - 8) ms (0..31, default 20)",
    set: set_timeout,
    get: |out| writeln!(out, "{}", host().timeout),
}

support::parameter! {
    name: max_cm_retries,
    mode: 0o644,
    description: "Resends of an unanswered CM message (0..15, default 15)",
    set: set_retries,
    get: |out| writeln!(out, "{}", host().retries),
}

/// The configfs directory.
pub(crate) struct Knobs;

pub(crate) fn register() -> impl PinInit<Subsystem<Knobs>, Error> {
    let item_type = configfs_attrs! {
        container: Subsystem<Knobs>,
        data: Knobs,
        attributes: [
            cm_response_timeout: 0,
            max_cm_retries: 1,
            cm_timers: 2,
            wait_per_try_ms: 3,
            give_up_ms: 4,
            listen_backlog: 5,
            disconnect_rate: 6,
            disconnect_timeout_ms: 7,
        ],
    };
    Subsystem::new(c"rdma_cmx", item_type, Ok(Knobs))
}

files! {
    Knobs;
    0 => { show: |_| host().timeout, store: |_, text| set_timeout(text).map(remind) }
    1 => { show: |_| host().retries, store: |_, text| set_retries(text).map(remind) }
    2 => { show: |_| host(), store: |_, text| set_timers(text).map(remind) }
    3 => { show: |_| host().wait_per_try_ms() }
    4 => { show: |_| host().give_up_ms() }
    5 => {
        show: |_| LISTEN_BACKLOG.get(),
        store: |_, text| set(&LISTEN_BACKLOG, "listen_backlog", text),
    }
    6 => {
        show: |_| DISCONNECT_RATE.get(),
        store: |_, text| set(&DISCONNECT_RATE, "disconnect_rate", text),
    }
    7 => {
        show: |_| DISCONNECT_TIMEOUT_MS.get(),
        store: |_, text| set(&DISCONNECT_TIMEOUT_MS, "disconnect_timeout_ms", text),
    }
}

fn set_timeout(text: &[u8]) -> Result {
    let timeout = Timeout::parse(text).map_err(|e| e.report("cm_response_timeout", text))?;
    update_host(|timers| timers.timeout = timeout)
}

fn set_retries(text: &[u8]) -> Result {
    let retries = Retries::parse(text).map_err(|e| e.report("max_cm_retries", text))?;
    update_host(|timers| timers.retries = retries)
}

fn set_timers(text: &[u8]) -> Result {
    let both = Timers::parse(text).map_err(|e| e.report("cm_timers", text))?;
    update_host(|timers| *timers = both)
}

/// Not for the parameters, which can be set before the module knows any device.
fn remind((): ()) {
    if host() != Timers::KERNEL {
        iwarp::remind(None);
    }
}

fn set(setting: &Setting, file: &str, text: &[u8]) -> Result {
    setting.set(parse::narrow(text, setting.range()).map_err(|e| e.report(file, text))?)
}
