// SPDX-License-Identifier: GPL-2.0

//! Keeping the probe armed for just as long as something needs it.

use super::{host, intercept::Probes};
use kernel::prelude::*;
use logic::timers::Timers;
use support::{
    global::Global,
    work::{now_ms, Context, Job, Next, Queue, Waker},
};

/// How long the probe outlasts a call with its own timers. Arming patches kernel text and
/// disarming waits for grace periods, which a burst of connects should pay for only once.
const LINGER_MS: u64 = 1000;

/// Serialises every edit. It nests inside an id's handler mutex, and the probe never takes it.
pub(super) static STATE: Global<State> = Global::new(State::default);

#[derive(Default)]
pub(super) struct State {
    /// Set while [`Tuning`] exists. Nothing is armed otherwise, as nothing would disarm it.
    reaper: Option<Waker>,
    probes: Option<Probes>,
    /// Enabled rules, and calls in progress.
    users: usize,
    linger_until_ms: u64,
}

impl State {
    pub(super) fn arm(&mut self) -> Result {
        if self.reaper.is_some() && self.probes.is_none() {
            self.probes = Some(Probes::arm().inspect_err(|&error| explain(error))?);
        }
        Ok(())
    }

    pub(super) fn disarm_if_idle(&mut self) {
        if self.users == 0 && host() == Timers::KERNEL && now_ms() >= self.linger_until_ms {
            self.probes = None;
        }
    }

    /// Arms the probe until the matching [`Self::release`].
    pub(super) fn hold(&mut self) -> Result {
        self.arm()?;
        self.users += 1;
        Ok(())
    }

    pub(super) fn release(&mut self) {
        self.users -= 1;
        self.disarm_if_idle();
    }

    /// Keeps the probe armed for a little longer, whatever is released meanwhile.
    pub(super) fn linger(&mut self) {
        self.linger_until_ms = now_ms() + LINGER_MS;
        if let Some(reaper) = &self.reaper {
            reaper.wake();
        }
    }
}

fn explain(error: Error) {
    if error == EOPNOTSUPP {
        support::log_limited!(
            pr_err,
            "cannot change CM timers: this kernel has no kprobes; it needs CONFIG_KPROBES"
        );
    } else {
        support::log_limited!(
            pr_err,
            "cannot change CM timers: the kernel refused a kprobe on the IB CM: {error:?}"
        );
    }
}

/// Disarms the probe once it has lingered.
struct Reaper;

impl Job for Reaper {
    fn run(&mut self, context: &Context<'_>) -> Next {
        let mut state = STATE.lock();
        if state.reaper.is_none() {
            return Next::Exit;
        }
        match state.linger_until_ms.saturating_sub(now_ms()) {
            0 => state.disarm_if_idle(),
            left => context.wake_in(left as u32),
        }
        Next::Wait
    }
}

/// Lets the probe be armed. After its drop no probe or work item remains.
pub(crate) struct Tuning {
    _queue: Queue,
}

impl Tuning {
    /// Puts in force the host-wide values that were set while the module loaded.
    pub(crate) fn start() -> Result<Self> {
        let queue = Queue::unbound(c"rdma_cmx_tuning", 1)?;
        let launcher = queue.prepare()?;
        let job = KBox::new(Reaper, GFP_KERNEL)?;
        // Declared before the guard, so that a failure unlocks before this is dropped.
        let tuning = Self { _queue: queue };

        let mut state = STATE.lock();
        state.reaper = Some(launcher.waker().clone());
        launcher.launch(job);
        if host() != Timers::KERNEL {
            state.arm()?;
        }
        Ok(tuning)
    }
}

impl Drop for Tuning {
    fn drop(&mut self) {
        let mut state = STATE.lock();
        state.probes = None;
        if let Some(reaper) = state.reaper.take() {
            reaper.wake();
        }
    }
}
