// SPDX-License-Identifier: GPL-2.0

//! Rules that choose CM timers by device, service port and destination.
//!
//! Of the rules that [match](Rule::matches) a [`Request`], the one with the greatest
//! [`Specificity`] wins, and [`Rule::timers`] fills what it leaves unset from the host's values.

mod prefix;
mod request;

pub use prefix::{Prefix, PrefixError};
pub use request::Request;

use crate::timers::{Retries, Timeout, Timers};
use core::fmt;

/// The word for a condition that every request meets.
pub const ANY: &str = "any";

/// The word for a timer that follows the host-wide value.
pub const INHERIT: &str = "inherit";

/// Conditions on a request, and the timers for requests that meet them all.
///
/// The default rule matches everything and changes nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rule {
    /// The local RDMA device.
    pub device: Option<DeviceName>,
    /// The service port at the destination.
    pub port: Option<u16>,
    /// The destination's address.
    pub destination: Option<Prefix>,
    /// The timeout, if not the host's.
    pub timeout: Option<Timeout>,
    /// The retry count, if not the host's.
    pub retries: Option<Retries>,
}

impl Rule {
    /// Returns whether `request` meets every condition.
    pub fn matches(&self, request: &Request<'_>) -> bool {
        let reaches = |prefix: &Prefix| request.destination.is_some_and(|to| prefix.contains(to));

        self.port.is_none_or(|port| port == request.port)
            && self.destination.as_ref().is_none_or(reaches)
            && (self.device.as_ref()).is_none_or(|name| name.as_bytes() == request.device)
    }

    /// Returns this rule's rank among rules that match the same request.
    pub fn specificity(&self) -> Specificity {
        Specificity {
            prefix_bits: self.destination.map(Prefix::bits),
            port: self.port.is_some(),
            device: self.device.is_some(),
        }
    }

    /// Returns the timers that this rule gives on a host set to `host`.
    pub fn timers(&self, host: Timers) -> Timers {
        Timers {
            timeout: self.timeout.unwrap_or(host.timeout),
            retries: self.retries.unwrap_or(host.retries),
        }
    }
}

/// How narrow a rule is: a longer prefix counts first, then naming a port, then naming a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Specificity {
    // The derived order compares the fields from the top.
    prefix_bits: Option<u8>,
    port: bool,
    device: bool,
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

/// The name of an RDMA device, which need not exist yet.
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
