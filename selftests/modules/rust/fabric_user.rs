// SPDX-License-Identifier: GPL-2.0

//! An empty LIO fabric whose `Registration` is dropped at the wrong times.
//!
//! Writing to the parameter `drop` drops it. With `stall=1`, `init` waits for that and then fails.

#![forbid(unsafe_code)]

use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
    time::{delay::fsleep, Delta},
};
use lio::{Acl, Claim, File, Link, LinkId, PortalGroup, Registration, Submission, WwnName};
use support::global::Global;

module! {
    type: FabricUser,
    name: "fabric_user",
    description: "Test user of the safe LIO fabric",
    license: "GPL v2",
}

static FABRIC: Global<Option<Registration<Empty>>> = Global::new(|| None);
static STALLS: Atomic<u32> = Atomic::new(0);

support::parameters! {
    /// Fail the load once the fabric has been dropped
    stall: |()| STALLS.load(Relaxed) => |(), text| {
        STALLS.store((text == b"1").into(), Relaxed);
        Ok(())
    },
    /// Drops the fabric, and shows whether it is gone
    drop: |()| u8::from(FABRIC.lock().is_none()) => |(), _| {
        *FABRIC.lock() = None;
        Ok(())
    },
}

struct Empty;

impl lio::Payload for Empty {
    fn submission(&mut self) -> Result<Submission<'_>> {
        Err(EINVAL)
    }
}

impl lio::Fabric for Empty {
    const PROTOCOL: u8 = 4;
    const FILES: &'static [File<()>] = &[];
    const DISCOVERY_FILES: &'static [File<()>] = &[];
    const GROUP_FILES: &'static [File<()>] = &[];
    const ACL_FILES: &'static [File<Acl<Self>>] = &[];
    const ACL_AUTH_FILES: &'static [File<()>] = &[];

    type Wwn = ();
    type Group = ();
    type Payload = Self;

    fn make_wwn(_name: &CStr) -> Result<((), WwnName)> {
        Err(ENODEV)
    }

    fn make_group(_wwn: &(), _group: PortalGroup<Self>) -> Result {
        Err(ENODEV)
    }

    fn enable(_group: &(), _enable: bool) -> Result {
        Err(ENODEV)
    }

    fn check_acl(_group: &(), _name: &CStr) -> Result {
        Err(ENODEV)
    }

    fn link(_link: &Link<'_>) {}

    fn unlink(_id: LinkId) {}
}

struct FabricUser;

impl kernel::Module for FabricUser {
    fn init(module: &'static ThisModule) -> Result<Self> {
        *FABRIC.lock() = Some(Registration::new(module, Claim::srpt(module, || ())?)?);
        if STALLS.load(Relaxed) == 0 {
            return Ok(Self);
        }
        while FABRIC.lock().is_some() {
            fsleep(Delta::from_millis(50));
        }
        Err(EIO)
    }
}

impl Drop for FabricUser {
    fn drop(&mut self) {
        *FABRIC.lock() = None;
    }
}
