// SPDX-License-Identifier: GPL-2.0

//! Durations and counts as people write and read them.

use logic::timers::Timeout;
use std::time::Duration;

/// Parses a number and a unit, such as `500ms` or `1.5 s`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, unit) = text.split_at(digits.unwrap_or(text.len()));
    let seconds = match unit.trim_start() {
        "us" | "µs" => Some(1e-6),
        "ms" => Some(1e-3),
        "s" | "sec" => Some(1.0),
        "m" | "min" => Some(60.0),
        "h" => Some(3600.0),
        _ => None,
    };
    let (Ok(number), Some(seconds)) = (number.parse::<f64>(), seconds) else {
        return Err("expected a number and a unit (us, ms, s, min or h), such as 500ms".into());
    };
    Duration::try_from_secs_f64(number * seconds).map_err(|_| "the duration is too long".into())
}

/// Returns whether `text` ends in a unit rather than being a bare number.
pub fn has_unit(text: &str) -> bool {
    text.trim_end().ends_with(['s', 'm', 'n', 'h'])
}

/// Parses a timeout code, or a duration, which is rounded up to the next code.
pub fn timeout(text: &str) -> Result<Timeout, String> {
    if !has_unit(text) {
        return Timeout::parse(text.as_bytes())
            .map_err(|error| format!("{error} (a code), or a duration such as 500ms"));
    }
    let wanted = duration(text)?;
    // The kernel treats every code up to 8 as 1 ms.
    (8..=Timeout::MAX)
        .filter_map(Timeout::new)
        .find(|timeout| Duration::from_millis(timeout.millis().into()) >= wanted)
        .ok_or_else(|| "the longest timeout that the wire holds is 8388s (code 31)".into())
}

/// Prints a duration to three or four digits.
pub fn human(duration: Duration) -> String {
    let (value, unit) = match duration.as_secs_f64() {
        s if s < 1e-3 => (s * 1e6, "us"),
        s if s < 1.0 => (s * 1e3, "ms"),
        s if s < 120.0 => (s, "s"),
        s if s < 7200.0 => (s / 60.0, "min"),
        s => (s / 3600.0, "h"),
    };
    let decimals = if value < 10.0 { 2 } else { 1 };
    let number = format!("{value:.decimals$}");
    let number = number.trim_end_matches('0').trim_end_matches('.');
    format!("{number} {unit}")
}

pub fn human_ms(millis: u32) -> String {
    human(Duration::from_millis(millis.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_rounds_up_to_a_code() {
        let code = |text| timeout(text).map(Timeout::get).ok();
        for (text, expected) in [
            ("500ms", 17),
            ("512ms", 17),
            ("513 ms", 18),
            ("4.096s", 20),
            ("1min", 24),
            ("0s", 8),
            ("8388s", 31),
            ("20", 20),
        ] {
            assert_eq!(code(text), Some(expected), "{text}");
        }
        for text in ["", "500", "8389s", "-1s", "1,5s", "1..5s", "s", "nans"] {
            assert_eq!(code(text), None, "{text}");
        }
    }

    #[test]
    fn durations_read_well() {
        let printed = [0, 100, 4608, 73_728, 640_000].map(human_ms);
        assert_eq!(printed, ["0 us", "100 ms", "4.61 s", "73.7 s", "10.7 min"]);
    }
}
