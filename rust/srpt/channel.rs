// SPDX-License-Identifier: GPL-2.0

//! A channel: one connection, one LIO session, and the job that moves commands between them.
//!
//! ```text
//! receive -> waiting -> fetching -> LIO -> replies -> response and credit -> spare
//! ```
//!
//! A command waits, in order, for a buffer and a send slot. Data from the initiator is fetched
//! before LIO sees the command. One that finds room and succeeds skips `waiting` and `replies`.
//! Only this job touches the channel, so none of it takes a lock.

mod handover;
mod intake;
mod life;
mod manage;
mod reply;
mod task;

pub(crate) use handover::Reach;
pub(crate) use life::Life;
pub(crate) use manage::Fence;
pub(crate) use task::Task;

use crate::{
    fabric::Srpt,
    registry::Entry,
    status::{Status, Traffic},
};
use core::fmt;
use handover::Writes;
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
    time::msecs_to_jiffies,
};
use lio::Session;
use logic::credits::Credits;
use rdma::{BufferPool, Completion, Connection, State};
use support::{
    fifo::{Fifo, Item},
    log_limited,
    quota::Permit,
    work::{jiffies, Context, Next},
};
use task::Ticket;

/// The most data that a channel holds, in use or for reuse: two of the largest commands.
const MAX_HELD: u32 = 2 * srp::data::MAX_TRANSFER;

/// Buffers of a size that goes unused for this long are freed.
const IDLE_MS: u32 = 1000;

/// Batches of completions before other channels get a turn.
const ROUNDS: u32 = 4;

type Command = lio::Command<Task>;

/// What was agreed at login.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub(crate) credits: u32,
    pub(crate) immediate_offset: Option<u16>,
}

/// Ends a channel without a line in the log: someone asked for that, or the line is written.
const CLOSE: Error = ECONNRESET;

/// A channel while it has a connection. [`Life`] takes it apart.
pub(crate) struct Channel {
    connection: Connection,
    session: Session<Srpt>,
    /// Commands that lack a buffer or a send slot, or are behind one that does.
    waiting: Fifo<Command>,
    /// Commands whose data or descriptor table is being read, in the order of the READs.
    fetching: Fifo<Command>,
    /// Whether the last READ is for a table. Its command returns to the front of `waiting`.
    fetching_table: bool,
    /// The SCSI commands that LIO has.
    running: u32,
    /// The task-management functions that LIO has.
    managing: u32,
    writes: Writes,
    /// Whether the last command to start, other than at the head of the queue, was ordered.
    after_ordered: bool,
    /// The [`Reach`] of the channels that it replaced, as last seen.
    contested: u64,
    /// Commands that are done but for their data and response.
    replies: Fifo<Command>,
    /// Task-management replies that would overtake something.
    held: Fifo<Command>,
    fences: Fifo<Fence>,
    spare: Fifo<Command>,
    /// For each command that was ever allocated, what it is working on.
    tickets: KVec<Option<Ticket>>,
    arrivals: u64,
    /// The commands in `waiting` and `replies`.
    queued: u32,
    credits: Credits,
    immediate_offset: Option<u16>,
    pool: BufferPool,
    /// When the pool last expired its buffers, in jiffies, if its timer is running.
    expired_at: Option<usize>,
    traffic: Traffic,
    status: Arc<Status>,
    entry: Entry,
    permit: Arc<Permit>,
}

impl Channel {
    pub(crate) fn new(
        connection: Connection,
        session: Session<Srpt>,
        status: Arc<Status>,
        entry: Entry,
        permit: Arc<Permit>,
        terms: Terms,
    ) -> Self {
        Self {
            pool: BufferPool::new(connection.port().device(), MAX_HELD),
            connection,
            session,
            waiting: Fifo::new(),
            fetching: Fifo::new(),
            fetching_table: false,
            running: 0,
            managing: 0,
            writes: Writes::new(),
            after_ordered: false,
            contested: handover::contested(&status),
            replies: Fifo::new(),
            held: Fifo::new(),
            fences: Fifo::new(),
            spare: Fifo::new(),
            tickets: KVec::new(),
            arrivals: 0,
            queued: 0,
            credits: Credits::new(terms.credits),
            immediate_offset: terms.immediate_offset,
            expired_at: None,
            traffic: Traffic::default(),
            status,
            entry,
            permit,
        }
    }

