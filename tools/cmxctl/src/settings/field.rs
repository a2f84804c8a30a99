// SPDX-License-Identifier: GPL-2.0

//! Each setting's name, and the check that turns a person's text into the kernel's.

use super::transport;
use crate::units;
use logic::{
    backoff::Pacing,
    limits,
    listen::Interface,
    parse,
    rules::{self, DeviceName, ANY, INHERIT},
    timers::{Retries, Timers},
    transport::Knob,
};
use std::{fmt::Display, ops::RangeInclusive, time::Duration};

/// A value as the kernel reads it back, or why it is invalid.
pub type Checked = Result<String, String>;

/// The TOML type that a setting is saved as. Keywords such as `inherit` are always strings.
#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Boolean,
    Integer,
    String,
    /// One value or an array. The kernel separates them with commas.
    List(&'static Type),
    /// A CM timeout code.
    Timeout,
    /// A transport setting, as the wire holds it.
    Transport(Knob),
}

/// A setting, which has the same name in configfs and in the settings file.
pub struct Field {
    pub name: &'static str,
    pub ty: Type,
    pub check: fn(&str) -> Checked,
}

const fn field(name: &'static str, ty: Type, check: fn(&str) -> Checked) -> Field {
    Field { name, ty, check }
}

const fn transport_field(knob: Knob) -> Field {
    let check = match knob {
        Knob::AckTimeout => |text: &str| code_or_duration(Knob::AckTimeout, text),
        Knob::RetryCount => retry_count,
        Knob::RnrRetry => rnr_retry,
        Knob::MinRnrTimer => |text: &str| code_or_duration(Knob::MinRnrTimer, text),
        Knob::Tos => tos,
    };
    field(knob.name(), Type::Transport(knob), check)
}

pub const TIMEOUT: &str = "cm_response_timeout";
pub const RETRIES: &str = "max_cm_retries";
pub const BACKLOG: &str = "listen_backlog";
pub const DISCONNECT_RATE: &str = "disconnect_rate";
pub const DISCONNECT_TIMEOUT: &str = "disconnect_timeout_ms";
pub const PACING: &str = "pacing";
pub const ACK_TIMEOUT: &str = Knob::AckTimeout.name();
pub const RETRY_COUNT: &str = Knob::RetryCount.name();
pub const RNR_RETRY: &str = Knob::RnrRetry.name();
pub const MIN_RNR_TIMER: &str = Knob::MinRnrTimer.name();
pub const TOS: &str = Knob::Tos.name();
pub const RECORD: &str = "record";
pub const DEVICE: &str = "device";
pub const PORT: &str = "port";
pub const DESTINATION: &str = "destination";
pub const ENABLE: &str = "enable";
pub const RDMA_CM_PORT: &str = "rdma_cm_port";
pub const SERVICE_GUID: &str = "service_guid";
pub const MODULE: &str = "module";
pub const MAX_REQUEST_SIZE: &str = "srp_max_req_size";
pub const SRQ_SIZE: &str = "srpt_srq_size";
pub const IB_CM_ON_ROCE: &str = "ib_cm_on_roce";
pub const MATCH_INITIATOR_ADDRESS: &str = "match_initiator_address";
pub const MAX_CHANNELS: &str = "max_channels";
pub const LISTEN_ON: &str = "listen_on";
pub const DEAD_PEER_TIMEOUT: &str = "dead_peer_timeout";
pub const NO_FALLBACK: &str = "no_fallback";

pub const SRPT_RS: &str = "srpt_rs";
pub const IB_SRPT: &str = "ib_srpt";
pub const TARGET_MODULES: [&str; 2] = [SRPT_RS, IB_SRPT];

/// Leaves a module parameter to modprobe.d, or else to the module.
pub const DEFAULT: &str = "default";

pub const HOST: &[Field] = &[
    field(TIMEOUT, Type::Timeout, timeout),
    field(RETRIES, Type::Integer, retries),
    field(PACING, Type::String, pacing),
    transport_field(Knob::AckTimeout),
    transport_field(Knob::RetryCount),
    transport_field(Knob::RnrRetry),
    transport_field(Knob::MinRnrTimer),
    transport_field(Knob::Tos),
    field(BACKLOG, Type::Integer, backlog),
    field(DISCONNECT_RATE, Type::Integer, disconnect_rate),
    field(DISCONNECT_TIMEOUT, Type::Integer, disconnect_timeout),
    field(RECORD, Type::Boolean, bool_attribute),
];

