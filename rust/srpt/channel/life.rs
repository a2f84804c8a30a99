// SPDX-License-Identifier: GPL-2.0

//! A channel's job, which outlives the connection for as long as LIO has its commands.

use super::{handover::Writes, Channel};
use crate::{fabric::Srpt, registry::Entry, status::Status};
use kernel::sync::Arc;
use lio::Session;
use support::{
    quota::Permit,
    work::{Context, Job, Next},
};

/// First a channel, then its remains.
pub(crate) struct Life {
    channel: Option<Channel>,
    remains: Option<Remains>,
}

impl From<Channel> for Life {
    fn from(channel: Channel) -> Self {
        Self {
            channel: Some(channel),
            remains: None,
        }
    }
}

impl Job for Life {
    fn run(&mut self, context: &Context<'_>) -> Next {
        match self.channel.as_mut().map(|channel| channel.serve(context)) {
            Some(Next::Exit) => self.remains = self.channel.take().map(Remains::from),
            Some(next) => return next,
            None => {}
        }
        self.remains.as_mut().map_or(Next::Exit, Remains::drain)
    }
}

/// Fields are dropped in order: the session ends, and then the entry goes.
struct Remains {
    session: Session<Srpt>,
    running: u32,
    managing: u32,
    writes: Writes,
    status: Arc<Status>,
    _entry: Entry,
    _permit: Arc<Permit>,
}

impl From<Channel> for Remains {
    fn from(channel: Channel) -> Self {
        channel.writes.publish(&channel.status);
        drop(channel.connection);
        Self {
            session: channel.session,
            running: channel.running,
            managing: channel.managing,
            writes: channel.writes,
            status: channel.status,
            _entry: channel.entry,
            _permit: channel.permit,
        }
    }
}

impl Remains {
    /// Takes commands back one by one, so that a stalled one holds up only its own logical unit.
    fn drain(&mut self) -> Next {
        let mut finished = self.session.finished();
        while let Some(command) = finished.pop() {
            if command.management.is_some() {
                self.managing -= 1;
            } else {
                self.running -= 1;
                self.writes.add(&command, -1);
            }
        }
        let left = self.running + self.managing;
        self.writes.publish(&self.status);
        self.status.counts.in_flight.set(left);
        self.status.counts.waiting.set(0);
        // Nothing can reach the initiator any more, so no reset has to wait.
        drop(self.status.fences.take());
        match left {
            0 => Next::Exit,
            _ => Next::Wait,
        }
    }
}
