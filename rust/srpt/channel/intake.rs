// SPDX-License-Identifier: GPL-2.0

//! A command's way from its arrival to LIO.

use super::{
    task::{remote, Data, Task, Ticket, Verdict},
    Channel, Command, End,
};
use kernel::prelude::*;
use rdma::{Buffer, RecvBuf, Remotes};
use srp::{
    data::{Direction, Invalid, Place, Table},
    request::{self, Action, Attribute, Request},
};
use support::{fifo::Item, log_limited};

/// Fills in `task`. Returns whether its data is in the message itself.
#[inline]
fn describe(task: &mut Task, command: &request::Command<'_>) -> Result<bool> {
    task.attribute = command.attribute;
    task.set_cdb(command.cdb)?;
    let Some(data) = command.data else {
        return Ok(false);
    };
    (task.direction, task.len) = (Some(data.direction), data.len);
    match data.place {
        Place::Direct(descriptor) => task.remotes = Some(Remotes::One(remote(descriptor))),
        Place::Table(table) => task.set_table(table)?,
        Place::RemoteTable(descriptor) => task.table = Some(descriptor),
        Place::Immediate => return Ok(true),
    }
    Ok(false)
}

impl Channel {
    /// Takes in a message from the initiator.
    #[inline]
    pub(super) fn receive(&mut self, message: RecvBuf) -> Result<(), End> {
        // The buffer is posted again even if the channel ends, since its queue may be shared.
        match self.parse(&message) {
            Ok((mut command, true)) => {
                command.data = Data::Immediate(message);
                self.dispatch(command);
            }
            parsed => {
                self.connection.post_recv(message)?;
                self.dispatch(parsed?.0);
            }
        }
        Ok(())
    }

    /// Returns the message's command, and whether that needs the message for its data.
    #[inline]
    fn parse(&mut self, message: &RecvBuf) -> Result<(Item<Command>, bool), End> {
        let request = Request::parse(message.bytes(), self.immediate_offset);
        let Request::Task(request) = request.map_err(End::Malformed)? else {
            return Err(End::Wanted);
        };
        self.credits.spend().map_err(|_| End::Overrun)?;
        let mut command = match self.spare.pop() {
            Some(command) => command,
            None => self.allocate()?,
        };
        self.arrivals = self.arrivals.wrapping_add(1);
        command.ticket = Ticket {
            arrival: self.arrivals,
            tag: request.tag,
            lun: request.lun,
        };
        (command.verdict, command.direction, command.table) = (None, None, None);
        let mut immediate = false;
        match request.action {
            Action::Command(parsed) => match describe(&mut command, &parsed) {
                Ok(in_message) => immediate = in_message,
                Err(_) => command.verdict = Some(Verdict::Busy),
            },
            Action::Invalid(invalid) => self.refuse(&mut command, invalid),
            Action::Manage(function) => command.management = Some(function.into()),
        }
        Ok((command, immediate))
    }

    /// Commands are made as they are first needed. The credits bound their number.
    #[cold]
    fn allocate(&mut self) -> Result<Item<Command>> {
        let command = Command::new(Task::new(self.tickets.len()))?;
        self.tickets.push(None, GFP_KERNEL)?;
        Ok(command)
    }

    #[cold]
    fn refuse(&self, task: &mut Task, why: Invalid) {
        log_limited!(
            pr_warn,
            "{}: a command is refused because {why}",
            *self.status
        );
        task.verdict = Some(Verdict::Invalid);
    }

    #[inline]
    fn dispatch(&mut self, command: Item<Command>) {
        if command.management.is_some() {
            return self.manage(command);
        }
        self.status.counts.commands.add(1);
        if let Some(ticket) = self.tickets.get_mut(command.index) {
            *ticket = Some(command.ticket);
        }
        if command.verdict.is_some() {
            return self.enqueue_reply(command);
        }
        self.queued += 1;
        match command.attribute {
            Attribute::HeadOfQueue => self.waiting.push_front(command),
            _ => self.waiting.push(command),
        }
    }

