// SPDX-License-Identifier: GPL-2.0

//! The options that choose connections.

use super::connection::{Connection, QP_QUERY_NEEDS};
use crate::{
    error::{Error, Kind},
    output::Output,
    peer_filter::{allows, PeerFilter},
    settings::names,
};
use logic::record::ConnectionState;

/// A connection must pass each option that is given, with any one of its values.
#[derive(clap::Args, Default)]
pub struct Filter {
    #[command(flatten)]
    peers: PeerFilter,
    /// Only connections of these programs or kernel modules
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = name)]
    program: Vec<String>,
    /// Only connections on these RDMA devices
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = name)]
    device: Vec<String>,
    /// Only connections with these ids
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    #[arg(value_parser = |text: &str| logic::parse::number(text.as_bytes(), 0..=u64::MAX))]
    pub id: Vec<u64>,
    /// Only connections that would now get other settings than they have
    #[arg(long)]
    pub outdated: bool,
}

fn name(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("expected a name"),
        name => Ok(name.into()),
    }
}

/// The kernel keeps 15 bytes of a process's name.
fn is_program(wanted: &str, connection: &Connection) -> bool {
    let kept = wanted.get(..15).filter(|_| connection.pid.is_some());
    let program = connection.program.as_deref();
    program.is_some_and(|name| names::fold(name) == names::fold(kept.unwrap_or(wanted)))
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        let lengths = [self.program.len(), self.device.len(), self.id.len()];
        self.peers.is_empty() && lengths == [0; 3] && !self.outdated
    }

    pub fn remark(&self, output: Output) {
        self.peers.remark(output);
    }

    pub(super) fn devices(&self) -> &[String] {
        &self.device
    }

    fn has_program(&self, connection: &Connection) -> bool {
        allows(&self.program, |name| is_program(name, connection))
    }

    /// Whether `connection` passes as far as netlink can tell, so that the module is worth asking.
    pub(super) fn may_pass(&self, connection: &Connection) -> bool {
        let ends = [connection.local.port, connection.peer.port];
        self.peers.allows_address(Some(connection.peer.address))
            && ends.iter().any(|&end| self.peers.allows_port(end))
            && (connection.is_of_our_api() || self.has_program(connection))
            && allows(&self.id, |&id| id == connection.id())
    }

    /// Whether it passes the rest, which the module's answer may change.
    pub(super) fn passes(&self, connection: &Connection) -> Result<bool, Error> {
        let passes = self.peers.allows_port(connection.port()) && self.has_program(connection);
        if !passes || !self.outdated {
            return Ok(passes);
        }
        let is_established = connection.state == Some(ConnectionState::Established);
        match connection.is_outdated() {
            None if is_established && connection.hides_settings() => {
                Err(Kind::Missing.because(format!(
                    "cannot tell which connections are outdated: {QP_QUERY_NEEDS}; choose them \
                     with the other options"
                )))
            }
            verdict => Ok(verdict == Some(true)),
        }
    }
}
