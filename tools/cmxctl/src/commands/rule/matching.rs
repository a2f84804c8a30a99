// SPDX-License-Identifier: GPL-2.0

//! `cmxctl rule match`.

use crate::{
    adapter,
    cm::{self, Resolved, Resolver},
    commands::status::settings as view,
    error::{Kind, Result},
    output::{printable, scalar, Output, Table},
    settings::{Setting, Value},
    sysfs::Sysfs,
};
use logic::rules::{DeviceName, RuleQuery};
use serde_json::json;
use std::net::IpAddr;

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

        let resolver = Resolver::new(sysfs, cm::rule_in_force)?;
        let request = RuleQuery {
            port,
            peer: Some(peer),
        };
        let Resolved {
            policy,
            matched,
            givers,
            on_other_devices,
        } = resolver.resolve(&request, &names)?;
        for name in on_other_devices.iter().filter(|_| device.is_none()) {
            output.remark(&format!(
                "Rule {name:?} is left out; give --device to include it."
            ));
        }

        let mut json = json!({"peer": peer, "port": port, "device": device, "rules": matched});
        let mut table = Table::new(&["SETTING", "VALUE", "FROM"]);
        for &setting in Setting::OF_CONNECTIONS {
            let value = policy.get(setting).map_or(Value::Inherit, Value::Number);
            let last = match (&value, setting) {
                (Value::Inherit, Setting::GiveUpAfter) => "the timers",
                (Value::Inherit, _) => "the program",
                _ => "the host",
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
