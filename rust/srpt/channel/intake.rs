// SPDX-License-Identifier: GPL-2.0

//! A command's way from its arrival to LIO.

use super::{
    task::{remote, Data, Task, Ticket, Verdict},
    Channel, Command, CLOSE,
};
use kernel::prelude::*;
use rdma::{Buffer, RecvBuf, Remotes};
use srp::{
    data::{Direction, Invalid, Place, Table},
    request::{self, Action, Attribute, Request},
};
use support::{fifo::Item, log_limited};

/// What a command needs before it can start.
#[derive(Clone, Copy)]
struct Need {
    /// The size of a buffer from the pool, or 0.
    len: u32,
    /// Whether a READ is to fill that buffer.
    fetches: bool,
    attribute: Attribute,
}

impl Need {
    #[inline(always)]
    fn of(task: &Task) -> Self {
        let (len, fetches) = match (task.table, &task.remotes) {
            (Some(table), _) => (table.len, true),
            (None, Some(_)) => (task.len, task.direction == Some(Direction::Out)),
            (None, None) => (0, false),
        };
        Self {
            len,
            fetches,
            attribute: task.attribute,
        }
    }
}

/// Fills in `task`. Returns whether its data is in the message itself.
#[inline(always)]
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
    #[inline(always)]
    pub(super) fn receive(&mut self, message: RecvBuf) -> Result {
        // The buffer is posted again even if the channel ends, since its queue may be shared.
        let command = match self.parse(&message) {
            Ok((mut command, true)) => {
                command.data = Data::Immediate(message);
                command
            }
            Ok((command, false)) => {
                self.connection.post_recv(message)?;
                command
            }
            Err(error) => {
                let _ = self.connection.post_recv(message);
                return Err(error);
            }
        };
        self.dispatch(command)
    }

    /// Returns the message's command, and whether that needs the message for its data.
    #[inline(always)]
    fn parse(&mut self, message: &RecvBuf) -> Result<(Item<Command>, bool)> {
        let request = match Request::parse(message.bytes(), self.immediate_offset) {
            Ok(Request::Task(request)) => request,
            Ok(Request::Logout) => return Err(CLOSE),
            Err(malformed) => return Err(self.blame(&malformed)),
        };
        if self.credits.spend().is_err() {
            return Err(self.blame(&"more requests than its credits"));
        }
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

    #[inline(always)]
    fn dispatch(&mut self, mut command: Item<Command>) -> Result {
        if command.management.is_some() {
            self.manage(command);
            return Ok(());
        }
        self.traffic.commands += 1;
        if let Some(ticket) = self.tickets.get_mut(command.index) {
            *ticket = Some(command.ticket);
        }
        if command.verdict.is_none() && self.is_contested(&command) {
            command.verdict = Some(Verdict::Busy);
        }
        if command.verdict.is_some() {
            self.enqueue_reply(command);
            return Ok(());
        }
        let need = Need::of(&command);
        if self.waiting.is_empty() && self.can_start(need) {
            return self.start(command, need);
        }
        self.queued += 1;
        match command.attribute {
            Attribute::HeadOfQueue => self.waiting.push_front(command),
            _ => self.waiting.push(command),
        }
        Ok(())
    }

    #[inline(always)]
    fn run_in_lio(&mut self, mut command: Item<Command>) {
        // The last command may have slept in its backstore for any time.
        if self.must_close() {
            command.verdict = Some(Verdict::Aborted);
            return self.enqueue_reply(command);
        }
        self.running += 1;
        self.writes.add(&command, 1);
        self.session.submit(command);
    }

    /// Starts waiting commands, in order, for as long as there is room.
    #[inline(always)]
    pub(super) fn admit(&mut self) -> Result {
        match self.waiting.is_empty() {
            true => Ok(()),
            false => self.admit_waiting(),
        }
    }

    #[inline(never)]
    fn admit_waiting(&mut self) -> Result {
        while let Some(need) = self.waiting.front().map(|next| Need::of(next)) {
            let Some(command) = self.can_start(need).then(|| self.waiting.pop()).flatten() else {
                break;
            };
            self.queued -= 1;
            self.start(command, need)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn can_start(&mut self, need: Need) -> bool {
        let must_be_alone = match need.attribute {
            Attribute::Ordered => true,
            Attribute::HeadOfQueue => false,
            _ => self.after_ordered,
        };
        (!must_be_alone || (self.running == 0 && self.fetching.is_empty()))
            && !self.fetching_table
            && (need.len == 0 || self.pool.has_room(need.len))
            && (!need.fetches || self.connection.reserve().is_some())
    }

    #[inline(always)]
    fn start(&mut self, mut command: Item<Command>, need: Need) -> Result {
        if need.attribute != Attribute::HeadOfQueue {
            self.after_ordered = need.attribute == Attribute::Ordered;
        }
        if need.len > 0 {
            // A buffer that stays with its logical unit need not be cleared.
            match self.pool.take_for(need.len, command.ticket.lun) {
                Ok(buffer) if need.fetches => return self.fetch(command, buffer, need.len),
                Ok(buffer) => command.data = Data::Pooled(buffer),
                Err(_) => {
                    command.verdict = Some(Verdict::Busy);
                    self.enqueue_reply(command);
                    return Ok(());
                }
            }
        }
        self.run_in_lio(command);
        Ok(())
    }

    /// Reads the command's table, or else its data. A slot must be free.
    #[inline(never)]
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
