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
use srp::{
    acl::{Acl, AddressTag, Identity, MAX_NAME_LEN},
    names::Form,
};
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

/// An ACL's name fits its buffer, and an address in it has a tag that means the same.
fn acl(name: &[u8]) {
    for form in [Form::Guid, Form::Gid] {
        let Some(acl) = Acl::new(name, b"", form).or(Acl::new(b"00", name, form)) else {
            continue;
        };
        assert!(name.len() <= MAX_NAME_LEN);
        if let Identity::Address(address, _) = acl.identity {
            let tag = AddressTag(address).to_string();
            let tagged = Acl::new(b"00", tag.as_bytes(), form);
            assert!(tagged.is_some_and(|tagged| tagged.overlaps(&acl)));
        }
    }
}
