// SPDX-License-Identifier: GPL-2.0

//! The `srpt` directory in LIO's configfs tree.

use crate::{
    acl_info, acls, adapter,
    command::Payload,
    config, exports, listen,
    nexus::GroupId,
    parameters::number,
    ports::{Settings, Wwn},
    registry,
    status::ChannelStatus,
};
use kernel::prelude::*;
use lio::{Acl, File, Link, LinkId, PortalGroup, WwnName};
use logic::settings::Setting;
use srp::names::{Hex, PortName};
use support::{
    files, log_limited,
    text::{Escaped, Text},
};

/// How often the log says that a group is still waiting to be disabled.
const STALL_MS: u32 = 30_000;

/// The fabric.
pub(crate) struct Srpt;

/// A portal group's directory.
pub(crate) struct Group {
    id: GroupId,
    wwn: Wwn,
}

impl Drop for Group {
    fn drop(&mut self) {
        let mut config = config::lock();
        config.remove_group(self.id);
        registry::close(|channel| channel.nexus.group == self.id);
    }
}

impl Group {
    fn settings(&self) -> Settings {
        config::lock().ports.settings(self.wwn.key)
    }

    fn store(&self, setting: Setting, text: &[u8], field: fn(&mut Settings) -> &mut u32) -> Result {
        let value = number(setting, text, EINVAL).map_err(|_| EINVAL)?;
        *field(config::lock().ports.settings_mut(self.wwn.key)?) = value;
        Ok(())
    }

    /// Closes the group's channels, and waits until LIO has ended their commands.
    ///
    /// Operators fence hosts by disabling a group, and even a command that LIO has already taken
    /// may still start a write.
    fn disable(&self) -> Result {
        let mut config = config::lock();
        config.group_mut(self.id).ok_or(ENOENT)?.begin_disabling();
        registry::close(|channel| channel.nexus.group == self.id);
        drop(config);
        let is_left = |channel: &ChannelStatus| channel.nexus.group == self.id;
        while !registry::await_none(is_left, STALL_MS) {
            log_limited!(
                pr_warn,
                "disabling a portal group of {} waits for commands in a backstore; \
                 if this goes on, check the disks",
                Hex(self.wwn.gid)
            );
        }
        config::lock()
            .group_mut(self.id)
            .ok_or(ENOENT)?
            .end_disabling();
        Ok(())
    }

    /// Like `ib_srpt`, logs the port's initiators out so that they come back with the new setting.
    fn store_use_srq(&self, text: &[u8]) -> Result {
        let value = number(Setting::UseSrq, text, EINVAL)?;
        let key = self.wwn.key;
        let mut config = config::lock();
        config.ports.settings_mut(key)?.use_srq = value;
        registry::close(|channel| channel.nexus.wwn.key == key);
        let port = config.ports.port(key).cloned();
        drop(config);
        if let Some(port) = port.filter(|_| value == 0) {
            adapter::release_shared(port.device());
        }
        Ok(())
    }
}

impl lio::Fabric for Srpt {
    const PROTOCOL: u8 = 4;

    const FILES: &'static [File<()>] = files! {
        version: |()| "",
    };

    const DISCOVERY_FILES: &'static [File<()>] = files! {
        (Setting::RdmaCmPort): |()| listen::port() => |(), text| {
            let port = number(Setting::RdmaCmPort, text, ERANGE)?;
            listen::set_port(port.try_into()?)
        },
    };

    const GROUP_FILES: &'static [File<Group>] = files! {
        (Setting::MaxRdmaSize): |group| group.settings().max_rdma_size
            => |group, text| group.store(Setting::MaxRdmaSize, text, |s| &mut s.max_rdma_size),
        (Setting::MaxResponseSize): |group| group.settings().max_response_size
            => |group, text| {
                group.store(Setting::MaxResponseSize, text, |s| &mut s.max_response_size)
            },
        (Setting::SendQueueSize): |group| group.settings().send_queue_size
            => |group, text| group.store(Setting::SendQueueSize, text, |s| &mut s.send_queue_size),
        (Setting::UseSrq): |group| group.settings().use_srq => Group::store_use_srq,
    };

    const ACL_FILES: &'static [File<Acl<Self>>] = files! {
        info: |acl, out| acl_info::show(acl.group().id, acl.name(), out),
        tag: |acl| acl.tag() => |acl, text| acls::store_tag(acl.group().id, acl, text),
    };

    // `targetcli sessions detail` reads this. SRP has no authentication.
    const ACL_AUTH_FILES: &'static [File<()>] = files! {
        authenticate_target: |()| 0,
    };

    type Wwn = Wwn;
    type Group = Group;
    type Payload = Payload;

    fn make_wwn(name: &CStr) -> Result<(Wwn, WwnName)> {
        let shown = Escaped(name.to_bytes());
        let Some(name) = PortName::parse(name.to_bytes()) else {
            log_limited!(
                pr_warn,
                "target \"{shown}\" is refused; name a port by its GID 0 in lower case, as 0x and \
                 32 digits or as the last four groups"
            );
            return Err(EINVAL);
        };
        let mut config = config::lock();
        let wwn = config.add_wwn(name).inspect_err(|&error| {
            if error == ENODEV {
                log_limited!(
                    pr_warn,
                    "target {shown} is refused because no iWARP port is there; add the device \
                     first, or name the target by its GID"
                );
            }
        })?;
        if config.ports.port(wwn.key).is_none() {
            log_limited!(
                pr_notice,
                "target {shown} waits for its port; if the RDMA device is there, compare the name \
                 with its GID 0"
            );
        }
        // `ib_srpt` reports this form for both, and reservations are stored under it.
        Ok((wwn, Text::new(Hex(wwn.gid))))
    }

    fn make_group(wwn: &Wwn, handle: PortalGroup<Payload>) -> Result<Group> {
        let id = config::lock().add_group(*wwn, handle)?;
        Ok(Group { id, wwn: *wwn })
    }

    fn enable(group: &Group, enable: bool) -> Result {
        if !enable {
            return group.disable();
        }
        let mut config = config::lock();
        config.group_mut(group.id).ok_or(ENOENT)?.enable()?;
        let port = config.ports.port(group.wwn.key);
        let needs_listener = port.is_some_and(|port| !adapter::takes_ib_cm(port));
        drop(config);
        if needs_listener && listen::port() == 0 {
            log_limited!(
                pr_notice,
                "{} is enabled, but nothing listens on it yet; write a port number to \
                 target/srpt/discovery_auth/rdma_cm_port, which targetcli does not restore",
                Hex(group.wwn.gid)
            );
        }
        Ok(())
    }

    fn link(link: &Link<'_>) {
        if let Err(error) = exports::add(link) {
            log_limited!(
                pr_warn,
                "backstore {} is exported without statistics ({error:?}); link its LUN anew to \
                 get them",
                Escaped(link.path[1].to_bytes())
            );
        }
    }

    fn unlink(id: LinkId) {
        exports::remove(id);
    }

    fn check_acl(group: &Group, name: &CStr) -> Result {
        acls::check(group.id, name)
    }
}
