// SPDX-License-Identifier: GPL-2.0

//! Finding the rules of a request without looking at the others.
//!
//! An index is a slice of [`IndexEntry`], sorted by [`Key`] and then by the rule's name, on which
//! [`link`] has run. Prefixes nest or are disjoint, so one binary search and a walk outwards find
//! all that hold a peer, however many lengths there are.

use super::{List, PortRange, Prefix, Rule, RuleQuery};
use core::net::IpAddr;

/// A prefix of either family, or all peers. It sorts before the prefixes within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Network {
    /// 0 for all peers.
    ip_version: u8,
    /// In words, because the kernel lacks some 128-bit intrinsics. IPv4 is in the top bits.
    high: u64,
    low: u64,
    bits: u8,
}

impl Network {
    #[inline]
    fn new(address: Option<IpAddr>, bits: u8) -> Self {
        let (ip_version, high, low) = match address {
            None => (0, 0, 0),
            Some(IpAddr::V4(ip)) => (4, u64::from(ip.to_bits()) << 32, 0),
            Some(IpAddr::V6(ip)) => (6, (ip.to_bits() >> 64) as u64, ip.to_bits() as u64),
        };
        Self {
            ip_version,
            high,
            low,
            bits,
        }
    }

    /// Whether it starts no later than `other`. This is quicker than the derived comparison.
    #[inline]
    fn starts_by(&self, other: &Self) -> bool {
        if self.ip_version != other.ip_version {
            return self.ip_version < other.ip_version;
        }
        self.high < other.high || self.high == other.high && self.low <= other.low
    }

    /// Whether it holds the first address of `other`.
    #[inline]
    fn holds(&self, other: &Self) -> bool {
        let shared_bits = match self.high ^ other.high {
            0 => u64::BITS + (self.low ^ other.low).leading_zeros(),
            high => high.leading_zeros(),
        };
        self.ip_version == 0
            || self.ip_version == other.ip_version && shared_bits >= self.bits.into()
    }
}

/// One pair of a destination and a port range that a rule names.
///
/// Within one destination, the derived order is that of rank, highest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    network: Network,
    ports: Ports,
    is_for_any_device: bool,
}

/// A port range in one word, which sorts by the span and then by the first port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Ports(u32);

impl Ports {
    const ALL: Self = Self::new(u16::MAX, 0);

    #[inline]
    const fn new(span: u16, first: u16) -> Self {
        Self(((span as u32) << u16::BITS) | first as u32)
    }

    #[inline]
    fn span(self) -> u16 {
        (self.0 >> u16::BITS) as u16
    }
}

impl Key {
    /// The keys under which `rule` is entered.
    pub fn all_of(rule: &Rule) -> impl Iterator<Item = Self> + '_ {
        let key = |prefix: Option<Prefix>, ports: Option<PortRange>| Self {
            network: Network::new(prefix.map(Prefix::network), prefix.map_or(0, Prefix::bits)),
            ports: ports.map_or(Ports::ALL, |ports| Ports::new(ports.span(), ports.first())),
            is_for_any_device: rule.devices.is_none(),
        };
        List::or_any(&rule.destinations)
            .flat_map(move |prefix| List::or_any(&rule.ports).map(move |ports| key(prefix, ports)))
    }
}

/// A rule under one of its keys.
#[derive(Clone, Debug)]
pub struct IndexEntry<T> {
    /// What it matches.
    pub key: Key,
    /// The rule.
    pub rule: T,
    /// Where the entries of its network start.
    start: usize,
    /// Where those of the closest network around it end, or 0.
    wider_end: usize,
}

impl<T> IndexEntry<T> {
    /// An entry that is not yet linked.
    pub fn new(key: Key, rule: T) -> Self {
        Self {
            key,
            rule,
            start: 0,
            wider_end: 0,
        }
    }
}

/// Cuts `index` after the entries of the last network that holds `inner`.
#[inline]
fn up_to_holder<'a, T>(mut index: &'a [IndexEntry<T>], inner: &Network) -> &'a [IndexEntry<T>] {
    while let Some(last) = index.last().filter(|last| !last.key.network.holds(inner)) {
        index = &index[..last.wider_end];
    }
    index
}

/// Makes sorted entries an index.
pub fn link<T>(index: &mut [IndexEntry<T>]) {
    for at in 0..index.len() {
        let earlier = &index[..at];
        let network = index[at].key.network;
        (index[at].start, index[at].wider_end) = match earlier.last() {
            Some(last) if last.key.network == network => (last.start, last.wider_end),
            _ => (at, up_to_holder(earlier, &network).len()),
        };
    }
}

/// Calls `visit` with the rules whose destination and port fit `request`, the highest first.
///
/// The longest prefix ranks highest, then the narrowest and the lowest port range, then a rule that
/// names a device. A rule that fits in several ways is visited for each.
#[inline]
pub fn each_match<'a, T>(
    index: &'a [IndexEntry<T>],
    request: &RuleQuery,
    mut visit: impl FnMut(&'a T),
) {
    let peer = Network::new(request.peer.map(|peer| peer.to_canonical()), u8::MAX);
    let mut rest = &index[..index.partition_point(|entry| entry.key.network.starts_by(&peer))];
    while let held @ [.., last] = up_to_holder(rest, &peer) {
        each_with_port(&held[last.start..], request.port, &mut visit);
        rest = &held[..last.wider_end];
    }
}

/// Visits those of one network's `entries` that have `port`.
#[inline]
fn each_with_port<'a, T>(
    mut entries: &'a [IndexEntry<T>],
    port: u16,
    visit: &mut impl FnMut(&'a T),
) {
    while let (Some(first), Some(last)) = (entries.first(), entries.last()) {
        let span = first.key.ports.span();
        let lowest = Ports::new(span, port.saturating_sub(span));
        let highest = Ports::new(span, port);
        if first.key.ports < lowest {
            entries = &entries[entries.partition_point(|entry| entry.key.ports < lowest)..];
        }
        for entry in entries
            .iter()
            .take_while(|entry| entry.key.ports <= highest)
        {
            visit(&entry.rule);
        }
        if last.key.ports.span() == span {
            return;
        }
        entries = &entries[entries.partition_point(|entry| entry.key.ports.span() == span)..];
    }
}
