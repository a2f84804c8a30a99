// SPDX-License-Identifier: GPL-2.0

//! The waits that `pacing auto` gives one request.

use logic::backoff::{
    Bucket, Kind, Limits, Load, Message, Peer, PeerKey, PeerTable, Timer, MAX_PEERS, REVIEW_MS,
};
use proptest::prelude::*;

const STOCK: Limits = Limits {
    wait_ms: 4608,
    tries: 16,
};
const START_MS: u64 = 1_000_000;

/// The kernel's side of a request that never has to queue.
struct Kernel {
    now_ms: u64,
    expires_ms: u64,
    next_ms: u32,
    tries: u32,
    /// When each try left, since the posting.
    sent_ms: Vec<u64>,
}

impl Timer for Kernel {
    fn resends(&self) -> u32 {
        self.sent_ms.len() as u32 - 1
    }

    fn next_ms(&self) -> u32 {
        self.next_ms
    }

    fn set_next_ms(&mut self, wait_ms: u32) {
        self.next_ms = wait_ms;
    }

    fn restart(&mut self, wait_ms: u32) -> bool {
        (self.expires_ms, self.next_ms) = (self.now_ms + u64::from(wait_ms), wait_ms);
        true
    }
}

struct Request {
    message: Message,
    kernel: Kernel,
    load: Load,
    posted_ms: u64,
}

impl Request {
    fn post(
        kind: Kind,
        limits: Limits,
        peer: &mut Peer,
        load: Load,
        now_ms: u64,
        random: u8,
    ) -> Self {
        let message = Message::new(kind, limits, peer, load, now_ms, now_ms, random);
        let Limits { wait_ms, tries } = message.posted_with();
        let kernel = Kernel {
            now_ms,
            expires_ms: now_ms + u64::from(wait_ms),
            next_ms: wait_ms,
            tries,
            sent_ms: vec![0],
        };
        Self {
            message,
            kernel,
            load,
            posted_ms: now_ms,
        }
    }

    fn stock(kind: Kind, peer: &mut Peer, now_ms: u64) -> Self {
        Self::post(kind, STOCK, peer, Load::Light, now_ms, 128)
    }

    /// Lets `ms` pass and then reviews. Returns the request's age if it has given up instead.
    fn pass(&mut self, peer: &mut Peer, ms: u64) -> Option<u64> {
        let kernel = &mut self.kernel;
        kernel.now_ms += ms;
        while kernel.expires_ms <= kernel.now_ms {
            let age_ms = kernel.expires_ms - self.posted_ms;
            if kernel.resends() + 1 == kernel.tries {
                return Some(age_ms);
            }
            kernel.sent_ms.push(age_ms);
            kernel.expires_ms += u64::from(kernel.next_ms);
        }
        let now_ms = kernel.now_ms;
        self.message.review(peer, self.load, kernel, now_ms);
        None
    }

    fn wait(&mut self, peer: &mut Peer, ms: u64) {
        for step in (0..ms).step_by(REVIEW_MS as usize) {
            assert_eq!(self.pass(peer, (ms - step).min(REVIEW_MS.into())), None);
        }
    }

    fn give_up_ms(&mut self, peer: &mut Peer) -> u64 {
        std::iter::repeat_with(|| self.pass(peer, REVIEW_MS.into()))
            .flatten()
            .next()
            .unwrap()
    }

    fn answer(&mut self, peer: &mut Peer, now_ms: u64) {
        self.message.answered(peer, &mut self.kernel, now_ms);
    }
}

/// Has `peer` answer a connect from `posted_ms` after `round_trip_ms`.
fn exchange(peer: &mut Peer, posted_ms: u64, round_trip_ms: u64) {
    let mut request = Request::stock(Kind::Connect, peer, posted_ms);
    request.wait(peer, round_trip_ms);
    request.answer(peer, posted_ms + round_trip_ms);
}

fn quick_peer() -> Peer {
    let mut peer = Peer::default();
    exchange(&mut peer, START_MS - 100, 2);
    peer
}

#[test]
fn a_lost_request_is_sent_again_soon_and_then_less_often() {
    for (mut peer, expected) in [
        (quick_peer(), [0, 500, 1500, 3500, 7500, 12_108]),
        (Peer::default(), [0, 1000, 3000, 7000, 11_608, 16_216]),
    ] {
        let mut request = Request::stock(Kind::Connect, &mut peer, START_MS);
        assert_eq!(request.give_up_ms(&mut peer), 73_728);
        assert_eq!(request.kernel.sent_ms[..6], expected);
    }
}

