// SPDX-License-Identifier: GPL-2.0

//! Lets a run's thread sleep until one of its connections has news.

use kernel::{
    new_condvar, new_mutex,
    prelude::*,
    sync::{
        atomic::{Acquire, AtomicFlag, Release},
        Arc, CondVar, Mutex,
    },
    time::msecs_to_jiffies,
};
use support::work::{Context, Job, Next, Queue, Waker};

#[pin_data]
struct Shared {
    #[pin]
    woken: Mutex<bool>,
    #[pin]
    sleeper: CondVar,
    closed: AtomicFlag,
}

/// Passes wake-ups from any context on to the thread.
struct Relay(Arc<Shared>);

impl Job for Relay {
    fn run(&mut self, _context: &Context<'_>) -> Next {
        *self.0.woken.lock() = true;
        self.0.sleeper.notify_all();
        match self.0.closed.load(Acquire) {
            true => Next::Exit,
            false => Next::Wait,
        }
    }
}

pub(crate) struct Notifier {
    shared: Arc<Shared>,
    cancelled: AtomicFlag,
    waker: Waker,
    _queue: Queue,
}

impl Notifier {
    pub(crate) fn new() -> Result<Self> {
        let shared = pin_init!(Shared {
            woken <- new_mutex!(false),
            sleeper <- new_condvar!(),
            closed: AtomicFlag::new(false),
        });
        let shared = Arc::pin_init(shared, GFP_KERNEL)?;
        let relay = KBox::new(Relay(shared.clone()), GFP_KERNEL)?;
        let queue = Queue::for_io(c"rdma_load")?;
        let launcher = queue.prepare()?;
        let waker = launcher.waker().clone();
        launcher.launch(relay);
        Ok(Self {
            shared,
            cancelled: AtomicFlag::new(false),
            waker,
            _queue: queue,
        })
    }

    pub(crate) fn waker(&self) -> &Waker {
        &self.waker
    }

    pub(crate) fn cancel(&self) {
        self.cancelled.store(true, Release);
        self.waker.wake();
    }

    /// Fails with `EINTR` if the run has been cancelled or its thread has a signal.
    pub(crate) fn check(&self) -> Result {
        kernel::task::might_sleep();
        match self.cancelled.load(Acquire) || current!().signal_pending() {
            true => Err(EINTR),
            false => Ok(()),
        }
    }

    /// Sleeps for at most `ms`, unless it was woken since the last call. Fails like `check`.
    pub(crate) fn wait(&self, ms: u32) -> Result {
        let mut woken = self.shared.woken.lock();
        if !*woken {
            let _ =
                (self.shared.sleeper).wait_interruptible_timeout(&mut woken, msecs_to_jiffies(ms));
        }
        *woken = false;
        drop(woken);
        self.check()
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        self.shared.closed.store(true, Release);
        self.waker.wake();
    }
}
