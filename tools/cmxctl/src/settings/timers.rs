// SPDX-License-Identifier: GPL-2.0

//! Searches the CM timer pairs, such as for one that gives up after a given time.

use crate::units::{human_ms, SHORTEST_TIMEOUT};
use logic::timers::{Retries, Timeout, Timers};
use std::{cmp::Reverse, time::Duration};

/// Every pair with at least this timeout code and this many retries, the shortest timeouts first.
pub fn candidates(min_code: u8, min_retries: u8) -> impl Iterator<Item = Timers> {
    let with_code =
        move |code| (min_retries..=Retries::MAX).filter_map(move |n| Timers::new(code, n));
    (min_code..=Timeout::MAX).flat_map(with_code)
}

/// Picks the timers with which a connect to a silent peer fails after about `wanted`.
///
/// It prefers several tries that end just before `wanted`, then the most tries, since each try
/// survives one more lost packet.
pub fn timers_for(wanted: Duration) -> Result<Timers, String> {
    let wanted = wanted.as_secs_f64() * 1e3;
    let ratio = |millis: u32| f64::from(millis) / wanted;
    let all = || candidates(SHORTEST_TIMEOUT, 0);
    let times = || all().map(Timers::give_up_ms);
    let (soonest, latest) = (times().min().unwrap_or(0), times().max().unwrap_or(0));
    let rank = |timers: &Timers| {
        let ratio = ratio(timers.give_up_ms());
        let is_in_time = timers.tries() > 1 && (0.9..=1.0).contains(&ratio);
        let tries = (0.85..=1.15).contains(&ratio).then(|| timers.tries());
        let error_ms = (f64::from(timers.give_up_ms()) - wanted).abs() as u64;
        (!is_in_time, Reverse(tries), error_ms)
    };
    let is_possible = ratio(soonest) <= 1.05 && ratio(latest) >= 0.95;
    let best = all().min_by_key(rank).filter(|_| is_possible);
    best.ok_or_else(|| {
        format!(
            "out of reach: a connect can give up after {}, which is one try on RoCE, and up to {}",
            human_ms(soonest),
            human_ms(latest)
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pick(millis: u64) -> Option<Timers> {
        timers_for(Duration::from_millis(millis)).ok()
    }

    #[test]
    fn several_short_tries_are_preferred() {
        assert_eq!(pick(3000), Timers::new(14, 4));
        assert_eq!(pick(1000), Timers::new(8, 1));
        assert_eq!(pick(500), Timers::new(8, 0));
        assert_eq!(pick(74_000), Some(Timers::KERNEL));
    }

    #[test]
    fn the_result_is_close_over_the_whole_range() {
        let mut wanted = 2000;
        while wanted < 134_000_000 {
            let timers = pick(wanted).unwrap();
            let ratio = f64::from(timers.give_up_ms()) / wanted as f64;
            assert!((0.85..=1.15).contains(&ratio), "{wanted}: {timers}");
            assert!(timers.tries() >= 2, "{wanted}: {timers}");
            wanted += wanted / 37;
        }
    }

    #[test]
    fn what_the_wire_cannot_do_is_refused() {
        assert_eq!([0, 400, 200_000_000, u64::MAX].map(pick), [None; 4]);
    }
}