    /// Handles one batch of completions and all that follows. Returns whether there is more to do.
    fn round(&mut self, context: &Context<'_>) -> Result<bool> {
        let more = self.connection.poll();
        let mut flushed_at = jiffies();
        while let Some(completion) = self.connection.next_completion() {
            match completion {
                Completion::Received(message) => self.receive(message)?,
                Completion::Fetched(buffer, _) => self.fetched(buffer)?,
                Completion::Sent(buffer) => {
                    self.pool.put(buffer);
                    continue;
                }
            }
            self.admit()?;
            // A backend that works in this thread can be slow, and no response should wait for it.
            if jiffies() != flushed_at {
                self.respond()?;
                self.flush();
                flushed_at = jiffies();
            }
        }

        // Commands that finished in this thread have woken us, and are collected right below.
        context.clear_wakeups();
        self.respond()?;
        self.admit()?;
        self.flush();
        self.check()?;
        // Admitting may have failed a command, whose response nothing else would prompt.
        let can_reply = !self.replies.is_empty() && self.connection.reserve().is_some();
        Ok(more || can_reply || self.connection.arm())
    }

    /// The counts go first, so they are current once the initiator has all its responses.
    #[inline]
    fn flush(&mut self) {
        self.status.counts.publish(&self.traffic);
        self.connection.flush();
    }

    #[cold]
    fn blame(&self, what: &dyn fmt::Display) -> Error {
        log_limited!(
            pr_warn,
            "{} is closed because it sent {what}; the initiator is at fault",
            *self.status
        );
        CLOSE
    }

    #[inline]
    fn must_close(&self) -> bool {
        self.status.is_closing() || self.session.must_close()
    }

    fn check(&mut self) -> Result {
        match self.connection.state() {
            State::Closed(error) if error == ECONNRESET || error == ENODEV => Err(CLOSE),
            State::Closed(error) => Err(error),
            _ if self.must_close() => Err(CLOSE),
            state => {
                self.status
                    .established
                    .store(state == State::Established, Relaxed);
                Ok(())
            }
        }
    }

    fn free_idle_buffers(&mut self, context: &Context<'_>) {
        match self.expired_at {
            Some(last) if jiffies().wrapping_sub(last) < msecs_to_jiffies(IDLE_MS) => {}
            last => {
                if last.is_some() {
                    self.pool.expire();
                }
                self.expired_at = self.pool.has_idle().then(jiffies);
            }
        }
        // On every run, since the job has one timer and the connection may have used it.
        if self.expired_at.is_some() {
            context.wake_in(IDLE_MS);
        }
    }

    fn enqueue_reply(&mut self, command: Item<Command>) {
        self.queued += 1;
        self.replies.push(command);
    }

    fn watch_peer(&mut self, context: &Context<'_>) -> Result {
        let watched = self
            .connection
            .keep_alive(context, self.status.peer_timeout_ms());
        watched.map_err(|_| {
            log_limited!(
                pr_warn,
                "{} is closed because the initiator has stopped answering; check that host and \
                 the link",
                *self.status
            );
            CLOSE
        })
    }

    #[inline]
    fn work(&mut self, context: &Context<'_>) -> Result<Next> {
        let mut next = Next::Again;
        for _ in 0..ROUNDS {
            if !self.round(context)? {
                next = Next::Wait;
                break;
            }
        }
        self.status.counts.in_flight.set(self.credits.in_use());
        self.status.counts.waiting.set(self.queued);
        self.free_idle_buffers(context);
        self.watch_peer(context)?;
        Ok(next)
    }

    #[inline]
    fn serve(&mut self, context: &Context<'_>) -> Next {
        self.work(context).unwrap_or_else(|error| {
            self.status.counts.publish(&self.traffic);
            self.status.close();
            if error != CLOSE {
                log_limited!(
                    pr_warn,
                    "{} is closed because its connection failed ({error:?}); \
                     check the link and the initiator's log",
                    *self.status
                );
            }
            Next::Exit
        })
    }
}
