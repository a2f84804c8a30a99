// SPDX-License-Identifier: GPL-2.0

//! A request's way from its outcome to its response, and the return of its credit.

use crate::{
    channel::Channel,
    collections::Queue,
    ending::Ending,
    host::{Backend, Buffers, Host, Outcome, Wire},
    task::{Claim, Data, Task, Verdict},
};
use core::mem;
use logic::scsi::{Done, Residual};
use srp::{
    data::Direction,
    response::{self, Code, Report},
};

const GOOD: u8 = 0;

#[inline]
fn outcome<H: Host>(command: &H::Command) -> Outcome<'_> {
    match command.verdict {
        None => H::Backend::outcome(command),
        Some(Verdict::Aborted) => Outcome::Aborted,
        Some(Verdict::Busy) => Outcome::Busy,
        Some(Verdict::Invalid) => Outcome::Invalid,
    }
}

/// What to tell the initiator, or `None` for a request that was aborted.
fn report<H: Host>(command: &H::Command) -> Option<Report<'_>> {
    Some(match (outcome::<H>(command), &command.management) {
        (Outcome::Aborted, _) => return None,
        (_, Some(management)) if management.found => Report::Management(Code::Complete),
        (Outcome::Managed(code), _) => Report::Management(code),
        (_, Some(_)) => Report::Management(Code::Failed),
        (Outcome::Busy, None) => Report::BUSY,
        (Outcome::Invalid, None) => Report::INVALID,
        (
            Outcome::Done(Done {
                status,
                sense,
                residual,
                ..
            }),
            None,
        ) => Report::Command {
            status,
            sense,
            residual: match (residual, command.direction) {
                (Residual::Under(count), Some(way)) => response::Residual::Under(way, count),
                (Residual::Over(count), Some(way)) => response::Residual::Over(way, count),
                _ => response::Residual::None,
            },
        },
    })
}

/// Lets later writes start. The task must not be with the backend, and must never get there.
#[inline]
pub(crate) fn release_claim<H: Host>(backend: &H::Backend, task: &mut Task<H>) {
    if let Claim::Entered { backstore, key, .. } = mem::replace(&mut task.claim, Claim::None) {
        backend.with_writes(backstore, |writes| writes.leave(key));
    }
}

impl<H: Host> Channel<H> {
    #[inline(always)]
    fn conclude(&mut self, task: &mut Task<H>) {
        release_claim(&self.backend, task);
        if let Some(member) = task.member.take() {
            self.sets.leave(member);
        }
    }

    /// Ends a command that the backend does not have.
    #[cold]
    pub(crate) fn fail(&mut self, mut command: H::Command, verdict: Verdict) {
        command.verdict = Some(verdict);
        self.conclude(&mut command);
        self.replies.push(command);
    }

    /// Ends a command that has come back from the backend.
    #[inline]
    pub(crate) fn complete(&mut self, mut command: H::Command) {
        self.conclude(&mut command);
        match H::Backend::outcome(&command) {
            // The short way, for a command that has nothing to report and finds a free slot.
            Outcome::Done(Done {
                status: GOOD,
                sense: [],
                residual: Residual::None,
                data_in,
            }) if self.replies.is_empty() && self.wire.has_slot() => {
                self.return_data(&mut command, data_in);
                if !self.wire.has_slot() {
                    return self.replies.push(command);
                }
                self.credits.release();
                self.send(&command, Report::GOOD);
                self.retire(command);
            }
            _ => self.replies.push(command),
        }
    }

    /// Stages as many responses as there are slots for.
    #[inline(never)]
    pub(crate) fn send_replies(&mut self) {
        while self.wire.has_slot() {
            let Some(mut command) = self.replies.pop() else {
                return;
            };
            let data_in = match outcome::<H>(&command) {
                Outcome::Done(Done { data_in, .. }) => data_in,
                _ => 0,
            };
            self.return_data(&mut command, data_in);
            if !self.wire.has_slot() {
                // The data took the last slot. With that gone, the command resumes right here.
                return self.replies.push_front(command);
            }
            self.credits.release();
            match report::<H>(&command) {
                Some(report) => self.send(&command, report),
                None => self.counts.aborted += 1,
            }
            command.management = None;
            self.retire(command);
        }
    }

    /// Sends the data that the initiator is to get, or frees its buffer. A slot must be free.
    #[inline(always)]
    fn return_data(&mut self, task: &mut Task<H>, data_in: u32) {
        match (
            mem::replace(&mut task.data, Data::None),
            task.remotes.take(),
        ) {
            (Data::Pooled(buffer), Some(to)) if data_in > 0 => {
                self.counts.read_bytes += u64::from(data_in);
                self.wire.write(buffer, data_in, to);
            }
            (Data::Pooled(buffer), _) => self.wire.put(buffer),
            (Data::Immediate(message), _) => self.wire.repost(message),
            (Data::None, _) => {}
        }
    }

    /// Stages a response, which also returns the credits of aborted commands before it.
    #[inline(always)]
    fn send(&mut self, task: &Task<H>, report: Report<'_>) {
        match report {
            Report::Command { status: GOOD, .. } if task.direction == Some(Direction::Out) => {
                self.counts.write_bytes += u64::from(task.len);
            }
            Report::Command { status: GOOD, .. } | Report::Management(_) => {}
            Report::Command { status, sense, .. } => match Ending::of(status, sense) {
                Ending::Error => self.counts.errors += 1,
                Ending::Busy => self.counts.busy += 1,
                Ending::Declined => self.counts.declined += 1,
            },
        }
        let credits = self.credits.grant();
        self.wire.send(|out| report.write(task.tag(), credits, out));
    }

    #[inline]
    fn retire(&mut self, command: H::Command) {
        if let Some(ticket) = self.tickets.get_mut(command.index) {
            *ticket = None;
        }
        self.spare.push_front(command);
    }
}
