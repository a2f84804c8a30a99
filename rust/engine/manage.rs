// SPDX-License-Identifier: GPL-2.0

//! Task management and fences: ending commands, and keeping replies behind what they are about.
//!
//! An initiator reuses a command's tag and memory as soon as it has the reply. The backend knows only
//! the commands that it is running, so the channel ends those that have not got there, and holds
//! the reply until the others have been answered. A reset also waits for its fence and its
//! barriers.

use crate::{
    channel::{Channel, Commands},
    collections::{NoMemory, Queue},
    host::{Backend, Host, Target},
    reply::release_claim,
    task::{Management, Task, Ticket, Verdict},
};
use core::mem;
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

/// Whether a fence covers a command, at its own backstore or at the destination of its copy.
fn is_fenced<H: Host>(task: &Task<H>, has_fence: impl Fn(usize, u64) -> bool) -> bool {
    let own = task.pass.map(|pass| (pass.path, pass.generation));
    let mut gates = own.into_iter().chain(task.claim.held);
    gates.any(|(path, generation)| has_fence(path, generation))
}

impl<H: Host> Channel<H> {
    /// Takes the commands that `pick` chooses out of their lanes.
    pub(crate) fn recall(&mut self, pick: impl Fn(&H::Backend, &Task<H>) -> bool) -> Commands<H> {
        let (mut recalled, mut line) = (self.backend.recall(pick), Commands::<H>::default());
        while let Some(command) = recalled.pop_front() {
            self.submitted -= 1;
            line.push(command);
        }
        line
    }

    /// Ends the commands that `pick` chooses, in every queue before the backstore.
    fn end_queued(&mut self, verdict: Verdict, pick: impl Fn(&H::Backend, &Task<H>) -> bool) {
        let backend = &self.backend;
        // A read cannot be called back, so its command stays in line until it has finished.
        self.fetching.for_each(|command| {
            if pick(backend, command) {
                command.verdict = Some(verdict);
                release_claim::<H>(backend, command, false);
            }
        });
        let waiting = self.waiting.extract(|command| pick(backend, command));
        let contending = self.contending.extract(|command| pick(backend, command));
        for mut victims in [self.recall(pick), contending, waiting] {
            while let Some(victim) = victims.pop() {
                self.fail(victim, verdict);
            }
        }
    }

    /// Ends the commands that a fence has covered, so that it need not wait for their turn.
    #[cold]
    pub(crate) fn heed_fences(&mut self) {
        self.end_queued(Verdict::Fenced, |backend, task| {
            is_fenced(task, |path, generation| {
                let gate = backend.gate(path);
                gate.is_some_and(|(gate, seat)| gate.is_fenced(seat, generation))
            })
        });
    }

    /// Ends the commands that the backend has not started, and leaves the others to it.
    #[cold]
    pub(crate) fn manage(&mut self, mut request: H::Command, function: Function) {
        let lun = request.lun();
        let mut found = false;
        self.functions += 1;
        for ticket in self.tickets.iter_mut().flatten() {
            if ends(function, lun, (ticket.tag, ticket.lun)) {
                (ticket.is_abandoned, found) = (true, true);
            }
        }
        self.end_queued(Verdict::Aborted, |_, task| {
            ends(function, lun, (task.tag(), task.lun()))
        });
        request.management = Some(Management {
            function,
            found: found && matches!(function, Function::AbortTask(_)),
            reset: None,
        });
        if function == Function::LunReset && self.fence_all(&mut request).is_err() {
            request.verdict = Some(Verdict::Busy);
            return self.held.push(request);
        }
        self.submit(request);
    }

    /// A LUN RESET covers every initiator of the backstore, through whatever port and LUN.
    fn fence_all(&mut self, request: &mut Task<H>) -> Result<(), NoMemory> {
        let unit = self
            .backend
            .unit(request.lun())?
            .filter(|unit| unit.is_mapped);
        if let Some((unit, (gate, _))) = unit.and_then(|u| Some((u, self.backend.gate(u.path)?))) {
            request.pass = Some(gate.pass(&unit));
            request.fence = Some(gate.raise(|_| true));
        }
        Ok(())
    }

    /// Keeps the reply of a function that the backend has finished.
    #[cold]
    pub(crate) fn hold(&mut self, mut request: H::Command) {
        let task = &mut *request;
        if let Some(management) = &mut task.management {
            if management.function == Function::LunReset {
                match self.target.bar_siblings(task.ticket.lun) {
                    Ok(reset) => management.reset = Some(reset),
                    Err(_) => task.verdict = Some(Verdict::Busy),
                }
            }
        }
        self.held.push(request);
    }

    /// Whether a held request may be answered.
    fn is_free(&self, task: &mut Task<H>) -> bool {
        if let Some((fence, path)) = task.fence.zip(task.path()) {
            let gate = self.backend.gate(path);
            let is_settled = gate.is_none_or(|(gate, seat)| gate.is_settled(fence, seat));
            if !(is_settled && self.has_no_doubts(path)) {
                return false;
            }
        }
        task.fence = None;
        task.management.as_ref().is_none_or(|management| {
            let mut unanswered = self.tickets.iter().flatten();
            management.reset.as_ref().is_none_or(H::Target::is_settled)
                && !unanswered.any(|command| concerns(management.function, &task.ticket, command))
        })
    }

    /// Sends the held replies that wait for nothing any more.
    #[cold]
    pub(crate) fn release_held(&mut self) {
        // One can wait for another's response, as an abort of a PREEMPT AND ABORT does.
        let mut before = 0;
        while mem::replace(&mut before, self.held.len()) != self.held.len() {
            let mut all = mem::take(&mut self.held);
            while let Some(mut request) = all.pop() {
                match self.is_free(&mut request) {
                    true => self.replies.push(request),
                    false => self.held.push(request),
                }
            }
            self.send_replies();
        }
    }
}
