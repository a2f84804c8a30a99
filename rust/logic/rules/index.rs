// SPDX-License-Identifier: GPL-2.0

//! Finding the rules of a request without looking at the others.

use super::{Prefix, Request, Rule};
use core::{cmp::Reverse, net::IpAddr};

/// One pair of a destination and a port that a rule names. An index is a slice sorted by these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    // The derived order compares the fields from the top, so the longest prefixes come first.
    bits: Reverse<Option<u8>>,
    network: [u64; 2],
    is_ipv6: bool,
    port: Option<u16>,
}

impl Key {
    fn new(prefix: Option<Prefix>, port: Option<u16>) -> Self {
        let network = match prefix.map(Prefix::network) {
            Some(IpAddr::V4(network)) => [0, network.to_bits().into()],
            Some(IpAddr::V6(network)) => [64, 0].map(|shift| (network.to_bits() >> shift) as u64),
            None => [0; 2],
        };
        Self {
            bits: Reverse(prefix.map(Prefix::bits)),
            network,
            is_ipv6: prefix.is_some_and(|prefix| prefix.network().is_ipv6()),
            port,
        }
    }

    /// The keys under which `rule` is entered.
    pub fn all_of(rule: &Rule) -> impl Iterator<Item = Self> + '_ {
        or_any(&rule.destinations)
            .flat_map(|prefix| or_any(&rule.ports).map(move |port| Self::new(prefix, port)))
    }
}

fn or_any<T: Copy + PartialEq>(
    list: &Option<super::List<T>>,
) -> impl Iterator<Item = Option<T>> + '_ {
    let values = list.iter().flat_map(|list| list.iter().map(Some));
    values.chain(list.is_none().then_some(None))
}

/// Finds the rule that wins `request` in a sorted `index`.
///
/// The longest matching prefix counts first, and then naming the port. Between rules that are equal
/// in both, the greatest `rank` wins. A rule whose rank is `None` does not match after all.
pub fn select<'a, T, R: Ord>(
    mut index: &'a [(Key, T)],
    request: &Request,
    rank: impl Fn(&'a T) -> Option<R>,
) -> Option<&'a T> {
    while let Some((first, _)) = index.first() {
        let same_length;
        (same_length, index) =
            index.split_at(index.partition_point(|(key, _)| key.bits == first.bits));
        let prefix = match first.bits.0 {
            Some(bits) => match request.peer.and_then(|peer| Prefix::of(peer, bits)) {
                None => continue,
                prefix => prefix,
            },
            None => None,
        };
        for port in [Some(request.port), None] {
            let wanted = Key::new(prefix, port);
            let start = same_length.partition_point(|(key, _)| *key < wanted);
            let winner = (same_length[start..].iter())
                .take_while(|(key, _)| *key == wanted)
                .filter_map(|(_, rule)| Some((rank(rule)?, rule)))
                .max_by(|(one, _), (other, _)| one.cmp(other));
            if let Some((_, rule)) = winner {
                return Some(rule);
            }
        }
    }
    None
}
