// SPDX-License-Identifier: GPL-2.0

//! The one comparison of what is in force with what is wanted.

use super::{
    key,
    place::Place,
    value::Value,
    values::{Cm, Values},
};
use logic::settings::Setting;
use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Host,
    Rule(String),
    Target,
}

#[derive(Clone, Debug)]
pub enum Step {
    Set {
        setting: Setting,
        from: Option<Value>,
        to: Value,
    },
    /// Creates a rule, which has these values besides the defaults.
    Add(Values),
    Remove,
    /// Something that no setting shows.
    Other(String),
}

#[derive(Clone, Debug)]
pub struct Change {
    pub subject: Subject,
    pub step: Step,
    /// The file and line that ask for it.
    pub origin: Option<String>,
}

impl Subject {
    pub fn other(self, what: impl Into<String>) -> Change {
        self.step(Step::Other(what.into()), None)
    }

    pub fn step(self, step: Step, origin: Option<&str>) -> Change {
        Change {
            subject: self,
            step,
            origin: origin.map(Into::into),
        }
    }

    /// The values of `wanted` that `now` does not have.
    pub fn compare(&self, now: &Values, wanted: &Values) -> Vec<Change> {
        // `match_all` only confirms the conditions.
        let differs = |&(setting, to): &(Setting, &Value)| {
            setting != Setting::MatchAll && now.get(setting) != Some(to)
        };
        let change = |(setting, to): (Setting, &Value)| {
            let (from, to) = (now.get(setting).cloned(), to.clone());
            (self.clone()).step(Step::Set { setting, from, to }, wanted.origin(setting))
        };
        wanted.iter().filter(differs).map(change).collect()
    }
}

/// What makes the rule `name` as `wanted`. `now` is `None` if it does not exist.
pub fn of_rule(name: &str, now: Option<&Values>, wanted: &Values) -> Vec<Change> {
    let subject = Subject::Rule(name.into());
    let Some(now) = now else {
        let step = Step::Add(wanted.clone().abridged(Place::Rule));
        return vec![subject.step(step, wanted.origin(Setting::Enable))];
    };
    subject.compare(now, wanted)
}

/// What makes `now` as `wanted`, which names every rule that is to be.
pub fn of_cm(now: &Cm, wanted: &Cm) -> Vec<Change> {
    let mut changes = Subject::Host.compare(&now.host, &wanted.host);
    for (name, rule) in &wanted.rules {
        changes.extend(of_rule(name, now.rules.get(name), rule));
    }
    let gone = (now.rules.keys()).filter(|name| !wanted.rules.contains_key(*name));
    changes.extend(gone.map(|name| Subject::Rule(name.clone()).step(Step::Remove, None)));
    changes
}

/// Lists `values` on one line, in the order of a rule's table.
pub fn listed(values: &Values) -> String {
    let one = |setting| {
        Some(format!(
            "{} {}",
            key::name(setting),
            values.get(setting)?.explained(setting)
        ))
    };
    Vec::from_iter(Place::Rule.settings().into_iter().filter_map(one)).join(", ")
}

/// Names the first `most` of `changes` on one line.
pub fn summary(changes: &[Change], most: usize) -> String {
    let mut parts = Vec::from_iter(changes.iter().take(most).map(Change::to_string));
    if let more @ 1.. = changes.len() - parts.len() {
        parts.push(format!("and {more} more"));
    }
    parts.join("; ")
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.subject {
            Subject::Host => f.write_str("host: "),
            Subject::Rule(name) => write!(f, "rule {name:?}: "),
            Subject::Target => f.write_str("target: "),
        }?;
        match &self.step {
            &Step::Set {
                setting,
                ref from,
                ref to,
            } => {
                let from = from
                    .as_ref()
                    .map_or("none".into(), |from| from.explained(setting));
                write!(
                    f,
                    "{} {from} -> {}",
                    key::name(setting),
                    to.explained(setting)
                )
            }
            Step::Add(values) => write!(f, "add, with {}", listed(values)),
            Step::Remove => f.write_str("remove"),
            Step::Other(what) => f.write_str(what),
        }
    }
}
