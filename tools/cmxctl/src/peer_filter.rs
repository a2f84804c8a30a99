// SPDX-License-Identifier: GPL-2.0

//! The options `--peer` and `--port`, which choose among connections and among entries alike.

use crate::{output::Output, settings::key};
use logic::rules::{PortRange, Prefix};
use std::net::IpAddr;

#[derive(clap::Args, Default)]
pub struct PeerFilter {
    /// Only those with these addresses or prefixes at the other end
    #[arg(
        long,
        visible_alias = "destination",
        value_name = "ADDRESS[/LENGTH],..."
    )]
    #[arg(value_delimiter = ',', value_parser = peer)]
    peer: Vec<(Prefix, Option<String>)>,
    /// Only those with these ports of the listener
    #[arg(long, value_name = "PORT[-PORT],...", value_delimiter = ',')]
    #[arg(value_parser = |text: &str| PortRange::parse(text.as_bytes()))]
    port: Vec<PortRange>,
}

fn peer(text: &str) -> Result<(Prefix, Option<String>), String> {
    let prefix = Prefix::parse(text.as_bytes()).map_err(|error| error.to_string())?;
    Ok((prefix, key::subnet_remark(text)))
}

/// Whether an option was not given, or one of its `values` fits.
pub fn allows<T>(values: &[T], fits: impl Fn(&T) -> bool) -> bool {
    values.is_empty() || values.iter().any(fits)
}

impl PeerFilter {
    pub fn is_empty(&self) -> bool {
        self.peer.is_empty() && self.port.is_empty()
    }

    /// Says where an option may not mean what its user thinks.
    pub fn remark(&self, output: Output) {
        for remark in self.peer.iter().filter_map(|(_, remark)| remark.as_ref()) {
            output.remark(remark);
        }
    }

    /// An unknown address passes only without `--peer`.
    pub fn allows_address(&self, address: Option<IpAddr>) -> bool {
        allows(&self.peer, |(prefix, _)| {
            address.is_some_and(|address| prefix.contains(address))
        })
    }

    pub fn allows_port(&self, port: u16) -> bool {
        allows(&self.port, |ports| ports.contains(port))
    }
}
