// SPDX-License-Identifier: GPL-2.0

//! `cmxctl status`, and the parts of it that other commands show.

use crate::{
    cm,
    error::{Kind, Result},
    output::{cell, printable, scalar, Output, Table},
    settings::{field, Values},
    srpt::{
        fallback::{self, Fallback},
        module,
    },
    sysfs::{self, Sysfs},
    units::human_ms,
};
use logic::{rules::INHERIT, timers::Timers};
use serde_json::{json, Value};

/// A part of the status, for scripts and for people.
type Part = (Value, String);

/// Show settings, rules, counters and the SRP target's sessions
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cmxctl status
  cmxctl status --json | jq .counters.backlog_overflows")]
pub struct Status {}

impl Status {
    pub fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        if let Err(error) = sysfs.require_settings() {
            // Our modules tend to be missing together, and then the target matters most.
            if sysfs.target_module().is_some() || Fallback::current(sysfs).is_some() {
                let (json, text) = target(sysfs)?;
                output.show(&json!({"target": json}), text)?;
            }
            return Err(error);
        }
        let parts = [
            ("settings", host(sysfs)?),
            ("rules", rules(sysfs, &sysfs::list(&sysfs.rules())?)?),
            ("counters", counters(sysfs)?),
            ("target", target(sysfs)?),
        ];
        let (json, text): (Vec<_>, Vec<_>) = (parts.into_iter())
            .map(|(name, (json, text))| ((name, json), text))
            .unzip();
        output.show(&Value::from_iter(json), text.join("\n"))
    }
}

fn to_json(values: &Values) -> Value {
    let pairs = values.iter().map(|(&name, v)| (name, scalar(&v.text)));
    pairs.collect()
}

fn timers(values: &Values) -> Result<Timers> {
    let [timeout, retries] = [field::TIMEOUT, field::RETRIES].map(|name| &values[name].text);
    Timers::parse(format!("{timeout} {retries}").as_bytes())
        .map_err(|error| Kind::Refused.because(format!("the kernel shows odd timers: {error}")))
}

/// Returns the timers that a rule gives, with what it inherits.
pub fn rule_timers(sysfs: &Sysfs, name: &str) -> Result<Timers> {
    let mut values = cm::read(&sysfs.knobs(), field::HOST)?;
    let rule = cm::read(&sysfs.rules().join(name), field::RULE)?;
    values.extend(rule.into_iter().filter(|(_, value)| value.text != INHERIT));
    timers(&values)
}

/// Says what a request will carry, which is seldom quite what was asked for.
pub fn on_the_wire(timers: Timers) -> String {
    let (ours, theirs) = (timers.timeout, timers.floored_timeout());
    format!(
        "Requests carry timeout code {ours} ({}) and {} retries; the accepting side gets code \
         {theirs} ({}).\nOn RoCE each try waits {}, and a silent peer is given up after {}. \
         iWARP has no CM timers.\n",
        human_ms(ours.millis()),
        timers.retries,
        human_ms(theirs.millis()),
        human_ms(timers.wait_per_try_ms()),
        human_ms(timers.give_up_ms()),
    )
}

fn add_waits(json: &mut Value, timers: Timers) {
    json["timeout_ms"] = timers.timeout.millis().into();
    json["wait_per_try_ms"] = timers.wait_per_try_ms().into();
    json["give_up_ms"] = timers.give_up_ms().into();
}

pub fn host(sysfs: &Sysfs) -> Result<Part> {
    let values = cm::read(&sysfs.knobs(), field::HOST)?;
    let timers = timers(&values)?;
    let mut table = Table::new(&["SETTING", "VALUE", "MEANING"]);
    for field in field::HOST {
        let text = &values[field.name].text;
        let meaning = match (field.name, text.parse().unwrap_or(0)) {
            (field::TIMEOUT, _) => format!("{} for a reply", human_ms(timers.timeout.millis())),
            (field::RETRIES, _) => format!("{} tries in all", timers.tries()),
            (field::BACKLOG, _) => "unanswered requests for each listener".into(),
            (field::DISCONNECT_RATE, 0) => "unpaced".into(),
            (field::DISCONNECT_RATE, _) => "disconnects a second".into(),
            (_, millis) => format!("{} after a disconnect's turn", human_ms(millis)),
        };
        table.row([field.name, text, &meaning]);
    }
    let mut json = to_json(&values);
    add_waits(&mut json, timers);
    Ok((json, format!("{table}\n{}", on_the_wire(timers))))
}

