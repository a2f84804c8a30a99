// SPDX-License-Identifier: GPL-2.0

//! `cmxctl rule match`, which runs the search of the hooks on the rules as configfs shows them.

use crate::{
    adapter, cm,
    commands::status::settings as view,
    error::{Kind, Result},
    output::{printable, scalar, Output, Table},
    settings::{Setting, Value},
    sysfs::{self, Sysfs},
};
use logic::{
    policy::Resolution,
    rules::{self, DeviceName, Entry, Key, Request, Rule},
};
use serde_json::json;
use std::{collections::BTreeMap, net::IpAddr};

/// Show each setting of a connection, and the rule that gives it
#[derive(clap::Args)]
pub struct Match {
    /// The other host's address
    #[arg(long, visible_alias = "destination", value_name = "ADDRESS")]
    #[arg(value_parser = |text: &str| text.trim().parse::<IpAddr>())]
    peer: IpAddr,
    /// The listener's port, on whichever host that is
    #[arg(long, value_name = "N")]
    #[arg(value_parser = |text: &str| logic::parse::narrow(text.as_bytes(), 1..=u16::MAX))]
    port: u16,
    /// The local RDMA device or netdev [default: the one on the route to the peer]
    #[arg(long, value_name = "NAME", value_parser = |text: &str| DeviceName::parse(text.as_bytes()))]
    device: Option<DeviceName>,
}

/// The enabled rules, in the order of their names.
fn enabled_rules(sysfs: &Sysfs) -> Result<Vec<(String, Rule)>> {
    let mut all = Vec::new();
    for name in sysfs::list(&sysfs.rules())? {
        let values = cm::rule_in_force(sysfs, &name)?;
        if values.is_on(Setting::Enable) {
            all.push((name, values.to_rule()));
        }
    }
    all.sort_by(|(one, _), (other, _)| one.cmp(other));
    Ok(all)
}

/// The positions of the rules whose destination and port fit, the highest first.
fn fitting(all: &[(String, Rule)], request: &Request) -> Vec<usize> {
    let mut index = Vec::new();
    for (at, (_, rule)) in all.iter().enumerate() {
        index.extend(Key::all_of(rule).map(|key| Entry::new(key, at)));
    }
    index.sort_by_key(|entry| (entry.key, entry.rule));
    rules::link(&mut index);
    let (mut found, mut is_found) = (Vec::new(), vec![false; all.len()]);
    rules::each_match(&index, request, |&at| {
        if !std::mem::replace(&mut is_found[at], true) {
            found.push(at);
        }
    });
    found
}

/// Whether the rule `name` covers a connection whose port goes by `names`.
fn is_on_device(sysfs: &Sysfs, name: &str, rule: &Rule, names: &[String]) -> Result<bool> {
    let Some(devices) = &rule.devices else {
        return Ok(true);
    };
    let own = Vec::from_iter(devices.iter().map(ToString::to_string));
    let is_renamed = |one: &String| !own.iter().any(|own| adapter::has_name(sysfs, one, own));
    let renamed = cm::adapters(sysfs, name)?.into_iter().filter(is_renamed);
    Ok(renamed.chain(own.clone()).any(|one| names.contains(&one)))
}

impl Match {
    pub fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        let (peer, port) = (self.peer.to_canonical(), self.port);
        let device = self.device.map(|name| name.to_string());
        let exists = |name: &String| {
            [sysfs.adapters(), sysfs.class("net")]
                .iter()
                .any(|dir| dir.join(name).exists())
        };
        if let Some(name) = device.as_ref().filter(|name| !exists(name)) {
            let message = format!("no adapter or netdev is called {name}; see `cmxctl devices`");
            return Err(Kind::Missing.because(message));
        }
        let device = device.or_else(|| sysfs.is_live().then(|| adapter::netdev_to(peer))?);
        let names = device
            .as_ref()
            .map_or(Vec::new(), |name| adapter::all_names(sysfs, name));

        let all = enabled_rules(sysfs)?;
        let mut resolution = Resolution::new(cm::host(sysfs)?.to_policy());
        let (mut matched, mut givers) = (Vec::new(), BTreeMap::new());
        for at in fitting(
            &all,
            &Request {
                port,
                peer: Some(peer),
            },
        ) {
            let (name, rule) = &all[at];
            if is_on_device(sysfs, name, rule, &names)? {
                matched.push(name.as_str());
                givers.extend(
                    resolution
                        .add(&rule.choices)
                        .iter()
                        .map(|one| (one, &all[at])),
                );
            } else if device.is_none() {
                output.remark(&format!(
                    "Rule {name:?} is left out; give --device to include it."
                ));
            }
        }

        let policy = resolution.policy();
        let mut json = json!({"peer": peer, "port": port, "device": device, "rules": matched});
        let mut table = Table::new(&["SETTING", "VALUE", "FROM"]);
        for &setting in Setting::OF_CONNECTIONS {
            let value = policy.get(setting).map_or(Value::Inherit, Value::Number);
            let last = if value == Value::Inherit {
                "the program"
            } else {
                "the host"
            };
            let from = match givers.get(&setting) {
                Some((name, rule)) if rule.choices.get(setting).value().is_some() => {
                    format!("rule {name}")
                }
                Some((name, _)) => format!("{last}, as rule {name} says"),
                None => last.into(),
            };
            table.row([setting.name(), &value.explained(setting), &from]);
            json["settings"][setting.name()] = json!({
                "value": scalar(&value.text(setting)),
                "rule": givers.get(&setting).map(|(name, _)| name),
            });
        }
        view::add_waits(&mut json, policy);

        let on = device.map_or(String::new(), |device| format!(" on {device}"));
        let heading = match matched.as_slice() {
            [] => format!("No rule matches {peer} port {port}{on}."),
            names => format!(
                "{peer} port {port}{on} matches, the highest first: {}.",
                names.join(", ")
            ),
        };
        let effect = view::effect(sysfs, policy, view::everything());
        output.show(&json, format!("{}\n{table}\n{effect}", printable(&heading)))
    }
}
