// SPDX-License-Identifier: GPL-2.0

//! The host-wide settings: `/sys/kernel/config/rdma_cmx/` and the module's parameters.

use crate::{
    adapters::Meant,
    files::{files, Or, Refusal},
    iwarp,
};
use core::fmt::Write;
use hooks::{host, update_host};
use kernel::{configfs::Subsystem, configfs_attrs, prelude::*};
use logic::{
    backoff::Pacing,
    parse,
    rules::{optional, INHERIT},
    timers::{Retries, Timeout, Timers},
    transport::Knob,
};
use rdma::settings::{Setting, DISCONNECT_RATE, DISCONNECT_TIMEOUT_MS, LISTEN_BACKLOG};

support::parameter! {
    name: cm_response_timeout,
    mode: 0o644,
    description: "Wait for a CM answer, 2^(value - 8) ms (0..31, default 20)",
    set: set_timeout,
    get: |out| writeln!(out, "{}", host().timers.timeout),
}

support::parameter! {
    name: max_cm_retries,
    mode: 0o644,
    description: "Resends of an unanswered CM message (0..15, default 15)",
    set: set_retries,
    get: |out| writeln!(out, "{}", host().timers.retries),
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
            ack_timeout: 8,
            retry_count: 9,
            rnr_retry: 10,
            min_rnr_timer: 11,
            tos: 12,
            ack_timeout_us: 13,
            dead_link_ms: 14,
            min_rnr_timer_us: 15,
            pacing: 16,
            record: 17,
        ],
    };
    Subsystem::new(c"rdma_cmx", item_type, Ok(Knobs))
}

files! {
    Knobs;
    0 => { show: |_| host().timers.timeout, store: |_, text| set_timeout(text).map(remind) }
    1 => { show: |_| host().timers.retries, store: |_, text| set_retries(text).map(remind) }
    2 => { show: |_| host().timers, store: |_, text| set_timers(text).map(remind) }
    3 => { show: |_| host().timers.wait_per_try_ms() }
    4 => { show: |_| host().timers.give_up_ms() }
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
    8 => { show: |_| knob(Knob::AckTimeout), store: |_, text| set_knob(Knob::AckTimeout, text) }
    9 => { show: |_| knob(Knob::RetryCount), store: |_, text| set_knob(Knob::RetryCount, text) }
    10 => { show: |_| knob(Knob::RnrRetry), store: |_, text| set_knob(Knob::RnrRetry, text) }
    11 => { show: |_| knob(Knob::MinRnrTimer), store: |_, text| set_knob(Knob::MinRnrTimer, text) }
    12 => { show: |_| knob(Knob::Tos), store: |_, text| set_knob(Knob::Tos, text) }
    13 => { show: |_| host().transport.ack_timeout_us() }
    14 => { show: |_| host().transport.dead_link_ms() }
    15 => { show: |_| host().transport.min_rnr_timer_us() }
    16 => { show: |_| host().pacing, store: |_, text| set_pacing(text) }
    17 => { show: |_| u8::from(hooks::record::is_on()), store: |_, text| set_record(text) }
}

fn set_timeout(text: &[u8]) -> Result {
    let timeout = Timeout::parse(text).map_err(|e| e.report("cm_response_timeout", text))?;
    update_host(|host| host.timers.timeout = timeout)
}

fn set_retries(text: &[u8]) -> Result {
    let retries = Retries::parse(text).map_err(|e| e.report("max_cm_retries", text))?;
    update_host(|host| host.timers.retries = retries)
}

fn set_timers(text: &[u8]) -> Result {
    let both = Timers::parse(text).map_err(|e| e.report("cm_timers", text))?;
    update_host(|host| host.timers = both)
}

fn knob(knob: Knob) -> Or<u8> {
    Or(host().transport.get(knob), INHERIT)
}

fn set_knob(knob: Knob, text: &[u8]) -> Result {
    let value = optional(text, INHERIT, |text| knob.parse(text));
    let value = value.map_err(|e| e.report(knob.name(), text))?;
    update_host(|host| host.transport.set(knob, value))
}

fn set_pacing(text: &[u8]) -> Result {
    let pacing = Pacing::parse(text).map_err(|e| e.report("pacing", text))?;
    update_host(|host| host.pacing = pacing)
}

fn set_record(text: &[u8]) -> Result {
    hooks::set_recording(parse::flag(text).map_err(|e| e.report("record", text))?)
}

/// Not for the parameters, which can be set before the module knows any device.
fn remind((): ()) {
    if host().timers != Timers::KERNEL {
        iwarp::remind(Meant::ALL);
    }
}

fn set(setting: &Setting, file: &str, text: &[u8]) -> Result {
    setting.set(parse::narrow(text, setting.range()).map_err(|e| e.report(file, text))?)
}
