// SPDX-License-Identifier: GPL-2.0

//! Numbers as operators write them.

use logic::parse::{flag, narrow, number, Fault};
use proptest::prelude::*;

fn fault(text: &str) -> Fault {
    number(text.as_bytes(), 1..=31).unwrap_err().fault
}

#[test]
fn ordinary_spellings_are_accepted() {
    for text in ["18", "18\n", " \t18 \r\n", "+18", "018", "0x12", "0X12"] {
        assert_eq!(number(text.as_bytes(), 1..=31), Ok(18), "{text:?}");
    }
}

#[test]
fn each_refusal_has_its_cause() {
    for text in ["", "\n", " \t "] {
        assert_eq!(fault(text), Fault::Empty, "{text:?}");
    }
    for text in ["x", "1x", "1 2", "1.5", "0x", "-", "+-1", "1\0", "１"] {
        assert_eq!(fault(text), Fault::NotANumber, "{text:?}");
    }
    assert_eq!(fault("99999999999999999999999x"), Fault::NotANumber);
    // The last three are 18 again if they wrap.
    for text in ["0", "32", "-1", "274", "4294967314", "18446744073709551634"] {
        assert_eq!(fault(text), Fault::OutOfRange, "{text:?}");
    }
}

#[test]
fn the_message_names_the_range() {
    let error = narrow(b"65536", 1..=u16::MAX).unwrap_err();
    assert_eq!(
        error.to_string(),
        "the value is out of range; expected 1..65535"
    );
}

#[test]
fn a_flag_is_zero_or_one() {
    assert_eq!(flag(b"0\n"), Ok(false));
    assert_eq!(flag(b"1\n"), Ok(true));
    assert!(flag(b"2").is_err());
}

proptest! {
    #[test]
    fn a_number_is_accepted_exactly_within_its_range(value: u64, min: u64, max: u64) {
        let expected = (min..=max).contains(&value).then_some(value);
        for text in [format!("{value}\n"), format!("{value:#x}")] {
            prop_assert_eq!(number(text.as_bytes(), min..=max).ok(), expected);
        }
    }

    #[test]
    fn decimal_text_reads_as_the_standard_library_reads_it(text in "[0-9a-f+.]{0,22}") {
        prop_assert_eq!(number(text.as_bytes(), 0..=u64::MAX).ok(), text.parse().ok());
    }

    #[test]
    fn no_bytes_escape_the_range(text: Vec<u8>) {
        prop_assert!(number(&text, 3..=9).map_or(true, |value| (3..=9).contains(&value)));
    }
}
