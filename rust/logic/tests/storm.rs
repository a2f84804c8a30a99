// SPDX-License-Identifier: GPL-2.0

//! Storms that are small or regular enough to work out by hand.

use logic::{storm::*, timers::Timers};
use std::{num::NonZeroU32, time::Duration};

fn count(value: u32) -> NonZeroU32 {
    NonZeroU32::new(value).unwrap()
}

fn storm(hosts: u32, packet_rate: u32, queue: u32) -> Storm {
    Storm {
        hosts: count(hosts),
        packet_rate: count(packet_rate),
        queue: NonZeroU32::new(queue),
        round_trip: Duration::ZERO,
        window: KERNEL_WINDOW,
    }
}

fn stock(wait_ms: u32, retries: u8) -> Sender {
    Sender {
        wait: Duration::from_millis(wait_ms.into()),
        retries,
        pacer: None,
    }
}

fn paced(sender: Sender, rate: u32, patience_ms: u32) -> Sender {
    let pacer = Some(Pacer {
        rate,
        window: count(64),
        patience: Duration::from_millis(patience_ms.into()),
    });
    Sender { pacer, ..sender }
}

fn run(storm: &Storm, sender: &Sender, connections: usize) -> Outcome {
    predict(storm, sender, &mut vec![Slot::default(); connections])
}

#[test]
fn a_patient_sender_drains_at_the_rate_of_the_path() {
    let outcome = run(&storm(4, 200, 0), &stock(4608, 15), 500);
    assert_eq!(outcome.drain, Duration::from_secs(10));
    assert_eq!((outcome.requests, outcome.gave_up), (2000, 0));
}

#[test]
fn the_window_bounds_the_queueing_delay() {
    // 4 hosts x 128 requests take 2560 ms, however many more are waiting.
    let storm = storm(4, 200, 0);
    assert_eq!(run(&storm, &stock(2560, 15), 5000).retransmissions, 0);
    assert_ne!(run(&storm, &stock(2559, 15), 5000).retransmissions, 0);
}

#[test]
fn a_silent_peer_costs_every_try_one_window_at_a_time() {
    let silent = Storm {
        round_trip: Duration::MAX,
        ..storm(1, 1000, 0)
    };
    let outcome = run(&silent, &stock(1000, 2), 256);
    assert_eq!(outcome.drain, Duration::from_secs(2 * 3));
    assert_eq!((outcome.requests, outcome.retransmissions), (768, 512));
    assert_eq!((outcome.gave_up, outcome.most_tries), (256, 3));
}

#[test]
fn a_late_reply_ends_a_request_that_is_queued_again() {
    let narrow = Storm {
        window: count(1),
        ..storm(1, 1, 0)
    };
    // The first expires at 0.8 s and queues behind the second; its reply comes at 1 s. The second
    // is sent at 0.8 s and 1.6 s, and answered at 2 s.
    let outcome = run(&narrow, &stock(800, 15), 2);
    assert_eq!((outcome.requests, outcome.retransmissions), (3, 1));
    assert_eq!(outcome.drain, Duration::from_secs(2));
    assert_eq!(outcome.path_clear, Duration::from_secs(3));
}

#[test]
fn a_full_path_drops() {
    let outcome = run(&storm(1, 100, 10), &stock(1000, 0), 100);
    assert_eq!((outcome.dropped, outcome.gave_up), (90, 90));
}

#[test]
fn a_pace_below_the_path_needs_no_long_timeout() {
    let outcome = run(&storm(4, 200, 0), &paced(stock(100, 0), 40, 1000), 401);
    assert_eq!((outcome.requests, outcome.gave_up), (1604, 0));
    assert_eq!(outcome.drain, Duration::from_millis(10_020));
}

#[test]
fn the_pacer_gives_up_on_time_and_still_tells_the_peer() {
    let outcome = run(&storm(1, 10, 0), &paced(stock(60_000, 15), 0, 1000), 200);
    assert_eq!(outcome.drain, Duration::from_secs(1));
    assert_eq!((outcome.requests, outcome.gave_up), (200, 190));
}

#[test]
fn advice_gets_every_storm_through() {
    for hosts in [1, 7, 64] {
        for rate in [50, 1000, 100_000] {
            for connections in [1, 100, 1000] {
                let storm = storm(hosts, rate, 0);
                let advice = advise(&storm, &mut vec![Slot::default(); connections]);
                let timers = advice.timers;
                let alone = stock(timers.timeout.millis(), timers.retries.get());
                let with_pacer = paced(alone, advice.disconnect_rate, advice.disconnect_timeout_ms);
                for sender in [alone, with_pacer] {
                    let outcome = run(&storm, &sender, connections);
                    let lost = (outcome.retransmissions, outcome.gave_up);
                    assert_eq!(lost, (0, 0), "{storm:?} {sender:?}");
                }
            }
        }
    }
}

#[test]
fn advice_is_the_lowest_timeout_with_a_margin() {
    // 64 x 128 requests take 8192 ms, exactly code 21.
    let advice = advise(&storm(64, 1000, 0), &mut vec![Slot::default(); 10_000]);
    assert_eq!(Some(advice.timers), Timers::new(22, 3));
    assert_eq!(advice.disconnect_rate, 14);
}

#[test]
fn extreme_inputs_do_not_overflow() {
    for (hosts, rate) in [(u32::MAX, 1), (1, u32::MAX), (u32::MAX, u32::MAX)] {
        let storm = storm(hosts, rate, u32::MAX);
        advise(&storm, &mut [Slot::default(); 300]);
        assert_eq!(run(&storm, &stock(0, 255), 0), Outcome::default());
        assert!(run(&storm, &stock(u32::MAX, 255), 300).requests >= 300);
    }
}

#[test]
fn advice_for_a_path_that_drops_beats_the_kernels_timers() {
    let storm = storm(64, 1000, 1024);
    let timers = advise(&storm, &mut vec![Slot::default(); 10_000]).timers;
    let gave_up = |timers: Timers| {
        let sender = stock(timers.wait_per_try_ms(), timers.retries.get());
        run(&storm, &sender, 10_000).gave_up
    };
    assert!(gave_up(timers) < gave_up(Timers::KERNEL));
}
