// SPDX-License-Identifier: GPL-2.0

//! Asking `rdma_cmx.ko` about a connection, or to end it, through its device file.

use super::connection::{Connection, Details};
use crate::{
    error::{Error, Kind, Result},
    sysfs::{unescape, Sysfs},
};
use logic::{
    policy::Policy,
    record::{ConnectionState, Side},
    settings::SettingSet,
};
use nix::errno::Errno;
use std::{
    fs::File,
    io::{self, Read, Write},
    path::Path,
};

const DEVICE: &str = "/dev/rdma_cmx";
const MAX_ANSWER: usize = 2048;

/// The open device file, which keeps the module loaded.
pub struct Module(File);

impl Module {
    pub fn open(sysfs: &Sysfs) -> Result<Self> {
        sysfs.require_module("rdma_cmx")?;
        let file = File::options().read(true).write(true).open(DEVICE);
        file.map(Self).map_err(|error| match errno(&error) {
            Errno::ENOENT | Errno::ENODEV | Errno::ENXIO => Kind::Missing.because(format!(
                "there is no {DEVICE}; reload rdma_cmx if it is older than cmxctl, or see `dmesg`"
            )),
            _ => Error::io("open", Path::new(DEVICE), &error),
        })
    }

    /// Returns false if the connection or its device has gone.
    fn request(&self, verb: &str, connection: &Connection) -> Result<bool> {
        let Connection {
            device_index,
            number,
            side,
            ..
        } = connection;
        let qpn = connection.qpn.unwrap_or(0);
        let line = format!("{verb} {device_index} {number} {qpn} {side}\n");
        let Err(error) = (&self.0).write_all(line.as_bytes()) else {
            return Ok(true);
        };
        let what = format!("cannot {verb} connection {}", connection.id());
        match errno(&error) {
            Errno::ENOENT | Errno::ENODEV | Errno::ENOTCONN => Ok(false),
            Errno::EPERM => Err(Kind::Permission.because(format!("{what} without CAP_NET_ADMIN"))),
            Errno::EOPNOTSUPP => {
                Err(Kind::Missing
                    .because(format!("{what}: on iWARP that needs Linux 7.2 or later")))
            }
            _ => Err(Kind::Refused.because(format!("{what}: {error}"))),
        }
    }

    /// Fills in the details of `connection`, and corrects the rest. Returns false if it has gone.
    pub fn describe(&self, connection: &mut Connection) -> Result<bool> {
        if !self.request("show", connection)? {
            return Ok(false);
        }
        let mut answer = [0; MAX_ANSWER];
        let len = (&self.0).read(&mut answer);
        let len = len.map_err(|error| Error::io("read", Path::new(DEVICE), &error))?;
        apply(&String::from_utf8_lossy(&answer[..len]), connection);
        Ok(true)
    }

    /// Has the record follow `connection`. Returns false if it has ended.
    pub fn follow(&self, connection: &Connection) -> Result<bool> {
        self.request("follow", connection)
    }

    /// Ends `connection`. Returns false if it has ended already.
    pub fn disconnect(&self, connection: &Connection) -> Result<bool> {
        self.request("disconnect", connection)
    }
}

fn errno(error: &io::Error) -> Errno {
    Errno::from_raw(error.raw_os_error().unwrap_or(0))
}

/// Names that it does not know are from a newer module, and are skipped.
fn apply(answer: &str, connection: &mut Connection) {
    let mut details = Details {
        netns: None,
        can_query_qp: true,
        path_mtu: None,
        actual: Policy::KERNEL,
        wanted: Policy::KERNEL,
        rule: None,
    };
    let words = answer.split_ascii_whitespace();
    for (name, value) in words.filter_map(|word| word.split_once('=')) {
        match name {
            "side" => connection.side = Side::from_word(value).unwrap_or(connection.side),
            "pd_owner" if connection.is_of_our_api() => connection.program = Some(unescape(value)),
            "state" => connection.state = ConnectionState::from_word(value),
            "netns" => details.netns = value.parse().ok(),
            "can_query_qp" => details.can_query_qp = value != "0",
            "path_mtu" => details.path_mtu = value.parse().ok(),
            "rule" => details.rule = Some(unescape(value)),
            _ => {
                let (policy, name) = match name.strip_prefix("wanted_") {
                    Some(name) => (&mut details.wanted, name),
                    None => (&mut details.actual, name),
                };
                if let Some(setting) = SettingSet::QUEUE_PAIR.iter().find(|s| s.name() == name) {
                    policy.set(setting, value.parse().ok());
                }
            }
        }
    }
    connection.details = Some(details);
}
