// SPDX-License-Identifier: GPL-2.0

//! Following the CM messages that wait for an answer, to pace their resends and to count them.
//!
//! A message is entered when it is posted and leaves when its buffer is freed. The tap on the free
//! takes the table's lock, so a buffer that is in the table can be used under that lock.

mod disconnects;
mod mad;
mod tracker;

use crate::{
    cell::RcuCell,
    probe::{arguments, Tap},
    record, settings,
};
use kernel::{
    new_spinlock,
    prelude::*,
    sync::{
        atomic::{Acquire, AtomicFlag, Release},
        rcu, Arc,
    },
    time::{delay::fsleep, Delta},
};
use logic::backoff::{Pacing, REVIEW_MS};
use mad::{Header, Mad, Request};
use support::{
    spin::IrqLock,
    work::{now_ms, Context, Job, Next, Queue, Waker},
};
use tracker::{Pass, Tracker};

#[pin_data]
struct Shared {
    #[pin]
    tracker: IrqLock<Tracker>,
    reviewer: Waker,
    stopping: AtomicFlag,
}

static SHARED: RcuCell<Arc<Shared>> = RcuCell::new();

fn with_shared(work: impl FnOnce(&Shared)) {
    if let Some(shared) = SHARED.get(&rcu::read_lock()) {
        work(shared);
    }
}

/// # Safety
///
/// Only at the entry of `ib_post_send_mad`.
unsafe extern "C" fn posting(raw: *const c_ulong) -> bool {
    // SAFETY: This is an entry handler.
    let buffer = unsafe { arguments(raw) }[0] as *mut sys::ib_mad_send_buf;
    // SAFETY: The first argument is a buffer that its owner has filled in.
    if let Some(remote_id) = unsafe { mad::rejects_for_no_listener(buffer) } {
        record::note_no_listener(remote_id);
    }
    // SAFETY: As above. The table drops the result when the buffer is freed.
    let Some((mad, id)) = (unsafe { Mad::posting(buffer) }) else {
        return false;
    };
    // SAFETY: The id is sending a message of a connection.
    let Some((side, peer)) = (unsafe { id.path() }) else {
        return false;
    };
    let is_auto = |policy: logic::policy::Policy| policy.pacing() == Pacing::Auto;
    let is_paced =
        mad.key().request != Request::Reply && settings::of(id, side, |_| ()).is_some_and(is_auto);
    if is_paced || record::is_on() {
        with_shared(|shared| {
            let now_ms = now_ms();
            if (shared.tracker).with(|tracker| tracker.enter(mad, id.key(), peer, is_paced, now_ms))
            {
                shared.reviewer.wake_in(REVIEW_MS);
            }
        });
    }
    false
}

/// # Safety
///
/// Only at the entry of `cm_recv_handler`.
unsafe extern "C" fn received(raw: *const c_ulong) -> bool {
    // SAFETY: The third argument describes a whole MAD that has arrived.
    let header = unsafe {
        let completion = arguments(raw)[2] as *const sys::ib_mad_recv_wc;
        Header::read((*completion).recv_buf.__bindgen_anon_1.mad.cast())
    };
    for key in header.answers() {
        with_shared(|shared| {
            shared
                .tracker
                .with(|tracker| tracker.answer(&key, now_ms()))
        });
    }
    false
}

/// # Safety
///
/// Only at the entry of `ib_free_send_mad`.
unsafe extern "C" fn freeing(raw: *const c_ulong) -> bool {
    // SAFETY: This is an entry handler.
    let buffer = unsafe { arguments(raw) }[0] as *const sys::ib_mad_send_buf;
    // SAFETY: The buffer is not freed yet, and always has a header.
    if let Some(key) = unsafe { Header::read((*buffer).mad) }.key() {
        with_shared(|shared| shared.tracker.with(|tracker| tracker.remove(&key, buffer)));
    }
    false
}

/// Reviews every message, for as long as there are any.
struct Reviewer(Arc<Shared>);

impl Job for Reviewer {
    fn run(&mut self, context: &Context<'_>) -> Next {
        if self.0.stopping.load(Acquire) {
            return Next::Exit;
        }
        let mut pass = Pass::default();
        while self
            .0
            .tracker
            .with(|tracker| tracker.review(&mut pass, now_ms()))
        {}
        if !self.0.tracker.with(|tracker| tracker.is_empty()) {
            context.wake_in(REVIEW_MS);
        }
        Next::Wait
    }
}

/// The taps. Dropping them hands every message back to the kernel's timers.
pub(crate) struct Taps {
    shared: Arc<Shared>,
    posts: Option<Tap>,
    disconnects: Option<Tap>,
    answers: Option<Tap>,
    frees: Option<Tap>,
    _queue: Queue,
}

impl Taps {
    pub(crate) fn arm() -> Result<Self> {
        let queue = Queue::for_io(c"rdma_cmx_pacing")?;
        let launcher = queue.prepare()?;
        let (tracker, reviewer) = (Tracker::new()?, launcher.waker().clone());
        let shared = pin_init!(Shared {
            tracker <- IrqLock::new(new_spinlock!(tracker)),
            reviewer,
            stopping: AtomicFlag::new(false),
        });
        let shared = Arc::pin_init(shared, GFP_KERNEL)?;
        let published = KBox::new(shared.clone(), GFP_KERNEL)?;
        launcher.launch(KBox::new(Reviewer(shared.clone()), GFP_KERNEL)?);
        SHARED.replace(Some(published));
        disconnects::forget();

        let mut this = Self {
            shared,
            posts: None,
            disconnects: None,
            answers: None,
            frees: None,
            _queue: queue,
        };
        // SAFETY: Each handler asks only for the arguments of its function, does not sleep and
        // calls none of the four. No message is entered before its free would be seen.
        unsafe {
            this.frees = Some(Tap::arm(c"ib_free_send_mad", freeing)?);
            this.answers = Some(Tap::arm(c"cm_recv_handler", received)?);
            this.disconnects = Some(Tap::arm(c"ib_send_cm_dreq", disconnects::sending)?);
            this.posts = Some(Tap::arm(c"ib_post_send_mad", posting)?);
        }
        Ok(this)
    }
}

impl Drop for Taps {
    fn drop(&mut self) {
        self.posts = None;
        self.shared.stopping.store(true, Release);
        self.shared.reviewer.wake();
        // A message that is just being transmitted cannot be retimed, but only a device that has
        // hung keeps it that way for long.
        for patience in (0..100).rev() {
            let mut pass = Pass::default();
            while (self.shared.tracker).with(|tracker| tracker.let_go(&mut pass, patience == 0)) {}
            if self.shared.tracker.with(|tracker| tracker.is_empty()) {
                break;
            }
            fsleep(Delta::from_millis(10));
        }
        (self.disconnects, self.answers, self.frees) = (None, None, None);
        SHARED.replace(None);
    }
}
