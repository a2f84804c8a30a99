// SPDX-License-Identifier: GPL-2.0

//! Finding the rules of a request without looking at the others.
//!
//! An index is a slice of [`Entry`], sorted by [`Key`] and then by the rule's name, on which
//! [`link`] has run. Prefixes nest or are disjoint, so one binary search and a walk outwards find
//! all that hold a peer, however many lengths there are.

use super::{List, PortRange, Prefix, Request, Rule};
use core::net::IpAddr;

/// A prefix of either family, or all peers. It sorts before the prefixes within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Network {
    /// 0 for all peers.
    ip_version: u8,
    /// In words, because the kernel lacks some 128-bit intrinsics. IPv4 is in the top bits.
    address: [u64; 2],
    bits: u8,
}

impl Network {
    #[inline]
    fn new(address: Option<IpAddr>, bits: u8) -> Self {
        let (ip_version, address) = match address {
            None => (0, [0; 2]),
            Some(IpAddr::V4(ip)) => (4, [u64::from(ip.to_bits()) << 32, 0]),
            Some(IpAddr::V6(ip)) => (6, [(ip.to_bits() >> 64) as u64, ip.to_bits() as u64]),
        };
        Self {
            ip_version,
            address,
            bits,
        }
    }

    /// Whether it holds the first address of `other`.
    #[inline]
    fn holds(&self, other: &Self) -> bool {
        let shared_bits = match self.address[0] ^ other.address[0] {
            0 => u64::BITS + (self.address[1] ^ other.address[1]).leading_zeros(),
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
    port_span: u16,
    first_port: u16,
    is_for_any_device: bool,
}

impl Key {
    /// The keys under which `rule` is entered.
    pub fn all_of(rule: &Rule) -> impl Iterator<Item = Self> + '_ {
        let key = |prefix: Option<Prefix>, ports: Option<PortRange>| Self {
            network: Network::new(prefix.map(Prefix::network), prefix.map_or(0, Prefix::bits)),
            port_span: ports.map_or(u16::MAX, PortRange::span),
            first_port: ports.map_or(0, PortRange::first),
            is_for_any_device: rule.devices.is_none(),
        };
        List::or_any(&rule.destinations)
            .flat_map(move |prefix| List::or_any(&rule.ports).map(move |ports| key(prefix, ports)))
    }
}

/// A rule under one of its keys.
#[derive(Clone, Debug)]
pub struct Entry<T> {
    /// What it matches.
    pub key: Key,
    /// The rule.
    pub rule: T,
    /// Where the entries of its network start.
    start: usize,
    /// Where those of the closest network around it end, or 0.
    wider_end: usize,
}

impl<T> Entry<T> {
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
fn up_to_holder<'a, T>(mut index: &'a [Entry<T>], inner: &Network) -> &'a [Entry<T>] {
    while let Some(last) = index.last().filter(|last| !last.key.network.holds(inner)) {
        index = &index[..last.wider_end];
    }
    index
}

/// Makes sorted entries an index.
pub fn link<T>(index: &mut [Entry<T>]) {
    for at in 0..index.len() {
        let (earlier, network) = (&index[..at], index[at].key.network);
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
pub fn each_match<'a, T>(index: &'a [Entry<T>], request: &Request, mut visit: impl FnMut(&'a T)) {
    let peer = Network::new(request.peer.map(|peer| peer.to_canonical()), u8::MAX);
    let mut rest = &index[..index.partition_point(|entry| entry.key.network <= peer)];
    while let held @ [.., last] = up_to_holder(rest, &peer) {
        each_with_port(&held[last.start..], request.port, &mut visit);
        rest = &held[..last.wider_end];
    }
}

/// Visits those of one network's `entries` that have `port`.
#[inline]
fn each_with_port<'a, T>(mut entries: &'a [Entry<T>], port: u16, visit: &mut impl FnMut(&'a T)) {
    let ports = |entry: &Entry<T>| (entry.key.port_span, entry.key.first_port);
    while let [first, ..] = entries {
        let span = first.key.port_span;
        let lowest = (span, port.saturating_sub(span));
        entries = &entries[entries.partition_point(|entry| ports(entry) < lowest)..];
        let fitting = entries.iter();
        for entry in fitting.take_while(|entry| ports(entry) <= (span, port)) {
            visit(&entry.rule);
        }
        if entries.last().is_none_or(|last| last.key.port_span == span) {
            return;
        }
        entries = &entries[entries.partition_point(|entry| entry.key.port_span == span)..];
    }
}
