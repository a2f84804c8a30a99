// SPDX-License-Identifier: GPL-2.0

//! The transport settings, and the packing of all settings.

use logic::{
    backoff::Pacing,
    policy::Policy,
    timers::Timers,
    transport::{Knob, Transport},
};
use proptest::prelude::*;

fn with(knob: Knob, value: u8) -> Transport {
    let mut transport = Transport::UNSET;
    transport.set(knob, Some(value));
    transport
}

#[test]
fn a_value_that_means_never_is_refused_as_such() {
    for (knob, text, message) in [
        (
            Knob::AckTimeout,
            "0\n",
            "0 would never time out; expected 1..31",
        ),
        (Knob::RnrRetry, "7", "7 would never give up; expected 0..6"),
        (
            Knob::RetryCount,
            "0x7",
            "7 would never give up on soft-RoCE; expected 0..6",
        ),
        (
            Knob::Tos,
            "256",
            "the value is out of range; expected 0..255",
        ),
    ] {
        assert_eq!(
            knob.parse(text.as_bytes()).unwrap_err().to_string(),
            message
        );
    }
    assert_eq!(Knob::MinRnrTimer.parse(b" 0\r\n"), Ok(0));
}

#[test]
fn the_rnr_pauses_are_those_of_the_specification() {
    let pauses = [0, 1, 2, 3, 4, 5, 12, 13, 14, 30, 31]
        .map(|code| with(Knob::MinRnrTimer, code).min_rnr_timer_us());
    assert_eq!(
        pauses,
        [655_360, 10, 20, 30, 40, 60, 640, 960, 1280, 327_680, 491_520]
    );
}

#[test]
fn a_dead_link_takes_every_try() {
    assert_eq!(Transport::UNSET.dead_link_ms(), 4295);
    assert_eq!(with(Knob::RetryCount, 0).dead_link_ms(), 537);
    assert_eq!(with(Knob::AckTimeout, 31).dead_link_ms(), 70_368_745);
}

#[test]
fn pacing_is_a_word_in_any_case() {
    assert_eq!(Pacing::parse(b" Auto\r\n"), Ok(Pacing::Auto));
    assert_eq!(Pacing::parse(b"OFF"), Ok(Pacing::Off));
    assert!(Pacing::parse(b"1").is_err());
}

proptest! {
    #[test]
    fn settings_survive_their_packing(
        timeout in 0..=31u8,
        retries in 0..=15u8,
        values in prop::array::uniform5(prop::option::of(prop_oneof![0..8u8, any::<u8>()])),
        auto: bool,
    ) {
        let mut policy = Policy {
            timers: Timers::new(timeout, retries).unwrap(),
            pacing: if auto { Pacing::Auto } else { Pacing::Off },
            ..Policy::KERNEL
        };
        for (knob, value) in Knob::ALL.into_iter().zip(values) {
            policy.transport.set(knob, value);
        }
        prop_assert_eq!(Policy::from_bits(policy.to_bits()), policy);
    }
}
