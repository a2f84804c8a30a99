// SPDX-License-Identifier: GPL-2.0

//! Owned workqueues, and jobs that run whenever they are woken.
//!
//! A [`Job`] never runs on two CPUs at once, so it uses its state without a lock. Prepare it with
//! [`Queue::prepare`], hand its [`Waker`] to whatever produces events, then [`Launcher::launch`] it.

use crate::{
    clock::{self, Instant},
    wait_group::{Member, WaitGroup},
};
use core::{cell::UnsafeCell, ptr::NonNull};
use kernel::{
    container_of, new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Release},
        Arc, LockClassKey, Mutex,
    },
    time::msecs_to_jiffies,
    types::Opaque,
};

/// The tick counter, a clock that is coarse and costs next to nothing.
#[inline]
pub fn jiffies() -> usize {
    // SAFETY: The shim only reads a global.
    unsafe { sys::jiffies() }
}

/// [`clock::now_ns`] in milliseconds.
pub fn now_ms() -> u64 {
    clock::now_ns() / 1_000_000
}

/// Lets launchers join their queue's jobs until the queue is dropped.
type Gate = Arc<Mutex<Option<Member>>>;

/// Where the jobs of a [`Queue`] run.
#[derive(Clone, Copy)]
pub enum Placement {
    /// On the CPU that wakes them, and so near the device whose interrupt does. One thread runs
    /// that CPU's jobs in turn, until one sleeps.
    PerCpu,
    /// Where the scheduler likes, among the CPUs in the queue's `cpumask`.
    Unbound,
}

/// A workqueue. Dropping it waits until its jobs have exited and its functions have returned.
pub struct Queue {
    gate: Gate,
    // Dropped before `raw`: a job may queue itself until it exits.
    _jobs: WaitGroup,
    raw: RawQueue,
    /// For the jobs. With one class for all queues, lockdep would see deadlocks between them.
    class: Pin<KBox<LockClassKey>>,
}

impl Drop for Queue {
    fn drop(&mut self) {
        *self.gate.lock() = None;
    }
}

struct RawQueue(NonNull<sys::workqueue_struct>);

// SAFETY: The workqueue functions may be called from any thread.
unsafe impl Send for RawQueue {}
// SAFETY: `queue_work` does its own locking.
unsafe impl Sync for RawQueue {}

impl Drop for RawQueue {
    fn drop(&mut self) {
        // SAFETY: The queue is ours, and no job or borrower is left to add work.
        unsafe { sys::destroy_workqueue(self.0.as_ptr()) };
    }
}

impl Queue {
    /// How many jobs of a [`Self::for_io`] queue can be in a run at once, even if all are on one
    /// NUMA node, which gets only its share.
    pub fn max_active() -> u32 {
        // SAFETY: The shim only reads a global.
        sys::WQ_MAX_ACTIVE / unsafe { sys::num_cpu_nodes() }.max(1)
    }

    /// A queue for I/O, which runs even when memory is short.
    ///
    /// It is unbound, so the scheduler can move a job off the CPU that takes its interrupts. It has
    /// normal priority, since a job that runs ahead of its producers gets smaller batches.
    pub fn for_io(name: &CStr) -> Result<Self> {
        Self::new(
            name,
            sys::WQ_UNBOUND | sys::WQ_MEM_RECLAIM,
            sys::WQ_MAX_ACTIVE as u16,
        )
    }

    /// Like [`Self::for_io`], but with this `placement`, and shown in
    /// `/sys/bus/workqueue/devices/NAME`. No other queue may have that name.
    pub fn visible(name: &CStr, placement: Placement) -> Result<Self> {
        let placement = match placement {
            Placement::PerCpu => sys::WQ_PERCPU,
            Placement::Unbound => sys::WQ_UNBOUND,
        };
        let flags = placement | sys::WQ_MEM_RECLAIM | sys::WQ_SYSFS;
        Self::new(name, flags, sys::WQ_MAX_ACTIVE as u16)
    }

    /// A queue for work that sleeps, running at most `concurrency` items at once.
    pub fn unbound(name: &CStr, concurrency: u8) -> Result<Self> {
        Self::new(name, sys::WQ_UNBOUND, concurrency.into())
    }

