// SPDX-License-Identifier: GPL-2.0

//! Runs the search of the hooks on the rules as configfs shows them.

use super::{devices::adapters, read};
use crate::{
    adapter,
    error::Result,
    settings::{Setting, Values},
    sysfs::{self, Sysfs},
};
use logic::{
    policy::{Policy, Resolution},
    rules::{self, IndexEntry, Key, Rule, RuleQuery},
};
use std::collections::{BTreeMap, BTreeSet};

pub struct Resolver<'a> {
    sysfs: &'a Sysfs,
    host: Policy,
    /// The enabled rules, in the order of their names.
    rules: Vec<(String, Rule)>,
    index: Vec<IndexEntry<usize>>,
}

/// The settings of one connection.
pub struct Resolved<'a> {
    pub policy: Policy,
    /// The rules that match, the highest first.
    pub matched: Vec<&'a str>,
    /// The rule that decides each setting, if one does.
    pub givers: BTreeMap<Setting, &'a (String, Rule)>,
    /// The rules that would match but for their device.
    pub on_other_devices: Vec<&'a str>,
}

impl<'a> Resolver<'a> {
    pub fn new(sysfs: &'a Sysfs, read_rule: fn(&Sysfs, &str) -> Result<Values>) -> Result<Self> {
        let mut all = Vec::new();
        for name in sysfs::list(&sysfs.rules())? {
            let values = read_rule(sysfs, &name)?;
            if values.is_on(Setting::Enable) {
                all.push((name, values.to_rule()));
            }
        }
        all.sort_by(|(one, _), (other, _)| one.cmp(other));
        let mut index = Vec::new();
        for (at, (_, rule)) in all.iter().enumerate() {
            index.extend(Key::all_of(rule).map(|key| IndexEntry::new(key, at)));
        }
        index.sort_by_key(|entry| (entry.key, entry.rule));
        rules::link(&mut index);
        Ok(Self {
            sysfs,
            host: read::host(sysfs)?.to_policy(),
            rules: all,
            index,
        })
    }

    /// For a connection whose local port goes by `names`.
    pub fn resolve(&self, request: &RuleQuery, names: &[String]) -> Result<Resolved<'_>> {
        let (mut fitting, mut seen) = (Vec::new(), BTreeSet::new());
        rules::each_match(&self.index, request, |&at| {
            if seen.insert(at) {
                fitting.push(&self.rules[at]);
            }
        });
        let mut resolution = Resolution::new(self.host);
        let (mut matched, mut on_other_devices) = (Vec::new(), Vec::new());
        let mut givers = BTreeMap::new();
        for named @ (name, rule) in fitting {
            if is_on_device(self.sysfs, name, rule, names)? {
                matched.push(name.as_str());
                givers.extend(resolution.add(&rule.choices).iter().map(|one| (one, named)));
            } else {
                on_other_devices.push(name.as_str());
            }
        }
        Ok(Resolved {
            policy: resolution.policy(),
            matched,
            givers,
            on_other_devices,
        })
    }
}

/// Whether the rule `name` covers a connection whose port goes by `names`.
fn is_on_device(sysfs: &Sysfs, name: &str, rule: &Rule, names: &[String]) -> Result<bool> {
    let Some(devices) = &rule.devices else {
        return Ok(true);
    };
    let own = Vec::from_iter(devices.iter().map(ToString::to_string));
    let is_renamed = |one: &String| !own.iter().any(|own| adapter::has_name(sysfs, one, own));
    let renamed = adapters(sysfs, name)?.into_iter().filter(is_renamed);
    Ok(renamed.chain(own.clone()).any(|one| names.contains(&one)))
}
