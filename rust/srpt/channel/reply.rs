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
        while let Some(command) = finished.pop() {
            match command.management {
                None => {
                    self.running -= 1;
                    self.enqueue_reply(command);
                }
                Some(_) => self.hold(command),
            }
        }
        self.send_replies()?;
        if self.settle_management() {
            self.send_replies()?;
        }
        Ok(())
    }

    #[inline]
    fn send_replies(&mut self) -> Result {
        while !self.replies.is_empty() && self.connection.reserve().is_some() {
            let Some(mut command) = self.replies.pop() else {
                break;
            };
            self.return_data(&mut command)?;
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
    #[inline]
    fn return_data(&mut self, command: &mut Command) -> Result {
        let data_in = match (command.verdict, command.outcome()) {
            (None, Outcome::Done { data_in, .. }) => data_in,
            _ => 0,
        };
        match (mem::take(&mut command.data), command.remotes.take()) {
            (Data::Pooled(buffer), Some(to)) if data_in > 0 => {
                self.status.counts.read_bytes.add(data_in);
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
    #[inline]
    fn finish(&mut self, mut command: Item<Command>) -> Result {
        let counts = &self.status.counts;
        self.credits.release();
        match report(&command) {
            None => counts.aborted.add(1),
            Some(report) => {
                match report {
                    Report::Command { status: GOOD, .. }
                        if command.direction == Some(Direction::Out) =>
                    {
                        counts.write_bytes.add(command.len)
                    }
                    Report::Command { status: GOOD, .. } | Report::Management(_) => {}
                    Report::Command { .. } => counts.errors.add(1),
                }
                let slot = self.connection.reserve().ok_or(EIO)?;
                let credits = self.credits.grant();
                slot.send_with(|out| report.write(command.ticket.tag, credits, out));
            }
        }
        if let Some(ticket) = self.tickets.get_mut(command.index) {
            *ticket = None;
        }
        command.management = None;
        self.spare.push_front(command);
        Ok(())
    }
}
