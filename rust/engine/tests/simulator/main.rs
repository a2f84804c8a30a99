// SPDX-License-Identifier: GPL-2.0

//! The engine among simulated initiators, wires and disks, which a script moves one step at a time.
//!
//! `history` checks the promises as things happen, `host` what the engine owes its host, and `run`
//! that all is answered and nothing leaks. A failure prints the shortest script that proptest finds.

mod history;
mod host;
mod parts;
mod request;
mod run;
mod world;

use engine::PATIENCE_MS;
use history::{BUSY, GOOD};
use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use request::{Attribute, Kind, Request, Shape};
use run::{Run, Step, Step::*};
use std::fmt;

fn any_request() -> impl Strategy<Value = Request> {
    let kind = prop_oneof![
        2 => Just(Kind::TestUnitReady),
        6 => Just(Kind::Read),
        8 => Just(Kind::Write),
        1 => Just(Kind::Unmap),
        1 => Just(Kind::Copy),
        1 => Just(Kind::Invalid),
        2 => (0..4usize).prop_map(Kind::Abort),
        3 => Just(Kind::Reset),
    ];
    let attribute = prop_oneof![
        6 => Just(Attribute::Simple),
        1 => Just(Attribute::Ordered),
        1 => Just(Attribute::HeadOfQueue),
    ];
    let shapes = [
        Shape::Immediate,
        Shape::Direct,
        Shape::Table,
        Shape::RemoteTable,
    ];
    let luns = select(vec![0, 0, 0, 1, 1, 1, 2, 3]);
    (
        kind,
        luns,
        attribute,
        select(shapes.to_vec()),
        0..8u8,
        1..=4u8,
    )
        .prop_map(|(kind, lun, attribute, shape, lba, blocks)| Request {
            kind,
            lun,
            attribute,
            shape,
            lba,
            blocks,
        })
}

fn any_login() -> impl Strategy<Value = Step> {
    let multichannel = prop::bool::weighted(0.7);
    (prop::bool::weighted(0.3), multichannel, 2..12u32, 1..6u32).prop_map(
        |(other, multichannel, credits, slots)| Login {
            initiator: other.into(),
            multichannel,
            credits,
            slots,
        },
    )
}

fn any_step() -> impl Strategy<Value = Step> {
    let (channel, disk) = (|| 0..4usize, || 0..2usize);
    let mishap = prop_oneof![
        2 => any_login(),
        1 => channel().prop_map(Garbage),
        1 => channel().prop_map(Break),
        1 => channel().prop_map(Close),
        1 => channel().prop_map(CloseInRound),
        3 => (0..6u8).prop_map(FailAllocation),
        8 => (disk(), any::<bool>()).prop_map(|(disk, stuck)| Stick(disk, stuck)),
        6 => (1..3000u64).prop_map(Wait),
    ];
    let finish = (disk(), 0..4usize, prop::bool::weighted(0.1));
    prop_oneof![
        14 => (channel(), any_request()).prop_map(|(channel, request)| Send(channel, request)),
        10 => channel().prop_map(Deliver),
        8 => channel().prop_map(Transmit),
        10 => channel().prop_map(Run),
        5 => disk().prop_map(Start),
        4 => finish.prop_map(|(disk, pick, fails)| Finish(disk, pick, fails)),
        3 => disk().prop_map(Manage),
        2 => Just(Flow),
        3 => channel().prop_map(Starve),
        2 => mishap,
    ]
}

struct Script(Vec<Step>);

/// A line for each step, which can be pasted into a test.
impl fmt::Debug for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|step| write!(f, "\n{step:?},"))
    }
}

fn any_script() -> impl Strategy<Value = Script> {
    let logins = prop::collection::vec(any_login(), 2..5);
    let steps = prop::collection::vec(any_step(), 0..300);
    (logins, steps).prop_map(|(logins, steps)| Script([logins, steps].concat()))
}

/// The same scripts each time, unless `PROPTEST_CASES` asks for a run with a new seed.
fn config() -> ProptestConfig {
    let config = ProptestConfig {
        failure_persistence: None,
        max_shrink_iters: 20_000,
        ..ProptestConfig::default()
    };
    match std::env::var_os("PROPTEST_CASES") {
        Some(_) => config,
        None => ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            ..config
        },
    }
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn every_promise_holds_whatever_happens(script in any_script()) {
        Run::new(&script.0).finish();
    }
}

