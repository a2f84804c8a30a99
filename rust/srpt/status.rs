// SPDX-License-Identifier: GPL-2.0

//! What the rest of the target, and the operator, can see of a channel.

use crate::{barrier, nexus::Nexus, parameters::DEAD_PEER_TIMEOUT};
use core::fmt;
use kernel::sync::{
    atomic::{Atomic, AtomicFlag, Relaxed, Release},
    Arc,
};
use rdma::{Account, Origin};
use srp::names::{Guid, Hex};
use support::{fifo::Inbox, files, sysfs::File, text::Text, work::Waker};

/// How long a channel's initiator may stay silent while another host wants its ACL.
pub(crate) const CHALLENGE_MS: u32 = 3000;

/// A copy of a count that the channel's job keeps.
pub(crate) struct Count(Atomic<u64>);

impl Default for Count {
    fn default() -> Self {
        Self(Atomic::new(0))
    }
}

impl Count {
    #[inline]
    pub(crate) fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.get())
    }
}

#[derive(Default)]
pub(crate) struct Counts {
    pub(crate) read_depth: Count,
    pub(crate) in_flight: Count,
    pub(crate) waiting: Count,
    pub(crate) commands: Count,
    pub(crate) read_bytes: Count,
    pub(crate) write_bytes: Count,
    pub(crate) aborted: Count,
    pub(crate) errors: Count,
    pub(crate) busy: Count,
    pub(crate) declined: Count,
}

impl Counts {
    #[inline]
    pub(crate) fn publish(&self, counts: &engine::Counts) {
        self.in_flight.set(counts.in_flight.into());
        self.waiting.set(counts.waiting.into());
        self.commands.set(counts.commands.0);
        self.read_bytes.set(counts.read_bytes.0);
        self.write_bytes.set(counts.write_bytes.0);
        self.aborted.set(counts.aborted.0);
        self.errors.set(counts.errors.0);
        self.busy.set(counts.busy.0);
        self.declined.set(counts.declined.0);
    }

    /// Adds what a channel has done in its life.
    pub(crate) fn absorb(&mut self, closed: &Self) {
        for (total, count) in [
            (&self.commands, &closed.commands),
            (&self.read_bytes, &closed.read_bytes),
            (&self.write_bytes, &closed.write_bytes),
            (&self.aborted, &closed.aborted),
            (&self.errors, &closed.errors),
            (&self.busy, &closed.busy),
            (&self.declined, &closed.declined),
        ] {
            total.set(total.get().wrapping_add(count.get()));
        }
    }
}

/// The initiator's address, or its GUID if it came through the IB CM.
#[derive(Clone, Copy)]
pub(crate) struct InitiatorAddress(pub(crate) Origin);

impl InitiatorAddress {
    /// Whether both are one address or one port, whatever they have connected to.
    pub(crate) fn is(self, other: Self) -> bool {
        match (self.0, other.0) {
            (Origin::Ip { peer, .. }, Origin::Ip { peer: other, .. }) => peer.ip() == other.ip(),
            (Origin::Gid(gid), Origin::Gid(other)) => gid == other,
            _ => false,
        }
    }
}

impl fmt::Display for InitiatorAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Origin::Ip { peer, .. } => write!(f, "{}", peer.ip()),
            Origin::Gid(gid) => write!(f, "{}", Guid(gid)),
        }
    }
}

/// The shared side of a channel.
pub(crate) struct ChannelStatus {
    pub(crate) id: u64,
    pub(crate) nexus: Nexus,
    pub(crate) peer: InitiatorAddress,
    pub(crate) device: Text<68>,
    pub(crate) port: u32,
    pub(crate) requested_depth: u32,
    pub(crate) granted_depth: u32,
    pub(crate) credits: u32,
    pub(crate) shared_receives: bool,
    pub(crate) immediate_data: bool,
    pub(crate) counts: Counts,
    pub(crate) established: AtomicFlag,
    pub(crate) closing: AtomicFlag,
    /// Logins from other hosts that wait to see whether this channel is dead.
    pub(crate) challengers: Atomic<u32>,
    /// Resets on the initiator's other channels that wait for this one.
    pub(crate) barriers: Inbox<barrier::Link>,
    /// Whether a gate has raised a fence that the channel has yet to look at.
    pub(crate) fenced: AtomicFlag,
    /// Counts the initiator's buffers on all its channels. Its id also names the initiator's share
    /// of threads.
    pub(crate) account: Account,
    pub(crate) waker: Waker,
}

/// A channel as a gate wakes it.
#[derive(Clone)]
pub(crate) struct Wake(pub(crate) Arc<ChannelStatus>);

impl engine::Wake for Wake {
    fn wake(&self) {
        self.0.waker.wake();
    }

    fn fence(&self) {
        self.0.fenced.store(true, Release);
        self.wake();
    }
}

impl ChannelStatus {
    /// Tells the channel to close. Returns false if it was closing already.
    pub(crate) fn close(&self) -> bool {
        let was_closing = self.closing.xchg(true, Relaxed);
        self.waker.wake();
        !was_closing
    }

    #[inline]
    pub(crate) fn is_closing(&self) -> bool {
        self.closing.load(Relaxed)
    }

    /// How long the initiator may stay silent. `challengers` shorten that, unless it `has_key`, a
    /// reservation key that would pass to them.
    #[inline]
    pub(crate) fn peer_timeout_ms(&self, has_key: impl FnOnce() -> bool) -> u32 {
        if self.challengers.load(Relaxed) == 0 || has_key() {
            DEAD_PEER_TIMEOUT.load(Relaxed) * 1000
        } else {
            CHALLENGE_MS
        }
    }

    /// Whether both channels join the same initiator port to the same target port.
    pub(crate) fn is_sibling(&self, other: &Self) -> bool {
        self.nexus.is(&other.nexus) && self.id != other.id
    }

    fn state(&self) -> &'static str {
        match (self.is_closing(), self.established.load(Relaxed)) {
            (true, _) => "closing",
            (false, true) => "live",
            (false, false) => "connecting",
        }
    }
}

impl fmt::Display for ChannelStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "channel {} from {} ({})",
            self.id,
            Hex(self.nexus.initiator),
            self.peer
        )
    }
}

/// The files in `/sys/module/srpt_rs/channels/ID/`.
pub(crate) static FILES: &[File<ChannelStatus>] = files! {
    initiator: |s| Hex(s.nexus.initiator),
    peer: |s| s.peer,
    acl: |s| s.nexus.acl,
    target: |s| Hex(s.nexus.wwn.gid),
    device: |s| s.device,
    port: |s| s.port,
    state: |s| s.state(),
    requested_depth: |s| s.requested_depth,
    granted_depth: |s| s.granted_depth,
    read_depth: |s| s.counts.read_depth,
    credits: |s| s.credits,
    shared_receives: |s| u8::from(s.shared_receives),
    immediate_data: |s| u8::from(s.immediate_data),
    in_flight: |s| s.counts.in_flight,
    waiting: |s| s.counts.waiting,
    commands: |s| s.counts.commands,
    read_bytes: |s| s.counts.read_bytes,
    write_bytes: |s| s.counts.write_bytes,
    aborted: |s| s.counts.aborted,
    errors: |s| s.counts.errors,
    busy: |s| s.counts.busy,
    declined: |s| s.counts.declined,
};
