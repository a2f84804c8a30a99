// SPDX-License-Identifier: GPL-2.0

//! Rules that choose a connection's settings by device, service port and peer.
//!
//! [`each_match`] finds the rules of a [`RuleQuery`] in the order of their rank, and a
//! [`Resolution`](crate::policy::Resolution) takes each setting from the highest that decides it.

mod index;
mod list;
mod ports;
mod prefix;
mod query;

pub use index::{each_match, link, IndexEntry, Key};
pub use list::{List, ListError, MAX_VALUES};
pub use ports::PortRange;
pub use prefix::{Prefix, PrefixError};
pub use query::RuleQuery;

use crate::{
    parse::{self, NumberError},
    policy::Choices,
};
use core::fmt;

/// The word for a condition that every request meets.
pub const ANY: &str = "any";

/// Conditions on a connection, and the settings for connections that meet them all.
///
/// The default rule matches everything and changes nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rule {
    /// The local RDMA devices or netdevs.
    pub devices: Option<List<DeviceName>>,
    /// The service ports.
    pub ports: Option<List<PortRange>>,
    /// The peer's addresses.
    pub destinations: Option<List<Prefix>>,
    /// What it says about each setting.
    pub choices: Choices,
}

/// Parses the devices of a rule.
pub fn devices(text: &[u8]) -> Result<List<DeviceName>, ListError<DeviceNameError>> {
    List::parse(text, DeviceName::parse)
}

/// Parses the service ports of a rule.
pub fn ports(text: &[u8]) -> Result<List<PortRange>, ListError<NumberError>> {
    List::parse(text, PortRange::parse)
}

/// Parses the destinations of a rule.
pub fn destinations(text: &[u8]) -> Result<List<Prefix>, ListError<PrefixError>> {
    List::parse(text, Prefix::parse)
}

/// Parses a condition: `None` for [`ANY`], otherwise whatever `parse` makes of it.
///
/// An empty text goes to `parse` and is refused there, so that an unset shell variable cannot widen
/// a rule.
pub fn or_any<T, E>(
    text: &[u8],
    parse: impl FnOnce(&[u8]) -> Result<T, E>,
) -> Result<Option<T>, E> {
    if parse::is_word(text, ANY) {
        Ok(None)
    } else {
        parse(text).map(Some)
    }
}

/// The name of an RDMA device or a netdev, which need not exist yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceName {
    bytes: [u8; Self::MAX_LEN],
    len: u8,
}

impl DeviceName {
    /// The longest name: the kernel's `IB_DEVICE_NAME_MAX` without the terminator.
    pub const MAX_LEN: usize = 63;

    /// Parses one name of printable ASCII.
    pub fn parse(text: &[u8]) -> Result<Self, DeviceNameError> {
        let text = text.trim_ascii();
        let is_plain = |&byte: &u8| byte.is_ascii_graphic() && byte != b'/';
        // In a list, `any` would pass for a name and match nothing.
        if text.is_empty() || !text.iter().all(is_plain) || parse::is_word(text, ANY) {
            return Err(DeviceNameError);
        }
        let mut bytes = [0; Self::MAX_LEN];
        let name = bytes.get_mut(..text.len()).ok_or(DeviceNameError)?;
        name.copy_from_slice(text);
        let len = text.len().try_into().map_err(|_| DeviceNameError)?;
        Ok(Self { bytes, len })
    }

    /// Returns the name, without a terminator.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.len.into()).unwrap_or_default()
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
