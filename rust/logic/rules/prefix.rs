// SPDX-License-Identifier: GPL-2.0

//! IPv4 and IPv6 prefixes.

use crate::parse::{self, NumberError};
use core::{fmt, net::IpAddr};

/// The length of `::ffff:0:0/96`, under which IPv6 spells IPv4 addresses.
const MAPPED_BITS: u8 = 96;

/// An address, or the addresses that share its leading bits.
///
/// The bits past the length are zero, and an IPv4-mapped prefix is held as IPv4, so equal sets of
/// addresses compare equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prefix {
    network: IpAddr,
    bits: u8,
}

impl Prefix {
    /// Parses `ADDRESS` or `ADDRESS/LENGTH`, and clears the bits past the length.
    ///
    /// ```
    /// let prefix = logic::rules::Prefix::parse(b"::FFFF:192.0.2.7/120\n").unwrap();
    /// assert_eq!(prefix.to_string(), "192.0.2.0/24");
    /// ```
    pub fn parse(text: &[u8]) -> Result<Self, PrefixError> {
        let text = core::str::from_utf8(text.trim_ascii()).map_err(|_| PrefixError::Address)?;
        let (address, length) = match text.split_once('/') {
            Some((address, length)) => (address, Some(length)),
            None => (text, None),
        };
        if address.contains('%') {
            return Err(PrefixError::Zone);
        }
        let address: IpAddr = address.parse().map_err(|_| PrefixError::Address)?;
        let bits = match length {
            Some(length) => {
                parse::narrow(length.as_bytes(), 0..=width(address)).map_err(PrefixError::Length)?
            }
            None => width(address),
        };

        let canonical = address.to_canonical();
        let bits = if canonical == address {
            bits
        } else {
            bits.checked_sub(MAPPED_BITS).ok_or(PrefixError::Mapped)?
        };
        Ok(Self {
            network: truncate(canonical, bits),
            bits,
        })
    }

    /// Returns the prefix of this length that holds `address`, if its family has one.
    pub fn of(address: IpAddr, bits: u8) -> Option<Self> {
        let address = address.to_canonical();
        let network = truncate(address, bits);
        (bits <= width(address)).then_some(Self { network, bits })
    }

    /// Returns the lowest address within the prefix.
    pub fn network(self) -> IpAddr {
        self.network
    }

    /// Returns the length of the prefix.
    pub fn bits(self) -> u8 {
        self.bits
    }

    /// Returns whether `address` lies within the prefix. An IPv4-mapped address counts as IPv4.
    pub fn contains(&self, address: IpAddr) -> bool {
        truncate(address.to_canonical(), self.bits) == self.network
    }
}

impl fmt::Display for Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.bits == width(self.network) {
            write!(f, "{}", self.network)
        } else {
            write!(f, "{}/{}", self.network, self.bits)
        }
    }
}

fn width(address: IpAddr) -> u8 {
    match address {
        IpAddr::V4(_) => 32,
        IpAddr::V6(_) => 128,
    }
}

fn truncate(address: IpAddr, bits: u8) -> IpAddr {
    // Byte by byte, because the kernel lacks some 128-bit intrinsics.
    fn keep<const N: usize>(octets: [u8; N], mut bits: u8) -> [u8; N] {
        octets.map(|octet| {
            let dropped = u8::MAX.checked_shr(bits.into()).unwrap_or(0);
            bits = bits.saturating_sub(8);
            octet & !dropped
        })
    }

    match address {
        IpAddr::V4(address) => keep(address.octets(), bits).into(),
        IpAddr::V6(address) => keep(address.octets(), bits).into(),
    }
}

/// Why [`Prefix::parse`] refused a text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PrefixError {
    /// The part before any slash is not an IP address.
    Address,
    /// The address has a `%zone`, which a request does not carry.
    Zone,
    /// The part after the slash is not a length for this address family.
    Length(NumberError),
    /// The prefix is IPv4-mapped, yet reaches beyond the mapped addresses.
    Mapped,
}

impl fmt::Display for PrefixError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address => {
                f.write_str("not an IP address; expected IPv4 or IPv6, with an optional /length")
            }
            Self::Zone => f.write_str("an address cannot have a %zone; match on the device"),
            Self::Length(error) => write!(f, "prefix length: {error}"),
            Self::Mapped => write!(
                f,
                "prefix length: expected {MAPPED_BITS}..128 after an IPv4-mapped address"
            ),
        }
    }
}

impl core::error::Error for PrefixError {}