/// `enable` is last, because it puts the others in force.
pub const RULE: &[Field] = &[
    field(DEVICE, Type::String, device),
    field(PORT, Type::List(&Type::Integer), port),
    field(DESTINATION, Type::List(&Type::String), destination),
    field(TIMEOUT, Type::Timeout, |text| {
        or_keyword(text, INHERIT, timeout)
    }),
    field(RETRIES, Type::Integer, |text| {
        or_keyword(text, INHERIT, retries)
    }),
    field(PACING, Type::String, |text| {
        or_keyword(text, INHERIT, pacing)
    }),
    transport_field(Knob::AckTimeout),
    transport_field(Knob::RetryCount),
    transport_field(Knob::RnrRetry),
    transport_field(Knob::MinRnrTimer),
    transport_field(Knob::Tos),
    field(ENABLE, Type::Boolean, bool_attribute),
];

pub const TARGET: &[Field] = &[
    field(MODULE, Type::String, |text| canonical(module_name(text))),
    field(RDMA_CM_PORT, Type::Integer, |text| {
        number(text, 0..=u16::MAX.into())
    }),
    field(SERVICE_GUID, Type::String, guid),
    field(MAX_REQUEST_SIZE, Type::Integer, |text| {
        number_parameter(text, limits::MAX_REQUEST_SIZE)
    }),
    field(SRQ_SIZE, Type::Integer, |text| {
        number_parameter(text, limits::SRQ_SIZE)
    }),
    field(IB_CM_ON_ROCE, Type::Boolean, bool_parameter),
    field(MATCH_INITIATOR_ADDRESS, Type::Boolean, bool_parameter),
    field(MAX_CHANNELS, Type::Integer, |text| {
        number_parameter(text, limits::MAX_CHANNELS)
    }),
    field(DEAD_PEER_TIMEOUT, Type::Integer, dead_peer_timeout),
    field(LISTEN_ON, Type::List(&Type::String), listen_on),
    field(NO_FALLBACK, Type::String, |text| Ok(text.into())),
];

/// The value of a host-wide setting in a module that has just been loaded.
pub fn host_default(name: &str) -> String {
    match name {
        TIMEOUT => Timers::KERNEL.timeout.to_string(),
        RETRIES => Timers::KERNEL.retries.to_string(),
        PACING => Pacing::Off.to_string(),
        BACKLOG => limits::DEFAULT_BACKLOG.to_string(),
        DISCONNECT_RATE => limits::DEFAULT_DISCONNECT_RATE.to_string(),
        DISCONNECT_TIMEOUT => limits::DEFAULT_DISCONNECT_TIMEOUT_MS.to_string(),
        RECORD => "0".into(),
        _ => INHERIT.into(),
    }
}

/// The value of a key that a rule in the settings file leaves out.
pub fn rule_default(name: &str) -> &'static str {
    match name {
        DEVICE | PORT | DESTINATION => ANY,
        ENABLE => "1",
        _ => INHERIT,
    }
}

fn canonical(result: Result<impl Display, impl Display>) -> Checked {
    result.map(|v| v.to_string()).map_err(|e| e.to_string())
}

fn number(text: &str, range: RangeInclusive<u32>) -> Checked {
    canonical(parse::narrow(text.as_bytes(), range))
}

pub fn or_keyword(text: &str, keyword: &str, check: impl Fn(&str) -> Checked) -> Checked {
    if text.trim().eq_ignore_ascii_case(keyword) {
        return Ok(keyword.into());
    }
    check(text).map_err(|error| format!("{error}, or \"{keyword}\""))
}

/// In the file a bare number is what the kernel's file of the same name takes: a code.
fn timeout(text: &str) -> Checked {
    if !units::is_bare(text) {
        return canonical(units::timeout(text));
    }
    timeout_code(text).map_err(|error| format!("{error} (a code), or a duration such as 500ms"))
}

pub fn timeout_code(text: &str) -> Checked {
    canonical(units::timeout_code(text))
}

pub fn timeout_option(text: &str) -> Checked {
    canonical(units::timeout_option("--timeout", text))
}

pub fn retries(text: &str) -> Checked {
    canonical(Retries::parse(text.as_bytes()))
}

fn listen_on(text: &str) -> Checked {
    let interfaces = |text: &str| canonical(Interface::parse_list(text.as_bytes()));
    or_keyword(text, DEFAULT, |text| or_keyword(text, ANY, interfaces))
}

pub fn pacing(text: &str) -> Checked {
    canonical(Pacing::parse(text.as_bytes()))
}

/// A transport setting as the wire holds it.
pub fn code(knob: Knob, text: &str) -> Checked {
    or_keyword(text, INHERIT, |text| canonical(knob.parse(text.as_bytes())))
}

fn code_or_duration(knob: Knob, text: &str) -> Checked {
    or_keyword(text, INHERIT, |text| match units::is_bare(text) {
        true => canonical(knob.parse(text.as_bytes()))
            .map_err(|error| format!("{error} (a code), a duration such as 70ms")),
        false => canonical(transport::code_for(knob, text)),
    })
}

/// A transport setting as a duration, for an `option` that has an `option-code` beside it.
pub fn duration_option(knob: Knob, option: &str, text: &str) -> Checked {
    or_keyword(text, INHERIT, |text| {
        canonical(transport::code_for(knob, text)).map_err(|error| {
            match knob.parse(text.as_bytes()) {
                Ok(code) => {
                    units::suggest_code(&error, option, code, &transport::meaning(knob, code))
                }
                Err(_) => error,
            }
        })
    })
}

