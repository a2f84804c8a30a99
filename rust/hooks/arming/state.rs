// SPDX-License-Identifier: GPL-2.0

//! Which hooks are wanted, and which are armed.

use crate::{messages, queue_pairs, record, requests};
use kernel::prelude::*;
use logic::{
    policy::Policy,
    rules::Rule,
    settings::{Setting, SettingSet},
};
use support::{
    clock::{has_come, Delta, Instant},
    global::Global,
    work::{Context, Job, Next, Waker},
};

/// How long the probes outlast a call with its own timers. Arming patches kernel text and
/// disarming waits for grace periods, which a burst of connects should pay for only once.
const LINGER: Delta = Delta::from_secs(1);

/// Serialises every edit. It nests inside an id's handler mutex, and no hook takes it.
pub(super) static STATE: Global<ArmedProbes> = Global::new(ArmedProbes::default);

/// How many users each group of hooks has.
#[derive(Clone, Copy, Default)]
pub(super) struct Needs {
    requests: isize,
    queue_pairs: isize,
    messages: isize,
    record: isize,
}

impl Needs {
    const NONE: Self = Self {
        requests: 0,
        queue_pairs: 0,
        messages: 0,
        record: 0,
    };

    pub(super) const REQUESTS: Self = Self {
        requests: 1,
        ..Self::NONE
    };

    pub(super) const RECORD: Self = Self {
        messages: 1,
        record: 1,
        ..Self::NONE
    };

    pub(super) fn of(policy: Policy) -> Self {
        let tuned = policy.tuned();
        Self {
            requests: tuned
                .overlaps(SettingSet::GIVING_UP.with(Setting::Tos))
                .into(),
            queue_pairs: tuned.overlaps(SettingSet::QUEUE_PAIR).into(),
            messages: (tuned.contains(Setting::Pacing) || tuned.contains(Setting::GiveUpAfter))
                .into(),
            record: 0,
        }
    }

    pub(super) fn of_rule(rule: &Rule) -> Self {
        Self {
            // Its hits are counted there.
            requests: 1,
            ..Self::of(rule.choices.over(Policy::KERNEL))
        }
    }

    fn add(&mut self, other: Self, sign: isize) {
        self.requests += sign * other.requests;
        self.queue_pairs += sign * other.queue_pairs;
        self.messages += sign * other.messages;
        self.record += sign * other.record;
    }
}

#[derive(Default)]
pub(super) struct ArmedProbes {
    /// Set between the start and the stop. Nothing is armed otherwise, as nothing would disarm it.
    reaper: Option<Waker>,
    needs: Needs,
    linger_until: Option<Instant>,
    /// The rules that exist.
    pub(super) rules: usize,
    requests: Option<requests::Probes>,
    queue_pairs: Option<queue_pairs::Probes>,
    messages: Option<messages::Taps>,
    record: Option<record::Watch>,
}

/// Fills `hooks` if it has `users`. The log says what a failure costs, and what the kernel lacks.
fn arm<T>(
    hooks: &mut Option<T>,
    users: isize,
    make: impl FnOnce() -> Result<T>,
    (purpose, option): (&str, &str),
) -> Result {
    if users > 0 && hooks.is_none() {
        *hooks = Some(make().inspect_err(|&error| {
            if error == EOPNOTSUPP {
                support::log_limited!(
                    pr_err,
                    "cannot {purpose}: this needs a kernel with {option}"
                );
            } else {
                support::log_limited!(
                    pr_err,
                    "cannot {purpose}: the kernel refused a hook: {error:?}"
                );
            }
        })?);
    }
    Ok(())
}

fn disarm<T>(hooks: &mut Option<T>, is_needed: bool) {
    if !is_needed {
        *hooks = None;
    }
}

impl ArmedProbes {
    fn arm(&mut self) -> Result {
        const FPROBE: &str = "CONFIG_FPROBE and without CONFIG_PREEMPT_RT";

        if !self.is_started() {
            return Ok(());
        }
        let needs = self.needs;
        let why = ("change CM timers", "CONFIG_KPROBES");
        arm(
            &mut self.requests,
            needs.requests,
            requests::Probes::arm,
            why,
        )?;
        let why = ("change transport settings", FPROBE);
        arm(
            &mut self.queue_pairs,
            needs.queue_pairs,
            queue_pairs::Probes::arm,
            why,
        )?;
        let why = (
            "follow CM messages",
            "CONFIG_FPROBE and CONFIG_KPROBES, and without CONFIG_PREEMPT_RT",
        );
        arm(&mut self.messages, needs.messages, messages::Taps::arm, why)?;
        let why = ("keep the record", "CONFIG_EVENT_TRACING");
        arm(&mut self.record, needs.record, record::Watch::arm, why)
    }

    fn lingers_until(&self) -> Option<Instant> {
        self.linger_until.filter(|&until| !has_come(until))
    }

    fn disarm_idle(&mut self) {
        let needs = if self.is_started() {
            self.needs
        } else {
            Needs::NONE
        };
        let lingers = self.is_started() && self.lingers_until().is_some();
        disarm(&mut self.record, needs.record > 0);
        disarm(&mut self.messages, needs.messages > 0);
        disarm(&mut self.queue_pairs, needs.queue_pairs > 0);
        disarm(&mut self.requests, needs.requests > 0 || lingers);
    }

    /// Arms what `needs` names, until the matching [`Self::release`]. A failure changes nothing.
    pub(super) fn hold(&mut self, needs: Needs) -> Result {
        self.needs.add(needs, 1);
        self.arm().inspect_err(|_| self.release(needs))
    }

    pub(super) fn release(&mut self, needs: Needs) {
        self.needs.add(needs, -1);
        self.disarm_idle();
    }

    /// Keeps the probes on requests armed for a little longer, whatever is released meanwhile.
    pub(super) fn linger(&mut self) {
        self.linger_until = Some(Instant::now() + LINGER);
        if let Some(reaper) = &self.reaper {
            reaper.wake();
        }
    }

    pub(super) fn is_started(&self) -> bool {
        self.reaper.is_some()
    }

    /// Arms what is needed already. [`Self::stop`] is due even if that fails.
    pub(super) fn start(&mut self, reaper: Waker) -> Result {
        self.reaper = Some(reaper);
        self.arm()
    }

    pub(super) fn stop(&mut self) {
        if let Some(reaper) = self.reaper.take() {
            reaper.wake();
        }
        self.disarm_idle();
    }
}

/// Disarms the probes once they have lingered.
pub(super) struct Reaper;

impl Job for Reaper {
    fn run(&mut self, context: &Context<'_>) -> Next {
        let mut state = STATE.lock();
        if !state.is_started() {
            return Next::Exit;
        }
        match state.lingers_until() {
            None => state.disarm_idle(),
            Some(until) => context.wake_by(until),
        }
        Next::Wait
    }
}
