// SPDX-License-Identifier: GPL-2.0

//! What a channel keeps about one request, from its arrival to its response.

use super::manage::Siblings;
use kernel::prelude::*;
use rdma::{Buffer, RecvBuf, Remote, Remotes};
use srp::{
    data::{Descriptor, Direction, Table},
    request::{Attribute, Function},
};

/// What a task-management function needs to know of a command that is somewhere on its way.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    /// Its place in the order of arrival.
    pub(super) arrival: u64,
    pub(super) tag: u64,
    pub(super) lun: u64,
}

/// An end that the channel gave a request by itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    /// Its information unit makes no sense.
    Invalid,
    /// There is no memory for it now, or it must not run yet.
    Busy,
    /// It gets no response.
    Aborted,
}

/// Where a command's data is on our side.
#[derive(Default)]
pub(super) enum Data {
    #[default]
    None,
    Pooled(Buffer),
    Immediate(RecvBuf),
}

/// A function that is being carried out.
pub(super) struct Management {
    pub(super) function: Function,
    /// Whether it ended a command that LIO had not seen.
    pub(super) found_early: bool,
    pub(super) siblings: Option<Siblings>,
}

pub(crate) struct Task {
    /// Its place among the channel's tickets.
    pub(super) index: usize,
    pub(super) ticket: Ticket,
    pub(super) verdict: Option<Verdict>,
    pub(super) management: Option<Management>,
    pub(super) attribute: Attribute,
    pub(super) cdb: [u8; 16],
    /// The whole CDB, if it is longer.
    pub(super) long_cdb: KVec<u8>,
    pub(super) direction: Option<Direction>,
    pub(super) len: u32,
    /// The initiator's buffer, until the transfer is posted.
    pub(super) remotes: Option<Remotes>,
    /// The table that describes that buffer, until it has been fetched.
    pub(super) table: Option<Descriptor>,
    pub(super) data: Data,
}

impl Task {
    pub(super) fn new(index: usize) -> Self {
        Self {
            index,
            ticket: Ticket {
                arrival: 0,
                tag: 0,
                lun: 0,
            },
            verdict: None,
            management: None,
            attribute: Attribute::Simple,
            cdb: [0; 16],
            long_cdb: KVec::new(),
            direction: None,
            len: 0,
            remotes: None,
            table: None,
            data: Data::None,
        }
    }

    #[inline]
    pub(super) fn set_cdb(&mut self, cdb: &[u8]) -> Result {
        self.long_cdb.clear();
        match cdb.try_into() {
            Ok(short) => self.cdb = short,
            Err(_) => self.long_cdb.extend_from_slice(cdb, GFP_KERNEL)?,
        }
        Ok(())
    }

    #[inline]
    pub(super) fn opcode(&self) -> u8 {
        *self.long_cdb.first().unwrap_or(&self.cdb[0])
    }

    pub(super) fn set_table(&mut self, table: Table<'_>) -> Result {
        let mut remotes = KVVec::with_capacity(table.count(), GFP_KERNEL)?;
        for descriptor in table.descriptors() {
            remotes.push(remote(descriptor), GFP_KERNEL)?;
        }
        self.remotes = Some(Remotes::Many(remotes));
        Ok(())
    }
}

#[inline]
pub(super) fn remote(Descriptor { address, key, len }: Descriptor) -> Remote {
    Remote { address, key, len }
}

impl lio::Payload for Task {
    #[inline(always)]
    fn task(&mut self) -> Result<lio::Task<'_>> {
        let Ticket { tag, lun, .. } = self.ticket;
        if let Some(management) = &self.management {
            let operation = lio::Operation::Manage(match management.function {
                Function::AbortTask(tag) => lio::Function::AbortTask(tag),
                Function::AbortTaskSet => lio::Function::AbortTaskSet,
                Function::ClearTaskSet => lio::Function::ClearTaskSet,
                Function::LunReset => lio::Function::LunReset,
                Function::ClearAca => lio::Function::ClearAca,
                Function::Unknown => lio::Function::Unknown,
            });
            return Ok(lio::Task {
                tag,
                lun,
                operation,
            });
        }
        let lent = match &mut self.data {
            Data::None => None,
            Data::Pooled(buffer) => Some(buffer.lend(self.len).ok_or(EINVAL)?),
            Data::Immediate(message) => Some(message.payload(self.len).ok_or(EINVAL)?),
        };
        let direction = match self.direction {
            Some(Direction::In) => lio::Direction::In,
            _ => lio::Direction::Out,
        };
        let operation = lio::Operation::Scsi {
            attribute: match self.attribute {
                // The channel runs an ordered command by itself.
                Attribute::Simple | Attribute::Ordered => lio::Attribute::Simple,
                Attribute::HeadOfQueue => lio::Attribute::HeadOfQueue,
                Attribute::Aca => lio::Attribute::Aca,
            },
            cdb: if self.long_cdb.is_empty() {
                &self.cdb
            } else {
                &self.long_cdb
            },
            data: lent.map(|lent| (direction, lent)),
        };
        Ok(lio::Task {
            tag,
            lun,
            operation,
        })
    }
}
