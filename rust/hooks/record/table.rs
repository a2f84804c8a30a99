// SPDX-License-Identifier: GPL-2.0

//! The ids and the QPs that the record follows, and the counts of its entries.

use super::{
    entry::{Rejection, Subject},
    program::{HandlerCache, Program},
    recovery::{Recoveries, RecoveringProgram, RecoveryKey},
};
use crate::{cell::RcuCell, id::Id, stats};
use kernel::{
    alloc::flags::__GFP_NOWARN,
    new_spinlock,
    prelude::*,
    rbtree::{Entry, RBTree, RBTreeNode, RBTreeNodeReservation},
    sync::{
        atomic::{Atomic, Relaxed},
        rcu,
    },
};
use logic::record::{
    Attempt, Diagnosis, Event, PortErrors, RecoveryTrigger, Report, Side, Tally, Wire,
};
use support::{clock::now_ns, spin::IrqLock, work::Waker};

/// The most attempts and open connections that are followed at once.
const MAX_CONNECTIONS: usize = 1 << 17;

/// How long an end waits for its QP to be checked. An owner gives that up at once, as a rule.
pub(super) const HOLD_MS: u32 = 1000;

/// How many connections a sweep looks at each time that it takes the lock.
const SWEEP_BATCH: usize = 32;

/// A QP, by the address of its `ib_device` and its number. The address is never followed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QpKey {
    pub(super) qpn: u32,
    pub(super) device: usize,
}

impl QpKey {
    /// # Safety
    ///
    /// `qp` must be alive.
    pub(super) unsafe fn of(qp: *const sys::ib_qp) -> Self {
        // SAFETY: `qp` is alive, and its `qp_num` and `device` are constant.
        let (qpn, device) = unsafe { ((*qp).qp_num, (*qp).device.addr()) };
        Self { qpn, device }
    }
}

pub(super) struct Connection {
    pub(super) attempt: Attempt,
    pub(super) subject: Subject,
    /// Its key in [`ConnectionTable::qps`], for as long as the QP can tell something.
    qp: Option<QpKey>,
    /// The recovery that has closed it, if its `attempt` awaits a trigger.
    recovery: RecoveryKey,
    /// It is older than the record, so the destruction of its id may have been missed.
    pub(super) is_adopted: bool,
}

/// A device whose QPs are checked. It is in the table for as long as its verbs are wrapped.
pub(super) struct WrappedDevice {
    /// Its own verbs.
    pub(super) driver: sys::cmx_qp_verbs,
    pub(super) errors: PortErrors,
}

#[derive(Default)]
struct Tallies {
    /// By device index, and then by [`Side`].
    by_device: RBTree<u32, [Tally; 2]>,
    without_device: [Tally; 2],
}

impl Tallies {
    fn of(&mut self, device: Option<u32>, side: Side) -> &mut Tally {
        let own = device.and_then(|index| self.by_device.get_mut(&index));
        &mut own.unwrap_or(&mut self.without_device)[side as usize]
    }

    fn emit(&mut self, subject: &Subject, report: &Report, rejection: &Rejection<'_>) {
        subject.trace(report, rejection);
        self.of(subject.device_index(), report.side).add(report);
    }
}

#[derive(Default)]
pub(super) struct ConnectionTable {
    /// By the address of the id. One that has outlived its id has an odd key.
    connections: RBTree<usize, Connection>,
    count: usize,
    orphans_made: usize,
    /// The key of each QP's connection.
    qps: RBTree<QpKey, usize>,
    /// How many ends wait for the check of their QP, or for the trigger of their recovery.
    held: usize,
    /// Set while the record is on.
    sweeper: Option<Waker>,
    is_sweep_due: bool,
    handlers: HandlerCache,
    tallies: Tallies,
    /// By the address of the `ib_device`.
    pub(super) wrapped: RBTree<usize, WrappedDevice>,
    /// The `remote_id` of the latest REQs that were rejected for want of a listener.
    no_listener_rejects: [Option<u32>; 31],
    recoveries: Recoveries,
    /// The latest call of `ib_wc_status_msg`: its task, its time and its status.
    pub(super) logged_status: Option<(usize, u64, u32)>,
    pub(super) now_us: u64,
}

static TABLE: RcuCell<Pin<KBox<IrqLock<ConnectionTable>>>> = RcuCell::new();

