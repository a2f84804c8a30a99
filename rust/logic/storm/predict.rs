// SPDX-License-Identifier: GPL-2.0

//! Predicting a storm from a replay of some of its hosts.

use super::{
    alloc::{vec, vec::Vec},
    host::{replay, Fate, Host, Planned},
    network::{Network, Path, Peer, Queue, SECOND},
    Outcome, Sender, Storm,
};
use crate::backoff::{Pacing, REVIEW_MS};
use core::time::Duration;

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

    let rate = sender.pacer.map_or(0, |pacer| pacer.rate);
    let plan: Vec<_> = (0..u64::from(storm.connections))
        .map(|index| Planned {
            at: (index * SECOND).checked_div(rate.into()).unwrap_or(0),
            kind: storm.kind,
            peer: 0,
        })
        .collect();
    let path = Path {
        packet_rate: storm.packet_rate,
        queue: storm.queue,
        round_trip: storm.round_trip,
    };
    let mut network = Network {
        queues: vec![Queue::new(&path, storm.hosts.get(), replayed)],
        peers: &[Peer::default()],
    };
    let window = storm.window.get() as usize;
    let mut hosts: Vec<_> = (0..replayed.into())
        .map(|seed| Host::new(&plan, sender, window, &network, seed))
        .collect();
    replay(&mut hosts, &mut network);

    let fates = || hosts.iter().flat_map(|host| &host.fates);
    let all = |count: u64| count.saturating_mul(storm.hosts.get().into()) / u64::from(replayed);
    let sum = |of: fn(&Fate) -> u32| all(fates().map(|fate| u64::from(of(fate))).sum());
    Outcome {
        drain: fates().map(|fate| fate.ended).max().unwrap_or_default(),
        path_clear: Duration::from_nanos(network.queues[0].clear),
        requests: sum(|fate| fate.tries),
        retransmissions: sum(|fate| fate.tries.saturating_sub(1)),
        dropped: all(network.queues[0].dropped),
        gave_up: sum(|fate| (!fate.is_answered).into()),
        unheard: sum(|fate| fate.heard.is_none().into()),
        most_tries: fates().map(|fate| fate.tries).max().unwrap_or(0),
    }
}
