// SPDX-License-Identifier: GPL-2.0

//! Brings the rules of a version 1 file up to date.
//!
//! Under version 1 only the highest matching rule applied, so what it inherited came from the host.
//! It now comes from a lower rule, unless the higher one says `host`.

use super::{value::Value, values::Values};
use logic::{
    rules::{List, PortRange, Prefix, Rule},
    settings::{Setting, SettingSet},
};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

/// What the rules so far give to the peers of one prefix.
#[derive(Default)]
struct Given {
    by_port: BTreeMap<u16, SettingSet>,
    by_many_ports: SettingSet,
    by_all: SettingSet,
}

impl Given {
    fn add(&mut self, port: Option<u16>, settings: SettingSet) {
        let own = match port {
            Some(port) => self.by_port.entry(port).or_default(),
            None => &mut self.by_many_ports,
        };
        *own = own.union(settings);
        self.by_all = self.by_all.union(settings);
    }

    fn at(&self, port: Option<u16>) -> SettingSet {
        let own = |port| self.by_port.get(&port).copied().unwrap_or_default();
        port.map_or(self.by_all, |port| own(port).union(self.by_many_ports))
    }
}

fn id(prefix: Option<Prefix>) -> Option<(IpAddr, u8)> {
    prefix.map(|prefix| (prefix.network(), prefix.bits()))
}

/// Puts `host` wherever a lower rule could otherwise reach a rule's connections.
///
/// Two device names may mean one adapter, and a disabled rule may be enabled, so neither keeps
/// rules apart.
pub fn rules(rules: &mut BTreeMap<String, Values>) {
    let typed: Vec<Rule> = rules.values().map(Values::to_rule).collect();
    let mut entries = Vec::new();
    for (at, rule) in typed.iter().enumerate() {
        for prefix in List::or_any(&rule.destinations) {
            entries.extend(List::or_any(&rule.ports).map(|ports| (prefix, ports, at)));
        }
    }
    // The lowest rank first.
    entries.sort_by_key(|&(prefix, ports, at)| {
        let ports = ports.map(|ports| Reverse((ports.span(), ports.first())));
        let has_device = typed[at].devices.is_some();
        (prefix.map(Prefix::bits), ports, has_device, Reverse(at))
    });

    let (mut given, mut lengths) = (BTreeMap::<_, Given>::new(), BTreeSet::new());
    let mut exposed = vec![SettingSet::EMPTY; typed.len()];
    for (prefix, ports, at) in entries {
        let port = ports
            .filter(|ports| ports.span() == 0)
            .map(PortRange::first);
        lengths.extend(prefix.map(Prefix::bits));
        let around = (lengths.iter()).filter_map(|&bits| Prefix::of(prefix?.network(), bits));
        for wider in around.map(Some).chain([None]) {
            let lower = given.get(&id(wider)).map(|given| given.at(port));
            exposed[at] = exposed[at].union(lower.unwrap_or_default());
        }
        let choices = &typed[at].choices;
        let own = (choices.decided().iter()).filter(|&one| choices.get(one).value().is_some());
        given
            .entry(id(prefix))
            .or_default()
            .add(port, own.collect());
    }

    for ((values, rule), exposed) in rules.values_mut().zip(&typed).zip(exposed) {
        for setting in exposed.without(rule.choices.decided()).iter() {
            values.set(setting, Value::Host);
        }
        if values.matches_all() {
            values.set(Setting::MatchAll, true.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::place::Place;
    use logic::policy::{Policy, Resolution};
    use proptest::{prelude::*, sample::select};

    const PEERS: [&str; 5] = ["10.0.0.1", "10.0.0.2", "10.0.1.1", "11.0.0.1", "fd00::1"];

    fn any_rule() -> impl Strategy<Value = Values> {
        let destinations = [
            "any",
            "10.0.0.1",
            "10.0.0.0/24",
            "10.0.0.0/8",
            "0.0.0.0/0",
            "10.0.1.0/24,fd00::/8",
            "10.0.0.2,10.0.0.0/16",
        ];
        let texts = [
            (Setting::Device, &["any", "a", "b"][..]),
            (Setting::Port, &["any", "1", "2", "1,3"]),
            (Setting::Destination, &destinations),
            (Setting::MaxCmRetries, &["inherit", "inherit", "1", "2"]),
            (Setting::Tos, &["inherit", "inherit", "8", "16"]),
        ];
        let values = texts.map(|(setting, texts)| {
            select(texts.to_vec())
                .prop_map(move |text| (setting, Place::Rule.parse(setting, text).unwrap()))
        });
        values.prop_map(Values::from_iter)
    }

    /// The rules that match on a port that goes by both device names, the highest first.
    fn ranked(rules: &BTreeMap<String, Values>, peer: IpAddr, port: u16) -> Vec<Rule> {
        let rank = |rule: Rule| {
            let prefixes = List::or_any(&rule.destinations);
            let fitting = prefixes.filter(|to| to.is_none_or(|to| to.contains(peer)));
            let bits = fitting.map(|to| to.map(Prefix::bits)).max()?;
            List::or_any(&rule.ports).find(|own| own.is_none_or(|own| own.contains(port)))?;
            Some(((bits, rule.ports.is_some(), rule.devices.is_some()), rule))
        };
        let mut found: Vec<_> = rules
            .values()
            .map(Values::to_rule)
            .filter_map(rank)
            .collect();
        found.sort_by_key(|&(rank, _)| Reverse(rank));
        found.into_iter().map(|(_, rule)| rule).collect()
    }

    proptest! {
        #[test]
        fn every_connection_keeps_its_values(all in prop::collection::vec(any_rule(), 0..7)) {
            let old: BTreeMap<_, _> = (0..).map(|at| format!("r{at}")).zip(all).collect();
            let mut new = old.clone();
            rules(&mut new);
            for (peer, port) in PEERS.into_iter().flat_map(|peer| [1, 2, 3, 4].map(|port| (peer, port))) {
                let peer = peer.parse().unwrap();
                let winner = ranked(&old, peer, port).first().copied().unwrap_or_default();
                let mut resolution = Resolution::new(Policy::KERNEL);
                for rule in ranked(&new, peer, port) {
                    resolution.add(&rule.choices);
                }
                prop_assert_eq!(resolution.policy(), winner.choices.over(Policy::KERNEL));
            }
        }
    }
}
