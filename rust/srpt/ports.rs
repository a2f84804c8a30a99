// SPDX-License-Identifier: GPL-2.0

//! Target ports: the names that the operator has used, and the RDMA ports that they stand for.
//!
//! A name is a GID, which on Ethernet changes with the MAC address. So the GID only finds an RDMA
//! port, and the name then stays with that port until its device is removed.

use kernel::prelude::*;
use rdma::{Device, Port};
use srp::names::{Form, Gid, PortName};

/// The most requests that a channel may have outstanding, as with `ib_srpt`.
pub(crate) const MAX_CREDITS: u32 = 128;

/// Tells target ports apart. Both forms of a name have the same key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PortKey(usize);

/// The files in `attrib`, which all portal groups of a port share.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) max_rdma_size: u32,
    pub(crate) max_response_size: u32,
    pub(crate) send_queue_size: u32,
    pub(crate) use_srq: u32,
}

impl Settings {
    const DEFAULT: Self = Self {
        max_rdma_size: 65536,
        max_response_size: 256,
        send_queue_size: 4096,
        use_srq: 0,
    };
}

/// A target port's directory.
#[derive(Clone, Copy)]
pub(crate) struct Wwn {
    pub(crate) key: PortKey,
    pub(crate) form: Form,
    /// The GID that the name stands for.
    pub(crate) gid: Gid,
}

/// An RDMA port that is there.
struct Present {
    port: Port,
    first_gid: Option<Gid>,
    gid: Option<Gid>,
}

struct Named {
    name: PortName,
    port: Option<Port>,
    /// The GID that `port` had last, by which it is known if its device comes back.
    last_gid: Option<Gid>,
    settings: Settings,
}

impl Named {
    fn is_known_by(&self, gid: Gid) -> bool {
        match self.last_gid {
            // Every iWARP port has the same GUID, so from now on that name is too vague.
            Some(last) => PortName::of(last).fits(gid) || self.name == PortName::of(gid),
            None => self.name.fits(gid),
        }
    }
}

/// Only the operator adds names, so both lists are short.
#[derive(Default)]
pub(crate) struct Ports {
    present: KVec<Present>,
    named: KVec<Named>,
}

impl Ports {
    pub(crate) fn add_device(&mut self, device: &Device) -> Result {
        for port in device.ports() {
            let present = Present {
                port,
                first_gid: None,
                gid: None,
            };
            self.present.push(present, GFP_KERNEL)?;
        }
        self.refresh();
        Ok(())
    }

    pub(crate) fn remove_device(&mut self, device: &Device) {
        self.refresh();
        self.present.retain(|known| known.port.device() != device);
        for named in &mut self.named {
            named.port.take_if(|port| port.device() == device);
        }
    }

    /// Reads the GIDs again, and gives each name that lacks a port the one that it fits.
    pub(crate) fn refresh(&mut self) {
        for present in &mut self.present {
            // A bond's standby port has none.
            present.gid = present.port.gid().ok().or(present.gid);
            present.first_gid = present.first_gid.or(present.gid);
        }
        for named in &mut self.named {
            let found = match &named.port {
                Some(port) => self.present.iter().find(|known| known.port == *port),
                None => find(&self.present, |gid| named.is_known_by(gid)).map(|found| found.0),
            };
            if let Some(present) = found {
                (named.port, named.last_gid) = (Some(present.port.clone()), present.gid);
            }
        }
    }

    /// Takes `name` into use. Its RDMA port need not be there yet.
    pub(crate) fn name(&mut self, name: PortName) -> Result<Wwn> {
        self.refresh();
        let (form, gid) = match name {
            PortName::Gid(gid) => (Form::Gid, gid),
            PortName::Guid(_) => {
                let present = find(&self.present, |gid| name.fits(gid));
                (
                    Form::Guid,
                    present.map_or(name.usual_gid(), |found| found.1),
                )
            }
        };
        let name = PortName::of(gid);
        let index = self.named.iter().position(|named| named.name == name);
        let key = PortKey(index.unwrap_or(self.named.len()));
        if index.is_none() {
            let named = Named {
                name,
                port: None,
                last_gid: None,
                settings: Settings::DEFAULT,
            };
            self.named.push(named, GFP_KERNEL)?;
            self.refresh();
        }
        Ok(Wwn { key, form, gid })
    }

    /// The RDMA port that `key` stands for, if it is there.
    pub(crate) fn port(&self, key: PortKey) -> Option<&Port> {
        self.named.get(key.0)?.port.as_ref()
    }

    /// The GID after which a new target on `port` would be named.
    pub(crate) fn gid(&self, port: &Port) -> Option<Gid> {
        self.present.iter().find(|known| known.port == *port)?.gid
    }

    pub(crate) fn settings(&self, key: PortKey) -> Settings {
        let named = self.named.get(key.0);
        named.map_or(Settings::DEFAULT, |named| named.settings)
    }

    pub(crate) fn settings_mut(&mut self, key: PortKey) -> Result<&mut Settings> {
        Ok(&mut self.named.get_mut(key.0).ok_or(ENOENT)?.settings)
    }

    /// The settings under the first name of `port`.
    pub(crate) fn settings_of(&self, port: &Port) -> Settings {
        let mut named = self.named.iter();
        let found = named.find(|named| named.port.as_ref() == Some(port));
        found.map_or(Settings::DEFAULT, |named| named.settings)
    }
}

/// The port with a GID that `fits`. Its first GID counts most, since a bond lends others.
fn find(present: &[Present], fits: impl Fn(Gid) -> bool) -> Option<(&Present, Gid)> {
    let first = present.iter().map(|known| (known, known.first_gid));
    let current = present.iter().map(|known| (known, known.gid));
    Iterator::chain(first, current)
        .find_map(|(known, gid)| Some((known, gid.filter(|&gid| fits(gid))?)))
}
