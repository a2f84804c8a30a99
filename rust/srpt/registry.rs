// SPDX-License-Identifier: GPL-2.0

//! The list of channels, and what they all run on.

use crate::{
    parameters::MAX_CHANNELS,
    refusal::Refusal,
    status::{self, Status},
};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};
use srp::login::OtherChannels;
use support::{
    global::Global,
    quota::{Permit, Quota},
    sysfs::Directory,
    text::Text,
    work::{Launcher, Queue},
};

/// The most channels between one initiator port and one target port. Linux opens one for each CPU.
pub(crate) const MAX_CHANNELS_PER_INITIATOR: usize = 1024;

struct Runtime {
    // Dropped first, which waits for the channels that are still closing.
    queue: Queue,
    directory: Directory,
    quota: Quota,
}

#[derive(Default)]
struct Registry {
    runtime: Option<Runtime>,
    channels: KVVec<Arc<Status>>,
    last_id: u64,
}

static REGISTRY: Global<Registry> = Global::new(Registry::default);

pub(crate) fn start(module: &'static ThisModule) -> Result {
    let runtime = Runtime {
        queue: Queue::for_io(c"srpt_rs")?,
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

/// What every channel needs first.
pub(crate) struct Place {
    pub(crate) id: u64,
    /// Its share of `max_channels`.
    pub(crate) permit: Arc<Permit>,
    pub(crate) launcher: Launcher,
}

/// Makes room for a channel. `is_sibling` picks the channels that it would stand beside.
pub(crate) fn reserve(is_sibling: impl Fn(&Status) -> bool) -> Result<Place, Refusal> {
    let mut registry = REGISTRY.lock();
    check_siblings(&registry.channels, is_sibling)?;
    registry.last_id += 1;
    let runtime = registry.runtime.as_ref().ok_or(ESHUTDOWN)?;
    let limit = MAX_CHANNELS.load(Relaxed);
    let permit = runtime
        .quota
        .take(limit)
        .ok_or(Refusal::TooManyChannels(limit))?;
    Ok(Place {
        id: registry.last_id,
        permit: Arc::new(permit, GFP_KERNEL).map_err(Error::from)?,
        launcher: runtime.queue.prepare()?,
    })
}

fn check_siblings(
    channels: &[Arc<Status>],
    is_sibling: impl Fn(&Status) -> bool,
) -> Result<(), Refusal> {
    match channels
        .iter()
        .filter(|channel| is_sibling(channel))
        .count()
    {
        ..MAX_CHANNELS_PER_INITIATOR => Ok(()),
        _ => Err(Refusal::TooManySiblings),
    }
}

/// A channel's entry in the list and in sysfs.
pub(crate) struct Entry {
    status: Arc<Status>,
    _directory: Directory,
}

impl Entry {
    /// Lists the channel. Unless it is `multichannel`, its siblings are told to close.
    pub(crate) fn new(
        status: &Arc<Status>,
        multichannel: bool,
    ) -> Result<(Self, OtherChannels), Refusal> {
        let mut registry = REGISTRY.lock();
        check_siblings(&registry.channels, |other| {
            multichannel && other.is_sibling(status)
        })?;
        let parent = &registry.runtime.as_ref().ok_or(ESHUTDOWN)?.directory;
        let name = Text::<24>::new(status.id);
        let directory = parent.child(name.as_c_str(), status.clone(), status::FILES)?;
        registry
            .channels
            .push(status.clone(), GFP_KERNEL)
            .map_err(Error::from)?;
        let siblings = registry
            .channels
            .iter()
            .filter(|other| other.is_sibling(status));
        let others = match multichannel {
            true => OtherChannels::Maintained,
            false if siblings.filter(|other| other.close()).count() > 0 => {
                OtherChannels::Terminated
            }
            false => OtherChannels::None,
        };
        let entry = Self {
            status: status.clone(),
            _directory: directory,
        };
        Ok((entry, others))
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let channels = &mut REGISTRY.lock().channels;
        if let Some(index) = channels
            .iter()
            .position(|other| Arc::ptr_eq(other, &self.status))
        {
            let _ = channels.remove(index);
        }
        // Fences are added only to listed channels, so these are the last.
        drop(self.status.fences.take());
    }
}

/// Calls `visit` with all channels, oldest first.
pub(crate) fn with_channels<R>(visit: impl FnOnce(&[Arc<Status>]) -> R) -> R {
    visit(&REGISTRY.lock().channels)
}

/// Tells the channels that `pick` chooses to close, without waiting for them.
pub(crate) fn close(pick: impl Fn(&Status) -> bool) {
    with_channels(|channels| {
        for channel in channels.iter().filter(|channel| pick(channel)) {
            channel.close();
        }
    });
}
