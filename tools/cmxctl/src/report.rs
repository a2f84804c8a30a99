// SPDX-License-Identifier: GPL-2.0

//! Tells the operator, a script and the journal what has changed.

use crate::{
    output::{self, printable, scalar, to_json, Priority},
    settings::{
        changes::{self, Change, Step, Subject},
        key,
    },
    sysfs::Sysfs,
};
use serde_json::{json, Value};

/// More changes than fit a line of the kernel's log.
const MAX_LOGGED: usize = 32;

/// Leaves one line in the journal for all that `command` has changed, and none for nothing.
pub fn journal(sysfs: &Sysfs, command: &str, changes: &[Change]) {
    if !changes.is_empty() && sysfs.is_live() {
        let line = |most| printable(&format!("{command}: {}", changes::summary(changes, most)));
        let mut lines = (2..=MAX_LOGGED).rev().map(line);
        let fitting = lines.find(|line| line.len() <= output::MAX_LOG_BYTES);
        output::kernel_log(Priority::Info, &fitting.unwrap_or_else(|| line(1)));
    }
}

/// One line for each change.
pub fn lines(changes: &[Change]) -> String {
    if changes.is_empty() {
        return "Nothing to change.\n".into();
    }
    let line = |change: &Change| printable(&change.to_string()) + "\n";
    changes.iter().map(line).collect()
}

/// Adds `changed` and `changes` to an object.
pub fn with_changes(mut object: Value, changes: &[Change]) -> Value {
    object["changed"] = (!changes.is_empty()).into();
    object["changes"] = changes.iter().map(change_json).collect();
    object
}

pub fn change_json(change: &Change) -> Value {
    let mut json = match &change.step {
        Step::Set { setting, from, to } => json!({
            "action": "set",
            "setting": key::name(*setting),
            "from": from.as_ref().map(|from| scalar(&from.text(*setting))),
            "to": scalar(&to.text(*setting)),
        }),
        Step::Add(values) => json!({"action": "add", "values": to_json(values)}),
        Step::Remove => json!({"action": "remove"}),
        Step::Other(_) => json!({"action": "other"}),
    };
    let (table, rule) = match &change.subject {
        Subject::Host => ("host", None),
        Subject::Rule(name) => ("rules", Some(name.as_str())),
        Subject::Target => ("target", None),
    };
    json["table"] = table.into();
    json["rule"] = rule.into();
    json["text"] = change.to_string().into();
    json
}
