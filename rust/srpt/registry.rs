// SPDX-License-Identifier: GPL-2.0

//! The list of channels, and what they all run on.

use crate::{
    nexus::Nexus,
    parameters::max_channels,
    refusal::LoginRefusal,
    status::{self, ChannelStatus, Count, Counts, InitiatorAddress, CHALLENGE_MS},
};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
    time::{delay::fsleep, Delta},
};
use rdma::Account;
use srp::login::OtherChannels;
use support::{
    clock::{has_come, Instant},
    global::Global,
    quota::{Permit, Quota},
    sysfs::Directory,
    text::Text,
    work::{Launcher, Placement, Queue},
};

/// The most channels between one initiator port and one target port. Linux opens one for each CPU.
const MAX_CHANNELS_PER_INITIATOR: usize = 1024;

/// How often to look whether channels have gone.
const POLL_MS: i64 = 10;

struct Runtime {
    // Dropped first, which waits for the channels that are still closing.
    queue: Queue,
    directory: Directory,
    quota: Quota,
}

#[derive(Default)]
struct Registry {
    runtime: Option<Runtime>,
    channels: KVVec<Arc<ChannelStatus>>,
    /// The number of different I_T nexuses in `channels`.
    sessions: usize,
    /// The sums of the channels that have gone.
    closed: Counts,
    last_id: u64,
}

static REGISTRY: Global<Registry> = Global::new(Registry::default);

pub(crate) fn start(module: &'static ThisModule, placement: Placement) -> Result {
    let runtime = Runtime {
        queue: Queue::visible(c"srpt_rs", placement)?,
        directory: Directory::new(module, c"channels", Arc::new((), GFP_KERNEL)?, &[])?,
        quota: Quota::new()?,
    };
    REGISTRY.lock().runtime = Some(runtime);
    Ok(())
}

pub(crate) fn stop() {
    let runtime = REGISTRY.lock().runtime.take();
    drop(runtime);
    *REGISTRY.lock() = Registry::default();
}

/// What a login reserves for its channel before it creates the QP.
pub(crate) struct ChannelSlot {
    pub(crate) id: u64,
    /// Counts the channel against the quota until its memory is freed.
    pub(crate) permit: Arc<Permit>,
    pub(crate) launcher: Launcher,
    pub(crate) account: Account,
}

/// Makes room for a channel of `nexus`. Unless it is `multichannel`, it replaces the others.
pub(crate) fn reserve(
    nexus: &Nexus,
    peer: InitiatorAddress,
    multichannel: bool,
) -> Result<(ChannelSlot, OtherChannels), LoginRefusal> {
    let mut registry = REGISTRY.lock();
    let others = registry.make_room(nexus, multichannel)?;
    registry.last_id += 1;
    let runtime = registry.runtime.as_ref().ok_or(ESHUTDOWN)?;
    // Closing channels count too, so allow twice as many: a login must not be refused because of
    // the channels that it replaces.
    let limit = 2 * max_channels();
    let permit = runtime.quota.take(limit);
    let permit = permit.ok_or(LoginRefusal::TooManyClosing(limit))?;
    // Share the memory account of the host's other channels under this ACL, so that neither logging
    // in again nor another port ID gains it a second share.
    let mut channels = registry.channels.iter();
    let sibling = channels.find(|other| {
        (other.nexus.group, other.nexus.acl) == (nexus.group, nexus.acl) && other.peer.is(peer)
    });
    let place = ChannelSlot {
        id: registry.last_id,
        permit: Arc::new(permit, GFP_KERNEL).map_err(Error::from)?,
        launcher: runtime.queue.prepare()?,
        account: sibling.map_or_else(Account::new, |other| Ok(other.account.clone()))?,
    };
    Ok((place, others))
}

impl Registry {
    fn has_sibling(&self, status: &ChannelStatus) -> bool {
        self.channels.iter().any(|other| other.is_sibling(status))
    }

    /// Closes the channels that a login replaces, and checks the limits on those that stay open.
    fn make_room(&self, nexus: &Nexus, multichannel: bool) -> Result<OtherChannels, LoginRefusal> {
        let open = || self.channels.iter().filter(|other| !other.is_closing());
        let siblings = open().filter(|other| other.nexus.is(nexus));
        let others = if multichannel {
            if siblings.count() >= MAX_CHANNELS_PER_INITIATOR {
                return Err(LoginRefusal::TooManySiblings(MAX_CHANNELS_PER_INITIATOR));
            }
            OtherChannels::Maintained
        } else if siblings.filter(|other| other.close()).count() > 0 {
            OtherChannels::Terminated
        } else {
            OtherChannels::None
        };
        match max_channels() {
            limit if open().count() < limit as usize => Ok(others),
            limit => Err(LoginRefusal::TooManyChannels(limit)),
        }
    }
}