#[test]
fn the_first_wait_varies_by_an_eighth() {
    let wait = |random| {
        Request::post(
            Kind::Connect,
            STOCK,
            &mut quick_peer(),
            Load::Light,
            START_MS,
            random,
        )
        .kernel
        .next_ms
    };
    assert_eq!((wait(0), wait(255)), (437, 560));
}

#[test]
fn a_loss_does_not_slow_the_next_recovery() {
    let mut peer = quick_peer();
    exchange(&mut peer, START_MS, 520);
    assert_eq!(peer.timeout_ms(), 500);
}

#[test]
fn a_peer_that_has_become_slow_is_learnt() {
    let mut peer = quick_peer();
    for round in 0..4 {
        exchange(&mut peer, START_MS + round * 10_000, 2000);
    }
    let mut request = Request::stock(Kind::Connect, &mut peer, 2 * START_MS);
    request.wait(&mut peer, 2000);
    assert_eq!(request.kernel.sent_ms, [0]);
}

#[test]
fn an_outage_is_not_taken_for_a_queue() {
    for load in [Load::Light, Load::Full] {
        let mut peer = quick_peer();
        let [mut first, mut second] = [0, 1]
            .map(|ms| Request::post(Kind::Connect, STOCK, &mut peer, load, START_MS + ms, 128));
        first.wait(&mut peer, 30_600);
        second.wait(&mut peer, 30_600);
        first.answer(&mut peer, START_MS + 30_600);
        let resends = second.kernel.resends();
        second.wait(&mut peer, 7000);
        assert!(second.kernel.resends() > resends, "{load:?}");
    }
}

/// A disconnect behind others, which the peer has answered at a slow and steady pace for a minute.
fn in_line() -> (Peer, Request) {
    let mut peer = quick_peer();
    let mut earlier = [(); 200].map(|()| Request::stock(Kind::Disconnect, &mut peer, START_MS - 1));
    let mut request = Request::stock(Kind::Disconnect, &mut peer, START_MS);
    for one in &mut earlier {
        request.wait(&mut peer, 300);
        one.answer(&mut peer, request.kernel.now_ms);
    }
    assert_eq!(request.kernel.sent_ms, [0]);
    (peer, request)
}

#[test]
fn a_request_in_line_is_sent_again_once_the_peer_falls_silent() {
    let (mut peer, mut request) = in_line();
    assert!((96_000..110_000).contains(&request.give_up_ms(&mut peer)));
    assert_eq!(request.kernel.sent_ms.len(), 16);
}

#[test]
fn a_request_in_line_is_sent_again_once_a_later_one_is_answered() {
    let (mut peer, mut request) = in_line();
    exchange(&mut peer, request.kernel.now_ms - 1, 1);
    request.wait(&mut peer, 4200);
    assert!(request.kernel.resends() > 0);
}

#[test]
fn a_disconnect_in_line_makes_way_for_a_connect() {
    let (mut peer, mut request) = in_line();
    request.load = Load::Blocking;
    request.wait(&mut peer, 400);
    assert_eq!(request.kernel.resends(), 1);
}

#[test]
fn a_settled_request_has_the_wait_of_the_timers() {
    let (mut peer, mut request) = in_line();
    request.message.settle(&mut request.kernel);
    assert_eq!(request.give_up_ms(&mut peer), 60_000 + 73_728);
}

#[test]
fn a_peer_that_asks_for_time_gets_it() {
    let mut peer = quick_peer();
    let mut request = Request::stock(Kind::Connect, &mut peer, START_MS);
    request.wait(&mut peer, 510);
    request.answer(&mut peer, START_MS + 510);
    request.kernel.restart(66_000);
    assert!(request.give_up_ms(&mut peer) >= 16 * 66_000);
}

#[test]
fn a_peer_that_is_gone_keeps_the_next_disconnect_briefly() {
    let mut peer = quick_peer();
    let first_ms = Request::stock(Kind::Disconnect, &mut peer, START_MS).give_up_ms(&mut peer);
    assert!((36_000..39_000).contains(&first_ms));

    let mut next = Request::stock(Kind::Disconnect, &mut peer, START_MS + first_ms);
    assert!((4000..4200).contains(&next.give_up_ms(&mut peer)));
    assert_eq!(next.kernel.sent_ms.len(), 16);

    let mut much_later = Request::stock(Kind::Disconnect, &mut peer, 2 * START_MS);
    assert_eq!(much_later.give_up_ms(&mut peer), first_ms);
}

