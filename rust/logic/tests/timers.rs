// SPDX-License-Identifier: GPL-2.0

//! CM timers and their meaning. There are few enough values to try them all.

use logic::timers::{Timeout, Timers, TimersError};

fn all() -> impl Iterator<Item = Timers> {
    (0..=u8::MAX).flat_map(|t| (0..=u8::MAX).filter_map(move |r| Timers::new(t, r)))
}

#[test]
fn only_values_that_fit_the_wire_exist() {
    assert_eq!(all().count(), 32 * 16);
    assert!(all().all(|t| t.timeout.get() < 1 << 5 && t.retries.get() < 1 << 4));
}

#[test]
fn known_settings_mean_what_the_kernel_does() {
    for (timeout, retries, wait, give_up) in [
        (20, 15, 4608, 73_728),
        (18, 1, 1536, 3072),
        (9, 0, 514, 514),
        (8, 0, 513, 513),
        (0, 0, 513, 513),
        (31, 15, 8_389_120, 134_225_920),
    ] {
        let timers = Timers::new(timeout, retries).unwrap();
        assert_eq!(timers.wait_per_try_ms(), wait, "{timers}");
        assert_eq!(timers.give_up_ms(), give_up, "{timers}");
    }
    assert_eq!(Timers::new(20, 15), Some(Timers::KERNEL));
}

#[test]
fn the_packet_lifetime_counts_twice() {
    let lifetime = Timeout::new(18).unwrap();
    assert_eq!(Timers::KERNEL.wait_on_path_ms(lifetime), 4096 + 2 * 1024);
}

#[test]
fn the_floor_lifts_only_waits_below_a_second() {
    for timers in all() {
        let floored = timers.floored_timeout();
        assert_eq!(floored.millis(), timers.timeout.millis().max(1024));
    }
}

#[test]
fn what_is_shown_can_be_written_back() {
    for timers in all() {
        assert_eq!(Timers::parse(format!("{timers}\n").as_bytes()), Ok(timers));
    }
    assert_eq!(Timers::parse(b" 20 \t 15 "), Ok(Timers::KERNEL));
}

#[test]
fn a_refused_pair_names_the_field_and_its_range() {
    let message = |text: &str| Timers::parse(text.as_bytes()).unwrap_err().to_string();
    assert_eq!(
        message("32 1"),
        "timeout: the value is out of range; expected 0..31"
    );
    assert_eq!(
        message("18 16"),
        "retries: the value is out of range; expected 0..15"
    );
    for text in ["", "18", "18 1 1", "18,1"] {
        assert_eq!(Timers::parse(text.as_bytes()), Err(TimersError::NotAPair));
    }
}

#[test]
fn giving_up_leaves_the_peer_time_to_repeat_its_reply_twice() {
    use logic::{policy::Policy, settings::Setting};

    for (after_ms, reply_ms) in [
        (400, 128),
        (1000, 256),
        (3000, 1024),
        (8000, 2048),
        (60_000, 4096),
    ] {
        let mut policy = Policy::KERNEL;
        policy.choose(Setting::GiveUpAfter, Some(after_ms));
        let (timers, theirs) = policy.on_the_wire();
        assert_eq!((timers, theirs.millis()), (Timers::KERNEL, reply_ms));
    }
}
