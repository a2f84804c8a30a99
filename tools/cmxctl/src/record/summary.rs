// SPDX-License-Identifier: GPL-2.0

//! The attempts of each peer, and the timers that they suggest.

use super::entry::Entry;
use crate::settings::timers;
use logic::{
    record::{Outcome, Side},
    timers::Timers,
};
use std::{cmp::Reverse, collections::BTreeMap, net::IpAddr};

/// Fewer connects than this say too little about a peer.
const MIN_SAMPLES: usize = 5;

/// 16 ms. A shorter timeout saves nothing beside the packet lifetime.
const MIN_CODE: u8 = 12;

/// A connect should survive a few lost packets, though none has been lost so far.
const MIN_RETRIES: u8 = 3;

pub struct Summary {
    pub peer: Option<IpAddr>,
    pub side: Side,
    pub attempts: usize,
    pub failures: BTreeMap<String, usize>,
    /// The median time that successful attempts waited for the network and the peer.
    pub median_us: Option<u64>,
    pub p99_us: Option<u64>,
    pub suggestion: Option<Timers>,
}

/// The value at the nearest rank.
fn percentile(values: &mut [u64], percent: usize) -> Option<u64> {
    let index = (values.len() * percent).div_ceil(100).checked_sub(1)?;
    Some(*values.select_nth_unstable(index).1)
}

/// The timeout is four times the 99th percentile of the peer's answers, and all tries together last
/// twice as long as the slowest handshake.
fn suggest(connected: &[&Entry]) -> Option<Timers> {
    let handshake = |entry: &&Entry| entry.steps.handshake_us;
    let mut all: Vec<_> = connected.iter().filter_map(handshake).collect();
    let slowest_us = *all.iter().max().filter(|_| all.len() >= MIN_SAMPLES)?;
    // After a resend, nobody knows which request was answered.
    let first_tries = connected.iter().filter(|entry| entry.tries <= Some(1));
    let mut first_tries: Vec<_> = first_tries.filter_map(handshake).collect();
    let answer_us = percentile(&mut first_tries, 99).or(percentile(&mut all, 99))?;

    let lasts = |millis: u32, times: u64, micros: u64| u64::from(millis) * 1000 / times >= micros;
    timers::candidates(MIN_CODE, MIN_RETRIES).find(|timers| {
        lasts(timers.timeout.millis(), 4, answer_us) && lasts(timers.give_up_ms(), 2, slowest_us)
    })
}

/// Sums up each peer, the most failures first. `has_timers` is false for an iWARP device.
pub fn by_peer<'a>(
    entries: &'a [Entry],
    mut has_timers: impl FnMut(&'a str) -> bool,
) -> Vec<Summary> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for entry in entries.iter().filter(|e| e.outcome != Outcome::Closed) {
        groups
            .entry((entry.peer, entry.side))
            .or_default()
            .push(entry);
    }
    let mut summaries = Vec::new();
    for ((peer, side), mut group) in groups {
        let (attempts, mut failures) = (group.len(), BTreeMap::new());
        for cause in group.iter().filter_map(|entry| entry.cause.clone()) {
            *failures.entry(cause).or_default() += 1;
        }
        group.retain(|entry| entry.outcome == Outcome::Connected);
        let mut times: Vec<_> = group.iter().map(|e| e.steps.waited_us()).collect();
        // The side that connects chooses the timers for both.
        group.retain(|e| side == Side::Connect && e.device.as_deref().is_some_and(&mut has_timers));
        summaries.push(Summary {
            peer,
            side,
            attempts,
            failures,
            median_us: percentile(&mut times, 50),
            p99_us: percentile(&mut times, 99),
            suggestion: suggest(&group),
        });
    }
    summaries.sort_by_key(|one| Reverse((one.failures.values().sum::<usize>(), one.attempts)));
    summaries
}
