// SPDX-License-Identifier: GPL-2.0

//! Starting commands as they get their turn, a buffer and a send slot, and fetching their data.

use crate::{
    channel::Channel,
    footprint::Footprint,
    host::{Buffers, Host, Notice, Target, Wire},
    task::{Data, Task, Verdict},
};
use core::mem;
use srp::{
    data::{Direction, Table},
    request::Attribute,
};

/// What a command needs before it can start.
#[derive(Clone, Copy)]
struct Need {
    /// The bytes that go in a buffer from the pool, or 0.
    len: u32,
    /// The size of that buffer.
    size: u32,
    /// Whether a read is to fill it.
    fetches: bool,
}

impl<H: Host> Channel<H> {
    #[inline]
    fn need(&self, task: &Task<H>) -> Need {
        let (len, fetches) = match (task.table, &task.remotes) {
            (Some(table), _) => (table.len, true),
            (None, Some(_)) => (task.len, task.direction == Some(Direction::Out)),
            (None, None) => (0, false),
        };
        let size = if len > 0 { self.wire.size_for(len) } else { 0 };
        Need { len, size, fetches }
    }

    /// If not, it is the logical unit that has to get on.
    #[inline]
    fn set_admits(&self, task: &Task<H>, need: Need) -> bool {
        matches!(&task.member, Some(member) if self.sets.admits(member, task.attribute, need.size))
    }

    /// If not, it is the initiator that has to get on.
    #[inline]
    fn wire_admits(&mut self, need: Need) -> bool {
        !self.fetching_table
            && (need.len == 0 || self.wire.has_room(need.len))
            && (!need.fetches || self.wire.has_slot())
    }

    /// Starts a command that has just arrived, or puts it in line.
    #[inline]
    pub(crate) fn admit(&mut self, mut command: H::Command) {
        command.member = self.sets.join(command.lun()).ok();
        let need = self.need(&command);
        let starts =
            self.waiting.is_empty() && self.set_admits(&command, need) && self.wire_admits(need);
        if command.member.is_none() || self.claim(&mut command, starts && !need.fetches).is_err() {
            self.fail(command, Verdict::Busy);
        } else if starts {
            self.start(command, need);
        } else if command.is_urgent() || self.must_hurry(&command) {
            self.waiting.push_front(command);
        } else {
            self.waiting.push(command);
        }
    }

    /// Whether a command holds up all writes until its list is fetched, and may pass the others.
    #[cold]
    fn must_hurry(&mut self, task: &Task<H>) -> bool {
        let mut hurries = matches!(task.data, Data::None)
            && task.attribute == Attribute::Simple
            && matches!(
                Footprint::of(task.cdb()),
                Footprint::Unmap | Footprint::Copy
            );
        if hurries {
            (self.waiting).for_each(|other| hurries &= other.attribute == Attribute::Simple);
        }
        hurries
    }

    /// Starts waiting commands in order, but for those whose logical unit cannot take them.
    #[inline(never)]
    pub(crate) fn admit_waiting(&mut self) {
        let (mut all, mut full) = (mem::take(&mut self.waiting), false);
        while let Some(command) = all.pop() {
            let need = self.need(&command);
            if !self.set_admits(&command, need) {
                if let Some(member) = &command.member {
                    self.sets.pass(member, need.size);
                }
            } else if !full && self.wire_admits(need) {
                self.start(command, need);
                continue;
            } else if !mem::replace(&mut full, true) && !self.wire.has_room(need.len) {
                // The buffers that it lacks may only be waiting for a completion.
                self.wire.mark();
            }
            self.waiting.push(command);
        }
        self.sets.end_pass();
    }

    #[inline(always)]
    fn start(&mut self, mut command: H::Command, need: Need) {
        let task = &mut *command;
        if let Some(member) = &mut task.member {
            self.sets.start(member, task.attribute, need.size);
        }
        if need.len > 0 {
            match self.wire.take(need.len, task.lun()) {
                Ok(buffer) if need.fetches => return self.fetch(command, buffer, need.len),
                Ok(buffer) => task.data = Data::Pooled(buffer),
                Err(_) => return self.fail(command, Verdict::Busy),
            }
        }
        self.execute(command);
    }

    /// Reads the command's table, or else its data. A slot must be free.
    #[inline(never)]
    fn fetch(&mut self, mut command: H::Command, buffer: H::Buffer, len: u32) {
        let read = match command.table.map(H::remote).or(command.remotes.take()) {
            Some(from) => self.wire.read(buffer, len, from),
            None => Err(buffer),
        };
        match read {
            Ok(()) => {
                self.fetching_table = command.table.is_some();
                self.fetching.push(command);
            }
            // The initiator serves no reads, which the login has reported.
            Err(buffer) => {
                self.wire.put(buffer);
                self.fail(command, Verdict::Invalid);
            }
        }
    }

    /// Goes on with the command whose read has finished.
    #[inline(never)]
    pub(crate) fn fetched(&mut self, buffer: H::Buffer) {
        let Some(mut command) = self.fetching.pop() else {
            return self.wire.put(buffer);
        };
        let Some(table) = command.table.take() else {
            command.data = Data::Pooled(buffer);
            let verdict = command.verdict;
            return match verdict {
                Some(verdict) => self.fail(command, verdict),
                None if self.narrow_claim(&mut command).is_err() => {
                    self.fail(command, Verdict::Busy)
                }
                None => self.execute(command),
            };
        };
        self.fetching_table = false;
        let remotes = match command.verdict {
            Some(verdict) => Err(verdict),
            None => self.parse_table(&buffer, table.len, command.len),
        };
        self.wire.put(buffer);
        match remotes {
            Err(verdict) => self.fail(command, verdict),
            Ok(remotes) => {
                command.remotes = Some(remotes);
                if let Some(member) = &mut command.member {
                    self.sets.stop(member);
                }
                self.waiting.push_front(command);
            }
        }
    }

    fn parse_table(&self, table: &H::Buffer, len: u32, total: u32) -> Result<H::Remotes, Verdict> {
        match H::Wire::inspect(table, len, |b| Table::parse(b, total).map(H::remotes)) {
            Ok(Ok(Ok(remotes))) => Ok(remotes),
            Ok(Err(invalid)) => {
                self.target.log(Notice::Invalid(invalid));
                Err(Verdict::Invalid)
            }
            Ok(Ok(Err(_))) | Err(_) => Err(Verdict::Busy),
        }
    }
}
