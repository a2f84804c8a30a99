// SPDX-License-Identifier: GPL-2.0

//! The names of ports and initiators, spelled as `ib_srpt` spells them in configfs.

use core::{fmt, net::IpAddr, str};

/// Writes `bytes` in groups of four hex digits between colons.
fn groups(f: &mut fmt::Formatter<'_>, bytes: &[u8]) -> fmt::Result {
    for (index, byte) in bytes.iter().enumerate() {
        let colon = if index > 0 && index % 2 == 0 { ":" } else { "" };
        write!(f, "{colon}{byte:02x}")?;
    }
    Ok(())
}

/// A GID or a port identifier as `0x` and 32 digits.
#[derive(Clone, Copy)]
pub struct Hex(pub [u8; 16]);

impl fmt::Display for Hex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#034x}", u128::from_be_bytes(self.0))
    }
}

/// The low half of a GID, as in `0002:c903:00a0:5de1`.
#[derive(Clone, Copy)]
pub struct Guid(pub [u8; 16]);

impl fmt::Display for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        groups(f, &self.0[8..])
    }
}

/// An IP address as an ACL must spell it: IPv6 in full, with every zero.
#[derive(Clone, Copy)]
pub struct Address(pub IpAddr);

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            IpAddr::V4(v4) => write!(f, "{v4}"),
            IpAddr::V6(v6) => groups(f, &v6.octets()),
        }
    }
}

/// What an ACL's name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acl {
    /// An initiator's port GUID.
    Guid,
    /// An initiator port identifier.
    PortId,
    /// An IP address.
    Address(IpAddr),
}

impl Acl {
    /// Classifies `name`, or returns `None` if it is none of the three.
    pub fn parse(name: &[u8]) -> Option<Self> {
        let name = str::from_utf8(name).ok()?;
        let is_hex = |text: &str| text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let without_zone = name.split('%').next().filter(|rest| rest.contains(':'));
        if let Ok(address) = without_zone.unwrap_or(name).parse() {
            return Some(Self::Address(address));
        }
        let is_group = |group: &str| group.starts_with(|c: char| c.is_ascii_hexdigit());
        if name
            .split(':')
            .take(4)
            .filter(|group| is_group(group))
            .count()
            == 4
        {
            return name.split(':').take(3).all(is_hex).then_some(Self::Guid);
        }
        let digits = name.strip_prefix("0x").or(name.strip_prefix("0X"));
        let digits = digits.unwrap_or(name);
        (digits.len() % 2 == 0 && is_hex(digits)).then_some(Self::PortId)
    }

    /// Whether `name` is spelled as a login spells it. LIO compares names exactly.
    pub fn can_match(self, name: &[u8]) -> bool {
        let lower_hex = |text: &[u8], len| {
            text.len() == len && text.iter().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
        };
        let in_groups = |count| {
            let groups = || name.split(|&byte| byte == b':');
            groups().count() == count && groups().all(|group| lower_hex(group, 4))
        };
        match self {
            Self::Guid => in_groups(4),
            Self::PortId => lower_hex(name.strip_prefix(b"0x").unwrap_or(name), 32),
            Self::Address(IpAddr::V4(_)) => true,
            Self::Address(IpAddr::V6(_)) => in_groups(8),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_spelled_in_full() {
        let gid = 0xfe80_0000_0000_0000_0002_c903_00a0_5de1_u128.to_be_bytes();
        assert_eq!(Hex(gid).to_string(), "0xfe800000000000000002c90300a05de1");
        assert_eq!(Hex([0; 16]).to_string().len(), 34);
        assert_eq!(Guid(gid).to_string(), "0002:c903:00a0:5de1");
        let address = Address("fd00::A".parse().unwrap());
        assert_eq!(
            address.to_string(),
            "fd00:0000:0000:0000:0000:0000:0000:000a"
        );
    }

    #[test]
    fn acl_names_are_accepted_loosely_and_matched_exactly() {
        for (name, verdict) in [
            ("0002:c903:00a0:5de1", Some(true)),
            ("2:c903:a0:5DE1", Some(false)),
            ("0x00000000000000000002c90300a05de1", Some(true)),
            ("00000000000000000002c90300a05de1", Some(true)),
            ("0X00000000000000000002C90300A05DE1", Some(false)),
            ("0x0002c90300a05de1", Some(false)),
            ("192.0.2.1", Some(true)),
            ("fd00:0000:0000:0000:0000:0000:0000:000a", Some(true)),
            ("fd00::a", Some(false)),
            ("fe80::1%eth0", Some(false)),
            ("abc", None),
            ("192.0.2.256", None),
            ("iqn.2003-01.org.example", None),
        ] {
            let name = name.as_bytes();
            assert_eq!(Acl::parse(name).map(|acl| acl.can_match(name)), verdict);
        }
    }
}