pub fn retry_count(text: &str) -> Checked {
    code(Knob::RetryCount, text)
}

pub fn rnr_retry(text: &str) -> Checked {
    code(Knob::RnrRetry, text)
}

pub fn tos(text: &str) -> Checked {
    code(Knob::Tos, text)
}

/// Turns a DSCP into the `tos` that carries it.
pub fn dscp(text: &str) -> Checked {
    or_keyword(text, INHERIT, |text| canonical(transport::tos_for(text)))
}

pub fn backlog(text: &str) -> Checked {
    number(text, limits::BACKLOG)
}

pub fn disconnect_rate(text: &str) -> Checked {
    number(text, limits::DISCONNECT_RATE)
}

/// Counts a duration in `unit`s, rounding up. A bare number is that count already.
fn in_units(text: &str, unit: Duration, unit_name: &str, range: RangeInclusive<u32>) -> Checked {
    let count = match units::is_bare(text) {
        true => Ok(text.into()),
        false => {
            units::duration(text).map(|time| time.as_nanos().div_ceil(unit.as_nanos()).to_string())
        }
    };
    let checked = count.and_then(|count| number(&count, range));
    checked.map_err(|error| format!("{error} (in {unit_name})"))
}

fn disconnect_timeout(text: &str) -> Checked {
    let unit = Duration::from_millis(1);
    in_units(text, unit, "milliseconds", limits::DISCONNECT_TIMEOUT_MS)
}

pub fn disconnect_timeout_option(text: &str) -> Checked {
    units::duration(text).and_then(|_| disconnect_timeout(text))
}

fn dead_peer_timeout(text: &str) -> Checked {
    or_keyword(text, DEFAULT, |text| {
        in_units(
            text,
            Duration::from_secs(1),
            "seconds",
            limits::DEAD_PEER_TIMEOUT_S,
        )
    })
}

pub fn device(text: &str) -> Checked {
    or_keyword(text, ANY, |text| {
        canonical(DeviceName::parse(text.as_bytes()))
    })
}

fn list(result: Result<impl Display, impl Display>) -> Checked {
    canonical(result).map_err(|error| format!("{error} (with commas between several)"))
}

pub fn port(text: &str) -> Checked {
    or_keyword(text, ANY, |text| list(rules::ports(text.as_bytes())))
}

pub fn destination(text: &str) -> Checked {
    or_keyword(text, ANY, |text| list(rules::destinations(text.as_bytes())))
}

fn boolean(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err("expected true or false".into()),
    }
}

/// A boolean in configfs, which reads back as 1 or 0.
fn bool_attribute(text: &str) -> Checked {
    canonical(boolean(text).map(u8::from))
}

/// A boolean module parameter, which reads back as Y or N.
fn bool_parameter(text: &str) -> Checked {
    let letter = |set| if set { 'Y' } else { 'N' };
    or_keyword(text, DEFAULT, |text| canonical(boolean(text).map(letter)))
}

/// A module parameter that is a number.
fn number_parameter(text: &str, range: RangeInclusive<u32>) -> Checked {
    or_keyword(text, DEFAULT, |text| number(text, range.clone()))
}

/// To modprobe a dash and an underscore are the same.
pub fn module_name(text: &str) -> Result<&'static str, String> {
    let text = text.trim().to_ascii_lowercase().replace('-', "_");
    let known = TARGET_MODULES.into_iter().find(|&name| name == text);
    known.ok_or_else(|| format!("expected {SRPT_RS} or {IB_SRPT}"))
}

/// Accepts `0x` and 16 digits, or the form with colons that `node_guid` has.
pub fn guid(text: &str) -> Checked {
    let text = text.trim().to_ascii_lowercase();
    let digits = text.strip_prefix("0x").unwrap_or(&text).replace(':', "");
    let whole = digits.len() == 16 && digits.bytes().all(|b| b.is_ascii_hexdigit());
    if whole && digits.bytes().any(|b| b != b'0') {
        return Ok(format!("0x{digits}"));
    }
    Err("expected 16 hexadecimal digits, not all zero, such as \"0x0002c90300a1b2c0\"".into())
}

/// Checks that `name` can be one directory in configfs.
pub fn rule_name(name: &str) -> Checked {
    if matches!(name, "" | "." | "..") || name.len() > 255 || name.contains(['/', '\0']) {
        return Err("a rule's name is a file name of 1..255 bytes, without a slash".into());
    }
    // The decoder leaves this for bytes that are not UTF-8, which are harmless only in comments.
    if name.contains(char::REPLACEMENT_CHARACTER) {
        return Err("this is not UTF-8; save it as UTF-8".into());
    }
    Ok(name.into())
}
