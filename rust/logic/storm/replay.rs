// SPDX-License-Identifier: GPL-2.0

//! The event loop of the storm model.

use super::{
    alloc::{collections::BinaryHeap, vec::Vec},
    host::{Host, Tally},
    path::Path,
    Outcome, Sender, Storm,
};
use crate::backoff::{Pacing, REVIEW_MS};
use core::{cmp::Reverse, time::Duration};

/// More hosts than this hardly change how long one of them hears nothing.
const MAX_HOSTS: u64 = 16;

/// What a prediction may take, of requests in memory and of their reviews. Both bound its time.
const MAX_REQUESTS: u64 = 250_000;
const MAX_REVIEWS: u128 = 400_000_000;

/// How many hosts `pacing auto` can be replayed for, were the storm to drain at the best rate.
fn reviewable_hosts(storm: &Storm) -> u128 {
    let each = u128::from(storm.connections);
    let window = u128::from(storm.window.get());
    let path_ms = each * u128::from(storm.hosts.get()) * 1000 / u128::from(storm.packet_rate.get());
    let drain_ms = path_ms.max(each.div_ceil(window) * storm.round_trip.as_millis().min(60_000));
    MAX_REVIEWS / (drain_ms / u128::from(REVIEW_MS) * each.min(window)).max(1)
}

/// Whether [`predict`] takes seconds for this storm. With `pacing auto` its work grows with the
/// storm's duration, so one of several days does not.
pub fn is_replayable(storm: &Storm, sender: &Sender) -> bool {
    sender.pacing == Pacing::Off || reviewable_hosts(storm) > 0
}

/// Predicts a storm.
pub fn predict(storm: &Storm, sender: &Sender) -> Outcome {
    let mut most = MAX_HOSTS.min(MAX_REQUESTS / u64::from(storm.connections.max(1)));
    if sender.pacing == Pacing::Auto {
        most = reviewable_hosts(storm).min(most.into()) as u64;
    }
    let replayed = storm.hosts.get().min(most.max(1) as u32);

    let (mut path, mut tally, mut now) = (Path::new(storm, replayed), Tally::default(), 0);
    let mut hosts: Vec<_> = (0..replayed)
        .map(|seed| Host::new(storm, sender, seed))
        .collect();
    // At one instant a host does all that it has to before the next, which makes the bursts.
    let next = |host: &mut Host<'_>, index: usize| {
        (host.next_event()).map(|(time, event)| Reverse((time, index, event)))
    };
    let mut events: BinaryHeap<_> = (hosts.iter_mut().zip(0..))
        .filter_map(|(host, index)| next(host, index))
        .collect();
    while let Some(Reverse((time, index, event))) = events.pop() {
        now = time;
        hosts[index].handle(event, now, &mut path, &mut tally);
        events.extend(next(&mut hosts[index], index));
    }

    let all = |count: u64| count.saturating_mul(storm.hosts.get().into()) / u64::from(replayed);
    Outcome {
        drain: Duration::from_nanos(now),
        path_clear: Duration::from_nanos(path.clear),
        requests: all(path.requests),
        retransmissions: all(tally.retransmissions),
        dropped: all(path.dropped),
        gave_up: all(tally.gave_up),
        unheard: all(tally.unheard),
        most_tries: tally.most_tries,
    }
}
