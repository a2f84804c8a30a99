// SPDX-License-Identifier: GPL-2.0

//! Running the sessions of a server or a client, and ending them with their owner.

use super::{handler::Handler, session::Session};
use kernel::{
    new_condvar, new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Acquire, AtomicFlag, Release},
        Arc, CondVar, Mutex,
    },
};
use support::work::{Context, Job, Launcher, Next, Queue, Waker};

struct Running {
    wakers: RBTree<u64, Waker>,
    next_key: u64,
    last_outcome: Result,
}

#[pin_data]
struct Shared {
    #[pin]
    running: Mutex<Running>,
    #[pin]
    ended: CondVar,
    stopping: AtomicFlag,
}

/// Counts a session as running until it is dropped.
struct Registration {
    shared: Arc<Shared>,
    key: u64,
    outcome: Result,
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut running = self.shared.running.lock();
        running.wakers.remove(&self.key);
        running.last_outcome = self.outcome;
        self.shared.ended.notify_all();
    }
}

struct SessionJob<H> {
    session: Session<H>,
    registration: Registration,
}

impl<H: Handler> Job for SessionJob<H> {
    fn run(&mut self, context: &Context<'_>) -> Next {
        let served = match self.registration.shared.stopping.load(Acquire) {
            true => Err(ESHUTDOWN),
            false => self.session.serve(context),
        };
        if let Ok(next @ (Next::Wait | Next::Again)) = served {
            return next;
        }
        self.registration.outcome = served.map(drop);
        self.session.report_end(self.registration.outcome);
        Next::Exit
    }
}

/// Dropping it closes the sessions, and waits for their handlers but not for their peers.
pub(super) struct Sessions {
    shared: Arc<Shared>,
    queue: Queue,
}

impl Sessions {
    pub(super) fn new(name: &CStr) -> Result<Self> {
        let running = Running {
            wakers: RBTree::new(),
            next_key: 0,
            last_outcome: Ok(()),
        };
        let shared = pin_init!(Shared {
            running <- new_mutex!(running),
            ended <- new_condvar!(),
            stopping: AtomicFlag::new(false),
        });
        Ok(Self {
            shared: Arc::pin_init(shared, GFP_KERNEL)?,
            queue: Queue::unbound(name, u8::MAX)?,
        })
    }

    pub(super) fn prepare(&self) -> Result<Launcher> {
        self.queue.prepare()
    }

    /// Runs `session`, whose connection has the waker of `launcher`.
    pub(super) fn start<H: Handler>(&self, launcher: Launcher, session: Session<H>) -> Result {
        let mut running = self.shared.running.lock();
        let key = running.next_key;
        running.next_key += 1;
        (running.wakers).try_create_and_insert(key, launcher.waker().clone(), GFP_KERNEL)?;
        drop(running);
        let registration = Registration {
            shared: self.shared.clone(),
            key,
            outcome: Err(ENOMEM),
        };
        let job = SessionJob {
            session,
            registration,
        };
        launcher.launch(KBox::new(job, GFP_KERNEL)?);
        Ok(())
    }

    /// Sleeps until no session runs, and returns how the last one ended, or `EINTR` at a signal.
    pub(super) fn wait(&self) -> Result {
        let mut running = self.shared.running.lock();
        while !running.wakers.is_empty() {
            if self.shared.ended.wait_interruptible(&mut running) {
                return Err(EINTR);
            }
        }
        running.last_outcome
    }
}

impl Drop for Sessions {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Release);
        let running = self.shared.running.lock();
        running.wakers.values().for_each(Waker::wake);
    }
}
