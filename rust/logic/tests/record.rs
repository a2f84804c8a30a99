// SPDX-License-Identifier: GPL-2.0

//! What the record makes of an id's events.

use logic::record::{
    Attempt, Call, Cause, CmaHeader, Detail, Diagnosis, ErrorCounts, Event, Failure, Outcome,
    PortErrors, Protocol, Recovery, RecoveryTrigger, Report, Side, Steps, Tally, UlpReject, Wire,
};
use proptest::prelude::*;

const CONNECT: [Event; 3] = [
    Event::AddressResolved,
    Event::RouteResolved,
    Event::Handshake(Side::Connect),
];

const RETRIES: Diagnosis = Diagnosis::certain(Cause::RetriesExceeded, 12);
const SILENCE: Diagnosis = Diagnosis::likely(Cause::NoAnswer, 0);

/// The events come at 1, 3, 7, 15 and so on milliseconds.
fn reports(mut attempt: Attempt, events: &[&[Event]]) -> Vec<Report> {
    let mut reports = Vec::new();
    for (event, n) in events.concat().into_iter().zip(1..) {
        attempt.step(event, ((1 << n) - 1) * 1000, &mut |one| reports.push(*one));
    }
    reports
}

/// A cause that is not certain has a question mark.
fn summary(attempt: Attempt, events: &[&[Event]]) -> String {
    let word = |report: &Report| match report.diagnosis {
        Some(why) if why.is_certain => format!("{}:{}", report.outcome, why.cause),
        Some(why) => format!("{}:{}?", report.outcome, why.cause),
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
        (down.cause(), down.steps, down.total_us),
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
        (
            Wire::Ib,
            &[Failed(RejectedWithoutData, 28)],
            "failed:refused?",
        ),
        (
            Wire::Ib,
            &[Failed(RejectedWithoutData, 8)],
            "failed:no-listener",
        ),
        (
            Wire::Irdma,
            &[Failed(Rejected, -104)],
            "failed:no-listener?",
        ),
        (
            Wire::Cxgb4,
            &[Failed(Rejected, -104)],
            "failed:no-listener?",
        ),
        (Wire::Qedr, &[Failed(Rejected, -104)], "failed:no-listener?"),
        (Wire::Qedr, &[Failed(Connect, -16)], "failed:no-answer?"),
        (Wire::Erdma, &[Failed(Rejected, -104)], "failed:refused?"),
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
            "connected closed:closed-by-peer?",
        ),
        (
            Wire::Siw,
            &[Established, PeerCloses],
            "connected closed:closed-by-peer?",
        ),
        (
            Wire::Iwarp,
            &[Established, Disconnected(-104)],
            "connected closed:reset",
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
        (&[Failed(Handler, -16)], "failed:backlog-full"),
        (&[Failed(Handler, 0x181)], "failed:backlog-full"),
        (&[Failed(Rejected, 4)], "failed:peer-gave-up"),
        (
            &[accept, Reject, CallFailed(Call::Accept, -22)],
            "failed:local-error",
        ),
        (&[accept, Failed(RejectedWithoutData, 28)], "failed:refused"),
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

const SECOND: u64 = 1_000_000;

/// A queue that has been up since 0, and has had `events` at `second`.
fn queue(events: &[Event], second: u64) -> Attempt {
    let mut queue = Attempt::established(Side::Connect, 0);
    for &event in events {
        queue.step(event, second * SECOND, &mut |_| {});
    }
    queue
}

/// The trigger in the end, of a recovery at 20 s that closes a sound queue and then `second`.
///
/// A queue of some controller has been interrupted at 19 s.
fn trigger(second: Attempt) -> Option<RecoveryTrigger> {
    let began_us = 20 * SECOND;
    let mut recovery = Recovery::begin(began_us, Some(19 * SECOND));
    recovery.close(&queue(&[], 0), began_us);
    assert_eq!(recovery.trigger(began_us, 22 * SECOND), None);
    assert!(recovery.covers(&second));
    recovery.close(&second, 22 * SECOND);
    assert!(!recovery.is_over(28 * SECOND));
    recovery.trigger(began_us, 28 * SECOND)
}

#[test]
fn only_the_end_of_its_own_queue_explains_a_recovery() {
    use {Event::*, RecoveryTrigger::*};
    for end in [
        Disconnected(0),
        Broken(RETRIES),
        OperatorDisconnect,
        BondFailover,
    ] {
        assert_eq!(trigger(queue(&[end], 19)), Some(Interruption), "{end:?}");
        assert_eq!(trigger(queue(&[end], 9)), Some(Timeout), "old {end:?}");
        assert_eq!(trigger(queue(&[end], 21)), Some(Timeout), "later {end:?}");
    }
    assert_eq!(trigger(queue(&[], 0)), Some(Timeout));
    assert_eq!(
        trigger(queue(&[Disconnect, Disconnected(0)], 19)),
        Some(Timeout)
    );
}

#[test]
fn a_recovery_explains_no_other_of_the_same_controller() {
    let mut recovery = Recovery::begin(20 * SECOND, Some(19 * SECOND));
    recovery.close(&queue(&[Event::Disconnected(0)], 19), 20 * SECOND);
    assert!(!recovery.covers(&Attempt::established(Side::Connect, 21 * SECOND)));
    let of_earlier_run = recovery.trigger(18 * SECOND, 20 * SECOND);
    assert_eq!(of_earlier_run, Some(RecoveryTrigger::Timeout));
}

#[test]
fn a_recovery_out_of_the_blue_is_a_timeout_at_once() {
    for interrupted_us in [None, Some(9 * SECOND)] {
        let recovery = Recovery::begin(20 * SECOND, interrupted_us);
        let trigger = recovery.trigger(20 * SECOND, 20 * SECOND);
        assert_eq!(trigger, Some(RecoveryTrigger::Timeout));
    }
}

#[test]
fn a_connection_that_broke_is_never_an_orderly_close() {
    use {Event::*, RecoveryTrigger::*};
    let completion = RETRIES.with(Detail::Completion);
    let in_error = Diagnosis::of_error_state(None);
    let unreachable = Failed(Failure::Unreachable, -110);
    for (events, expected) in [
        (&[Disconnect, QpChecked, Disconnected(0)][..], "closed-here"),
        (&[Disconnected(0), QpChecked], "closed-by-peer"),
        (&[Destroyed, QpChecked], "closed-here"),
        (&[Destroyed, QpUnchecked], "closed-here?"),
        (&[Disconnected(0), Broken(completion)], "closed-by-peer"),
        (&[Disconnected(0), Broken(in_error)], "queue-pair-failed?"),
        (&[Broken(RETRIES), Disconnect], "retries-exceeded"),
        (&[Disconnect, Broken(RETRIES)], "retries-exceeded"),
        (&[Disconnected(0), Broken(RETRIES)], "retries-exceeded"),
        (&[Destroyed, Broken(RETRIES)], "retries-exceeded"),
        (&[TimedOut(SILENCE), Broken(RETRIES)], "retries-exceeded"),
        (&[TimedOut(SILENCE), QpChecked], "no-answer?"),
        (&[Recovers(Some(Timeout)), QpChecked], "no-answer?"),
        (
            &[Recovers(None), QpChecked, Destroyed, TriggerFound(Timeout)],
            "no-answer?",
        ),
        (
            &[Recovers(None), QpChecked, TriggerFound(Interruption)],
            "closed-here",
        ),
        (
            &[Recovers(None), TriggerFound(Interruption), Broken(RETRIES)],
            "retries-exceeded",
        ),
        (&[Recovers(None), Broken(RETRIES)], "retries-exceeded"),
        (
            &[OperatorDisconnect, Broken(RETRIES)],
            "disconnected-by-operator",
        ),
        (&[unreachable, Broken(RETRIES)], "peer-address-changed?"),
        (
            &[unreachable, QpChecked, Destroyed],
            "peer-address-changed?",
        ),
        (
            &[unreachable, Disconnect, QpChecked, Disconnected(0)],
            "closed-here",
        ),
        (&[unreachable, Disconnected(0), QpChecked], "closed-by-peer"),
    ] {
        let mut attempt = Attempt::established(Side::Connect, 0);
        attempt.awaits_qp_check = true;
        let expected = format!("closed:{expected}");
        assert_eq!(summary(attempt, &[events]), expected, "{events:?}");
    }

    let before_the_rtu = [Handshake(Side::Accept), Broken(RETRIES), Established];
    assert_eq!(
        summary(Attempt::ready(Side::Accept, false, 0), &[&before_the_rtu]),
        "connected closed:retries-exceeded"
    );
}

#[test]
fn a_call_that_fails_is_not_an_abandoned_attempt() {
    use {Call::*, Event::CallFailed};
    for (steps, failure, cause, detail) in [
        (
            0,
            CallFailed(ResolveAddr, -98),
            Cause::LocalError,
            Detail::ResolveAddr,
        ),
        (
            0,
            CallFailed(ResolveAddr, -101),
            Cause::NoRoute,
            Detail::ResolveAddr,
        ),
        (
            0,
            CallFailed(Connect, -22),
            Cause::LocalError,
            Detail::Connect,
        ),
        (
            1,
            CallFailed(ResolveRoute, -22),
            Cause::LocalError,
            Detail::ResolveRoute,
        ),
        (
            2,
            CallFailed(CreateQp, -12),
            Cause::LocalError,
            Detail::CreateQp,
        ),
    ] {
        let events = [&CONNECT[..steps], &[failure, Event::Destroyed]];
        let why = reports(Attempt::resolving(false, 0), &events)[0]
            .diagnosis
            .unwrap();
        assert_eq!((why.cause, why.detail), (cause, Some(detail)));
    }
    let smaller = [CallFailed(CreateQp, -12), CONNECT[2], Event::Destroyed];
    assert_eq!(
        summary(Attempt::resolving(false, 0), &[&CONNECT[..2], &smaller]),
        "failed:abandoned"
    );
}

#[test]
fn irdma_resets_at_once_for_no_listener_and_late_for_silence() {
    let mut attempt = Attempt::resolving(false, 0);
    attempt.wire = Wire::Irdma;
    let (wait, reset) = (
        [Event::QpChecked; 8],
        Event::Failed(Failure::Rejected, -104),
    );
    assert_eq!(
        summary(attempt, &[&CONNECT, &wait, &[reset]]),
        "failed:no-answer?"
    );
}

#[test]
fn only_a_sure_sign_of_a_fault_breaks_a_connection() {
    let completion = |wire, status| Diagnosis::of_completion(wire, status).map(|why| why.cause);
    assert_eq!(completion(Wire::Ib, 12), Some(Cause::RetriesExceeded));
    assert_eq!(completion(Wire::Ib, 2), Some(Cause::QueuePairFailed));
    for (wire, status) in [(Wire::Ib, 0), (Wire::Ib, 5), (Wire::Ib, 99), (Wire::Siw, 2)] {
        assert_eq!(completion(wire, status), None);
    }
    let event = |wire, event| Diagnosis::of_async_event(wire, event).map(|why| why.cause);
    assert_eq!(event(Wire::Siw, 3), Some(Cause::RemoteAccess));
    for (wire, kind) in [(Wire::BnxtRe, 3), (Wire::Siw, 1), (Wire::Ib, 16)] {
        assert_eq!(event(wire, kind), None);
    }
}

#[test]
fn each_rise_of_a_counter_explains_one_failure() {
    // mlx5 also has the name under which bnxt_re counts.
    let read = |retries, rnr| {
        let names = [
            "rnr_nak_retry_err",
            "req_transport_retries_exceeded",
            "req_rnr_retries_exceeded",
        ];
        let mut counts = ErrorCounts::default();
        let values = [retries * 1000, retries, rnr];
        counts.add_port(names.into_iter().map(str::as_bytes), |at| Some(values[at]));
        counts
    };
    let mut errors = PortErrors::new(read(7, 7));
    assert_eq!(errors.suspect(read(7, 7), 1), None);
    assert_eq!(errors.suspect(read(9, 7), 2), Some(Cause::RetriesExceeded));
    assert_eq!(errors.suspect(read(9, 7), 3), Some(Cause::RetriesExceeded));
    assert_eq!(errors.suspect(read(9, 7), 4), None);
    assert_eq!(errors.suspect(read(0, 0), 4), None);
    assert_eq!(errors.suspect(read(9, 7), 4), None);
    errors.claim(Cause::RetriesExceeded);
    assert_eq!(
        errors.suspect(read(10, 9), 5),
        Some(Cause::ReceiverNotReady)
    );
    assert_eq!(errors.suspect(read(10, 9), 3_600_000_000), None);
}

#[test]
fn the_addresses_of_a_request_come_from_its_header() {
    let mut header = [0; CmaHeader::LEN];
    header[..4].copy_from_slice(&[0, 0x40, 1, 2]);
    (header[16], header[19], header[32], header[35]) = (10, 2, 10, 1);
    let found = CmaHeader::decode(&header).unwrap();
    assert_eq!(
        format!("{} {}", found.source, found.destination),
        "10.0.0.2:258 10.0.0.1"
    );
    assert_eq!(CmaHeader::decode(&header[..35]), None);
    header[1] = 0x60;
    assert!(CmaHeader::decode(&header).unwrap().destination.is_ipv6());
    header[1] = 0;
    assert_eq!(CmaHeader::decode(&header), None);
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
        UlpReject::decode(data, program, port).map(|found| (found.protocol, found.reason))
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
        CallFailed(Call::CreateQp, -12),
        CallFailed(Call::Connect, -22),
        Failed(Failure::Unreachable, -110),
        Broken(RETRIES),
        TimedOut(SILENCE),
        QpChecked,
        QpUnchecked,
        OperatorDisconnect,
        BondFailover,
        Recovers(None),
        Recovers(Some(RecoveryTrigger::Timeout)),
        Recovers(Some(RecoveryTrigger::Interruption)),
        TriggerFound(RecoveryTrigger::Interruption),
    ])
}

proptest! {
    #[test]
    fn every_attempt_and_every_end_has_one_entry(
        accepts: bool,
        awaits_qp_check: bool,
        start in 0..=3usize,
        events in prop::collection::vec(event(), 0..8),
    ) {
        let mut attempt = match accepts {
            true => Attempt::ready(Side::Accept, false, 0),
            false => Attempt::resolving(false, 0),
        };
        attempt.awaits_qp_check = awaits_qp_check;
        let found = Event::TriggerFound(RecoveryTrigger::Timeout);
        let end = [Event::Destroyed, Event::Destroyed, found, Event::QpChecked];
        let reports = reports(attempt, &[&CONNECT[..start], &events, &end]);
        for report in &reports {
            let fits = match report.outcome {
                Outcome::Closed => Cause::can_end_a_connection,
                _ => Cause::can_fail_an_attempt,
            };
            prop_assert!(report.cause().is_none_or(fits));
        }
        let outcomes: Vec<_> = reports.iter().map(|report| report.outcome).collect();
        prop_assert!(outcomes == [Outcome::Failed] || outcomes == [Outcome::Connected, Outcome::Closed]);
    }
}
