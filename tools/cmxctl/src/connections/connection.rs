// SPDX-License-Identifier: GPL-2.0

//! What is known of one connection.

use crate::netlink::rdma::Endpoint;
use logic::{
    policy::Policy,
    record::{ConnectionState, Side},
    settings::{Setting, SettingSet},
};

/// Netlink numbers the ids of each device by themselves, in up to ten digits.
const IDS_PER_DEVICE: u64 = 10_000_000_000;

/// Why a connection [hides its settings](Connection::hides_settings).
pub const QP_QUERY_NEEDS: &str = "reading another program's QP needs Linux 7.2 or later";

/// What only the module can tell.
#[derive(Clone, Debug)]
pub struct Details {
    /// The inode number of its network namespace, unless that is the host's.
    pub netns: Option<u32>,
    /// Without this, `path_mtu` and `actual` are unknown.
    pub can_query_qp: bool,
    pub path_mtu: Option<u32>,
    /// The settings that the driver reports for the QP.
    pub actual: Policy,
    /// Those that a new QP would get.
    pub wanted: Policy,
    pub rule: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Connection {
    pub device_index: u32,
    pub device: String,
    /// That of its id on the device.
    pub number: u32,
    pub side: Side,
    pub state: Option<ConnectionState>,
    pub local: Endpoint,
    pub peer: Endpoint,
    pub qpn: Option<u32>,
    pub program: Option<String>,
    /// `None` for a kernel module.
    pub pid: Option<u32>,
    pub details: Option<Details>,
}

impl Connection {
    /// What tells it from every other connection of the host.
    pub fn id(&self) -> u64 {
        let first = u64::from(self.device_index).wrapping_mul(IDS_PER_DEVICE);
        first.wrapping_add(self.number.into())
    }

    /// Whether it bears the name of our module, as netlink has it for `srpt_rs` and the like.
    pub fn is_of_our_api(&self) -> bool {
        self.pid.is_none() && self.program.as_deref() == Some("rdma_cmx")
    }

    /// The inode number of its network namespace, if that is known and is not the host's.
    pub fn netns(&self) -> Option<u32> {
        self.details.as_ref()?.netns
    }

    /// The listener's port, on either side.
    pub fn port(&self) -> u16 {
        match self.side {
            Side::Connect => self.peer.port,
            Side::Accept => self.local.port,
        }
    }

    /// Whether the kernel is too old to tell its settings.
    pub fn hides_settings(&self) -> bool {
        (self.details.as_ref()).is_some_and(|details| !details.can_query_qp)
    }

    /// Whether it would now get other settings than it has, if that is known.
    pub fn is_outdated(&self) -> Option<bool> {
        let details = self.details.as_ref()?;
        (self.state == Some(ConnectionState::Established)).then(|| details.is_outdated())?
    }
}

impl Details {
    fn is_outdated(&self) -> Option<bool> {
        let mut verdict = Some(false);
        for setting in SettingSet::QUEUE_PAIR.iter() {
            // An adapter may keep the two bits of ECN for itself.
            let ignored_bits = if setting == Setting::Tos { 2 } else { 0 };
            let value = |policy: &Policy| policy.get(setting).map(|code| code >> ignored_bits);
            match (value(&self.wanted), value(&self.actual)) {
                (Some(wanted), Some(actual)) if wanted != actual => return Some(true),
                (Some(_), None) => verdict = None,
                _ => {}
            }
        }
        verdict
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Setting::{AckTimeout, RetryCount, Tos};

    fn is_outdated(actual: &[(Setting, u32)], wanted: &[(Setting, u32)]) -> Option<bool> {
        let policy = |values: &[(Setting, u32)]| {
            let mut policy = Policy::KERNEL;
            for &(setting, value) in values {
                policy.set(setting, Some(value));
            }
            policy
        };
        let details = Details {
            netns: None,
            can_query_qp: true,
            path_mtu: None,
            actual: policy(actual),
            wanted: policy(wanted),
            rule: None,
        };
        details.is_outdated()
    }

    #[test]
    fn only_a_known_difference_is_outdated() {
        let has = [(RetryCount, 7), (Tos, 104)];
        assert_eq!(is_outdated(&has, &[]), Some(false));
        assert_eq!(is_outdated(&has, &[(Tos, 106)]), Some(false));
        assert_eq!(is_outdated(&has, &[(Tos, 108)]), Some(true));
        assert_eq!(is_outdated(&has, &[(AckTimeout, 14)]), None);
        let both = [(AckTimeout, 14), (RetryCount, 6)];
        assert_eq!(is_outdated(&has, &both), Some(true));
    }
}
