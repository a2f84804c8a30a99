// SPDX-License-Identifier: GPL-2.0

//! The jobs that enter a backstore, which can sleep for any length of time.
//!
//! One submitter takes a whole batch, so that its block requests can be merged. If it is about to
//! sleep while more commands wait, the dispatcher wakes another, and so on up to a limit.

use crate::command::Payload;
use core::mem;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex, MutexGuard,
    },
};
use lio::Plug;
use support::{
    global::Global,
    work::{jiffies, Context, Job, Launcher, Next, Queue, Waker},
};

pub(crate) type Backlog = lio::Backlog<Payload>;

/// So many of a backlog's submitters may use the threads that are kept back from the rest.
const FAVOURED: usize = 4;

/// The busy submitters beyond the first of each backlog. They are limited, so that stuck backstores
/// leave threads for the others.
static EXTRA: Atomic<u32> = Atomic::new(0);

/// Apart from the channels' queue, so that a disk cannot take their rescuer.
static QUEUE: Global<Option<Queue>> = Global::new(|| None);

pub(crate) fn start() -> Result {
    let queue = Queue::for_io(c"srpt_rs_submit")?;
    *QUEUE.lock() = Some(queue);
    Ok(())
}

/// Waits until every job has exited.
pub(crate) fn stop() {
    let queue = QUEUE.lock().take();
    drop(queue);
}

fn prepare() -> Result<Launcher> {
    QUEUE.lock().as_ref().ok_or(ESHUTDOWN)?.prepare()
}

/// A backlog that is not empty has a submitter that is busy, and so will look at it again.
struct State {
    backlog: Backlog,
    limit: usize,
    /// Has room for all.
    idle: KVec<Waker>,
    /// The other submitters.
    busy: usize,
    dismissed: bool,
}

impl State {
    /// Counts one more submitter as busy, unless there are enough.
    #[inline]
    fn engage(&mut self) -> bool {
        if self.busy == self.limit {
            return false;
        }
        let quarters = if self.busy < FAVOURED { 3 } else { 2 };
        if self.busy > 0 && EXTRA.fetch_add(1, Relaxed) >= Queue::max_active() / 4 * quarters {
            EXTRA.fetch_sub(1, Relaxed);
            return false;
        }
        self.busy += 1;
        true
    }

    #[inline]
    fn disengage(&mut self) {
        self.busy -= 1;
        if self.busy > 0 {
            EXTRA.fetch_sub(1, Relaxed);
        }
    }
}

#[pin_data]
struct Shared {
    #[pin]
    state: Mutex<State>,
    dispatcher: Waker,
}

/// Gets one more submitter to run, if the limits and the memory allow.
#[inline]
fn rouse(shared: &Arc<Shared>, mut state: MutexGuard<'_, State>) {
    if !state.engage() {
        return;
    }
    let idle = state.idle.pop();
    drop(state);
    match idle {
        Some(waker) => waker.wake(),
        // With none idle, another is busy, so a failure costs only parallelism.
        None => _ = launch(shared),
    }
}

/// Makes a submitter that has been engaged, or takes that back.
#[cold]
fn launch(shared: &Arc<Shared>) -> Result {
    let try_launch = || -> Result {
        let launcher = prepare()?;
        let submitter = Submitter {
            shared: shared.clone(),
            waker: launcher.waker().clone(),
        };
        launcher.launch(KBox::new(submitter, GFP_KERNEL)?);
        Ok(())
    };
    try_launch().inspect_err(|_| {
        let mut state = shared.state.lock();
        state.disengage();
        // The others may have gone idle meanwhile.
        if state.busy == 0 {
            shared.dispatcher.wake();
        }
    })
}

/// A backlog and its jobs. They exit after this has been dropped.
pub(crate) struct Submitters(Arc<Shared>);

impl Submitters {
    /// Starts with one of up to `limit`, so that progress never depends on an allocation.
    pub(crate) fn new(limit: usize) -> Result<Self> {
        let state = State {
            backlog: Backlog::default(),
            limit,
            idle: KVec::with_capacity(limit, GFP_KERNEL)?,
            busy: 1,
            dismissed: false,
        };
        let launcher = prepare()?;
        let dispatcher = launcher.waker().clone();
        let shared = pin_init!(Shared {
            state <- new_mutex!(state),
            dispatcher,
        });
        let this = Self(Arc::pin_init(shared, GFP_KERNEL)?);
        launcher.launch(KBox::new(Dispatcher(this.0.clone()), GFP_KERNEL)?);
        launch(&this.0)?;
        Ok(this)
    }

    /// Takes all of `commands`.
    #[inline]
    pub(crate) fn submit(&self, commands: &mut Backlog) {
        let mut state = self.0.state.lock();
        state.backlog.append(commands);
        rouse(&self.0, state);
    }

    /// Calls `visit` with the commands that no submitter has taken.
    pub(crate) fn with_backlog(&self, visit: impl FnOnce(&mut Backlog)) {
        visit(&mut self.0.state.lock().backlog);
    }
}

impl Drop for Submitters {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.dismissed = true;
        self.0.dispatcher.wake();
        for waker in mem::take(&mut state.idle) {
            // It only has to find that it is dismissed, so the limit does not apply.
            EXTRA.fetch_add(u32::from(state.busy > 0), Relaxed);
            state.busy += 1;
            waker.wake();
        }
    }
}

/// Acts for a submitter that is going to sleep, and so can neither lock nor allocate.
struct Dispatcher(Arc<Shared>);

impl Job for Dispatcher {
    fn run(&mut self, _context: &Context<'_>) -> Next {
        let state = self.0.state.lock();
        if state.dismissed {
            return Next::Exit;
        }
        if !state.backlog.is_empty() {
            rouse(&self.0, state);
        }
        Next::Wait
    }
}

struct Submitter {
    shared: Arc<Shared>,
    waker: Waker,
}

impl Job for Submitter {
    fn run(&mut self, _context: &Context<'_>) -> Next {
        let (shared, began) = (&*self.shared, jiffies());
        Plug::run(|plug| loop {
            let mut state = shared.state.lock();
            let (command, more) = (state.backlog.pop(), !state.backlog.is_empty());
            drop(state);
            plug.wake_on_flush(more.then_some(&shared.dispatcher));
            if let Some(command) = command {
                command.submit();
            }
            // A backstore that keeps the CPU for long gets help too, as the plug is finished.
            if !more || plug.was_flushed() || jiffies() != began {
                break;
            }
        });
        let mut state = shared.state.lock();
        if !state.backlog.is_empty() {
            return Next::Again;
        }
        state.disengage();
        match !state.dismissed && state.idle.push_within_capacity(self.waker.clone()).is_ok() {
            true => Next::Wait,
            false => Next::Exit,
        }
    }
}