#[test]
fn a_peer_is_not_silent_while_its_requests_queue_for_the_window() {
    let mut peer = quick_peer();
    let mut request = Request::post(
        Kind::Disconnect,
        STOCK,
        &mut peer,
        Load::Full,
        START_MS,
        128,
    );
    request.kernel.expires_ms = u64::MAX;
    request.wait(&mut peer, 400_000);
    assert_eq!(request.kernel.next_ms, STOCK.wait_ms);
}

/// Requests that are posted together.
fn burst(kind: Kind, peer: &mut Peer, load: Load, count: u64) -> Vec<Request> {
    (0..count)
        .map(|ms| Request::post(kind, STOCK, peer, load, START_MS + ms, 128))
        .collect()
}

fn wait_together(requests: &mut [Request], peer: &mut Peer, ms: u64) {
    for _ in 0..ms / u64::from(REVIEW_MS) {
        for request in &mut *requests {
            request.wait(peer, REVIEW_MS.into());
        }
    }
}

fn resent(requests: &[Request]) -> Vec<usize> {
    let indices = 0..requests.len();
    indices
        .filter(|&index| requests[index].kernel.resends() > 0)
        .collect()
}

#[test]
fn only_probes_go_to_a_silent_peer_until_one_is_answered() {
    let mut peer = quick_peer();
    let mut requests = burst(Kind::Disconnect, &mut peer, Load::Light, 20);
    wait_together(&mut requests, &mut peer, 20_000);
    assert_eq!(resent(&requests), [0, 19]);

    requests.pop().unwrap().answer(&mut peer, START_MS + 20_000);
    wait_together(&mut requests[1..], &mut peer, 1000);
    assert_eq!(resent(&requests).len(), 19);
}

#[test]
fn a_request_among_cancelled_ones_is_still_sent_again() {
    let mut peer = quick_peer();
    let mut request = burst(Kind::Disconnect, &mut peer, Load::Light, 20).remove(10);
    request.wait(&mut peer, 10_000);
    assert_eq!(request.kernel.resends(), 1);
}

#[test]
fn a_request_is_not_held_for_a_peer_that_the_table_has_forgotten() {
    let mut request = burst(Kind::Disconnect, &mut quick_peer(), Load::Full, 200).remove(100);
    request.wait(&mut Peer::default(), 5000);
    assert_eq!(request.kernel.sent_ms, [0, 4608]);
}

#[test]
fn a_lost_line_recovers_although_its_last_request_was_cancelled() {
    let mut peer = quick_peer();
    let mut requests = burst(Kind::Disconnect, &mut peer, Load::Light, 100);
    requests.pop();
    for _ in 0..500 {
        wait_together(&mut requests, &mut peer, REVIEW_MS.into());
        requests.retain_mut(|request| {
            let is_heard = request.kernel.resends() > 0;
            if is_heard {
                request.answer(&mut peer, request.kernel.now_ms);
            }
            !is_heard
        });
    }
    assert!(requests.is_empty());
}

#[test]
fn a_burst_of_connects_to_a_dead_peer_gives_up_on_time() {
    let mut peer = quick_peer();
    let mut requests = burst(Kind::Connect, &mut peer, Load::Light, 20);
    wait_together(&mut requests, &mut peer, 4000);
    assert_eq!(resent(&requests), [0, 19]);
    for request in &mut requests {
        assert!((73_728..74_000).contains(&request.give_up_ms(&mut peer)));
    }
}

#[test]
fn connects_and_lone_disconnects_that_had_to_queue_are_stuck() {
    let stuck = |kind, load, count, age_ms| {
        let mut peer = quick_peer();
        let mut requests = burst(kind, &mut peer, load, count);
        wait_together(&mut requests, &mut peer, 128);
        let is_stuck = |request: &&Request| request.message.is_stuck(request.posted_ms + age_ms);
        requests.iter().filter(is_stuck).count()
    };
    assert_eq!(stuck(Kind::Connect, Load::Full, 20, 300), 20);
    assert_eq!(stuck(Kind::Connect, Load::Full, 20, 130), 0);
    assert_eq!(stuck(Kind::Connect, Load::Light, 20, 300), 0);
    assert_eq!(stuck(Kind::Disconnect, Load::Full, 2, 300), 1);
    assert_eq!(stuck(Kind::Disconnect, Load::Full, 20, 300), 0);
}

