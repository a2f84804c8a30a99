// SPDX-License-Identifier: GPL-2.0

//! The check for connections that a setting has not reached yet.

use super::finding::{Finding, Host, Severity::Warning};
use crate::{
    connections::{self, Connection, Filter, Module},
    error::{Kind, Result},
    units::counted,
};
use std::collections::BTreeMap;

/// How many kinds of connection a finding names.
const MAX_NAMED: usize = 3;

pub fn outdated(host: &Host<'_>) -> Result<Vec<Finding>> {
    // The `module` check names a missing module.
    if !host.sysfs.is_live() || host.sysfs.require_settings().is_err() {
        return Ok(Vec::new());
    }
    let module = match Module::open(host.sysfs) {
        Ok(module) => module,
        Err(_) if connections::list(host.sysfs, &Filter::default(), None)?.is_empty() => {
            return Ok(Vec::new())
        }
        Err(error) => {
            let remedy = match error.kind {
                Kind::Permission => "Run `cmxctl doctor` as root.".into(),
                _ => format!("Mend this: {}.", error.message),
            };
            let message = "The settings of the live connections could not be checked.";
            return Ok(vec![Warning.that(message, remedy)]);
        }
    };
    let mut by_rule = BTreeMap::<_, Vec<_>>::new();
    let mut found = connections::list(host.sysfs, &Filter::default(), Some(&module))?;
    found.retain(|connection| connection.is_outdated() == Some(true));
    for connection in found {
        let rule = connection.details.as_ref().and_then(|one| one.rule.clone());
        by_rule.entry(rule).or_default().push(connection);
    }
    let findings = (by_rule.iter()).map(|(rule, outdated)| finding(rule.as_deref(), outdated));
    Ok(findings.collect())
}

fn finding(rule: Option<&str>, outdated: &[Connection]) -> Finding {
    let mut kinds = BTreeMap::<_, usize>::new();
    for one in outdated {
        let program = one.program.as_deref().unwrap_or("a program");
        *kinds
            .entry((program, one.peer.address, one.port()))
            .or_default() += 1;
    }
    let mut names = Vec::from_iter(kinds.iter().take(MAX_NAMED).map(
        |((program, peer, port), count)| format!("{count} of {program} with {peer} port {port}"),
    ));
    let others: usize = kinds.values().skip(MAX_NAMED).sum();
    if others > 0 {
        names.push(format!("and {others} more"));
    }
    let settings = match rule {
        Some(rule) => format!("The settings under rule {rule:?}"),
        None => "The host-wide settings".into(),
    };
    let total = counted(outdated.len() as u64, "connection", "connections");
    Warning.that(
        format!("{settings} have not reached {total}: {}.", names.join(", ")),
        "Only new ones get them. See `cmxctl connections --outdated`, and renew one path at a time \
         with `cmxctl disconnect --outdated --peer ADDRESS`.",
    )
}