    fn new(name: &CStr, flags: u32, concurrency: u16) -> Result<Self> {
        let class = KBox::pin_init(LockClassKey::new_dynamic(), GFP_KERNEL)?;
        let jobs = WaitGroup::new()?;
        let gate = Arc::pin_init(new_mutex!(Some(jobs.join())), GFP_KERNEL)?;
        // SAFETY: The name is a C string, which the call copies.
        let raw = unsafe { sys::alloc_workqueue(name.as_char_ptr(), flags, concurrency.into()) };
        let raw = RawQueue(NonNull::new(raw).ok_or(ENOMEM)?);
        Ok(Self {
            gate,
            _jobs: jobs,
            raw,
            class,
        })
    }

    /// Runs `func` once. If there is no memory for that, `func` is dropped in this thread.
    pub fn spawn(&self, func: impl FnOnce() + Send + 'static) -> Result {
        // SAFETY: The workqueue outlives this borrow of `self`.
        let queue = unsafe { kernel::workqueue::Queue::from_raw(self.raw.0.as_ptr().cast()) };
        Ok(queue.try_spawn(GFP_KERNEL, func)?)
    }

    /// Allocates what a job needs, so that launching it needs no memory.
    pub fn prepare(&self) -> Result<Launcher> {
        let item = Arc::pin_init(
            pin_init!(WorkItem {
                // SAFETY: `ffi_init` gives a pinned slot for the work item. That runs only while
                // the queue exists, and with it the class.
                work <- Opaque::ffi_init(|slot| unsafe {
                    sys::init_work(slot, Some(WorkItem::run), self.class.as_ptr().cast())
                }),
                // SAFETY: `ffi_init` gives a pinned slot for the timer.
                timer <- Opaque::ffi_init(|slot| unsafe {
                    sys::timer_setup(slot, Some(WorkItem::expire))
                }),
                queue: self.raw.0,
                // INVARIANT: Not `IDLE`, so no wake-up queues the work before the launch.
                state: Atomic::new(WOKEN),
                running: UnsafeCell::new(None),
            }),
            GFP_KERNEL,
        )?;
        Ok(Launcher {
            waker: Waker(item),
            gate: self.gate.clone(),
            launched: false,
        })
    }
}

/// What a [`Job`] wants after a run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Next {
    /// To run when woken.
    Wait,
    /// To run again once other work has had a turn.
    Again,
    /// To be dropped, in the workqueue's thread.
    Exit,
}

/// State that is worked on in a workqueue until it chooses to exit.
pub trait Job: Send + 'static {
    /// Does what there is to do. May sleep. A wake-up during the run causes another run.
    fn run(&mut self, context: &Context<'_>) -> Next;
}

const IDLE: i32 = 0;
const RUNNING: i32 = 1;
const WOKEN: i32 = 2;

struct Running {
    job: KBox<dyn Job>,
    _item: Waker,
    _member: Member,
}

/// # Invariants
///
/// - The work item is queued only by the launch, by itself, and by whoever moves `state` from
///   `IDLE`. The state is never `IDLE` before the launch or after the exit.
/// - From the launch to the exit, `running` belongs to the work function. It keeps the item and
///   `queue` alive.
#[pin_data]
struct WorkItem {
    #[pin]
    work: Opaque<sys::work_struct>,
    #[pin]
    timer: Opaque<sys::timer_list>,
    queue: NonNull<sys::workqueue_struct>,
    state: Atomic<i32>,
    running: UnsafeCell<Option<Running>>,
}

// SAFETY: The job is `Send`, and the C objects may be used from any thread.
unsafe impl Send for WorkItem {}
// SAFETY: By the invariants, only one thread at a time reaches `running`.
unsafe impl Sync for WorkItem {}

impl WorkItem {
    #[inline]
    fn wake(&self) {
        if self.state.xchg(WOKEN, Full) == IDLE {
            // SAFETY: The job was idle, so it has been launched and has not exited.
            unsafe { self.enqueue() };
        }
    }

    fn wake_in(&self, ms: u32) {
        self.wake_at(jiffies().wrapping_add(msecs_to_jiffies(ms)));
    }

    fn wake_by(&self, deadline: Instant) {
        let ms = clock::nanos(deadline - Instant::now()).div_ceil(1_000_000);
        self.wake_in(ms.try_into().unwrap_or(u32::MAX));
    }

    #[inline]
    fn wake_at(&self, expires: usize) {
        // SAFETY: The timer is initialised. The job's exit shuts it down for good, or else the drop
        // of its launcher, and both hold the item until then.
        unsafe { sys::timer_reduce(self.timer.get(), expires) };
    }

