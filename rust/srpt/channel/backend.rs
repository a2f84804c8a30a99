// SPDX-License-Identifier: GPL-2.0

//! The engine's backend: a LIO session, and the submitters of the backstores that it uses.

use crate::{
    backstore::{Handle, WriteTable},
    command::{Command, Commands, Kernel, Payload},
    latency::Kind,
    submitters::Backlog,
};
use engine::{Designator, NoMemory, Outcome};
use kernel::prelude::*;
use lio::{BackstoreId, Managed, Session, Stay};
use srp::response::Code;
use support::clock::Instant;

/// A channel's way into one backstore.
struct Path {
    /// The commands since the last flush.
    staged: Backlog,
    staged_head: Backlog,
    backstore: Handle,
}

pub(crate) struct Backend {
    // Dropped first: the session waits for the commands in here.
    paths: KVVec<Path>,
    /// How many paths were left when they were last checked.
    checked: usize,
    /// When the first command since the last flush was staged. One reading serves the batch.
    batch_began: Option<Instant>,
    session: Session<Payload>,
}

impl Backend {
    pub(super) fn new(session: Session<Payload>) -> Self {
        Self {
            paths: KVVec::new(),
            checked: 0,
            batch_began: None,
            session,
        }
    }

    pub(super) fn has_registration(&self) -> bool {
        self.session.has_registration()
    }

    /// Keeps paths from piling up as backstores come and go. This renumbers them.
    #[inline]
    pub(super) fn forget_unmapped(&mut self) {
        if self.paths.len() > 2 * self.checked {
            let session = &self.session;
            self.paths.retain(|path| session.maps(path.backstore.id));
            self.checked = self.paths.len();
        }
    }

    #[inline]
    fn path_to(&mut self, id: BackstoreId) -> Result<usize, NoMemory> {
        match self.paths.iter().position(|path| path.backstore.id == id) {
            Some(index) => Ok(index),
            None => self.add_path(id).or(Err(NoMemory)),
        }
    }

    #[inline]
    fn time(&self, command: &Command, now: Instant) {
        let Some(stay) = command.0.stay() else {
            return;
        };
        if let Some(path) = self.paths.get(stay.backstore) {
            let histogram = path.backstore.latencies.of(Kind::of(command.cdb()));
            histogram.add(now - stay.since);
        }
    }

    #[cold]
    fn add_path(&mut self, id: BackstoreId) -> Result<usize> {
        let path = Path {
            staged: Backlog::default(),
            staged_head: Backlog::default(),
            backstore: Handle::new(id)?,
        };
        self.paths.push(path, GFP_KERNEL)?;
        Ok(self.paths.len() - 1)
    }
}

impl engine::Backend<Kernel> for Backend {
    #[inline]
    fn is_revoked(&self) -> bool {
        self.session.must_close()
    }

    #[inline(always)]
    fn backstore(&mut self, lun: u64) -> Result<Option<usize>, NoMemory> {
        let id = self.session.writable_backstore(lun);
        id.map(|id| self.path_to(id)).transpose()
    }

    fn destination(&mut self, lun: u64, name: &Designator) -> Result<Option<usize>, NoMemory> {
        let id = self.session.backstore_named(lun, name);
        id.map(|id| self.path_to(id)).transpose()
    }

    #[inline(always)]
    fn with_writes<T>(&self, index: usize, visit: impl FnOnce(&mut WriteTable) -> T) -> Option<T> {
        Some(visit(&mut self.paths.get(index)?.backstore.writes.lock()))
    }

    #[inline(always)]
    fn submit(&mut self, command: Command) {
        let (bound_to, skips_backlog) = (command.bound_to(), command.skips_backlog());
        let Some(mut command) = self.session.prepare(command.0) else {
            return;
        };
        let index = self.path_to(command.backstore()).ok();
        let index = index.filter(|_| bound_to.is_none_or(|bound_to| bound_to == index));
        if let Some(backstore) = index {
            let since = *self.batch_began.get_or_insert_with(Instant::now);
            command.note(Stay { backstore, since });
        }
        match index.and_then(|index| self.paths.get_mut(index)) {
            None => command.refuse(),
            Some(path) if skips_backlog => path.staged_head.push(command),
            Some(path) => path.staged.push(command),
        }
    }

    #[inline]
    fn flush(&mut self) {
        self.batch_began = None;
        for path in &mut self.paths {
            if !path.staged_head.is_empty() {
                path.backstore.head.submit(&mut path.staged_head);
            }
            if !path.staged.is_empty() {
                path.backstore.simple.submit(&mut path.staged);
            }
        }
    }

    fn recall(&mut self, pick: impl Fn(u64, u64) -> bool) {
        let recall = |backlog: &mut Backlog| self.session.recall(backlog, &pick);
        for path in &mut self.paths {
            recall(&mut path.staged);
            recall(&mut path.staged_head);
            path.backstore.simple.with_backlog(recall);
            path.backstore.head.with_backlog(recall);
        }
    }

    #[inline]
    fn finished(&mut self) -> Commands {
        let (mut finished, mut timed) = (self.session.finished(), Commands::new());
        let mut now = None;
        while let Some(command) = finished.pop().map(Command) {
            self.time(&command, *now.get_or_insert_with(Instant::now));
            timed.push(command.0);
        }
        timed
    }

    #[inline]
    fn outcome(command: &Command) -> Outcome<'_> {
        match command.0.outcome() {
            lio::Outcome::Done(done) => Outcome::Done(done),
            lio::Outcome::Managed(Managed::Complete) => Outcome::Managed(Code::Complete),
            lio::Outcome::Managed(Managed::Rejected) => Outcome::Managed(Code::NotSupported),
            lio::Outcome::Managed(Managed::Failed) => Outcome::Managed(Code::Failed),
            lio::Outcome::Aborted => Outcome::Aborted,
            lio::Outcome::Refused(error) if error == ENOMEM => Outcome::Busy,
            lio::Outcome::Refused(_) => Outcome::Invalid,
        }
    }
}
