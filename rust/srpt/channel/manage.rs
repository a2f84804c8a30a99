// SPDX-License-Identifier: GPL-2.0

//! Task management, and keeping its replies behind the commands that they are about.
//!
//! An initiator reuses a command's tag and memory as soon as it has the reply. LIO knows only the
//! commands that it is running, so the channel ends those that have not got there, and holds the
//! reply until those that are past it have been answered. A reset also waits, through a [`Fence`]
//! on each, for the initiator's other channels.

use super::{
    task::{Management, Task, Ticket, Verdict},
    Channel, Command,
};
use crate::registry;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, AtomicFlag, Relaxed, Release},
        Arc,
    },
};
use rdma::Mark;
use srp::request::Function;
use support::{
    fifo::{self, Item},
    work::Waker,
};

impl From<Function> for Management {
    fn from(function: Function) -> Self {
        Self {
            function,
            found_early: false,
            siblings: None,
        }
    }
}

/// Whether the reply to `function`, which came as `request`, is about `command`.
fn concerns(function: Function, request: &Ticket, command: &Ticket) -> bool {
    command.arrival < request.arrival
        && match function {
            Function::AbortTask(tag) => command.tag == tag,
            Function::LunReset => command.lun == request.lun,
            _ => false,
        }
}

/// What a reset shares with its fences.
struct Reset {
    fences: Atomic<u32>,
    /// Cleared when the reset's channel closes, so that fences cannot pile up on a stalled one.
    awaited: AtomicFlag,
    waker: Waker,
}

/// A reset's hold on its fences.
pub(super) struct Siblings(Arc<Reset>);

impl Drop for Siblings {
    fn drop(&mut self) {
        self.0.awaited.store(false, Relaxed);
    }
}

/// Asks a channel to get its commands for one logical unit to the initiator, then to drop this.
pub(crate) struct Fence {
    reset: Arc<Reset>,
    /// Its `arrival` is set when the channel finds the fence.
    request: Ticket,
    /// Set once the last of those commands has been answered.
    mark: Option<Mark>,
}

impl Drop for Fence {
    fn drop(&mut self) {
        self.reset.fences.fetch_sub(1, Release);
        self.reset.waker.wake();
    }
}

impl Channel {
    /// Ends the commands that LIO has not seen, and leaves the others to LIO.
    #[cold]
    pub(super) fn manage(&mut self, mut command: Item<Command>) {
        let request = command.ticket;
        if let Some(management) = &mut command.management {
            let function = management.function;
            let mut found = false;
            let mut abort = |task: &mut Task| {
                let hit =
                    concerns(function, &request, &task.ticket) && task.ticket.lun == request.lun;
                if hit {
                    (task.verdict, found) = (Some(Verdict::Aborted), true);
                }
                hit
            };
            // A READ cannot be called back, so its command stays in line until it has finished.
            self.fetching.for_each(|fetching| _ = abort(fetching));
            let mut aborted = self.waiting.extract(|waiting| abort(waiting));
            while let Some(aborted) = aborted.pop() {
                self.replies.push(aborted);
            }
            management.found_early = found && matches!(function, Function::AbortTask(_));
        }
        self.managing += 1;
        self.session.submit(command);
    }

    /// Keeps the reply of a function that LIO has finished.
    #[cold]
    pub(super) fn hold(&mut self, mut command: Item<Command>) {
        self.managing -= 1;
        let request = command.ticket;
        if let Some(management) = &mut command.management {
            if management.function == Function::LunReset {
                match self.fence_siblings(request) {
                    Ok(siblings) => management.siblings = Some(siblings),
                    Err(_) => command.verdict = Some(Verdict::Busy),
                }
            }
        }
        self.held.push(command);
    }

    fn fence_siblings(&self, request: Ticket) -> Result<Siblings> {
        let reset = Reset {
            fences: Atomic::new(0),
            awaited: AtomicFlag::new(true),
            waker: self.status.waker.clone(),
        };
        let siblings = Siblings(Arc::new(reset, GFP_KERNEL)?);
        registry::with_channels(|channels| {
            for channel in channels
                .iter()
                .filter(|other| other.is_sibling(&self.status))
            {
                siblings.0.fences.add(1, Relaxed);
                channel.fences.push(fifo::item(Fence {
                    reset: siblings.0.clone(),
                    request,
                    mark: None,
                })?);
                channel.waker.wake();
            }
            Ok(siblings)
        })
    }

    /// Moves fences and held replies on. Returns whether a reply is now in line.
    #[inline]
    pub(super) fn settle_management(&mut self) -> bool {
        let mut arrived = self.status.fences.take();
        while let Some(mut fence) = arrived.pop() {
            fence.request.arrival = self.arrivals.wrapping_add(1);
            self.fences.push(fence);
        }
        (!self.fences.is_empty() || !self.held.is_empty()) && self.settle()
    }

    #[cold]
    fn settle(&mut self) -> bool {
        let Self {
            tickets,
            connection,
            ..
        } = self;
        let is_clear = |function, request: &Ticket| {
            !tickets
                .iter()
                .flatten()
                .any(|command| concerns(function, request, command))
        };
        self.fences.extract(|fence| {
            if fence.mark.is_none() && is_clear(Function::LunReset, &fence.request) {
                fence.mark = connection.reserve().map(rdma::Slot::signal);
            }
            fence.mark.is_some_and(|mark| connection.has_passed(mark))
                || !fence.reset.awaited.load(Relaxed)
        });
        let mut free = self.held.extract(|held| {
            held.management.as_ref().is_none_or(|management| {
                let siblings = management.siblings.as_ref();
                siblings.is_none_or(|siblings| siblings.0.fences.load(Acquire) == 0)
                    && is_clear(management.function, &held.ticket)
            })
        });
        let any = !free.is_empty();
        while let Some(command) = free.pop() {
            self.enqueue_reply(command);
        }
        any
    }
}