/// Set only while every hook is armed, so that no id is followed whose end would be missed.
static IS_ON: Atomic<bool> = Atomic::new(false);

/// Whether the record is being kept.
pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

/// Runs `work`, whether the record is on or not.
pub(super) fn with_table<R>(work: impl FnOnce(&mut ConnectionTable) -> R) -> Option<R> {
    Some(TABLE.get(&rcu::read_lock())?.with(work))
}

/// Runs `work` if the record is on.
pub(super) fn note<R: Default>(work: impl FnOnce(&mut ConnectionTable) -> R) -> R {
    let noted = with_table(|table| {
        is_on().then(|| {
            table.now_us = now_ns() / 1000;
            work(table)
        })
    });
    noted.flatten().unwrap_or_default()
}

/// Makes the table.
pub(super) fn open() -> Result {
    let table = new_spinlock!(ConnectionTable::default());
    let table = KBox::pin_init(IrqLock::new(table), GFP_KERNEL)?;
    TABLE.replace(Some(KBox::new(table, GFP_KERNEL)?));
    Ok(())
}

/// Frees the table. Sleeps.
pub(super) fn close() {
    TABLE.replace(None);
}

/// Starts to follow ids. `sweeper` is woken to call [`release_held`], and after [`stop`].
pub(super) fn start(sweeper: Waker) {
    with_table(|table| {
        (table.sweeper, table.is_sweep_due) = (Some(sweeper), false);
        IS_ON.store(true, Relaxed);
    });
}

/// Makes the entries that are held, and forgets every id.
pub(super) fn stop() {
    release_held(0);
    let forgotten = with_table(|table| {
        IS_ON.store(false, Relaxed);
        (table.count, table.held) = (0, 0);
        let (connections, qps) = (&mut table.connections, &mut table.qps);
        let trees = (core::mem::take(connections), core::mem::take(qps));
        (
            table.sweeper.take(),
            trees,
            core::mem::take(&mut table.recoveries),
        )
    });
    if let Some((Some(sweeper), ..)) = forgotten {
        sweeper.wake();
    }
}

/// Makes the entry of each end that has been held for `ms`, or whose trigger is known by now.
///
/// With 0 it makes them all. Returns whether another sweep is needed.
pub(super) fn release_held(ms: u32) -> bool {
    let mut next = Some(0);
    while let Some(first) = next {
        next = note(|table| table.release_batch(first, ms));
    }
    let mut next = Some(RecoveryKey::default());
    while let Some(first) = next {
        next = note(|table| table.recoveries.forget_batch(first, table.now_us));
    }
    note(|table| {
        table.is_sweep_due = table.held > 0 || !table.recoveries.is_empty();
        table.is_sweep_due
    })
}

/// Starts to count for the device with this index. Sleeps.
pub fn add_device(index: u32) -> Result {
    let node = RBTreeNode::new(index, Default::default(), GFP_KERNEL)?;
    with_table(|table| table.tallies.by_device.insert(node));
    Ok(())
}

/// Forgets the counts of the device with this index.
pub fn remove_device(index: u32) {
    with_table(|table| table.tallies.by_device.remove_node(&index));
}

/// The counts of the device with this index, or of the entries that had no device.
pub fn tally(device: Option<u32>, side: Side) -> Tally {
    with_table(|table| *table.tallies.of(device, side)).unwrap_or_default()
}

fn reserve<K, V>() -> Option<RBTreeNodeReservation<K, V>> {
    RBTreeNodeReservation::new(GFP_ATOMIC | __GFP_NOWARN).ok()
}

impl ConnectionTable {
    /// The slot that says whether the REQ with this `remote_id` has just found no listener.
    pub(super) fn no_listener_reject(&mut self, remote_id: u32) -> &mut Option<u32> {
        &mut self.no_listener_rejects[remote_id as usize % self.no_listener_rejects.len()]
    }

    pub(super) fn get(&mut self, key: usize) -> Option<&mut Connection> {
        self.connections.get_mut(&key)
    }

