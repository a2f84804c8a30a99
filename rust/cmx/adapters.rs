// SPDX-License-Identifier: GPL-2.0

//! Which adapters a rule's `device` means, and keeping that true as names change.

use core::fmt;
use hooks::rules::{Adapter, Named};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, AtomicFlag, Release},
        Arc,
    },
};
use logic::rules::{DeviceName, List, MAX_VALUES};
use rdma::Device;
use support::{
    net::NetdevWatch,
    work::{Context, Job, Next, Queue, Waker},
};

/// Calls `visit` with each name that `device` has in the host's namespace: its own, and that of
/// each port's netdev, which may be empty.
fn each_name(device: &Device, mut visit: impl FnMut(Adapter, &[u8])) {
    let index = device.index();
    if device.foreign_namespace().is_none() {
        visit(Adapter { index, port: None }, device.name().as_bytes());
    }
    for port in device.ports() {
        let (name, port) = (port.netdev_name(), Some(port.number()));
        visit(Adapter { index, port }, name.as_bytes());
    }
}

/// Tells the rules in force what `device` is called.
pub(crate) fn announce(device: &Device) {
    each_name(device, hooks::rules::adapter_named);
}

/// Unties the rules in force from an `adapter` whose device has been removed.
pub(crate) fn forget_if_gone(adapter: Adapter) {
    let mut exists = false;
    rdma::each_device(|device| exists |= device.index() == adapter.index);
    if !exists {
        hooks::rules::device_removed(adapter.index);
    }
}

/// Finds what `name` stands for, in a rule that was last `tied` to an adapter that may be gone.
pub(crate) fn find(name: &DeviceName, tied: Option<Adapter>) -> Named {
    let mut found = Named::default();
    rdma::each_device(|device| {
        each_name(device, |adapter, own| {
            if tied == Some(adapter) && !own.is_empty() {
                found.tied = tied;
            }
            if own == name.as_bytes() {
                found.current = Some(adapter);
            }
        });
    });
    found.tied = found.tied.or(found.current);
    found
}

/// The adapters that a rule's `device` means, or `None` for all.
pub(crate) struct DeviceSelector(Option<[Named; MAX_VALUES]>);

impl DeviceSelector {
    pub(crate) const ALL: Self = Self(None);

    pub(crate) fn new(
        names: Option<&List<DeviceName>>,
        find: impl Fn(&DeviceName) -> Named,
    ) -> Self {
        Self(names.map(|names| {
            let mut found = names.iter().map(find);
            core::array::from_fn(|_| found.next().unwrap_or_default())
        }))
    }

    pub(crate) fn covers(&self, device: &Device) -> bool {
        let is_it = |one: Option<Adapter>| one.is_some_and(|one| one.index == device.index());
        let has_it = |named: &Named| is_it(named.tied) || is_it(named.current);
        self.0.as_ref().is_none_or(|all| all.iter().any(has_it))
    }
}

/// Prints the present names of the adapters, with commas between them.
impl fmt::Display for DeviceSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_none() {
            return f.write_str(logic::rules::ANY);
        }
        let (mut result, mut gap) = (Ok(()), "");
        rdma::each_device(|device| {
            if self.covers(device) {
                result = result.and_then(|()| write!(f, "{gap}{}", device.name()));
                gap = ",";
            }
        });
        result
    }
}

/// Announces every device after each change of a netdev.
///
/// The notifier cannot do that itself: it holds the RTNL lock, which a driver's `query_port` may
/// take under the lock of [`rdma::each_device`].
struct Announcer {
    is_stopped: Arc<AtomicFlag>,
}

impl Job for Announcer {
    fn run(&mut self, _context: &Context<'_>) -> Next {
        if self.is_stopped.load(Acquire) {
            return Next::Exit;
        }
        rdma::each_device(announce);
        Next::Wait
    }
}

/// Keeps the rules up to date with the names of netdevs. Dropping it waits for its job.
pub(crate) struct NetdevNames {
    _watch: NetdevWatch,
    is_stopped: Arc<AtomicFlag>,
    waker: Waker,
    _queue: Queue,
}

impl NetdevNames {
    pub(crate) fn follow() -> Result<Self> {
        let is_stopped = Arc::new(AtomicFlag::new(false), GFP_KERNEL)?;
        let announcer = Announcer {
            is_stopped: is_stopped.clone(),
        };
        let job = KBox::new(announcer, GFP_KERNEL)?;
        let queue = Queue::unbound(c"rdma_cmx_names", 1)?;
        let launcher = queue.prepare()?;
        let waker = launcher.waker().clone();
        let watch = NetdevWatch::new(waker.clone())?;
        launcher.launch(job);
        Ok(Self {
            _watch: watch,
            is_stopped,
            waker,
            _queue: queue,
        })
    }
}

impl Drop for NetdevNames {
    fn drop(&mut self) {
        self.is_stopped.store(true, Release);
        self.waker.wake();
    }
}
