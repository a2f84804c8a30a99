// SPDX-License-Identifier: GPL-2.0

//! The host's settings and the rules, with what they mean in time.

use crate::{
    cm,
    error::Result,
    output::{printable, scalar, to_json, Rendered, Table},
    settings::{field, policy, transport, Values},
    sysfs::{self, Sysfs},
    units::{counted, human_ms, human_us},
};
use logic::{
    backoff::Pacing,
    policy::Policy,
    rules::INHERIT,
    timers::Timers,
    transport::{Knob, Transport},
};
use serde_json::{json, Value};

/// Says what a request will carry, after rounding.
fn on_the_wire(timers: Timers) -> String {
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

/// How long a send over a dead link takes to fail, if a setting changes that.
fn dead_link(transport: Transport) -> Option<String> {
    let is_tuned = transport
        .get(Knob::AckTimeout)
        .or(transport.get(Knob::RetryCount));
    is_tuned.map(|_| human_us(transport.dead_link_ms() * 1000))
}

fn effect(policy: Policy) -> String {
    let (mut text, is_set) = (String::new(), |knob| policy.transport.get(knob).is_some());
    if let Some(time) = dead_link(policy.transport) {
        text += &format!(
            "A send over a dead link fails after {time}; an adapter may take four times as long.\n"
        );
        if !is_set(Knob::RetryCount) {
            text += "That is with the 7 retries that most programs ask for. Soft-RoCE never gives \
                     up with those; set --retry-count.\n";
        } else if !is_set(Knob::AckTimeout) {
            text += "That is with RoCE's own ACK timeout, unless the program sets another.\n";
        }
    }
    let ignored = Knob::ALL
        .into_iter()
        .filter(|&k| k != Knob::Tos && is_set(k));
    let ignored: Vec<_> = ignored.map(Knob::name).collect();
    if !ignored.is_empty() {
        text += &format!("iWARP ignores {}.\n", ignored.join(", "));
    }
    if is_set(Knob::Tos) {
        text += "On iWARP a listener takes tos when it starts, and siw ignores it.\n";
    }
    if policy.pacing == Pacing::Auto {
        text += "Pacing replaces the fixed wait below, but gives up on a connect no sooner.\n";
    }
    text + &on_the_wire(policy.timers)
}

fn add_waits(
    json: &mut Value,
    Policy {
        timers, transport, ..
    }: Policy,
) {
    json["timeout_ms"] = timers.timeout.millis().into();
    json["wait_per_try_ms"] = timers.wait_per_try_ms().into();
    json["give_up_ms"] = timers.give_up_ms().into();
    json["ack_timeout_us"] = transport.ack_timeout_us().into();
    json["dead_link_ms"] = transport.dead_link_ms().into();
    json["min_rnr_timer_us"] = transport.min_rnr_timer_us().into();
}

fn transport_meaning(knob: Knob, transport: Transport) -> String {
    let Some(code) = transport.get(knob) else {
        return "as each program chooses".into();
    };
    transport::meaning(knob, code)
        + match knob {
            Knob::AckTimeout => " for an acknowledgement",
            Knob::RetryCount => " of an unacknowledged packet",
            Knob::RnrRetry => " while the peer has no receive buffer",
            Knob::MinRnrTimer => " of pause for the peer while we have no receive buffer",
            Knob::Tos => "",
        }
}

fn meaning(name: &str, text: &str, policy: Policy) -> String {
    if let Some(knob) = Knob::ALL.into_iter().find(|knob| knob.name() == name) {
        return transport_meaning(knob, policy.transport);
    }
    let timers = policy.timers;
    match (name, text.parse().unwrap_or(0)) {
        (field::TIMEOUT, _) => format!("{} for a reply", human_ms(timers.timeout.millis())),
        (field::RETRIES, _) => format!("{} in all", counted(timers.tries(), "try", "tries")),
        (field::PACING, _) if policy.pacing == Pacing::Off => "resends after a fixed wait".into(),
        (field::PACING, _) => "resends follow each peer's round trip".into(),
        (field::BACKLOG, _) => "unanswered requests for each listener".into(),
        (field::DISCONNECT_RATE, 0) => "unpaced".into(),
        (field::DISCONNECT_RATE, _) => "disconnects a second".into(),
        (field::RECORD, 0) => "connections are not recorded".into(),
        (field::RECORD, _) => "every connection is recorded".into(),
        (_, millis) => format!("{} after a disconnect's turn", human_ms(millis)),
    }
}

pub fn host(sysfs: &Sysfs) -> Result<Rendered> {
    let values = cm::read(&sysfs.host_settings(), field::HOST)?;
    let policy = policy::resolve(&[&values])?;
    let mut table = Table::new(&["SETTING", "VALUE", "MEANING"]);
    for field in field::HOST {
        let text = &values[field.name].text;
        table.row([field.name, text, &meaning(field.name, text, policy)]);
    }
    let mut json = to_json(&values);
    json[field::RECORD] = (values[field::RECORD].text == "1").into();
    add_waits(&mut json, policy);
    Ok((json, format!("{table}\n{}", effect(policy))))
}

/// Says what a rule gives its connections, with what it inherits.
pub fn rule_effect(sysfs: &Sysfs, name: &str) -> Result<String> {
    let host = cm::read(&sysfs.host_settings(), field::HOST)?;
    let rule = cm::read(&sysfs.rules().join(name), field::RULE)?;
    let mut text = effect(policy::resolve(&[&rule, &host])?);
    let device = &rule[field::DEVICE].text;
    if cm::is_absent(sysfs, device, &cm::adapters(sysfs, name)?) {
        text += &format!(
            "No adapter or netdev is called {}, so the rule matches nothing until one is.\n",
            printable(device)
        );
    }
    Ok(text)
}

/// Lists what a rule sets besides the CM's timers. Few set much, so these get no columns.
fn others(rule: &Values) -> String {
    let own = |name| Some(&rule[name].text).filter(|&text| text != INHERIT);
    let pacing = own(field::PACING).map(|text| format!("pacing {text}"));
    let knobs = Knob::ALL.into_iter().filter_map(|knob| {
        let (name, code) = (knob.name(), own(knob.name())?.parse().ok()?);
        Some(format!(
            "{name} {code} ({})",
            transport::meaning(knob, code)
        ))
    });
    let all: Vec<_> = pacing.into_iter().chain(knobs).collect();
    all.join(", ")
}

pub fn rules(sysfs: &Sysfs, names: &[String]) -> Result<Rendered> {
    if names.is_empty() {
        return Ok((json!([]), "No rules.\n".into()));
    }
    let host = cm::read(&sysfs.host_settings(), field::HOST)?;
    let mut table = Table::new(&[
        "RULE",
        "STATE",
        "DEVICE",
        "ADAPTER",
        "PORT",
        "DESTINATION",
        "TIMEOUT",
        "RETRIES",
        "GIVES UP",
        "DEAD LINK",
        "HITS",
        "ALSO SETS",
    ]);
    let mut list = Vec::new();
    for name in names {
        let dir = sysfs.rules().join(name);
        let values = cm::read(&dir, field::RULE)?;
        let policy = policy::resolve(&[&values, &host])?;
        let text = |name| values[name].text.as_str();
        let (enabled, pending) = (text(field::ENABLE) == "1", cm::is_pending(&dir)?);
        let hits = sysfs::read(&dir.join("hits"))?;
        let adapters = cm::adapters(sysfs, name)?;
        let state = match (enabled, pending) {
            (false, _) => "disabled",
            (true, false) => "enabled",
            (true, true) => "edits pending",
        };
        let adapter = match adapters.as_slice() {
            [] if cm::is_absent(sysfs, text(field::DEVICE), &adapters) => "absent".into(),
            [] => "-".into(),
            names => names.join(","),
        };
        let timeout = human_ms(policy.timers.timeout.millis());
        table.row([
            name,
            state,
            text(field::DEVICE),
            &adapter,
            text(field::PORT),
            text(field::DESTINATION),
            &format!("{} ({timeout})", text(field::TIMEOUT)),
            text(field::RETRIES),
            &human_ms(policy.timers.give_up_ms()),
            &dead_link(policy.transport).unwrap_or("-".into()),
            &hits,
            &others(&values),
        ]);

        let mut json = to_json(&values);
        json["name"] = name.as_str().into();
        json[field::DEVICE] = text(field::DEVICE).into();
        json["adapter"] = (!adapters.is_empty()).then_some(adapter).into();
        json[field::ENABLE] = enabled.into();
        json["pending"] = pending.into();
        json["hits"] = scalar(&hits);
        add_waits(&mut json, policy);
        list.push(json);
    }
    Ok((list.into(), table.to_string()))
}
