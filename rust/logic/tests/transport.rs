// SPDX-License-Identifier: GPL-2.0

//! What the transport settings mean in time.

use logic::{policy::Policy, settings::Setting};

fn with(setting: Setting, value: u32) -> Policy {
    let mut policy = Policy::KERNEL;
    policy.set(setting, Some(value));
    policy
}

#[test]
fn the_rnr_pauses_are_those_of_the_specification() {
    let pauses = [0, 1, 2, 3, 4, 5, 12, 13, 14, 30, 31]
        .map(|code| with(Setting::MinRnrTimer, code).min_rnr_timer_us());
    assert_eq!(
        pauses,
        [655_360, 10, 20, 30, 40, 60, 640, 960, 1280, 327_680, 491_520]
    );
}

#[test]
fn a_dead_link_takes_every_try() {
    assert_eq!(Policy::KERNEL.dead_link_ms(), 4295);
    assert_eq!(with(Setting::RetryCount, 0).dead_link_ms(), 537);
    assert_eq!(with(Setting::AckTimeout, 31).dead_link_ms(), 70_368_745);
}
