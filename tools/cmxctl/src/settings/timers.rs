// SPDX-License-Identifier: GPL-2.0

//! The pairs of CM timers.

use logic::timers::{Retries, Timeout, Timers};

/// Every pair with at least this timeout code and this many retries, the shortest timeouts first.
pub fn candidates(min_code: u8, min_retries: u8) -> impl Iterator<Item = Timers> {
    let with_code =
        move |code| (min_retries..=Retries::MAX).filter_map(move |n| Timers::new(code, n));
    (min_code..=Timeout::MAX).flat_map(with_code)
}
