// SPDX-License-Identifier: GPL-2.0

//! The module's parameters, and numbers as `ib_srpt` reads them.

use core::fmt::Write;
use kernel::{
    prelude::*,
    sizes::SZ_8M,
    str::kstrtobool_bytes,
    sync::atomic::{Atomic, AtomicFlag, Relaxed},
};
use logic::{
    kstrto,
    listen::Interface,
    parse::Fault,
    rules::{self, List, ANY},
    settings::Setting,
};
use support::{global::Global, log_limited, pages, parameters, text::Escaped};

/// 0 until it is given, or the first device appears.
pub(crate) static SERVICE_GUID: Atomic<u64> = Atomic::new(0);
/// 0 until it is given.
static MAX_CHANNELS: Atomic<u32> = Atomic::new(0);
/// `None` allows every address and device.
pub(crate) static LISTEN_ON: Global<Option<List<Interface>>> = Global::new(|| None);

/// The least default of `max_channels`: what an initiator with 256 CPUs opens on one path.
const CHANNELS_OF_A_HOST: u32 = 256;

/// An idle channel takes up to 2 MiB, so the open ones get a quarter of the memory.
fn default_max_channels() -> u32 {
    let channels = u32::try_from(pages::total_bytes() / SZ_8M as u64).unwrap_or(u32::MAX);
    channels.clamp(CHANNELS_OF_A_HOST, *Setting::MaxChannels.row().range.end())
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

/// Reads the value of `setting`. Fails with `outside` for a number that is not in its range.
pub(crate) fn number(setting: Setting, text: &[u8], outside: Error) -> Result<u32> {
    let name = setting.name();
    let range = &setting.row().range;
    let within = |value| {
        u32::try_from(value)
            .ok()
            .filter(|value| range.contains(value))
    };
    let value = parse(text, false).and_then(|value| within(value).ok_or(outside));
    value.inspect_err(|_| {
        let text = Escaped(text.trim_ascii_end());
        let min = range.start();
        let max = range.end();
        log_limited!(
            pr_warn,
            "{name}: \"{text}\" is refused; give a number from {min} to {max}"
        );
    })
}

fn store_number(place: &Atomic<u32>, setting: Setting, text: &[u8]) -> Result {
    number(setting, text, EINVAL).map(|value| place.store(value, Relaxed))
}

macro_rules! number_parameter {
    ($value:ident, $setting:expr) => {
        pub(crate) static $value: Atomic<u32> = Atomic::new($setting.initial());

        parameters! {
            ($setting): |()| $value.load(Relaxed)
                => |(), text| store_number(&$value, $setting, text),
        }
    };
}

macro_rules! flag_parameter {
    ($value:ident, $setting:expr) => {
        pub(crate) static $value: AtomicFlag = AtomicFlag::new($setting.initial() == 1);

        parameters! {
            ($setting): |()| if $value.load(Relaxed) { 'Y' } else { 'N' }
                => |(), text| kstrtobool_bytes(text).map(|value| $value.store(value, Relaxed)),
        }
    };
}

number_parameter!(MAX_REQUEST_SIZE, Setting::MaxRequestSize);
number_parameter!(SRQ_SIZE, Setting::SrqSize);
number_parameter!(DEAD_PEER_TIMEOUT, Setting::DeadPeerTimeout);
flag_parameter!(MATCH_INITIATOR_ADDRESS, Setting::MatchInitiatorAddress);
flag_parameter!(IB_CM_ON_ROCE, Setting::IbCmOnRoce);
flag_parameter!(UNBOUND_WORKQUEUES, Setting::UnboundWorkqueues);

parameters! {
    (Setting::MaxChannels): |()| max_channels()
        => |(), text| store_number(&MAX_CHANNELS, Setting::MaxChannels, text),
    /// The default of max_channels on this host (cannot be set)
    default_max_channels: |()| default_max_channels(),
    (Setting::ServiceGuid): |()| format_args!("{:#018x}", SERVICE_GUID.load(Relaxed))
        => |(), text| store_service_guid(text),
    (Setting::ListenOn): |(), out| match &*LISTEN_ON.lock() {
        Some(list) => writeln!(out, "{list}"),
        None => writeln!(out, "{ANY}"),
    } => |(), text| store_listen_on(text),
}

fn store_service_guid(text: &[u8]) -> Result {
    let guid = parse(text, true).inspect_err(|_| {
        let text = Escaped(text);
        log_limited!(
            pr_warn,
            "srpt_service_guid: \"{text}\" is refused; give up to 16 hex digits"
        );
    })?;
    SERVICE_GUID.store(guid, Relaxed);
    Ok(())
}

fn store_listen_on(text: &[u8]) -> Result {
    *LISTEN_ON.lock() = rules::or_any(text, Interface::parse_list).map_err(|error| {
        let text = Escaped(text.trim_ascii());
        log_limited!(pr_warn, "listen_on: \"{text}\" is refused; {error}");
        EINVAL
    })?;
    Ok(())
}