    /// # Safety
    ///
    /// `running` must be set, and the state must not be `IDLE`.
    unsafe fn enqueue(&self) {
        // SAFETY: `running` keeps the queue and the work item alive.
        unsafe { sys::queue_work(self.queue.as_ptr(), self.work.get()) };
    }

    /// # Safety
    ///
    /// Only as the function of an item's timer.
    unsafe extern "C" fn expire(timer: *mut sys::timer_list) {
        // SAFETY: The timer is an item's, and is shut down before that item can be freed.
        unsafe { &*container_of!(Opaque::cast_from(timer), Self, timer) }.wake();
    }

    /// # Safety
    ///
    /// Only as the function of an item's work item.
    unsafe extern "C" fn run(work: *mut sys::work_struct) {
        // SAFETY: The work item is an item's, which `running` keeps alive.
        let item = unsafe { &*container_of!(Opaque::cast_from(work), Self, work) };
        // SAFETY: A work item never runs beside itself, so `running` is ours.
        let running = unsafe { &mut *item.running.get() };
        let context = Context(item);
        context.clear_wakeups();
        let Some(next) = running.as_mut().map(|running| running.job.run(&context)) else {
            return;
        };
        if next == Next::Exit {
            // SAFETY: The timer is initialised, and this thread may sleep.
            unsafe { sys::timer_shutdown_sync(item.timer.get()) };
            // This may free the item, which a work function is allowed to do.
            drop(running.take());
        } else if next == Next::Again || item.state.cmpxchg(RUNNING, IDLE, Release).is_err() {
            // SAFETY: The job has not exited, and the state did not become `IDLE`.
            unsafe { item.enqueue() };
        }
    }
}

/// What a [`Job`] can ask of its own run.
pub struct Context<'a>(&'a WorkItem);

impl Context<'_> {
    /// Forgets the wake-ups so far. Look at every source of events afterwards.
    #[inline]
    pub fn clear_wakeups(&self) {
        self.0.state.xchg(RUNNING, Full);
    }

    /// Asks for a run in `ms` milliseconds, unless an earlier one has been asked for.
    pub fn wake_in(&self, ms: u32) {
        self.0.wake_in(ms);
    }

    /// Like [`Self::wake_in`], for a point in time. The run can come up to a tick early.
    pub fn wake_by(&self, deadline: Instant) {
        self.0.wake_by(deadline);
    }

    /// Like [`Self::wake_in`], for a time in [`jiffies`].
    #[inline]
    pub fn wake_at(&self, jiffies: usize) {
        self.0.wake_at(jiffies);
    }
}

/// Makes a job run. Works in any context, and does nothing once the job has exited.
#[derive(Clone)]
pub struct Waker(Arc<WorkItem>);

impl Waker {
    /// Makes sure that a run sees what the caller has done.
    #[inline]
    pub fn wake(&self) {
        self.0.wake();
    }

    /// Like [`Context::wake_in`]. The job has one timer, so ask again after an earlier run.
    pub fn wake_in(&self, ms: u32) {
        self.0.wake_in(ms);
    }

    /// Like [`Context::wake_by`].
    pub fn wake_by(&self, deadline: Instant) {
        self.0.wake_by(deadline);
    }
}

/// What a job needs in order to start. It may outlive its [`Queue`].
pub struct Launcher {
    waker: Waker,
    gate: Gate,
    launched: bool,
}

impl Drop for Launcher {
    fn drop(&mut self) {
        if !self.launched {
            // SAFETY: `timer_setup()` initialised `timer` when the `WorkItem` was made.
            unsafe { sys::timer_shutdown_sync(self.waker.0.timer.get()) };
        }
    }
}

impl Launcher {
    /// The job's waker.
    pub fn waker(&self) -> &Waker {
        &self.waker
    }

    /// Starts the job with a first run, or drops it if the queue has been dropped.
    pub fn launch(mut self, job: KBox<dyn Job>) {
        let Some(member) = self.gate.lock().clone() else {
            return;
        };
        self.launched = true;
        let item = &self.waker.0;
        let running = Running {
            job,
            _item: self.waker.clone(),
            _member: member,
        };
        // SAFETY: The work item has never been queued, and an item has one launcher.
        unsafe { *item.running.get() = Some(running) };
        // SAFETY: `running` is set, and the state has been `WOKEN` from the start.
        unsafe { item.enqueue() };
    }
}
