// SPDX-License-Identifier: GPL-2.0

//! The host's settings, and what any settings mean in time.

use crate::{
    adapter, cm,
    error::Result,
    output::{to_json, Rendered, Table},
    settings::{Place, Values},
    sysfs::Sysfs,
    units::{human_ms, human_us},
};
use logic::{
    backoff::Pacing,
    policy::Policy,
    settings::{Setting, SettingSet},
};
use serde_json::Value;

/// The settings that say how long a dead link takes to fail.
pub const DEAD_LINK: SettingSet = SettingSet::EMPTY
    .with(Setting::AckTimeout)
    .with(Setting::RetryCount);

pub fn everything() -> SettingSet {
    Setting::OF_CONNECTIONS.iter().copied().collect()
}

/// Says what a request will carry, after rounding.
fn on_the_wire(policy: Policy) -> String {
    let (timers, theirs) = policy.on_the_wire();
    let ours = timers.timeout;
    let carried = format!(
        "Requests carry timeout code {ours} ({}) and {} retries; the accepting side gets code \
         {theirs} ({}).",
        human_ms(ours.millis()),
        timers.retries,
        human_ms(theirs.millis()),
    );
    let (wait, deadline) = (
        human_ms(timers.wait_per_try_ms()),
        human_ms(timers.give_up_ms()),
    );
    if let Some(after_ms) = policy.give_up_after_ms() {
        return format!(
            "A connect fails once its peer has been silent for {}. On RoCE a disconnect still gets \
             {deadline}.\n{carried}\n",
            human_ms(after_ms)
        );
    }
    let mut text = format!(
        "{carried}\nOn RoCE each try waits {wait}, and a silent peer is given up after {deadline}.\n"
    );
    if policy.pacing() == Pacing::Auto {
        text += "Pacing replaces that fixed wait, but gives up no sooner.\n";
    }
    text
}

/// How long a send over a dead link takes to fail, if a setting changes that.
pub fn dead_link(policy: Policy) -> Option<String> {
    (policy.tuned().overlaps(DEAD_LINK)).then(|| human_us(policy.dead_link_ms() * 1000))
}

fn on_iwarp(tuned: SettingSet) -> String {
    let ignored = tuned.iter().filter(|&setting| setting != Setting::Tos);
    let mut text = match Vec::from_iter(ignored.map(Setting::name)).join(", ") {
        ignored if ignored.is_empty() => ignored,
        ignored => format!("iWARP ignores {ignored}.\n"),
    };
    if tuned.contains(Setting::Tos) {
        text += "On iWARP a listener takes tos when it starts, and siw ignores it.\n";
    }
    text
}

/// Says what `policy` does, as far as the settings in `about` have a part in it.
pub fn effect(sysfs: &Sysfs, policy: Policy, about: SettingSet) -> String {
    let (mut text, tuned) = (String::new(), policy.tuned());
    if let Some(time) = dead_link(policy).filter(|_| about.overlaps(DEAD_LINK)) {
        text += &format!(
            "A send over a dead link fails after {time}; an adapter may take four times as long.\n"
        );
        if !tuned.contains(Setting::RetryCount) {
            text += "That is with the 7 retries that most programs ask for. Soft-RoCE never gives \
                     up with those; set --retry-count.\n";
        } else if !tuned.contains(Setting::AckTimeout) {
            text += "That is with RoCE's own ACK timeout, unless the program sets another.\n";
        }
    }
    if about.overlaps(SettingSet::GIVING_UP) {
        text += &on_the_wire(policy);
    }
    if adapter::any_is_iwarp(sysfs) {
        text += &on_iwarp(about.iter().filter(|&one| tuned.contains(one)).collect());
    }
    text
}

pub fn add_waits(json: &mut Value, policy: Policy) {
    let timers = policy.timers();
    json["timeout_ms"] = timers.timeout.millis().into();
    json["wait_per_try_ms"] = timers.wait_per_try_ms().into();
    json["give_up_ms"] = policy.give_up_ms().into();
    json["ack_timeout_us"] = policy.ack_timeout_us().into();
    json["dead_link_ms"] = policy.dead_link_ms().into();
    json["min_rnr_timer_us"] = policy.min_rnr_timer_us().into();
}

/// A row for each of `values`, with its help.
pub fn table(values: &Values, place: Place) -> Table {
    let mut table = Table::new(&["SETTING", "VALUE", "MEANING"]);
    for setting in place.files() {
        if let Some(value) = values.get(setting) {
            table.row([
                setting.name(),
                &value.explained(setting),
                setting.row().help,
            ]);
        }
    }
    table
}

pub fn host_json(values: &Values) -> Value {
    let mut json = to_json(values);
    json[Setting::Record.name()] = values.is_on(Setting::Record).into();
    add_waits(&mut json, values.to_policy());
    json
}

pub fn host(sysfs: &Sysfs) -> Result<Rendered> {
    let values = cm::host(sysfs)?;
    let effect = effect(sysfs, values.to_policy(), everything());
    let text = format!("{}\n{effect}", table(&values, Place::Host));
    Ok((host_json(&values), text))
}
