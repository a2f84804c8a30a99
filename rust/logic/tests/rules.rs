// SPDX-License-Identifier: GPL-2.0

//! Parsing, matching and ranking of CM rules.

use logic::{
    policy::{Choices, Policy, Resolution},
    rules::{self, or_any, DeviceName, IndexEntry, Key, Prefix, PrefixError, Rule, RuleQuery, ANY},
    settings::{Choice, Setting},
};
use proptest::prelude::*;
use std::{
    cmp::Reverse,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

const TCP_4420: u64 = 0x0106_0000 + 4420;

fn prefix(text: &str) -> Result<Prefix, PrefixError> {
    Prefix::parse(text.as_bytes())
}

fn rule(ports: &str, destinations: &str) -> Rule {
    Rule {
        ports: or_any(ports.as_bytes(), rules::ports).unwrap(),
        destinations: or_any(destinations.as_bytes(), rules::destinations).unwrap(),
        ..Rule::default()
    }
}

fn request(peer: &str) -> RuleQuery {
    RuleQuery::new(TCP_4420, peer.parse().ok()).unwrap()
}

/// The positions of the rules that match, the highest first. Of equals, that is the first.
fn ranked(rules: &[Rule], request: &RuleQuery) -> Vec<usize> {
    let entries = rules.iter().enumerate();
    let mut index: Vec<_> = entries
        .flat_map(|(at, rule)| Key::all_of(rule).map(move |key| IndexEntry::new(key, at)))
        .collect();
    index.sort_by_key(|entry| (entry.key, entry.rule));
    rules::link(&mut index);
    let mut found = Vec::new();
    rules::each_match(&index, request, |at| {
        if !found.contains(at) {
            found.push(*at);
        }
    });
    found
}

fn matches(rule: Rule, peer: &str) -> bool {
    ranked(&[rule], &request(peer)) == [0]
}

#[test]
fn ordinary_spellings_read_back_in_one_form() {
    for (text, canonical) in [
        ("192.0.2.7\n", "192.0.2.7"),
        (" 192.0.2.7/32 ", "192.0.2.7"),
        ("192.0.2.135/25", "192.0.2.128/25"),
        ("::ffff:192.0.2.7", "192.0.2.7"),
        ("::FFFF:C000:0207/120", "192.0.2.0/24"),
        ("::ffff:0:0/96", "0.0.0.0/0"),
        ("2001:0DB8:0000:0000:0000:0000:0000:00AB", "2001:db8::ab"),
        ("2001:db8::1/64", "2001:db8::/64"),
        ("::/0", "::/0"),
    ] {
        assert_eq!(prefix(text).unwrap().to_string(), canonical);
        assert_eq!(prefix(text), prefix(canonical));
    }
}

#[test]
fn a_malformed_prefix_is_refused_with_its_cause() {
    for (text, cause) in [
        ("", "not an IP address"),
        ("host.example", "not an IP address"),
        ("192.0.2", "not an IP address"),
        ("192.0.2.256", "not an IP address"),
        ("192.0.2.7:4420", "not an IP address"),
        ("192.0.2.7 192.0.2.8", "not an IP address"),
        ("1::2::3", "not an IP address"),
        ("192.0.2.0/", "empty; expected 0..32"),
        ("192.0.2.0/33", "out of range; expected 0..32"),
        ("192.0.2.0/255.255.255.0", "not a whole number"),
        ("2001:db8::/129", "expected 0..128"),
        ("::ffff:192.0.2.0/24", "expected 96..128"),
        ("fe80::1%eth0", "%zone"),
    ] {
        let message = prefix(text).unwrap_err().to_string();
        assert!(message.contains(cause), "{text:?}: {message}");
    }
}

#[test]
fn a_device_name_is_one_printable_word() {
    let longest = "x".repeat(63);
    for name in ["mlx5_0", &longest] {
        let parsed = DeviceName::parse(format!("{name}\n").as_bytes());
        assert_eq!(parsed.unwrap().to_string(), name);
    }
    for name in ["", "\n", "a b", "a/1", "a\x1b[m", "é", &(longest + "x")] {
        assert!(DeviceName::parse(name.as_bytes()).is_err(), "{name:?}");
    }
}

#[test]
fn only_the_word_clears_a_field() {
    assert_eq!(or_any(b"Any\n", Prefix::parse), Ok(None));
    assert!(or_any(b"\n", Prefix::parse).is_err());
}

#[test]
fn a_list_reads_back_in_one_form() {
    let ports = |text: &str| rules::ports(text.as_bytes()).map(|list| list.to_string());
    assert_eq!(ports(" 4421 , 0x1144,4421\r\n").unwrap(), "4421,4420");
    assert_eq!(ports("1,2,3,4,5,6,7,8,1").unwrap(), "1,2,3,4,5,6,7,8");
    assert_eq!(ports("4420 - 4430,7-7").unwrap(), "4420-4430,7");
    for (text, cause) in [
        ("4430-4420", "expected 4430..65535"),
        ("4420-", "empty"),
        ("-1", "expected 1..65535"),
        ("1-2-3", "not a whole number"),
        ("1,2,3,4,5,6,7,8,9", "holds 8"),
        ("4420,", "empty"),
        ("4420,0", "expected 1..65535"),
        ("4420 4421", "not a whole number"),
    ] {
        assert!(
            ports(text).unwrap_err().to_string().contains(cause),
            "{text}"
        );
    }
    let both = rules::destinations(b"192.0.2.7/24, 2001:DB8::1").unwrap();
    assert_eq!(both.to_string(), "192.0.2.0/24,2001:db8::1");
    let devices = rules::devices(b"mlx5_0, eth0.100\n").unwrap();
    assert_eq!(devices.to_string(), "mlx5_0,eth0.100");
    assert!(rules::devices(b"eth0,any").is_err());
}

#[test]
fn only_service_ids_with_a_port_are_requests() {
    for space in [0x0002, 0x0106, 0x0111, 0x013f] {
        assert_eq!(RuleQuery::new((space << 16) + 7, None).unwrap().port, 7);
    }
    // IPoIB's connected mode, an SRP target's GUID, and a GUID that only ends like a service port.
    for id in [
        (1 << 60) | 0x48,
        0x0002_c903_000e_8acc,
        (1 << 32) | TCP_4420,
    ] {
        assert_eq!(RuleQuery::new(id, None), None);
    }
}

#[test]
fn every_condition_must_hold() {
    assert!(matches(Rule::default(), "192.0.2.7"));
    assert!(matches(rule("1,4420", "::/0,192.0.2.0/24"), "192.0.2.7"));
    for miss in [
        rule("4421", "192.0.2.0/24"),
        rule("4420", "192.0.3.0/24"),
        rule("4420", "::/0"),
        rule("4420", "::c000:207"),
    ] {
        assert!(!matches(miss, "192.0.2.7"), "{miss:?}");
    }
}

#[test]
fn a_mapped_peer_is_an_ipv4_one() {
    assert!(matches(rule(ANY, "192.0.2.7"), "::ffff:192.0.2.7"));
}

#[test]
fn a_request_by_gid_meets_no_destination() {
    assert!(!matches(rule(ANY, "::/0"), "a GID"));
    assert!(matches(rule("4420", ANY), "a GID"));
}

#[test]
fn rules_rank_by_prefix_then_by_ports_then_by_device() {
    let on_device = |rule| Rule {
        devices: rules::devices(b"eth0").ok(),
        ..rule
    };
    let rising = [
        rule(ANY, ANY),
        on_device(rule(ANY, ANY)),
        rule("1-65535", ANY),
        rule("4420-4430", ANY),
        rule("4420", ANY),
        on_device(rule("4420", ANY)),
        rule(ANY, "0.0.0.0/0"),
        rule("4420", "192.0.2.0/24,192.0.2.8"),
        rule(ANY, "192.0.2.0/25"),
        rule(ANY, "192.0.2.7"),
    ];
    let expected = Vec::from_iter((0..rising.len()).rev());
    assert_eq!(ranked(&rising, &request("192.0.2.7")), expected);
}

#[test]
fn each_setting_comes_from_the_highest_rule_that_decides_it() {
    use {Choice::*, Setting::*};

    let choices = |all: &[(Setting, Choice)]| {
        let mut choices = Choices::default();
        all.iter()
            .for_each(|&(setting, choice)| choices.set(setting, choice));
        choices
    };
    let host = choices(&[
        (Tos, Value(8)),
        (RetryCount, Value(1)),
        (RnrRetry, Value(2)),
    ]);
    let high = choices(&[
        (CmResponseTimeout, Value(22)),
        (RetryCount, Host),
        (Tos, Inherit),
    ]);
    let low = choices(&[
        (CmResponseTimeout, Value(14)),
        (RetryCount, Value(6)),
        (Tos, Value(104)),
    ]);

    let mut resolution = Resolution::new(host.over(Policy::KERNEL));
    let decided = [high, low, low].map(|rule| Vec::from_iter(resolution.add(&rule).iter()));
    assert_eq!(
        decided,
        [
            vec![CmResponseTimeout, Setting::GiveUpAfter, RetryCount],
            vec![Tos],
            vec![]
        ]
    );
    let settings = [
        CmResponseTimeout,
        MaxCmRetries,
        AckTimeout,
        RetryCount,
        RnrRetry,
        Tos,
    ];
    assert_eq!(
        settings.map(|setting| resolution.policy().get(setting)),
        [Some(22), Some(15), None, Some(1), Some(2), Some(104)]
    );
}

/// Few addresses and ports, so that rules overlap.
fn address() -> impl Strategy<Value = IpAddr> {
    prop_oneof![
        (0..8u32).prop_map(|low| Ipv4Addr::from(low << 7).into()),
        (0..8u128).prop_map(|low| Ipv6Addr::from(low << 63).into()),
    ]
}

fn any_rule() -> impl Strategy<Value = Rule> {
    let list = |values: Vec<String>| Some(values.join(",")).filter(|text| !text.is_empty());
    let prefix = (
        address(),
        prop::sample::select(&[0, 22, 23, 24, 32, 62, 63, 64, 65, 128][..]),
    )
        .prop_map(|(to, bits)| format!("{to}/{}", bits.min(if to.is_ipv4() { 32 } else { 128 })));
    let range =
        (4417..4423u16, 0..4u16).prop_map(|(first, span)| format!("{first}-{}", first + span));
    let ports = prop::collection::vec(range, 0..3);
    (
        ports.prop_map(list),
        prop::collection::vec(prefix, 0..3).prop_map(list),
    )
        .prop_map(|(ports, to)| {
            rule(
                ports.as_deref().unwrap_or(ANY),
                to.as_deref().unwrap_or(ANY),
            )
        })
}

proptest! {
    #[test]
    fn the_index_finds_what_a_search_of_every_rule_does(
        rules in prop::collection::vec(any_rule(), 0..20),
        peer in address(),
    ) {
        let rank = |(at, rule): (usize, &Rule)| {
            let bits = match rule.destinations {
                Some(list) => Some(list.iter().filter(|to| to.contains(peer)).map(|to| to.bits()).max()?),
                None => None,
            };
            let ports = match rule.ports {
                Some(list) => list.iter().filter(|range| range.contains(4420)).map(|range| (range.span(), range.first())).min()?,
                None => (u16::MAX, 0),
            };
            Some((Reverse(bits), ports, at))
        };
        let mut expected: Vec<_> = rules.iter().enumerate().filter_map(rank).collect();
        expected.sort();
        let expected: Vec<_> = expected.into_iter().map(|(.., at)| at).collect();
        prop_assert_eq!(ranked(&rules, &request(&peer.to_string())), expected);
    }

    #[test]
    fn an_ipv4_prefix_fixes_exactly_its_bits(address: u32, bits in 0..=32u32, flip in 0..32u32) {
        let prefix = prefix(&format!("{}/{bits}", Ipv4Addr::from(address))).unwrap();
        let other = Ipv4Addr::from(address ^ (1 << (31 - flip)));
        prop_assert!(prefix.contains(Ipv4Addr::from(address).into()));
        prop_assert_eq!(prefix.contains(other.into()), flip >= bits);
    }

    #[test]
    fn an_ipv6_prefix_fixes_exactly_its_bits(address: u128, bits in 0..=128u32, flip in 0..128u32) {
        let prefix = prefix(&format!("{}/{bits}", Ipv6Addr::from(address))).unwrap();
        let other = Ipv6Addr::from(address ^ (1 << (127 - flip)));
        prop_assert!(prefix.contains(Ipv6Addr::from(address).into()));
        prop_assert_eq!(prefix.contains(other.into()), flip >= bits);
    }

    #[test]
    fn a_prefix_reads_back_as_itself(address: IpAddr, bits in 0..=128u8) {
        if let Ok(parsed) = prefix(&format!("{address}/{bits}")) {
            prop_assert_eq!(prefix(&parsed.to_string()), Ok(parsed));
        }
    }

    #[test]
    fn any_bytes_are_accepted_or_refused_without_a_panic(text: Vec<u8>) {
        let _ = (Prefix::parse(&text), rules::ports(&text));
        if let Ok(name) = DeviceName::parse(&text) {
            prop_assert_eq!(name.as_bytes(), text.trim_ascii());
        }
    }
}
