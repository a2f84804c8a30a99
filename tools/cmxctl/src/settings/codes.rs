// SPDX-License-Identifier: GPL-2.0

//! The numbers of the kernel in the units in which people think of them.

use crate::units::{self, counted, human};
use logic::{
    parse,
    settings::{Setting, Unit},
    timers::Timeout,
    transport,
};
use std::time::Duration;

/// The time that `number` stands for, if `setting` is a time.
pub fn time(setting: Setting, number: u32) -> Option<Duration> {
    Some(match setting.row().unit {
        Unit::Milliseconds => Duration::from_millis(number.into()),
        Unit::Seconds => Duration::from_secs(number.into()),
        Unit::CmTimeout => {
            Duration::from_millis(Timeout::new(number.try_into().ok()?)?.millis().into())
        }
        Unit::AckTimeout => Duration::from_micros(transport::ack_timeout_ns(number).div_ceil(1000)),
        Unit::RnrTimer => Duration::from_micros(transport::rnr_timer_us(number)),
        _ => return None,
    })
}

pub fn is_time(setting: Setting) -> bool {
    time(setting, 0).is_some()
}

/// Whether the kernel takes a code for this time, and not a count of some unit.
pub fn is_code(setting: Setting) -> bool {
    is_time(setting) && !matches!(setting.row().unit, Unit::Milliseconds | Unit::Seconds)
}

/// Parses a duration, and rounds it up to what `setting` holds.
pub fn for_duration(setting: Setting, text: &str) -> Result<u32, String> {
    let (row, wanted) = (setting.row(), units::duration(text)?);
    let whole = |unit: Duration, name| {
        let count = wanted.as_nanos().div_ceil(unit.as_nanos()).to_string();
        (row.parse(count.as_bytes())).map_err(|error| format!("{error} (in {name})"))
    };
    match row.unit {
        Unit::Milliseconds => whole(Duration::from_millis(1), "milliseconds"),
        Unit::Seconds => whole(Duration::from_secs(1), "seconds"),
        Unit::CmTimeout => Ok(units::timeout(text)?.get().into()),
        _ => nearest_code(setting, wanted),
    }
}

/// A code may fall 5% short, so that a rounded 17 ms gives the code for 16.8 ms and not the next.
fn nearest_code(setting: Setting, wanted: Duration) -> Result<u32, String> {
    if wanted.as_micros() == 0 {
        return Err("this timer cannot be turned off; expected a duration above zero".into());
    }
    let waits = || (setting.row().range.clone()).filter_map(|c| Some((time(setting, c)?, c)));
    let enough = waits().filter(|(wait, _)| wait.as_micros() * 20 >= wanted.as_micros() * 19);
    enough.min().map(|(_, code)| code).ok_or_else(|| {
        let (longest, _) = waits().max().unwrap_or_default();
        format!("the longest that the wire holds is {}", human(longest))
    })
}

/// Parses a DSCP, as a number or as the name of a standard class, into a type-of-service byte.
pub fn tos_for(text: &str) -> Result<u32, String> {
    let dscp = match *text.trim().to_ascii_lowercase().as_bytes() {
        [b'e', b'f'] => 46,
        [b'c', b's', class @ b'0'..=b'7'] => (class - b'0') * 8,
        [b'a', b'f', class @ b'1'..=b'4', drop @ b'1'..=b'3'] => {
            (class - b'0') * 8 + (drop - b'0') * 2
        }
        _ => parse::narrow(text.as_bytes(), 0..=63u8)
            .map_err(|error| format!("{error}, a class such as CS3, AF31 or EF"))?,
    };
    Ok(u32::from(dscp) << 2)
}

/// Says in a few words what `number` stands for, unless that is plain.
pub fn meaning(setting: Setting, number: u32) -> Option<String> {
    match setting.row().unit {
        Unit::Tos if number % 4 == 0 => Some(format!("DSCP {}", number >> 2)),
        Unit::Tos => Some(format!("DSCP {}, ECN {}", number >> 2, number % 4)),
        Unit::Resends => Some(counted(number + 1, "try", "tries")),
        _ => time(setting, number).map(human),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_that_we_print_reads_back_as_its_code() {
        for setting in [Setting::AckTimeout, Setting::MinRnrTimer] {
            for code in setting.row().range.clone() {
                let printed = meaning(setting, code).unwrap();
                assert_eq!(for_duration(setting, &printed), Ok(code), "{setting:?}");
            }
        }
    }

    #[test]
    fn a_duration_rounds_up_unless_a_code_is_close() {
        let ack = |text| for_duration(Setting::AckTimeout, text).ok();
        let codes = ["1us", "17ms", "70ms", "75ms", "537 MS", "0s", "3h", "14"].map(ack);
        let expected = [1, 12, 14, 15, 17].map(Some);
        assert_eq!((&codes[..5], &codes[5..]), (&expected[..], &[None; 3][..]));
        let pause = |text| for_duration(Setting::MinRnrTimer, text).ok();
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
