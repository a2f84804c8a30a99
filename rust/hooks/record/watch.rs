// SPDX-License-Identifier: GPL-2.0

//! Everything that is armed while the record is on.

use super::{
    calls::CallProbes,
    events::EventProbes,
    qp_errors::QpErrorTaps,
    qp_state::{self, Wrapping},
    table::{self, HOLD_MS},
};
use kernel::prelude::*;
use support::work::{Context, Job, Next, Queue};

/// Keeps the table with its counts, whether the record is on or not. It outlives every [`Watch`].
pub(crate) struct Record(());

impl Record {
    pub(crate) fn open() -> Result<Self> {
        table::open().map(Self)
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        qp_state::wait_for_wrappers();
        table::close();
    }
}

/// The record is on while this exists.
pub(crate) struct Watch {
    _events: EventProbes,
    _calls: CallProbes,
    _qp_errors: QpErrorTaps,
    _wrapping: Wrapping,
    _queue: Queue,
}

impl Watch {
    /// Arms the hooks. Fails with `EBUSY` if there is a watch already. Sleeps.
    pub(crate) fn arm() -> Result<Self> {
        let wrapping = Wrapping::start()?;
        let queue = Queue::unbound(c"rdma_cmx_record", 1)?;
        let (launcher, sweeper) = (queue.prepare()?, KBox::new(Sweeper, GFP_KERNEL)?);
        let this = Self {
            // SAFETY: There is one `Wrapping` at a time, and a watch drops that after its probes.
            _events: unsafe { EventProbes::arm() }?,
            _calls: CallProbes::arm()?,
            _qp_errors: QpErrorTaps::arm()?,
            _wrapping: wrapping,
            _queue: queue,
        };
        table::start(launcher.waker().clone());
        launcher.launch(sweeper);
        Ok(this)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        table::stop();
    }
}

/// Makes the entries of the connections whose ends are held.
struct Sweeper;

impl Job for Sweeper {
    fn run(&mut self, context: &Context<'_>) -> Next {
        if !table::is_on() {
            return Next::Exit;
        }
        if table::release_held(HOLD_MS) {
            context.wake_in(HOLD_MS / 2);
        }
        Next::Wait
    }
}