const fn login(initiator: u8) -> Step {
    Login {
        initiator,
        multichannel: true,
        credits: 8,
        slots: 8,
    }
}

const WRITE: Request = Request::new(Kind::Write, 0);
const PATIENCE: Step = Wait(PATIENCE_MS as u64);

#[test]
fn a_reset_waits_for_commands_that_a_sibling_has_not_parsed() {
    let mut run = Run::new(&[login(0), login(0)]);
    for lun in [1, 1, 1, 1, 0] {
        run.steps(&[Send(1, Request::new(Kind::Read, lun)), Deliver(1)]);
    }
    run.steps(&[Send(0, Request::new(Kind::Reset, 0)), Deliver(0), Run(0)]);
    run.steps(&[Manage(0), Manage(0), Run(0), Flow]);
    assert_eq!(run.answer(5), None);
    run.proceed();
    assert_eq!((run.answer(4), run.answer(5)), (Some(GOOD), Some(0)));
    run.finish();
}

#[test]
fn a_write_starts_as_soon_as_an_earlier_one_has_ended() {
    let alias = Request { lun: 2, ..WRITE };
    let mut run = Run::new(&[login(0), login(1), Send(0, WRITE), Flow, Start(0)]);
    run.steps(&[Send(1, alias), Flow, Start(0), Finish(0, 1, false)]);
    run.proceed();
    assert_eq!((run.answer(0), run.answer(1)), (Some(GOOD), Some(GOOD)));
    run.finish();
}

#[test]
fn a_stuck_write_turns_away_only_writes_to_its_blocks() {
    let mut run = Run::new(&[login(0), login(1), Send(0, WRITE), Flow, Start(0), Break(0)]);
    run.steps(&[Send(1, WRITE), Send(1, Request { lba: 1, ..WRITE }), Flow]);
    run.steps(&[Start(0), Finish(0, 1, false), Flow]);
    assert_eq!((run.answer(1), run.answer(2)), (None, Some(GOOD)));
    run.steps(&[PATIENCE, Flow]);
    assert_eq!(run.answer(1), Some(BUSY));
    run.finish();
}

#[test]
fn a_silent_initiator_does_not_keep_its_blocks() {
    let fetched = Request {
        shape: Shape::Direct,
        ..WRITE
    };
    let mut run = Run::new(&[login(0), login(1), Send(0, fetched), Deliver(0), Run(0)]);
    run.steps(&[Send(1, WRITE), Deliver(1), Run(1), PATIENCE, Run(1)]);
    run.proceed();
    assert_eq!((run.answer(0), run.answer(1)), (Some(BUSY), Some(GOOD)));
    run.finish();
}

#[test]
fn an_unmap_keeps_its_place_while_its_list_is_fetched() {
    let unmap = Request {
        kind: Kind::Unmap,
        attribute: Attribute::Ordered,
        shape: Shape::Direct,
        ..WRITE
    };
    let mut run = Run::new(&[login(0), Send(0, unmap), Send(0, WRITE)]);
    run.steps(&[Deliver(0), Deliver(0), Run(0)]);
    run.proceed();
    assert_eq!((run.answer(0), run.answer(1)), (Some(GOOD), Some(GOOD)));
    run.finish();
}

#[test]
fn an_unmap_fetches_its_list_before_commands_that_wait_for_memory() {
    let large = Request {
        blocks: 4,
        ..Request::new(Kind::Read, 0)
    };
    let unmap = Request {
        kind: Kind::Unmap,
        shape: Shape::Direct,
        ..WRITE
    };
    let mut run = Run::new(&[login(0), login(1), Send(0, large), Send(0, large)]);
    run.steps(&[Send(0, unmap), Flow, Start(0), Finish(0, 0, false), Flow]);
    run.steps(&[
        Send(1, Request { lba: 7, ..WRITE }),
        Flow,
        Start(0),
        Start(0),
    ]);
    run.steps(&[Finish(0, 1, false), Flow]);
    assert_eq!(run.answer(3), Some(GOOD));
    run.finish();
}
