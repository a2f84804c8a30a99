// SPDX-License-Identifier: GPL-2.0

//! What the record makes of an id's events.

use logic::record::{
    Attempt, Cause, Event, Failure, Outcome, Protocol, Refusal, Report, Side, Steps, Tally, Wire,
};
use proptest::prelude::*;

const CONNECT: [Event; 3] = [
    Event::AddressResolved,
    Event::RouteResolved,
    Event::Handshake(Side::Connect),
];

/// The events come at 1, 3, 7, 15 and so on milliseconds.
fn reports(mut attempt: Attempt, events: &[&[Event]]) -> Vec<Report> {
    let events = events.concat().into_iter().zip(1..);
    events
        .flat_map(|(event, n)| attempt.step(event, ((1 << n) - 1) * 1000))
        .flatten()
        .collect()
}

fn summary(attempt: Attempt, events: &[&[Event]]) -> String {
    let word = |report: &Report| match report.cause {
        Some(cause) => format!("{}:{cause}", report.outcome),
        None => report.outcome.to_string(),
    };
    reports(attempt, events)
        .iter()
        .map(word)
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn a_connection_has_two_entries_with_their_own_times() {
    let rest = [
        Event::Established,
        Event::Disconnect,
        Event::Disconnected(0),
        Event::Destroyed,
    ];
    let [up, down] = reports(Attempt::resolving(false, 0), &[&CONNECT, &rest])[..] else {
        panic!("not two entries");
    };
    let steps = Steps {
        address_us: Some(1000),
        route_us: Some(2000),
        program_us: Some(4000),
        handshake_us: Some(8000),
    };
    assert_eq!(
        (up.outcome, up.steps, up.total_us),
        (Outcome::Connected, steps, 15_000)
    );
    let steps = Steps {
        handshake_us: Some(32_000),
        ..Steps::default()
    };
    assert_eq!(
        (down.cause, down.steps, down.total_us),
        (Some(Cause::ClosedHere), steps, 48_000)
    );

    let mut tally = Tally::default();
    tally.add(&Report { tries: 3, ..up });
    tally.add(&down);
    let text = tally.to_string();
    for line in [
        "connected 1",
        "resends 2",
        "waited_us 11000",
        "within_us 4000 0",
        "within_us 16000 1",
        "failed refused 0",
        "closed closed-here 1",
    ] {
        assert!(text.lines().any(|one| one == line), "{line} in {text}");
    }
}

#[test]
fn each_ending_of_a_connect_has_its_cause() {
    use {Event::*, Failure::*};
    for (wire, events, expected) in [
        (Wire::Ib, &[Failed(Rejected, 8)][..], "failed:no-listener"),
        (Wire::Ib, &[Failed(Rejected, 28)], "failed:refused"),
        (Wire::Ib, &[Failed(Rejected, 10)], "failed:stale"),
        (Wire::Ib, &[Failed(Rejected, 26)], "failed:rejected"),
        (Wire::Ib, &[Failed(Unreachable, -110)], "failed:no-answer"),
        (Wire::Ib, &[Failed(Connect, -111)], "failed:local-error"),
        (Wire::Siw, &[Failed(Connect, -111)], "failed:no-listener"),
        (Wire::Siw, &[Failed(Rejected, -104)], "failed:refused"),
        (Wire::Iwarp, &[Failed(Rejected, -104)], "failed:reset"),
        (Wire::Iwarp, &[Failed(Rejected, -111)], "failed:refused"),
        (Wire::Ib, &[DeviceRemoved], "failed:device-removed"),
        (Wire::Ib, &[], "failed:abandoned"),
        (Wire::Ib, &[Established], "connected closed:closed-here"),
        (
            Wire::Ib,
            &[Established, Disconnected(0), Disconnect],
            "connected closed:closed-by-peer",
        ),
        (
            Wire::Ib,
            &[Established, Disconnect, Disconnected(-110)],
            "connected closed:no-answer",
        ),
        (
            Wire::Siw,
            &[Established, Disconnected(0)],
            "connected closed:closed-here",
        ),
        (
            Wire::Siw,
            &[Established, Disconnect, PeerCloses, Disconnected(0)],
            "connected closed:closed-here",
        ),
        (
            Wire::Siw,
            &[PeerCloses, Established, Disconnect, Disconnected(0)],
            "connected closed:closed-by-peer",
        ),
        (
            Wire::Siw,
            &[Established, PeerCloses],
            "connected closed:closed-by-peer",
        ),
        (
            Wire::Iwarp,
            &[Established, Disconnected(-104)],
            "connected closed:reset",
        ),
        (
            Wire::Ib,
            &[Established, Failed(Unreachable, -113)],
            "connected closed:closed-here",
        ),
    ] {
        let mut attempt = Attempt::resolving(false, 0);
        attempt.wire = wire;
        assert_eq!(
            summary(attempt, &[&CONNECT, events, &[Destroyed]]),
            expected,
            "{events:?}"
        );
    }
}

#[test]
fn each_ending_of_a_request_has_its_cause() {
    use {Event::*, Failure::*};
    let accept = Handshake(Side::Accept);
    for (events, expected) in [
        (&[Reject, Failed(Handler, -22)][..], "failed:refused"),
        (&[Failed(Handler, -12)], "failed:backlog-full"),
        (&[Failed(Rejected, 4)], "failed:peer-gave-up"),
        (
            &[accept, Reject, Failed(Connect, -22)],
            "failed:local-error",
        ),
        (&[accept, Failed(Unreachable, -110)], "failed:no-answer"),
        (
            &[accept, Disconnected(0)],
            "connected closed:closed-by-peer",
        ),
        (&[Handshake(Side::Connect)], "failed:refused"),
    ] {
        let attempt = Attempt::ready(Side::Accept, false, 0);
        assert_eq!(
            summary(attempt, &[events, &[Destroyed]]),
            expected,
            "{events:?}"
        );
    }
}

#[test]
fn datagram_ids_have_no_connection_to_end() {
    let end = [Event::Established, Event::Destroyed];
    assert_eq!(
        summary(Attempt::resolving(true, 0), &[&CONNECT, &end]),
        "connected"
    );
    assert_eq!(
        summary(Attempt::resolving(true, 0), &[&CONNECT[..1], &end[1..]]),
        ""
    );
    let answer = [Event::Handshake(Side::Accept), Event::Destroyed];
    assert_eq!(
        summary(Attempt::ready(Side::Accept, true, 0), &[&answer]),
        "connected"
    );
}

#[test]
fn only_a_known_reason_is_taken_from_a_refusal() {
    let decode = |data: &[u8], program: &[u8], port| {
        Refusal::decode(data, program, port).map(|found| (found.protocol, found.reason))
    };
    assert_eq!(
        decode(&[0xc2, 0, 0, 0, 0, 1, 0, 6, 9], b"", 1),
        Some((Protocol::Srp, 0x1_0006))
    );
    assert_eq!(
        decode(&[0, 0, 6, 0], b"nvme_rdma", 1),
        Some((Protocol::Nvme, 6))
    );
    assert_eq!(
        decode(&[0, 0, 6, 0], b"spdk", 4420),
        Some((Protocol::Nvme, 6))
    );
    assert_eq!(decode(&[0, 0, 6, 0], b"other", 1), None);
    assert_eq!(decode(b"\xc2secret password", b"ib_srp", 4420), None);
}

fn event() -> impl Strategy<Value = Event> {
    use Event::*;
    prop::sample::select(vec![
        AddressResolved,
        RouteResolved,
        Handshake(Side::Connect),
        Handshake(Side::Accept),
        Reject,
        Established,
        Failed(Failure::Rejected, 28),
        Disconnect,
        PeerCloses,
        Disconnected(0),
        DeviceRemoved,
    ])
}

proptest! {
    #[test]
    fn every_attempt_and_every_end_has_one_entry(
        accepts: bool,
        start in 0..=3usize,
        events in prop::collection::vec(event(), 0..8),
    ) {
        let attempt = match accepts {
            true => Attempt::ready(Side::Accept, false, 0),
            false => Attempt::resolving(false, 0),
        };
        let reports = reports(attempt, &[&CONNECT[..start], &events, &[Event::Destroyed; 2]]);
        let outcomes: Vec<_> = reports.iter().map(|report| report.outcome).collect();
        prop_assert!(outcomes == [Outcome::Failed] || outcomes == [Outcome::Connected, Outcome::Closed]);
    }
}