pub fn rules(sysfs: &Sysfs, names: &[String]) -> Result<Part> {
    if names.is_empty() {
        return Ok((json!([]), "No rules.\n".into()));
    }
    let mut table = Table::new(&[
        "RULE",
        "STATE",
        "DEVICE",
        "PORT",
        "DESTINATION",
        "TIMEOUT",
        "RETRIES",
        "GIVES UP",
        "HITS",
    ]);
    let mut list = Vec::new();
    for name in names {
        let dir = sysfs.rules().join(name);
        let (values, timers) = (cm::read(&dir, field::RULE)?, rule_timers(sysfs, name)?);
        let enabled = values[field::ENABLE].text == "1";
        let pending = sysfs::read(&dir.join("pending"))? == "1";
        let hits = sysfs::read(&dir.join("hits"))?;
        let state = match (enabled, pending) {
            (false, _) => "disabled",
            (true, false) => "enabled",
            (true, true) => "edits pending",
        };
        let text = |name| values[name].text.as_str();
        let timeout = human_ms(timers.timeout.millis());
        table.row([
            name,
            state,
            text(field::DEVICE),
            text(field::PORT),
            text(field::DESTINATION),
            &format!("{} ({timeout})", text(field::TIMEOUT)),
            text(field::RETRIES),
            &human_ms(timers.give_up_ms()),
            &hits,
        ]);

        let mut json = to_json(&values);
        json["name"] = name.as_str().into();
        json[field::DEVICE] = text(field::DEVICE).into();
        json[field::ENABLE] = enabled.into();
        json["pending"] = pending.into();
        json["hits"] = scalar(&hits);
        add_waits(&mut json, timers);
        list.push(json);
    }
    Ok((list.into(), table.to_string()))
}

fn counters(sysfs: &Sysfs) -> Result<Part> {
    let counters = sysfs::attributes(&sysfs.module("rdma_cmx").join("statistics"))?;
    let mut table = Table::new(&["COUNTER", "VALUE"]);
    for (name, value) in &counters {
        table.row([name, &cell(value)]);
    }
    Ok((counters.into(), table.to_string()))
}

fn target(sysfs: &Sysfs) -> Result<Part> {
    let (mut json, mut text) = loaded_target(sysfs)?;
    let fallback = Fallback::current(sysfs);
    let warnings = fallback::warnings(sysfs)?;
    for warning in &warnings {
        text += &format!("Warning: {}.\n", printable(warning));
    }
    if !warnings.is_empty() {
        json["warnings"] = warnings.into();
        json["standing_in"] = fallback.is_some_and(|fallback| fallback.serving).into();
    }
    Ok((json, text))
}

fn loaded_target(sysfs: &Sysfs) -> Result<Part> {
    const COLUMNS: [&str; 9] = [
        "channel",
        "initiator",
        "peer",
        "device",
        "state",
        "granted_depth",
        "in_flight",
        "commands",
        "errors",
    ];
    let Some(module) = sysfs.target_module() else {
        return Ok((Value::Null, "No SRP target is loaded.\n".into()));
    };
    let mut json = to_json(&module::current(sysfs, module)?);
    let mut text = format!(
        "SRP target {module}: service GUID {}, RDMA CM port {}.\n",
        cell(&json[field::SERVICE_GUID]),
        cell(&json[field::RDMA_CM_PORT])
    );
    if module == field::IB_SRPT {
        return Ok((
            json,
            text + "The stock target does not show its sessions.\n",
        ));
    }

    let dir = sysfs.module(module).join("channels");
    let mut table = Table::default();
    table.row(COLUMNS.map(|name| name.replace('_', " ").to_uppercase()));
    let mut sessions = Vec::new();
    for id in sysfs::list(&dir)? {
        let mut session = sysfs::attributes(&dir.join(&id))?;
        if !session.is_empty() {
            session.insert("channel".into(), scalar(&id));
            let session = Value::from(session);
            table.row(COLUMNS.map(|name| cell(&session[name])));
            sessions.push(session);
        }
    }
    if sessions.is_empty() {
        text += "No sessions.\n";
    } else {
        text += &table.to_string();
    }
    json["sessions"] = sessions.into();
    Ok((json, text))
}
