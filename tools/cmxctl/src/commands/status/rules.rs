// SPDX-License-Identifier: GPL-2.0

//! The rules. The times of each are those of a connection that no other rule matches.

use super::settings as view;
use crate::{
    cm,
    error::Result,
    output::{printable, to_json, Rendered, Table},
    settings::{changes, Place, Values},
    sysfs::{self, Sysfs},
    units::{counted, human_ms},
};
use logic::{
    policy::Policy,
    settings::{Setting, SettingSet},
};
use serde_json::Value;

pub struct RuleView {
    name: String,
    values: Values,
    decided: SettingSet,
    /// With what it inherits from the host.
    policy: Policy,
    is_pending: bool,
    hits: u64,
    adapters: Vec<String>,
    /// Its devices, if none of them exists.
    absent: Option<String>,
}

impl RuleView {
    pub fn read(sysfs: &Sysfs, name: &str, host: Policy) -> Result<Self> {
        let (values, adapters) = (cm::rule(sysfs, name)?, cm::adapters(sysfs, name)?);
        let choices = values.to_rule().choices;
        Ok(Self {
            name: name.into(),
            decided: choices.decided(),
            policy: choices.over(host),
            is_pending: cm::is_pending(sysfs, name)?,
            hits: sysfs::number(&sysfs.rules().join(name).join("hits"))?,
            absent: cm::absent_devices(sysfs, &values, &adapters),
            adapters,
            values,
        })
    }

    fn state(&self) -> &'static str {
        match (self.values.is_on(Setting::Enable), self.is_pending) {
            (false, _) => "disabled",
            (true, false) => "enabled",
            (true, true) => "edits pending",
        }
    }

    fn adapter(&self) -> String {
        match (&self.absent, self.adapters.as_slice()) {
            (Some(_), _) => "absent".into(),
            (None, []) => "-".into(),
            (None, names) => names.join(","),
        }
    }

    pub fn json(&self) -> Value {
        let mut json = to_json(&self.values);
        json["name"] = self.name.as_str().into();
        json[Setting::Device.name()] = self.values.text(Setting::Device).into();
        json["adapter"] = (!self.adapters.is_empty()).then(|| self.adapter()).into();
        json[Setting::Enable.name()] = self.values.is_on(Setting::Enable).into();
        json["pending"] = self.is_pending.into();
        json["hits"] = self.hits.into();
        view::add_waits(&mut json, self.policy);
        json
    }

    fn row(&self) -> [String; 10] {
        let text = |setting| self.values.text(setting).unwrap_or_default();
        let if_decided = |settings, text: Option<String>| {
            let text = text.filter(|_| self.decided.overlaps(settings));
            text.unwrap_or("-".into())
        };
        let mut own = self.values.clone();
        own.retain(|setting| self.decided.contains(setting));
        [
            self.name.clone(),
            self.state().into(),
            text(Setting::Device),
            self.adapter(),
            text(Setting::Port),
            text(Setting::Destination),
            if_decided(
                SettingSet::GIVING_UP,
                Some(human_ms(self.policy.give_up_ms())),
            ),
            if_decided(view::DEAD_LINK, view::dead_link(self.policy)),
            self.hits.to_string(),
            changes::listed(&own),
        ]
    }

    /// Says what the rule gives its connections, as far as the settings in `about` have a part in it.
    pub fn effect(&self, sysfs: &Sysfs, about: SettingSet) -> String {
        if !self.values.is_on(Setting::Enable) {
            return "The rule stays disabled until `cmxctl rule enable`.\n".into();
        }
        let mut text = view::effect(sysfs, self.policy, about);
        if let Some(devices) = &self.absent {
            text += &format!(
                "No adapter or netdev is called {devices}, so the rule matches nothing until one \
                 is.\n"
            );
        }
        text
    }

    pub fn page(&self, sysfs: &Sysfs) -> String {
        format!(
            "Rule {}: {}, adapter {}, {}.\n{}\n{}",
            printable(&self.name),
            self.state(),
            printable(&self.adapter()),
            counted(self.hits, "hit", "hits"),
            view::table(&self.values, Place::Rule),
            self.effect(sysfs, self.decided),
        )
    }
}

pub fn list(sysfs: &Sysfs) -> Result<Rendered> {
    let host = cm::host(sysfs)?.to_policy();
    let rules = sysfs::each(&sysfs.rules(), |_, name| RuleView::read(sysfs, name, host))?;
    let json = rules.iter().map(RuleView::json).collect();
    if rules.is_empty() {
        return Ok((json, "No rules.\n".into()));
    }
    let mut table = Table::new(&[
        "RULE",
        "STATE",
        "DEVICE",
        "ADAPTER",
        "PORT",
        "DESTINATION",
        "GIVES UP",
        "DEAD LINK",
        "HITS",
        "SETS",
    ]);
    rules.iter().for_each(|rule| table.row(rule.row()));
    Ok((json, table.to_string()))
}
