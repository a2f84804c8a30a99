// SPDX-License-Identifier: GPL-2.0

//! The ids that the record follows, and the counts of its entries.

use super::{entry::Subject, program::Handlers};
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
use logic::record::{Attempt, Cause, Event, Refusal, Report, Side, Tally};
use support::{clock::now_ns, spin::IrqLock};

/// The most attempts and open connections that are followed at once.
const MAX_FOLLOWED: usize = 1 << 17;

pub(super) struct Followed {
    pub(super) attempt: Attempt,
    pub(super) subject: Subject,
}

/// One for each [`Side`].
type Tallies = [Tally; 2];

pub(super) struct Books {
    followed: RBTree<usize, Followed>,
    count: usize,
    handlers: Handlers,
    by_device: RBTree<u32, Tallies>,
    without_device: Tallies,
    /// The sender's ids of the latest requests that found no listener.
    unheard: [Option<u32>; 61],
    pub(super) now_us: u64,
}

static BOOKS: RcuCell<Pin<KBox<IrqLock<Books>>>> = RcuCell::new();

/// Set only while every hook is armed, so that no id is followed whose end would be missed.
static IS_ON: Atomic<bool> = Atomic::new(false);

/// Whether the record is being kept.
pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

fn with_books<R>(work: impl FnOnce(&mut Books) -> R) -> Option<R> {
    Some(BOOKS.get(&rcu::read_lock())?.with(work))
}

/// Runs `work` if the record is on.
pub(super) fn note<R: Default>(work: impl FnOnce(&mut Books) -> R) -> R {
    let noted = with_books(|books| {
        books.now_us = now_ns() / 1000;
        is_on().then(|| work(books))
    });
    noted.flatten().unwrap_or_default()
}

/// Starts or stops following ids.
pub(super) fn switch(on: bool) {
    let forgotten = with_books(|books| {
        IS_ON.store(on, Relaxed);
        books.count = 0;
        core::mem::take(&mut books.followed)
    });
    drop(forgotten);
}

/// Notes how often the id with this key has sent the message that it is waiting on.
pub(crate) fn note_tries(key: usize, is_disconnect: bool, tries: u32) {
    if is_on() {
        with_books(|books| {
            books
                .get(key)
                .map(|one| one.attempt.sent(is_disconnect, tries))
        });
    }
}

/// Notes that the IB CM is rejecting the request with the sender's `remote_id` for want of a listener.
pub(crate) fn note_no_listener(remote_id: u32) {
    note(|books| *books.unheard(remote_id) = Some(remote_id));
}

/// Starts to count for the device with this index. Sleeps.
pub fn add_device(index: u32) -> Result {
    let node = RBTreeNode::new(index, Tallies::default(), GFP_KERNEL)?;
    with_books(|books| books.by_device.insert(node));
    Ok(())
}

/// Forgets the counts of the device with this index.
pub fn remove_device(index: u32) {
    with_books(|books| books.by_device.remove_node(&index));
}

/// The counts of the device with this index, or of the entries that had no device.
pub fn tally(device: Option<u32>, side: Side) -> Tally {
    with_books(|books| *books.tally(device, side)).unwrap_or_default()
}

impl Books {
    fn tally(&mut self, device: Option<u32>, side: Side) -> &mut Tally {
        let own = device.and_then(|index| self.by_device.get_mut(&index));
        &mut own.unwrap_or(&mut self.without_device)[side as usize]
    }

    fn unheard(&mut self, remote_id: u32) -> &mut Option<u32> {
        &mut self.unheard[remote_id as usize % self.unheard.len()]
    }

    /// Whether that request has just been rejected for want of a listener.
    pub(super) fn had_no_listener(&mut self, remote_id: u32) -> bool {
        self.unheard(remote_id)
            .take_if(|noted| *noted == remote_id)
            .is_some()
    }

    pub(super) fn get(&mut self, key: usize) -> Option<&mut Followed> {
        self.followed.get_mut(&key)
    }

    /// Starts to follow `id`, unless that is being done or there is no room.
    pub(super) fn follow(&mut self, id: Id<'_>, attempt: Attempt) -> Option<&mut Followed> {
        let Entry::Vacant(place) = self.followed.entry(id.key()) else {
            return None;
        };
        let node = (self.count < MAX_FOLLOWED)
            .then(|| RBTreeNodeReservation::new(GFP_ATOMIC | __GFP_NOWARN).ok());
        let Some(node) = node.flatten() else {
            // One that only resolves its address gets another chance when it connects.
            if attempt.can_shake_hands(attempt.side()) {
                stats::RECORD_MISSED.increment();
            }
            return None;
        };
        self.count += 1;
        let subject = Subject::default();
        Some(place.insert(Followed { attempt, subject }, node))
    }

    /// Names the program of `id`. It `is_calling` if the hook runs in a call that it made.
    pub(super) fn name_program(&mut self, id: Id<'_>, is_calling: bool) {
        if let Some(Followed { subject, .. }) = self.followed.get_mut(&id.key()) {
            if !subject.program.is_named() || (is_calling && subject.program.pid == 0) {
                subject.program = self.handlers.program(id.handler(), is_calling, self.now_us);
            }
        }
    }

    /// Takes note of an event of the id with this key. A refusal comes with its `private_data`.
    pub(super) fn step(&mut self, key: usize, event: Event, private_data: &[u8]) {
        let Some(mut entry) = self.followed.find_mut(&key) else {
            return;
        };
        let Followed { attempt, subject } = entry.get_mut();
        let reports = attempt.step(event, self.now_us);
        let device = subject.device_index();
        for report in reports.iter().flatten() {
            let refusal = (report.cause == Some(Cause::Refused))
                .then(|| Refusal::decode(private_data, subject.program.name(), subject.port));
            subject.trace(report, refusal.flatten());
        }
        if attempt.is_over() {
            entry.remove_node();
            self.count -= 1;
        }
        for report in reports.iter().flatten() {
            self.count(device, report);
        }
    }

    pub(super) fn count(&mut self, device: Option<u32>, report: &Report) {
        self.tally(device, report.side).add(report);
    }
}

/// Keeps the counts, whether the record is on or not.
pub(crate) struct Ledger(());

impl Ledger {
    pub(crate) fn open() -> Result<Self> {
        let books = Books {
            followed: RBTree::new(),
            count: 0,
            handlers: Handlers::default(),
            by_device: RBTree::new(),
            without_device: Tallies::default(),
            unheard: [None; 61],
            now_us: 0,
        };
        let books = KBox::pin_init(IrqLock::new(new_spinlock!(books)), GFP_KERNEL)?;
        BOOKS.replace(Some(KBox::new(books, GFP_KERNEL)?));
        Ok(Self(()))
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        BOOKS.replace(None);
    }
}
