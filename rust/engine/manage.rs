// SPDX-License-Identifier: GPL-2.0

//! Task management, and keeping its replies behind the commands that they are about.
//!
//! An initiator reuses a command's tag and memory as soon as it has the reply. The backend knows only
//! the commands that it is running, so the channel ends those that have not got there, and holds
//! the reply until the others have been answered. A reset also waits, through a fence on each, for
//! the initiator's other channels.

use crate::{
    channel::Channel,
    collections::Queue,
    host::{Backend, Host, Stage, Target, Wire},
    task::{Management, Task, Ticket, Verdict},
};
use srp::request::Function;

/// Whether `function`, sent to `lun`, ends a command with this tag and logical unit.
fn ends(function: Function, lun: u64, command: (u64, u64)) -> bool {
    match function {
        Function::AbortTask(tag) => command == (tag, lun),
        Function::LunReset => command.1 == lun,
        _ => false,
    }
}

/// Whether the initiator takes the reply to `function`, which came as `request`, to cover `command`.
fn concerns(function: Function, request: &Ticket, command: &Ticket) -> bool {
    command.arrival < request.arrival
        && match function {
            Function::AbortTask(tag) => command.tag == tag,
            Function::LunReset => command.lun == request.lun,
            _ => false,
        }
}

impl<H: Host> Channel<H> {
    /// Ends the commands that the backend has not started, and leaves the others to it.
    #[cold]
    pub(crate) fn manage(&mut self, mut request: H::Command, function: Function) {
        let lun = request.lun();
        let is_victim = |task: &Task<H>| ends(function, lun, (task.tag(), task.lun()));
        // A read cannot be called back, so its command stays in line until it has finished.
        self.fetching.for_each(|command| {
            if is_victim(command) {
                command.verdict = Some(Verdict::Aborted);
            }
        });
        for mut victims in [
            self.waiting.extract(|command| is_victim(command)),
            self.contending.extract(|command| is_victim(command)),
        ] {
            while let Some(victim) = victims.pop() {
                self.fail(victim, Verdict::Aborted);
            }
        }
        self.backend
            .recall(|tag, unit| ends(function, lun, (tag, unit)));
        let mut unanswered = self.tickets.iter().flatten();
        request.management = Some(Management {
            function,
            found: matches!(function, Function::AbortTask(_))
                && unanswered.any(|ticket| ends(function, lun, (ticket.tag, ticket.lun))),
            reset: None,
        });
        self.submit(request);
    }

    /// Keeps the reply of a function that the backend has finished.
    #[cold]
    pub(crate) fn hold(&mut self, mut request: H::Command) {
        let task = &mut *request;
        if let Some(management) = &mut task.management {
            if management.function == Function::LunReset {
                match self.target.fence_siblings(task.ticket.lun) {
                    Ok(reset) => management.reset = Some(reset),
                    Err(_) => task.verdict = Some(Verdict::Busy),
                }
            }
        }
        self.held.push(request);
    }

    /// Takes in new fences. This must come before the poll, which brings what they are about.
    #[inline]
    pub(crate) fn take_fences(&mut self) {
        let mut new = self.target.fences();
        while let Some(mut fence) = new.pop_front() {
            fence.stage = Stage::Parsing(self.arrivals + u64::from(self.terms.credits));
            self.fences.push(fence);
        }
    }

    /// Moves fences and held replies on. `drained` is whether this round's poll left nothing.
    #[cold]
    pub(crate) fn settle(&mut self, drained: bool) {
        let (tickets, wire, arrivals) = (&self.tickets, &mut self.wire, self.arrivals);
        let is_clear = |function, request: &Ticket| {
            let mut unanswered = tickets.iter().flatten();
            !unanswered.any(|command| concerns(function, request, command))
        };
        self.fences.extract(|fence| {
            if matches!(fence.stage, Stage::Parsing(last) if drained || arrivals >= last) {
                fence.stage = Stage::Answering(arrivals);
            }
            if let Stage::Answering(last) = fence.stage {
                let request = Ticket {
                    arrival: last + 1,
                    tag: 0,
                    lun: fence.lun,
                };
                if is_clear(Function::LunReset, &request) {
                    fence.stage = wire.mark().map_or(fence.stage, Stage::Sending);
                }
            }
            matches!(fence.stage, Stage::Sending(mark) if wire.has_passed(mark))
                || !H::Target::is_awaited(fence)
        });
        let mut free = self.held.extract(|request| {
            request.management.as_ref().is_none_or(|management| {
                management.reset.as_ref().is_none_or(H::Target::is_settled)
                    && is_clear(management.function, &request.ticket)
            })
        });
        while let Some(request) = free.pop() {
            self.replies.push(request);
        }
    }
}
