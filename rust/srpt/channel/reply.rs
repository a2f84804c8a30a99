// SPDX-License-Identifier: GPL-2.0

//! A command's way from LIO to its response, and the return of its credit.

use super::{
    task::{Data, Verdict},
    Channel, Command,
};
use core::mem;
use kernel::prelude::*;
use lio::{Managed, Outcome};
use srp::{
    data::Direction,
    response::{Code, Report, Residual},
};
use support::fifo::Item;

const GOOD: u8 = 0;

/// What to tell the initiator, or `None` for a command that was aborted.
#[inline]
fn report(command: &Command) -> Option<Report<'_>> {
    let outcome = match command.verdict {
        None => command.outcome(),
        Some(Verdict::Aborted) => Outcome::Aborted,
        Some(Verdict::Busy) => Outcome::Refused(ENOMEM),
        Some(Verdict::Invalid) => Outcome::Refused(EINVAL),
    };
    Some(match (outcome, &command.management) {
        (Outcome::Aborted, _) => return None,
        (
            Outcome::Done {
                status,
                sense,
                residual,
                ..
            },
            _,
        ) => Report::Command {
            status,
            sense,
            residual: match (residual, command.direction) {
                (lio::Residual::Under(count), Some(direction)) => Residual::Under(direction, count),
                (lio::Residual::Over(count), Some(direction)) => Residual::Over(direction, count),
                _ => Residual::None,
            },
        },
        (_, Some(management)) if management.found_early => Report::Management(Code::Complete),
        (Outcome::Managed(Managed::Complete), _) => Report::Management(Code::Complete),
        (Outcome::Managed(Managed::Rejected), _) => Report::Management(Code::NotSupported),
        (Outcome::Managed(Managed::Failed), _) | (Outcome::Refused(_), Some(_)) => {
            Report::Management(Code::Failed)
        }
        (Outcome::Refused(error), None) if error == ENOMEM => Report::BUSY,
        (Outcome::Refused(_), None) => Report::INVALID,
    })
}

impl Channel {
    /// Collects what LIO has finished, and stages as many responses as there are slots for.
    #[inline]
    pub(super) fn respond(&mut self) -> Result {
        let mut finished = self.session.finished();
        // An error must not end the loop, or the counts would miss the commands after it.
        let mut result = Ok(());
        while let Some(command) = finished.pop() {
            if command.management.is_some() {
                self.hold(command);
                continue;
            }
            self.running -= 1;
            self.writes.add(&command, -1);
            match command.success() {
                Some(data_in) if self.replies.is_empty() && self.connection.reserve().is_some() => {
                    result = result.and_then(|()| self.succeed(command, data_in))
                }
                _ => self.enqueue_reply(command),
            }
        }
        result?;
        if !self.replies.is_empty() {
            self.send_replies()?;
        }
        if self.settle_management() {
            self.send_replies()?;
        }
        Ok(())
    }

    /// The short way, for a command that has nothing to report and finds a free slot.
    #[inline(always)]
    fn succeed(&mut self, mut command: Item<Command>, data_in: u32) -> Result {
        self.return_data(&mut command, data_in)?;
        let Some(slot) = self.connection.reserve() else {
            self.enqueue_reply(command);
            return Ok(());
        };
        self.credits.release();
        let credits = self.credits.grant();
        slot.send_with(|out| Report::GOOD.write(command.ticket.tag, credits, out));
        self.count_written(&command);
        self.retire(command);
        Ok(())
    }

    #[inline(never)]
    fn send_replies(&mut self) -> Result {
        while !self.replies.is_empty() && self.connection.reserve().is_some() {
            let Some(mut command) = self.replies.pop() else {
                break;
            };
            let data_in = match (command.verdict, command.outcome()) {
                (None, Outcome::Done { data_in, .. }) => data_in,
                _ => 0,
            };
            self.return_data(&mut command, data_in)?;
            if self.connection.reserve().is_none() {
                // The data took the last slot. With that gone, the command resumes right here.
                self.replies.push_front(command);
                break;
            }
            self.queued -= 1;
            self.finish(command)?;
        }
        Ok(())
    }

    /// Sends the data that the initiator is to get, or frees its buffer. A slot must be free.
    #[inline(always)]
    fn return_data(&mut self, command: &mut Command, data_in: u32) -> Result {
        match (mem::take(&mut command.data), command.remotes.take()) {
            (Data::Pooled(buffer), Some(to)) if data_in > 0 => {
                self.traffic.read_bytes += u64::from(data_in);
                let slot = self.connection.reserve().ok_or(EIO)?;
                slot.write(buffer, data_in, to)
                    .map_err(|(error, _)| error)?;
            }
            (Data::Pooled(buffer), _) => self.pool.put(buffer),
            (Data::Immediate(message), _) => self.connection.post_recv(message)?,
            (Data::None, _) => {}
        }
        Ok(())
    }

    /// Stages the response, which returns this credit and those of aborted commands before it.
    fn finish(&mut self, mut command: Item<Command>) -> Result {
        self.credits.release();
        match report(&command) {
            None => self.status.counts.aborted.add(1),
            Some(report) => {
                match report {
                    Report::Command { status: GOOD, .. } => self.count_written(&command),
                    Report::Command { .. } => self.status.counts.errors.add(1),
                    Report::Management(_) => {}
                }
                let slot = self.connection.reserve().ok_or(EIO)?;
                let credits = self.credits.grant();
                slot.send_with(|out| report.write(command.ticket.tag, credits, out));
            }
        }
        command.management = None;
        self.retire(command);
        Ok(())
    }

    #[inline(always)]
    fn count_written(&mut self, command: &Command) {
        if command.direction == Some(Direction::Out) {
            self.traffic.write_bytes += u64::from(command.len);
        }
    }

    #[inline(always)]
    fn retire(&mut self, command: Item<Command>) {
        if let Some(ticket) = self.tickets.get_mut(command.index) {
            *ticket = None;
        }
        self.spare.push_front(command);
    }
}
