// SPDX-License-Identifier: GPL-2.0

//! `cmxctl disconnect`.

use crate::{
    connections::{self, Connection, Filter, Module},
    error::{Kind, Result},
    output::Output,
    sysfs::Sysfs,
    units::counted,
};
use logic::record::ConnectionState::{Closed, Connecting};
use std::{fs, os::unix::fs::MetadataExt};

/// End connections, so that their programs notice and can reconnect
///
/// Needs the module, root, and at least one option that chooses connections. Their programs see a
/// lost connection: I/O that is under way fails or is retried, and a program that does not
/// reconnect by itself stays disconnected.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cmxctl disconnect --outdated --dry-run
  cmxctl disconnect --outdated --peer 192.0.2.7
  cmxctl disconnect --id 17")]
pub struct Disconnect {
    #[command(flatten)]
    filter: Filter,
    /// Also end the connections of other network namespaces, as --id does
    #[arg(long)]
    all_namespaces: bool,
    /// Only list the connections that would be ended
    #[arg(long)]
    dry_run: bool,
}

impl Disconnect {
    pub fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        if self.filter.is_empty() {
            return Err(Kind::Invalid.because(
                "choose connections with --peer, --port, --program, --device, --id or --outdated",
            ));
        }
        self.filter.remark(output);
        let module = Module::open(sysfs)?;
        let chosen = self.choose(sysfs, &module, output)?;

        // One failure keeps no other connection from being ended.
        let end = |connection| match self.dry_run {
            true => Ok("would-end"),
            false => (module.disconnect(connection)).map(|now| if now { "ended" } else { "gone" }),
        };
        let results = Vec::from_iter(chosen.iter().map(end));
        connections::print(output, &chosen, |at, connection| {
            let mut json = connections::to_json(connection);
            json["result"] = results[at].clone().unwrap_or("failed").into();
            json
        })?;

        let total = counted(chosen.len() as u64, "connection", "connections");
        let failures = Vec::from_iter(results.into_iter().filter_map(Result::err));
        if let Some(first) = failures.first() {
            let summary = format!("{} of {total} could not be ended", failures.len());
            return Err(first.clone().and(summary));
        }
        if !output.json {
            let verb = if self.dry_run { "Would end" } else { "Ended" };
            output.note(format!("{verb} {total}."));
        }
        Ok(())
    }

    /// Fails if an id that was asked for is not among the result.
    fn choose(&self, sysfs: &Sysfs, module: &Module, output: Output) -> Result<Vec<Connection>> {
        let mut chosen = connections::list(sysfs, &self.filter, Some(module))?;
        chosen.retain(|one| !matches!(one.state, Some(Connecting | Closed)));
        if !self.all_namespaces && self.filter.id.is_empty() {
            keep_own_namespace(&mut chosen, output);
        }
        let is_absent = |&&id: &&u64| chosen.iter().all(|one| one.id() != id);
        match self.filter.id.iter().find(is_absent) {
            Some(id) => Err(Kind::Missing.because(format!(
                "no established connection that passes the options has the id {id}; nothing was \
                 ended"
            ))),
            None => Ok(chosen),
        }
    }
}

/// The same address may be another host in another namespace.
fn keep_own_namespace(chosen: &mut Vec<Connection>, output: Output) {
    let own = fs::metadata("/proc/self/ns/net").map(|ns| ns.ino()).ok();
    let before = chosen.len();
    // The module shows the host's connections only to a caller in the host's namespace.
    chosen.retain(|one| one.netns().is_none_or(|netns| Some(netns.into()) == own));
    if chosen.len() < before {
        let left = counted((before - chosen.len()) as u64, "connection", "connections");
        output.remark(&format!(
            "leaving {left} in other network namespaces; give --all-namespaces to end those too"
        ));
    }
}