    /// Starts to follow `id`, unless that is being done or there is no room.
    pub(super) fn follow(&mut self, id: Id<'_>, attempt: Attempt) -> Option<&mut Connection> {
        let Entry::Vacant(place) = self.connections.entry(id.key()) else {
            return None;
        };
        let Some(node) = (self.count < MAX_CONNECTIONS).then(reserve).flatten() else {
            // One that only resolves its address gets another chance when it connects.
            if attempt.can_shake_hands(attempt.side()) || !attempt.is_before_handshake() {
                stats::RECORD_MISSED.increment();
            }
            return None;
        };
        self.count += 1;
        let connection = Connection {
            attempt,
            subject: Subject::default(),
            qp: None,
            recovery: RecoveryKey::default(),
            is_adopted: false,
        };
        Some(place.insert(connection, node))
    }

    /// Ends an adopted connection whose id had the address that the new id `key` has.
    pub(super) fn end_stale(&mut self, key: usize) {
        if self.get(key).is_some_and(|one| one.is_adopted) {
            self.step(key, Event::Destroyed);
        }
    }

    /// The program of `id`. It `is_calling` if the hook runs in a call that it made.
    pub(super) fn program_of(&mut self, id: Id<'_>, is_calling: bool) -> Program {
        self.handlers.program(id.handler(), is_calling, self.now_us)
    }

    /// Gives the connection of `id` its [program](Self::program_of), unless that is known.
    pub(super) fn name_program(&mut self, id: Id<'_>, is_calling: bool) {
        let connection = self.connections.get_mut(&id.key());
        if let Some(one) = connection.filter(|one| !one.subject.program.is_known) {
            one.subject.program = self.handlers.program(id.handler(), is_calling, self.now_us);
        }
    }

    /// Ties the QP with this number, on the device of `id`, to its connection.
    pub(super) fn attach_qp(&mut self, id: Id<'_>, qpn: u32) {
        let (Some(connection), Some(device)) = (self.connections.get_mut(&id.key()), id.device())
        else {
            return;
        };
        connection.subject.qpn = qpn;
        let Some(node) = id.is_reliable_connected().then(reserve).flatten() else {
            return;
        };
        let device = device.key();
        let (qp, is_wrapped) = (QpKey { qpn, device }, self.wrapped.get(&device).is_some());
        match self.qps.entry(qp) {
            Entry::Vacant(place) => _ = place.insert(id.key(), node),
            // The QPN of a process is only its claim, and `destroy_qp` would have freed the place.
            Entry::Occupied(_) if is_wrapped && connection.subject.program.pid != 0 => return,
            Entry::Occupied(mut place) => *place.get_mut() = id.key(),
        }
        connection.qp = Some(qp);
        connection.attempt.awaits_qp_check = is_wrapped;
    }

    /// The key of the connection that has `qp`.
    pub(super) fn owner_of(&self, qp: QpKey) -> Option<usize> {
        self.qps.get(&qp).copied()
    }

    /// Takes note of an error of the QP of connection `key`, if `diagnose` finds it to be one.
    pub(super) fn qp_error(&mut self, key: usize, diagnose: impl Fn(Wire) -> Option<Diagnosis>) {
        let Some(connection) = self.connections.get(&key) else {
            return;
        };
        let (Some(qp), Some(why)) = (connection.qp, diagnose(connection.attempt.wire)) else {
            return;
        };
        if let Some(device) = self.wrapped.get_mut(&qp.device) {
            device.errors.claim(why.cause);
        }
        self.step(key, Event::Broken(why));
    }

    /// Takes note of `ADDR_CHANGE`, for which only nvme-rdma starts a recovery.
    pub(super) fn bond_failed_over(&mut self, key: usize) {
        let program = (self.get(key)).and_then(|one| RecoveringProgram::of(&one.subject.program));
        if program == Some(RecoveringProgram::NvmeHost) {
            self.step(key, Event::BondFailover);
        }
    }

    /// Takes note that this task calls `rdma_disconnect` on the id with this key.
    pub(super) fn disconnect(&mut self, key: usize) {
        let Some(connection) = self.connections.get_mut(&key) else {
            return;
        };
        let program = RecoveringProgram::of(&connection.subject.program);
        let Some(recovery) = program.and_then(RecoveringProgram::current_recovery) else {
            return self.step(key, Event::Disconnect);
        };
        let now_us = self.now_us;
        if !connection.attempt.awaits_trigger() {
            connection.recovery = recovery;
        }
        self.recoveries.close(recovery, &connection.attempt, now_us);
        let trigger = self.recoveries.trigger(recovery, now_us, now_us);
        self.step(key, Event::Recovers(trigger));
        self.schedule_sweep();
    }

