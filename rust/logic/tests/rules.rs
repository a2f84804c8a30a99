// SPDX-License-Identifier: GPL-2.0

//! Parsing, matching and ranking of CM rules.

use logic::rules::{optional, DeviceName, Prefix, PrefixError, Request, Rule, ANY};
use logic::timers::{Retries, Timers};
use proptest::prelude::*;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const TCP_4420: u64 = 0x0106_0000 + 4420;

fn prefix(text: &str) -> Result<Prefix, PrefixError> {
    Prefix::parse(text.as_bytes())
}

fn rule(device: &str, port: Option<u16>, destination: &str) -> Rule {
    Rule {
        device: optional(device.as_bytes(), ANY, DeviceName::parse).unwrap(),
        port,
        destination: optional(destination.as_bytes(), ANY, Prefix::parse).unwrap(),
        ..Rule::default()
    }
}

/// Builds the private data of a request to `to`, from an address that no test asks for.
fn header(to: &str) -> Vec<u8> {
    let (version, address) = match to.parse().unwrap() {
        IpAddr::V4(to) => (0x40, to.to_ipv6_compatible()),
        IpAddr::V6(to) => (0x60, to),
    };
    let start = [0, version, 0x12, 0x34];
    [&start[..], &[0xee; 16], &address.octets(), b"login"].concat()
}

fn request(to: &str) -> Request<'static> {
    Request::new(b"rxe0", TCP_4420, &header(to)).unwrap()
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
    assert_eq!(optional(b"Any\n", ANY, Prefix::parse), Ok(None));
    assert!(optional(b"\n", ANY, Prefix::parse).is_err());
}

#[test]
fn only_service_ids_of_the_rdma_cm_are_requests() {
    for space in [0x0002, 0x0106, 0x0111, 0x013f] {
        let request = Request::new(b"", (space << 16) + 7, &[]).unwrap();
        assert_eq!((request.port, request.destination), (7, None));
    }
    // IPoIB's connected mode, an SRP target's GUID, and a GUID that only ends like a service port.
    for id in [
        (1 << 60) | 0x48,
        0x0002_c903_000e_8acc,
        (1 << 32) | TCP_4420,
    ] {
        assert_eq!(Request::new(b"", id, &header("192.0.2.7")), None);
    }
}

#[test]
fn the_destination_comes_from_a_whole_known_header() {
    for to in ["192.0.2.7", "2001:db8::7"] {
        assert_eq!(request(to).destination, to.parse().ok());
    }
    let destination = |data: &[u8]| Request::new(b"", TCP_4420, data).unwrap().destination;
    let mut data = header("192.0.2.7");
    assert_eq!(destination(&data[..35]), None);
    data[0] = 1;
    assert_eq!(destination(&data), None);
}

#[test]
fn every_condition_must_hold() {
    let request = request("192.0.2.7");
    assert!(Rule::default().matches(&request));
    assert!(rule("rxe0", Some(4420), "192.0.2.0/24").matches(&request));
    for miss in [
        rule("rxe", Some(4420), "192.0.2.0/24"),
        rule("rxe01", Some(4420), "192.0.2.0/24"),
        rule("rxe0", Some(4421), "192.0.2.0/24"),
        rule("rxe0", Some(4420), "192.0.3.0/24"),
        rule("rxe0", Some(4420), "::/0"),
    ] {
        assert!(!miss.matches(&request), "{miss:?}");
    }
}

#[test]
fn a_mapped_destination_is_an_ipv4_one() {
    assert!(rule(ANY, None, "192.0.2.7").matches(&request("::ffff:192.0.2.7")));
}

#[test]
fn a_request_by_gid_meets_no_destination() {
    let request = Request::new(b"rxe0", TCP_4420, &[]).unwrap();
    assert!(!rule(ANY, None, "::/0").matches(&request));
    assert!(rule("rxe0", Some(4420), ANY).matches(&request));
}

#[test]
fn rules_rank_by_prefix_then_port_then_device() {
    let rising = [
        rule(ANY, None, ANY),
        rule("rxe0", None, ANY),
        rule(ANY, Some(1), ANY),
        rule("rxe0", Some(1), ANY),
        rule(ANY, None, "0.0.0.0/0"),
        rule("rxe0", Some(1), "192.0.2.0/24"),
        rule(ANY, None, "192.0.2.0/25"),
        rule(ANY, None, "192.0.2.7"),
    ];
    assert!(rising.is_sorted_by(|a, b| a.specificity() < b.specificity()));
}

#[test]
fn an_unset_timer_follows_the_host() {
    let host = Timers::new(12, 9).unwrap();
    let rule = Rule {
        retries: Retries::new(2),
        ..Rule::default()
    };
    assert_eq!(Some(rule.timers(host)), Timers::new(12, 2));
    assert_eq!(Rule::default().timers(host), host);
}

proptest! {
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
        let _ = (Prefix::parse(&text), Request::new(b"", TCP_4420, &text));
        if let Ok(name) = DeviceName::parse(&text) {
            prop_assert_eq!(name.as_bytes(), text.trim_ascii());
        }
    }
}
