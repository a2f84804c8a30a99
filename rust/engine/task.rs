// SPDX-License-Identifier: GPL-2.0

//! What a channel keeps about one request, from its arrival to its response.

use crate::{
    collections::{NoMemory, Vector},
    task_set::Member,
    write_table::Key,
};
use srp::{
    data::{Descriptor, Direction, Table},
    request::{Attribute, Function},
};

/// The things of a host that a [`Task`] holds.
pub trait Resources: Sized {
    /// A message from the initiator, in its receive buffer.
    type Message;
    /// A buffer for data.
    type Buffer;
    /// The initiator's side of a transfer.
    type Remotes;
    /// A channel's name for a backstore.
    type Backstore: Copy + PartialEq;
    /// A reset's hold on the fences that it has put on other channels.
    type Reset;
    /// A growable array.
    type Vec<T>: Vector<T>;

    /// The bytes of a message.
    fn bytes(message: &Self::Message) -> &[u8];
    /// The memory that one descriptor names.
    fn remote(descriptor: Descriptor) -> Self::Remotes;
    /// The memory that a table names.
    fn remotes(table: Table<'_>) -> Result<Self::Remotes, NoMemory>;
}

/// What a task-management function needs to know of a command that is somewhere on its way.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ticket {
    /// Its place in the order of arrival.
    pub(crate) arrival: u64,
    pub(crate) tag: u64,
    pub(crate) lun: u64,
}

/// An end that the channel gave a request by itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// Its information unit makes no sense.
    Invalid,
    /// There is no memory for it now, or it must not run yet.
    Busy,
    /// It gets no response.
    Aborted,
}

/// Where a command's data is on our side.
pub enum Data<R: Resources> {
    /// Nowhere.
    None,
    /// In a buffer of its own.
    Pooled(R::Buffer),
    /// In the message, from the offset agreed at login.
    Immediate(R::Message),
}

/// A function that is being carried out.
pub(crate) struct Management<R: Resources> {
    pub(crate) function: Function,
    /// Whether it is an abort that found its command, at whatever stage.
    pub(crate) found: bool,
    pub(crate) reset: Option<R::Reset>,
}

/// A command's standing among the writes.
pub(crate) enum Claim<B> {
    /// It is no write.
    None,
    /// It writes to a logical unit that did not exist, or was read-only.
    Unmapped,
    Entered {
        backstore: B,
        key: Key,
        /// Whether that may be another backstore than its logical unit's.
        copies: bool,
    },
}

/// What the backend is to do for a [`Task`].
pub enum Work<'a, R: Resources> {
    /// A SCSI command.
    Scsi {
        /// Its place in the task set. The channel has seen to [`Attribute::Ordered`].
        attribute: Attribute,
        /// The CDB, padded to at least 16 bytes.
        cdb: &'a [u8],
        /// Which way its data goes, if it has any.
        direction: Option<Direction>,
        /// The size of that data.
        len: u32,
        /// Where it is, or goes.
        data: &'a mut Data<R>,
    },
    /// A task-management function.
    Manage(Function),
}

/// A request. Each is used for many in turn.
pub struct Task<R: Resources> {
    /// Its place among the channel's tickets.
    pub(crate) index: usize,
    pub(crate) ticket: Ticket,
    pub(crate) verdict: Option<Verdict>,
    pub(crate) management: Option<Management<R>>,
    pub(crate) attribute: Attribute,
    cdb: [u8; 16],
    /// The whole CDB, if it is longer.
    long_cdb: R::Vec<u8>,
    pub(crate) direction: Option<Direction>,
    pub(crate) len: u32,
    /// The initiator's buffer, until the transfer is posted.
    pub(crate) remotes: Option<R::Remotes>,
    /// The table that describes that buffer, until it has been fetched.
    pub(crate) table: Option<Descriptor>,
    pub(crate) data: Data<R>,
    pub(crate) member: Option<Member>,
    pub(crate) claim: Claim<R::Backstore>,
    /// While it waits for earlier writes: when it stops, in milliseconds.
    pub(crate) deadline: u64,
}

impl<R: Resources> Task<R> {
    pub(crate) fn new(index: usize) -> Self {
        Self {
            index,
            ticket: Ticket::default(),
            verdict: None,
            management: None,
            attribute: Attribute::Simple,
            cdb: [0; 16],
            long_cdb: Default::default(),
            direction: None,
            len: 0,
            remotes: None,
            table: None,
            data: Data::None,
            member: None,
            claim: Claim::None,
            deadline: 0,
        }
    }

    /// The name by which it can be aborted.
    pub fn tag(&self) -> u64 {
        self.ticket.tag
    }

    /// The logical unit.
    pub fn lun(&self) -> u64 {
        self.ticket.lun
    }

    pub(crate) fn is_urgent(&self) -> bool {
        self.attribute == Attribute::HeadOfQueue
    }

    /// Whether it must not queue behind the backstore's I/O: it is for the head of the queue, or
    /// is one of the queries with which an initiator finds its disks and tests its paths.
    #[inline]
    pub fn skips_backlog(&self) -> bool {
        // TEST UNIT READY, REQUEST SENSE, INQUIRY, MODE SENSE(6), READ CAPACITY(10), MODE SENSE(10),
        // PERSISTENT RESERVE IN, SERVICE ACTION IN(16), REPORT LUNS and MAINTENANCE IN.
        self.is_urgent()
            || matches!(
                self.cdb(),
                [
                    0x00 | 0x03 | 0x12 | 0x1a | 0x25 | 0x5a | 0x5e | 0x9e | 0xa0 | 0xa3,
                    ..
                ]
            )
    }

    /// What to do.
    #[inline]
    pub fn work(&mut self) -> Work<'_, R> {
        match &self.management {
            Some(management) => Work::Manage(management.function),
            None => Work::Scsi {
                attribute: self.attribute,
                cdb: match &*self.long_cdb {
                    [] => &self.cdb,
                    long => long,
                },
                direction: self.direction,
                len: self.len,
                data: &mut self.data,
            },
        }
    }

    /// For a write, the backstore that its logical unit had when it arrived.
    ///
    /// If that has changed, the write has no place in the order and must get BUSY.
    #[inline]
    pub fn bound_to(&self) -> Option<Option<R::Backstore>> {
        match self.claim {
            Claim::None | Claim::Entered { copies: true, .. } => None,
            Claim::Unmapped => Some(None),
            Claim::Entered { backstore, .. } => Some(Some(backstore)),
        }
    }

    /// The CDB of a SCSI command.
    #[inline]
    pub fn cdb(&self) -> &[u8] {
        match &*self.long_cdb {
            [] => &self.cdb,
            long => long,
        }
    }

    #[inline]
    pub(crate) fn set_cdb(&mut self, cdb: &[u8]) -> Result<(), NoMemory> {
        if !self.long_cdb.is_empty() {
            self.long_cdb.clear();
        }
        match cdb.try_into() {
            Ok(short) => self.cdb = short,
            Err(_) => cdb.iter().try_for_each(|&b| self.long_cdb.try_push(b))?,
        }
        Ok(())
    }
}