    /// Makes the entry of a failure that has no [`Attempt`].
    pub(super) fn emit_failure(&mut self, subject: &Subject, side: Side, why: Diagnosis) {
        let report = Report::without_attempt(side, why);
        self.tallies.emit(subject, &report, &Rejection::default());
    }

    /// Takes note of an event of the connection with this key.
    pub(super) fn step(&mut self, key: usize, event: Event) {
        self.step_with(key, event, &Rejection::default());
    }

    /// Like [`Self::step`], for an event that may be a refusal.
    pub(super) fn step_with(&mut self, key: usize, event: Event, rejection: &Rejection<'_>) {
        let Some(mut entry) = self.connections.find_mut(&key) else {
            return;
        };
        let Connection {
            attempt,
            subject,
            qp,
            ..
        } = entry.get_mut();
        let was_held = attempt.held_since_us().is_some();
        let mut emit = |report: &Report| self.tallies.emit(subject, report, rejection);
        attempt.step(event, self.now_us, &mut emit);
        let (is_held, is_over) = (attempt.held_since_us().is_some(), attempt.is_over());

        // A recovery that such an end sets off is known by this id, so it stays until that goes.
        let interrupted_us = (attempt.interrupted_us())
            .filter(|_| RecoveringProgram::of(&subject.program).is_some());
        if let Some(at_us) = interrupted_us {
            self.recoveries.note_interruption(at_us);
        }
        if is_over
            || matches!(
                event,
                Event::QpChecked | Event::QpUnchecked | Event::Broken(_)
            )
        {
            let owner = qp.take().and_then(|qp| self.qps.find_mut(&qp));
            if let Some(owner) = owner.filter(|owner| *owner.get() == key) {
                owner.remove_node();
            }
        }
        self.held = self.held + usize::from(is_held) - usize::from(was_held);
        if is_over && interrupted_us.is_none() {
            entry.remove_node();
            self.count -= 1;
        } else if is_held {
            self.schedule_sweep();
            if event == Event::Destroyed {
                self.orphan(key);
            }
        }
    }

    fn schedule_sweep(&mut self) {
        if let Some(sweeper) = self.sweeper.as_ref().filter(|_| !self.is_sweep_due) {
            sweeper.wake_in(HOLD_MS);
            self.is_sweep_due = true;
        }
    }

    /// Frees `key` for the next id that is allocated there.
    #[cold]
    fn orphan(&mut self, key: usize) {
        let Some(node) = reserve() else {
            self.step(key, Event::TriggerFound(RecoveryTrigger::Timeout));
            return self.step(key, Event::QpUnchecked);
        };
        let Some(connection) = self.connections.remove(&key) else {
            return;
        };
        self.orphans_made = self.orphans_made.wrapping_add(1);
        let new_key = self.orphans_made << 1 | 1;
        let owner = connection.qp.and_then(|qp| self.qps.get_mut(&qp));
        if let Some(owner) = owner.filter(|owner| **owner == key) {
            *owner = new_key;
        }
        self.connections.insert(node.into_node(new_key, connection));
    }

    /// One step of [`release_held`], from the key `first`. Returns where to go on.
    fn release_batch(&mut self, first: usize, ms: u32) -> Option<usize> {
        let latest_us = self.now_us.saturating_sub(u64::from(ms) * 1000);
        let mut cursor = self.connections.cursor_lower_bound_mut(&first);
        for _ in 0..SWEEP_BATCH {
            let here = cursor.filter(|_| self.held > 0)?;
            let (&key, connection) = here.current();
            let event = connection.attempt.held_since_us().and_then(|held_us| {
                if !connection.attempt.awaits_trigger() {
                    return (held_us <= latest_us).then_some(Event::QpUnchecked);
                }
                let trigger = (self.recoveries).trigger(connection.recovery, held_us, self.now_us);
                let last_resort = (ms == 0).then_some(RecoveryTrigger::Timeout);
                trigger.or(last_resort).map(Event::TriggerFound)
            });
            if let Some(event) = event {
                self.step(key, event);
                return Some(key);
            }
            cursor = here.move_next();
        }
        cursor.map(|here| *here.current().0)
    }
}
