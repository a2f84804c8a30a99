// SPDX-License-Identifier: GPL-2.0

//! Everything that parses what an operator writes to configfs. A value that is accepted must read
//! back as text that means the same, and a refusal must be safe to log.

#![no_main]
#![forbid(unsafe_code)]

use libfuzzer_sys::fuzz_target;
use logic::{
    kstrto, parse,
    rules::{self, DeviceName, Prefix},
    settings::Setting,
    timers::{Retries, Timeout, Timers},
};
use srp::names::{Acl, Address};
use std::fmt::{Debug, Display};

fuzz_target!(|text: &[u8]| {
    round_trip(text, |text| parse::number(text, 0..=u64::MAX));
    round_trip(text, |text| parse::narrow(text, 1..=u16::MAX));
    round_trip(text, |text| parse::flag(text).map(u8::from));
    round_trip(text, Timeout::parse);
    round_trip(text, Retries::parse);
    round_trip(text, Timers::parse);
    round_trip(text, DeviceName::parse);
    round_trip(text, rules::ports);
    round_trip(text, rules::destinations);
    round_trip(text, rules::devices);
    for row in Setting::OF_HOST.iter().map(|setting| setting.row()) {
        match row.parse_for_rule(text) {
            Ok(choice) => {
                let shown = printable(&row.show(choice));
                assert_eq!(row.parse_for_rule(shown.as_bytes()), Ok(choice));
            }
            Err(error) => drop(printable(&error)),
        }
    }
    let _ = rules::or_any(text, Prefix::parse);
    for hexadecimal in [false, true] {
        if let Ok(value) = kstrto::number(text, hexadecimal) {
            let shown = format!("{value:#x}\n");
            assert_eq!(kstrto::number(shown.as_bytes(), hexadecimal), Ok(value));
        }
    }
    acl(text);
});

fn round_trip<T, E>(text: &[u8], parse: impl Fn(&[u8]) -> Result<T, E>)
where
    T: Debug + Display + PartialEq,
    E: Display,
{
    match parse(text) {
        Ok(value) => assert_eq!(parse(printable(&value).as_bytes()).ok(), Some(value)),
        Err(error) => drop(printable(&error)),
    }
}

fn printable(value: &impl Display) -> String {
    let text = value.to_string();
    assert!(text.bytes().all(|byte| matches!(byte, b' '..=b'~')));
    text
}

/// An address ACL can match exactly if it is spelled as a login spells the address.
fn acl(name: &[u8]) {
    let Some(acl) = Acl::parse(name) else {
        return;
    };
    let can_match = acl.can_match(name);
    if let Acl::Address(address) = acl {
        assert_eq!(can_match, Address(address).to_string().as_bytes() == name);
    }
}
