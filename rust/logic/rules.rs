// SPDX-License-Identifier: GPL-2.0

//! Rules that choose a connection's settings by device, service port and peer.
//!
//! [`select`] finds the rule that wins a [`Request`], and [`Rule::policy`] fills what that rule
//! leaves unset from the host's values.

mod index;
mod list;
mod prefix;
mod request;

pub use index::{select, Key};
pub use list::{List, ListError, MAX_VALUES};
pub use prefix::{Prefix, PrefixError};
pub use request::Request;

use crate::{
    backoff::Pacing,
    parse::{self, NumberError},
    policy::Policy,
    timers::{Retries, Timeout, Timers},
    transport::Transport,
};
use core::fmt;

/// The word for a condition that every request meets.
pub const ANY: &str = "any";

/// The word for a setting that is left to the host-wide value, or there to the program.
pub const INHERIT: &str = "inherit";

/// Conditions on a connection, and the settings for connections that meet them all.
///
/// The default rule matches everything and changes nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rule {
    /// The local RDMA device or netdev.
    pub device: Option<DeviceName>,
    /// The service ports.
    pub ports: Option<List<u16>>,
    /// The peer's addresses.
    pub destinations: Option<List<Prefix>>,
    /// The timeout, if not the host's.
    pub timeout: Option<Timeout>,
    /// The retry count, if not the host's.
    pub retries: Option<Retries>,
    /// The queue pair's settings that are not the host's.
    pub transport: Transport,
    /// The pacing, if not the host's.
    pub pacing: Option<Pacing>,
}

impl Rule {
    /// Returns the settings that this rule gives on a host set to `host`.
    pub fn policy(&self, host: Policy) -> Policy {
        Policy {
            timers: Timers {
                timeout: self.timeout.unwrap_or(host.timers.timeout),
                retries: self.retries.unwrap_or(host.timers.retries),
            },
            transport: self.transport.or(host.transport),
            pacing: self.pacing.unwrap_or(host.pacing),
        }
    }
}

/// Parses the service ports of a rule.
pub fn ports(text: &[u8]) -> Result<List<u16>, ListError<NumberError>> {
    List::parse(text, |text| parse::narrow(text, 1..=u16::MAX))
}

/// Parses the destinations of a rule.
pub fn destinations(text: &[u8]) -> Result<List<Prefix>, ListError<PrefixError>> {
    List::parse(text, Prefix::parse)
}

/// Parses one field of a rule: `None` for the word `unset`, otherwise whatever `parse` makes of it.
///
/// An empty text goes to `parse` and is refused there, so that an unset shell variable cannot widen
/// a rule.
pub fn optional<T, E>(
    text: &[u8],
    unset: &str,
    parse: impl FnOnce(&[u8]) -> Result<T, E>,
) -> Result<Option<T>, E> {
    if text.trim_ascii().eq_ignore_ascii_case(unset.as_bytes()) {
        Ok(None)
    } else {
        parse(text).map(Some)
    }
}

/// The name of an RDMA device or a netdev, which need not exist yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceName {
    bytes: [u8; Self::MAX_LEN],
    len: usize,
}

impl DeviceName {
    /// The longest name: the kernel's `IB_DEVICE_NAME_MAX` without the terminator.
    pub const MAX_LEN: usize = 63;

    /// Parses one name of printable ASCII.
    pub fn parse(text: &[u8]) -> Result<Self, DeviceNameError> {
        let text = text.trim_ascii();
        if text.is_empty() || !text.iter().all(|&b| b.is_ascii_graphic() && b != b'/') {
            return Err(DeviceNameError);
        }
        let (mut bytes, len) = ([0; Self::MAX_LEN], text.len());
        let name = bytes.get_mut(..len).ok_or(DeviceNameError)?;
        name.copy_from_slice(text);
        Ok(Self { bytes, len })
    }

    /// Returns the name, without a terminator.
    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.len).unwrap_or_default()
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(core::str::from_utf8(self.as_bytes()).map_err(|_| fmt::Error)?)
    }
}

/// A text that cannot name an RDMA device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceNameError;

impl fmt::Display for DeviceNameError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "expected a device name of 1..{} printable characters, with no blank or slash",
            DeviceName::MAX_LEN
        )
    }
}

impl core::error::Error for DeviceNameError {}