    #[inline]
    fn run_in_lio(&mut self, command: Item<Command>) {
        self.running += 1;
        self.session.submit(command);
    }

    /// Starts waiting commands, in order, for as long as there is room.
    #[inline]
    pub(super) fn admit(&mut self) -> Result {
        while let Some(next) = self.waiting.front() {
            let len = match (next.table, &next.remotes) {
                (Some(table), _) => table.len,
                (None, Some(_)) => next.len,
                (None, None) => 0,
            };
            let fetches =
                len > 0 && (next.table.is_some() || next.direction == Some(Direction::Out));
            let (ordered, must_be_alone) = match next.attribute {
                Attribute::Ordered => (true, true),
                Attribute::HeadOfQueue => (self.after_ordered, false),
                _ => (false, self.after_ordered),
            };
            if (must_be_alone && (self.running > 0 || !self.fetching.is_empty()))
                || self.fetching_table
                || (len > 0 && !self.pool.has_room(len))
                || (fetches && self.connection.reserve().is_none())
            {
                break;
            }
            let Some(mut command) = self.waiting.pop() else {
                break;
            };
            self.queued -= 1;
            self.after_ordered = ordered;
            if len == 0 {
                self.run_in_lio(command);
                continue;
            }
            match self.pool.take(len) {
                Ok(buffer) if fetches => {
                    self.fetch(command, buffer, len)?;
                }
                Ok(buffer) => {
                    command.data = Data::Pooled(buffer);
                    self.run_in_lio(command);
                }
                Err(_) => {
                    command.verdict = Some(Verdict::Busy);
                    self.enqueue_reply(command);
                }
            }
        }
        Ok(())
    }

    /// Reads the command's table, or else its data. A slot must be free.
    #[inline]
    fn fetch(&mut self, mut command: Item<Command>, buffer: Buffer, len: u32) -> Result {
        let from = match command.table {
            Some(table) => Remotes::One(remote(table)),
            None => command.remotes.take().ok_or(EINVAL)?,
        };
        match self
            .connection
            .reserve()
            .ok_or(EIO)?
            .read(buffer, len, from, 0)
        {
            Ok(()) => {
                self.fetching_table = command.table.is_some();
                self.fetching.push(command);
            }
            // The initiator serves no READs, which the login has reported.
            Err((_, buffer)) => {
                self.pool.put(buffer);
                command.verdict = Some(Verdict::Invalid);
                self.enqueue_reply(command);
            }
        }
        Ok(())
    }

    /// Goes on with the command whose READ has finished.
    #[inline]
    pub(super) fn fetched(&mut self, buffer: Buffer) -> Result {
        let mut command = self.fetching.pop().ok_or(EINVAL)?;
        self.fetching_table &= command.table.is_none();
        if command.verdict.is_none() && command.table.is_none() {
            command.data = Data::Pooled(buffer);
            self.run_in_lio(command);
            return Ok(());
        }
        if command.verdict.is_none() && self.take_table(&mut command, &buffer).is_err() {
            command.verdict = Some(Verdict::Busy);
        }
        self.pool.put(buffer);
        if command.verdict.is_some() {
            self.enqueue_reply(command);
        } else {
            self.queued += 1;
            self.waiting.push_front(command);
        }
        Ok(())
    }

    fn take_table(&self, task: &mut Task, buffer: &Buffer) -> Result {
        let len = task.table.take().map_or(0, |table| table.len);
        let mut bytes = KVVec::from_elem(0, len as usize, GFP_KERNEL)?;
        buffer.read_at(0, &mut bytes)?;
        match Table::parse(&bytes, task.len) {
            Ok(table) => task.set_table(table)?,
            Err(invalid) => self.refuse(task, invalid),
        }
        Ok(())
    }
}
