// SPDX-License-Identifier: GPL-2.0

//! `cmxctl connections`.

use crate::{
    connections::{self, Connection, Filter, Module, QP_QUERY_NEEDS},
    error::Result,
    output::Output,
    sysfs::Sysfs,
};

/// List the RDMA CM connections of every program
///
/// Any user can list them, also without the module. Their timers, class, MTU and rule need the
/// module and root. With --json each connection is one object on a line.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cmxctl connections
  cmxctl connections --peer 192.0.2.0/24 --port 4420
  cmxctl connections --outdated --json | jq -r .peer")]
pub struct Connections {
    #[command(flatten)]
    filter: Filter,
}

impl Connections {
    pub fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        self.filter.remark(output);
        let module = Module::open(sysfs);
        if self.filter.outdated && module.is_err() {
            return module.map(drop);
        }
        let found = connections::list(sysfs, &self.filter, module.as_ref().ok())?;
        connections::print(output, &found, |_, one| connections::to_json(one))?;
        match module {
            _ if output.json => {}
            _ if found.is_empty() => output.note("No connections."),
            Err(error) => output.remark(&format!("no settings are shown: {}", error.message)),
            Ok(_) if found.iter().any(Connection::hides_settings) => {
                output.remark(&format!("no settings are shown: {QP_QUERY_NEEDS}"))
            }
            Ok(_) => {}
        }
        Ok(())
    }
}
