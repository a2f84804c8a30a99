// SPDX-License-Identifier: GPL-2.0

//! The module's parameters, and numbers as `ib_srpt` reads them.

use core::{fmt::Write, ops::RangeInclusive};
use kernel::{
    prelude::*,
    sizes::SZ_8M,
    str::kstrtobool_bytes,
    sync::atomic::{Atomic, AtomicFlag, Relaxed},
};
use logic::{
    kstrto, limits,
    listen::Interface,
    parse::Fault,
    rules::{optional, List, ANY},
};
use support::{global::Global, log_limited, pages, parameter, text::Escaped};

pub(crate) static MAX_REQUEST_SIZE: Atomic<u32> = Atomic::new(limits::DEFAULT_MAX_REQUEST_SIZE);
pub(crate) static SRQ_SIZE: Atomic<u32> = Atomic::new(limits::DEFAULT_SRQ_SIZE);
/// 0 until it is given, or the first device appears.
pub(crate) static SERVICE_GUID: Atomic<u64> = Atomic::new(0);
/// 0 until it is given.
static MAX_CHANNELS: Atomic<u32> = Atomic::new(0);
pub(crate) static DEAD_PEER_TIMEOUT: Atomic<u32> = Atomic::new(limits::DEFAULT_DEAD_PEER_TIMEOUT_S);
pub(crate) static MATCH_INITIATOR_ADDRESS: AtomicFlag = AtomicFlag::new(true);
pub(crate) static IB_CM_ON_ROCE: AtomicFlag = AtomicFlag::new(false);
/// `None` allows every address and device.
pub(crate) static LISTEN_ON: Global<Option<List<Interface>>> = Global::new(|| None);

/// What one initiator with that many CPUs opens on each path.
const CHANNELS_OF_A_HOST: u32 = 256;

/// An idle channel takes up to 2 MiB, so the open ones get a quarter of the memory.
fn default_max_channels() -> u32 {
    let channels = u32::try_from(pages::total_bytes() / SZ_8M as u64).unwrap_or(u32::MAX);
    channels.clamp(CHANNELS_OF_A_HOST, *limits::MAX_CHANNELS.end())
}

/// The most channels that may be open.
pub(crate) fn max_channels() -> u32 {
    match MAX_CHANNELS.load(Relaxed) {
        0 => default_max_channels(),
        given => given,
    }
}

/// Reads a number like `kstrtoull`, with the same errors.
fn parse(text: &[u8], hexadecimal: bool) -> Result<u64> {
    kstrto::number(text, hexadecimal).map_err(|fault| match fault {
        Fault::OutOfRange => ERANGE,
        Fault::Empty | Fault::NotANumber => EINVAL,
    })
}

/// Reads the value of the setting `name`. Fails with `outside` for a number that is not in `range`.
pub(crate) fn number(
    name: &str,
    text: &[u8],
    range: RangeInclusive<u32>,
    outside: Error,
) -> Result<u32> {
    let within = |value| {
        u32::try_from(value)
            .ok()
            .filter(|value| range.contains(value))
    };
    let value = parse(text, false).and_then(|value| within(value).ok_or(outside));
    value.inspect_err(|_| {
        let (text, min, max) = (Escaped(text.trim_ascii_end()), range.start(), range.end());
        log_limited!(
            pr_warn,
            "{name}: \"{text}\" is refused; give a number from {min} to {max}"
        );
    })
}

macro_rules! number_parameter {
    ($name:ident, $value:ident, $mode:expr, $range:expr, $description:expr) => {
        parameter! {
            name: $name,
            mode: $mode,
            description: $description,
            set: |text| {
                $value.store(number(stringify!($name), text, $range, EINVAL)?, Relaxed);
                Ok(())
            },
            get: |out| writeln!(out, "{}", $value.load(Relaxed)),
        }
    };
}

macro_rules! flag_parameter {
    ($name:ident, $value:ident, $mode:expr, $description:expr) => {
        parameter! {
            name: $name,
            mode: $mode,
            description: $description,
            set: |text| {
                $value.store(kstrtobool_bytes(text)?, Relaxed);
                Ok(())
            },
            get: |out| writeln!(out, "{}", if $value.load(Relaxed) { 'Y' } else { 'N' }),
        }
    };
}

number_parameter!(
    srp_max_req_size,
    MAX_REQUEST_SIZE,
    0o444,
    limits::MAX_REQUEST_SIZE,
    "Longest request that an initiator may ask to send, in bytes (default 8276)"
);
number_parameter!(
    srpt_srq_size,
    SRQ_SIZE,
    0o444,
    limits::SRQ_SIZE,
    "Buffers in a shared receive queue (4..65535, default 4095)"
);
number_parameter!(
    dead_peer_timeout,
    DEAD_PEER_TIMEOUT,
    0o644,
    limits::DEAD_PEER_TIMEOUT_S,
    "Seconds until the channel of a dead initiator is closed (4..86400, default 90)"
);
flag_parameter!(
    match_initiator_address,
    MATCH_INITIATOR_ADDRESS,
    0o644,
    "An address ACL names the initiator, not the target as in ib_srpt (default Y)"
);
flag_parameter!(
    ib_cm_on_roce,
    IB_CM_ON_ROCE,
    0o444,
    "Take IB CM logins on RoCE ports as well as on InfiniBand (default N)"
);

parameter! {
    name: max_channels,
    mode: 0o644,
    description: "Channels that may be open at once (default: one for each 8 MiB of memory)",
    set: |text| {
        MAX_CHANNELS.store(number("max_channels", text, limits::MAX_CHANNELS, EINVAL)?, Relaxed);
        Ok(())
    },
    get: |out| writeln!(out, "{}", max_channels()),
}

parameter! {
    name: default_max_channels,
    mode: 0o444,
    description: "The default of max_channels on this host (cannot be set)",
    set: |_| Err(EPERM),
    get: |out| writeln!(out, "{}", default_max_channels()),
}

parameter! {
    name: srpt_service_guid,
    mode: 0o444,
    description: "The id_ext, ioc_guid and service id, in hex (default: the first device's GUID)",
    set: |text| {
        let guid = parse(text, true).inspect_err(|_| {
            let text = Escaped(text);
            log_limited!(pr_warn, "srpt_service_guid: \"{text}\" is refused; give up to 16 hex digits");
        })?;
        SERVICE_GUID.store(guid, Relaxed);
        Ok(())
    },
    get: |out| writeln!(out, "{:#018x}", SERVICE_GUID.load(Relaxed)),
}

parameter! {
    name: listen_on,
    mode: 0o644,
    description: "The addresses, prefixes and devices that take logins, with commas (default any)",
    set: |text| {
        *LISTEN_ON.lock() = optional(text, ANY, Interface::parse_list).map_err(|error| {
            log_limited!(pr_warn, "listen_on: \"{}\" is refused; {error}", Escaped(text.trim_ascii()));
            EINVAL
        })?;
        Ok(())
    },
    get: |out| match &*LISTEN_ON.lock() {
        Some(list) => writeln!(out, "{list}"),
        None => writeln!(out, "{ANY}"),
    },
}
