// SPDX-License-Identifier: GPL-2.0

//! The transport settings in the units in which people think of them.

use crate::units::{self, counted, human_us};
use logic::{
    parse,
    transport::{Knob, Transport},
};

/// The wait that `code` stands for, if `knob` is a timer.
fn micros(knob: Knob, code: u8) -> Option<u64> {
    let mut transport = Transport::UNSET;
    transport.set(knob, Some(code));
    match knob {
        Knob::AckTimeout => Some(transport.ack_timeout_us()),
        Knob::MinRnrTimer => Some(transport.min_rnr_timer_us()),
        _ => None,
    }
}

/// Parses a duration, and rounds it up to the next code of a timer.
///
/// A code may fall 5% short, so that a rounded 17 ms gives the code for 16.8 ms and not the next.
pub fn code_for(knob: Knob, text: &str) -> Result<u8, String> {
    let wanted = units::duration(text)?.as_micros();
    if wanted == 0 {
        return Err("this timer cannot be turned off; expected a duration above zero".into());
    }
    let waits = || knob.range().filter_map(|c| Some((micros(knob, c)?, c)));
    let enough = waits().filter(|&(wait, _)| u128::from(wait) * 20 >= wanted * 19);
    enough.min().map(|(_, code)| code).ok_or_else(|| {
        let (longest, _) = waits().max().unwrap_or_default();
        format!("the longest that the wire holds is {}", human_us(longest))
    })
}

/// Parses a DSCP, as a number or as the name of a standard class, into a type-of-service byte.
pub fn tos_for(text: &str) -> Result<u8, String> {
    let dscp = match *text.trim().to_ascii_lowercase().as_bytes() {
        [b'e', b'f'] => 46,
        [b'c', b's', class @ b'0'..=b'7'] => (class - b'0') * 8,
        [b'a', b'f', class @ b'1'..=b'4', drop @ b'1'..=b'3'] => {
            (class - b'0') * 8 + (drop - b'0') * 2
        }
        _ => parse::narrow(text.as_bytes(), 0..=63u8)
            .map_err(|error| format!("{error}, a class such as CS3, AF31 or EF"))?,
    };
    Ok(dscp << 2)
}

/// Says in a few words what `code` stands for.
pub fn meaning(knob: Knob, code: u8) -> String {
    match (micros(knob, code), knob) {
        (Some(wait), _) => human_us(wait),
        (None, Knob::Tos) if code % 4 == 0 => format!("DSCP {}", code >> 2),
        (None, Knob::Tos) => format!("DSCP {}, ECN {}", code >> 2, code % 4),
        (None, _) => counted(u32::from(code) + 1, "try", "tries"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_that_we_print_reads_back_as_its_code() {
        for knob in [Knob::AckTimeout, Knob::MinRnrTimer] {
            for code in knob.range() {
                assert_eq!(code_for(knob, &meaning(knob, code)), Ok(code), "{knob:?}");
            }
        }
    }

    #[test]
    fn a_duration_rounds_up_unless_a_code_is_close() {
        let ack = |text| code_for(Knob::AckTimeout, text).ok();
        let codes = ["1us", "17ms", "70ms", "75ms", "537 MS", "0s", "3h", "14"].map(ack);
        let expected = [1, 12, 14, 15, 17].map(Some);
        assert_eq!((&codes[..5], &codes[5..]), (&expected[..], &[None; 3][..]));
        let pause = |text| code_for(Knob::MinRnrTimer, text).ok();
        let codes = ["1.3ms", "500ms", "600ms", "1s"].map(pause);
        assert_eq!(codes, [Some(14), Some(31), Some(0), None]);
    }

    #[test]
    fn a_class_is_shifted_past_the_ecn_bits() {
        let bytes = ["26", "AF31", " cs6 ", "EF", "0x3f", "0"].map(|text| tos_for(text).unwrap());
        assert_eq!(bytes, [104, 104, 192, 184, 252, 0]);
        for text in ["64", "AF51", "AF14", "CS8", "", "-1"] {
            assert!(tos_for(text).is_err(), "{text}");
        }
    }
}