#[test]
fn a_connect_that_queues_again_is_stuck_again_but_not_for_ever() {
    let mut peer = quick_peer();
    let mut request = Request::stock(Kind::Connect, &mut peer, START_MS);
    request.load = Load::Full;
    for (ms, expected) in [(400, false), (400, true), (4000, false)] {
        request.wait(&mut peer, ms);
        assert_eq!(request.message.is_stuck(request.kernel.now_ms), expected);
    }
}

#[test]
fn the_table_keeps_the_peers_in_use_among_any_number_of_others() {
    let key = |number: u128| PeerKey {
        device: 1,
        port: 1,
        gid: number.to_be_bytes(),
    };
    let mut table = PeerTable::new(vec![Bucket::default(); Bucket::COUNT], 7);
    *table.get(&key(0), 1).unwrap() = quick_peer();
    for number in 1..20 * MAX_PEERS as u64 {
        let peer = table.get(&key(number.into()), 2 * number).unwrap();
        assert_eq!(peer.timeout_ms(), 1000);
        *peer = quick_peer();
        assert_eq!(
            table.get(&key(0), 2 * number + 1).unwrap().timeout_ms(),
            500
        );
    }
    let known = |number: &u128| table.get(&key(*number), 0).unwrap().timeout_ms() == 500;
    assert!((1..1000).filter(known).count() < 10);
}

fn limits() -> impl Strategy<Value = Limits> {
    (prop_oneof![1..20_000u32, 500..1100u32], 1..=16u32)
        .prop_map(|(wait_ms, tries)| Limits { wait_ms, tries })
}

proptest! {
    #[test]
    fn a_connect_waits_just_as_long_as_the_timers_say(
        limits in limits(),
        round_trip_ms in prop::option::of(0..900u64),
        random: u8,
    ) {
        let mut peer = Peer::default();
        if let Some(round_trip_ms) = round_trip_ms {
            exchange(&mut peer, 5, round_trip_ms);
        }
        let mut request = Request::post(Kind::Connect, limits, &mut peer, Load::Light, START_MS, random);
        let expected = u64::from(limits.wait_ms * limits.tries);
        let given = request.give_up_ms(&mut peer);
        prop_assert!((expected..expected + 500).contains(&given), "{given} for {expected}");
        prop_assert!(request.kernel.tries >= limits.tries);
    }

    #[test]
    fn no_turn_of_events_shortens_a_connect(
        limits in limits(),
        place in 0..12usize,
        events in prop::collection::vec((0..12usize, any::<bool>(), 0..6000u64), 0..12),
        random: u8,
    ) {
        let mut peer = quick_peer();
        let mut others: Vec<_> = (START_MS..START_MS + 13)
            .map(|ms| Request::post(Kind::Connect, limits, &mut peer, Load::Light, ms, random))
            .collect();
        let mut request = others.remove(place);
        let mut given = None;
        for (answered, is_full, ms) in events {
            request.load = if is_full { Load::Full } else { Load::Light };
            others[answered].answer(&mut peer, request.kernel.now_ms);
            for _ in 0..ms / 64 {
                given = given.or_else(|| request.pass(&mut peer, 64));
            }
        }
        let given = given.unwrap_or_else(|| request.give_up_ms(&mut peer));
        prop_assert!(given >= u64::from(limits.wait_ms * limits.tries), "{given}");
    }

    #[test]
    fn late_reviews_do_not_shorten_a_connect(late_ms in prop::collection::vec(0..3000u64, 0..4)) {
        let mut peer = quick_peer();
        let mut request = Request::stock(Kind::Connect, &mut peer, START_MS);
        for ms in late_ms {
            prop_assert_eq!(request.pass(&mut peer, ms), None);
        }
        prop_assert!(request.give_up_ms(&mut peer) >= 73_728);
    }

    #[test]
    fn no_timers_overflow(wait_ms: u32, tries in 0..=256u32, connect: bool, random: u8) {
        let kind = if connect { Kind::Connect } else { Kind::Disconnect };
        let (limits, mut peer) = (Limits { wait_ms, tries }, Peer::default());
        let mut request = Request::post(kind, limits, &mut peer, Load::Light, START_MS, random);
        request.pass(&mut peer, u32::MAX.into());
        request.answer(&mut peer, u64::MAX);
        prop_assert!(request.kernel.next_ms > 0 && peer.timeout_ms() <= 4000);
    }
}