/// Refuses `nexus` while another host has a channel under its ACL.
pub(crate) fn check_clash(nexus: &Nexus) -> Result<(), LoginRefusal> {
    with_channels(|channels| {
        let holder = channels
            .iter()
            .find(|other| nexus.clashes_with(&other.nexus));
        holder.map_or(Ok(()), |holder| Err(LoginRefusal::Clash(holder.peer)))
    })
}

/// Like [`check_clash`], but first cuts the dead-peer timeout of those channels to [`CHALLENGE_MS`]
/// and waits. They are dead if this is the same host at a new address.
pub(crate) fn outwait_clash(nexus: &Nexus) -> Result<(), LoginRefusal> {
    let clashes = |other: &ChannelStatus| nexus.clashes_with(&other.nexus);
    let mut holders = KVVec::new();
    with_channels(|channels| -> Result {
        for holder in channels.iter().filter(|other| clashes(other)) {
            holders.push(holder.clone(), GFP_KERNEL)?;
        }
        Ok(())
    })?;
    if holders.is_empty() {
        return Ok(());
    }
    for holder in &holders {
        holder.challengers.add(1, Relaxed);
        holder.waker.wake();
    }
    await_none(clashes, CHALLENGE_MS + CHALLENGE_MS / 3);
    for holder in &holders {
        holder.challengers.fetch_sub(1, Relaxed);
    }
    check_clash(nexus)
}

/// A channel's entry in the list and in sysfs.
pub(crate) struct RegistryEntry {
    status: Arc<ChannelStatus>,
    _directory: Directory,
}

impl RegistryEntry {
    /// Lists the channel. Logins run side by side, so this repeats what [`reserve`] has done.
    pub(crate) fn new(
        status: &Arc<ChannelStatus>,
        multichannel: bool,
    ) -> Result<Self, LoginRefusal> {
        let mut registry = REGISTRY.lock();
        registry.make_room(&status.nexus, multichannel)?;
        let parent = &registry.runtime.as_ref().ok_or(ESHUTDOWN)?.directory;
        let name = Text::<24>::new(status.id);
        let directory = parent.child(name.as_c_str(), status.clone(), status::FILES)?;
        registry
            .channels
            .push(status.clone(), GFP_KERNEL)
            .map_err(Error::from)?;
        registry.sessions += usize::from(!registry.has_sibling(status));
        Ok(Self {
            status: status.clone(),
            _directory: directory,
        })
    }
}

impl Drop for RegistryEntry {
    fn drop(&mut self) {
        let mut registry = REGISTRY.lock();
        (registry.channels).retain(|other| !Arc::ptr_eq(other, &self.status));
        registry.sessions -= usize::from(!registry.has_sibling(&self.status));
        registry.closed.absorb(&self.status.counts);
        // Barriers are added only to listed channels, so these are the last.
        drop(self.status.barriers.take());
    }
}

/// Calls `visit` with all channels, oldest first.
pub(crate) fn with_channels<R>(visit: impl FnOnce(&[Arc<ChannelStatus>]) -> R) -> R {
    visit(&REGISTRY.lock().channels)
}

/// How many initiator ports have a channel, counted for each ACL and target.
pub(crate) fn sessions() -> usize {
    REGISTRY.lock().sessions
}

/// A count's sum over all channels that there have been.
pub(crate) fn total(count: fn(&Counts) -> &Count) -> u64 {
    let registry = REGISTRY.lock();
    let listed = registry.channels.iter().map(|c| count(&c.counts).get());
    listed.fold(count(&registry.closed).get(), u64::wrapping_add)
}

/// Tells the channels that `pick` chooses to close, without waiting for them.
pub(crate) fn close(pick: impl Fn(&ChannelStatus) -> bool) {
    with_channels(|channels| {
        for channel in channels.iter().filter(|channel| pick(channel)) {
            channel.close();
        }
    });
}

/// Waits until no channel is left that `pick` chooses. Returns whether that was within `ms`.
///
/// A channel stays until LIO has ended all its commands.
pub(crate) fn await_none(pick: impl Fn(&ChannelStatus) -> bool, ms: u32) -> bool {
    let deadline = Instant::now() + Delta::from_millis(ms.into());
    while with_channels(|channels| channels.iter().any(|channel| pick(channel))) {
        if has_come(deadline) {
            return false;
        }
        fsleep(Delta::from_millis(POLL_MS));
    }
    true
}
