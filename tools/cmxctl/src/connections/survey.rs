// SPDX-License-Identifier: GPL-2.0

//! Finding the connections.

use super::{
    connection::Connection,
    filter::Filter,
    module::Module,
    side::{ephemeral_ports, SideHints},
};
use crate::{
    error::{Error, Kind, Result},
    netlink::rdma::{self, CmId, CmState, Device, Owner, QpState},
    sysfs::{self, Sysfs},
};
use logic::record::ConnectionState;
use std::{cell::LazyCell, collections::BTreeMap, io, path::Path};

/// Lists the connections that pass `filter`, by device and the oldest first.
pub fn list(sysfs: &Sysfs, filter: &Filter, module: Option<&Module>) -> Result<Vec<Connection>> {
    let (mut all, mut processes) = (Vec::new(), Processes::default());
    for device in devices(sysfs, filter.devices())? {
        let ids = rdma::cm_ids(&device).map_err(netlink_error)?;
        let hints = SideHints::new(&ids, ephemeral_ports());
        let qps = LazyCell::new(|| QpStates::read(&device, &ids));
        for id in &ids {
            let found = connection_of(id, &device, &hints, &mut processes);
            let Some(mut connection) = found.filter(|one| filter.may_pass(one)) else {
                continue;
            };
            if !module.map_or(Ok(true), |module| module.describe(&mut connection))? {
                continue;
            }
            connection.state = connection.state.or_else(|| qps.state_of(id, &device));
            if filter.passes(&connection)? {
                all.push(connection);
            }
        }
    }
    Ok(all)
}

/// Has the record follow the connections that are older than it.
pub fn follow_all(sysfs: &Sysfs) -> Result {
    if !sysfs.is_live() {
        return Ok(());
    }
    let module = Module::open(sysfs)?;
    let mut established = list(sysfs, &Filter::default(), Some(&module))?;
    established.retain(|connection| connection.state == Some(ConnectionState::Established));
    // One failure keeps no other from being followed.
    let results = Vec::from_iter(established.iter().map(|one| module.follow(one)));
    results.into_iter().try_for_each(|result| result.map(drop))
}

fn netlink_error(error: io::Error) -> Error {
    Kind::Refused.because(format!("cannot ask the RDMA core through netlink: {error}"))
}

/// The devices with these `names`, or all if there is none.
fn devices(sysfs: &Sysfs, names: &[String]) -> Result<Vec<Device>> {
    if !sysfs.is_live() {
        return Err(Kind::Invalid.because("only the running kernel has connections; omit --sysfs"));
    }
    // Opening the socket would load ib_core.
    let mut devices = match sysfs.adapters().exists() {
        true => rdma::devices().map_err(netlink_error)?,
        false => Vec::new(),
    };
    let is_absent = |name: &&String| devices.iter().all(|device| device.name != **name);
    if let Some(name) = names.iter().find(is_absent) {
        let message = format!("no RDMA device is called {name}; see `rdma link`");
        return Err(Kind::Missing.because(message));
    }
    devices.retain(|device| names.is_empty() || names.contains(&device.name));
    Ok(devices)
}

/// What netlink's list of ids says, if `id` is that of a connection.
fn connection_of(
    id: &CmId,
    device: &Device,
    hints: &SideHints,
    processes: &mut Processes,
) -> Option<Connection> {
    if id.is_datagram || !matches!(id.state, CmState::Connect | CmState::Disconnect) {
        return None;
    }
    let (local, peer) = (id.local?, id.peer?);
    let (program, pid) = match &id.owner {
        Owner::Module(name) => (Some(name.clone()), None),
        Owner::Thread(thread) => processes.of(*thread).clone().unzip(),
        Owner::Unknown => (None, None),
    };
    Some(Connection {
        device_index: device.index,
        device: device.name.clone(),
        number: id.number,
        side: hints.side(local, peer),
        state: None,
        local,
        peer,
        qpn: id.qpn,
        program,
        pid,
        details: None,
    })
}

/// Tells the state of a connection from that of its QP, where the module does not.
struct QpStates {
    /// `None` if they cannot be listed: one that its driver fails to query ends the dump.
    by_qpn: Option<BTreeMap<u32, QpState>>,
    /// The newest id that names each QP. An older one may keep the number of a QP that has gone.
    holders: BTreeMap<u32, u32>,
}

impl QpStates {
    fn read(device: &Device, ids: &[CmId]) -> Self {
        Self {
            by_qpn: rdma::qp_states(device).ok(),
            holders: (ids.iter().filter_map(|id| Some((id.qpn?, id.number)))).collect(),
        }
    }

    fn state_of(&self, id: &CmId, device: &Device) -> Option<ConnectionState> {
        if id.state == CmState::Disconnect {
            return Some(ConnectionState::Closed);
        }
        let Some(qpn) = id.qpn else {
            return Some(ConnectionState::Connecting);
        };
        let is_holder = self.holders.get(&qpn) == Some(&id.number);
        Some(match self.by_qpn.as_ref()?.get(&qpn) {
            // The newer id only claims it, so this one may as well be the true holder.
            Some(QpState::BeforeRts | QpState::Rts) if !is_holder => return None,
            Some(QpState::BeforeRts) => ConnectionState::Connecting,
            Some(QpState::Rts) => ConnectionState::Established,
            // On iWARP even an orderly close leaves the QP in error.
            _ if device.is_iwarp => ConnectionState::Closed,
            _ => ConnectionState::Error,
        })
    }
}

/// The name and the id of each thread's process.
#[derive(Default)]
struct Processes(BTreeMap<u32, Option<(String, u32)>>);

impl Processes {
    fn of(&mut self, thread: u32) -> &Option<(String, u32)> {
        self.0.entry(thread).or_insert_with(|| {
            let read = |id: u32, file| sysfs::optional(Path::new(&format!("/proc/{id}/{file}")));
            let status = read(thread, "status")?;
            let pid = status.lines().find_map(|line| line.strip_prefix("Tgid:"))?;
            let pid = pid.trim().parse().ok()?;
            Some((read(pid, "comm")?, pid))
        })
    }
}
