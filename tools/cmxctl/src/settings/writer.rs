// SPDX-License-Identifier: GPL-2.0

//! Writes the settings file.

use super::{
    field::{self, Field, Type},
    transport,
    values::{Settings, Values, VERSION},
};
use crate::units;
use logic::{rules::INHERIT, timers::Timeout, transport::Knob};

/// JSON's strings are TOML's, except that TOML also escapes DEL.
fn quote(text: &str) -> String {
    (serde_json::Value::from(text).to_string()).replace('\x7f', "\\u007f")
}

/// Returns `name` as a TOML key, in quotes if it needs them.
pub fn key(name: &str) -> String {
    let bare = |b: u8| b.is_ascii_alphanumeric() || b == b'_' || b == b'-';
    if name.bytes().all(bare) {
        name.into()
    } else {
        quote(name)
    }
}

/// Turns the kernel's text into a TOML value of type `ty`.
fn value(ty: Type, text: &str) -> String {
    match (ty, text, text.parse::<u32>()) {
        (Type::Boolean, "1" | "Y", _) => true.to_string(),
        (Type::Boolean, "0" | "N", _) => false.to_string(),
        (Type::Integer | Type::Timeout | Type::Transport(_), _, Ok(number)) => number.to_string(),
        (Type::List(&item), ..) if text.contains(',') => {
            let items: Vec<_> = text.split(',').map(|text| value(item, text)).collect();
            format!("[{}]", items.join(", "))
        }
        (Type::List(&item), ..) => value(item, text),
        _ => quote(text),
    }
}

/// Says what a code stands for, since a reader cannot tell from the number.
fn comment(ty: Type, text: &str) -> Option<String> {
    let code = text.parse().ok()?;
    match ty {
        Type::Timeout => Some(units::human_ms(Timeout::new(code)?.millis())),
        Type::Transport(knob @ (Knob::AckTimeout | Knob::MinRnrTimer | Knob::Tos)) => {
            Some(transport::meaning(knob, code))
        }
        _ => None,
    }
}

fn table(header: &str, fields: &[Field], values: &Values) -> String {
    let mut table = format!("\n[{header}]\n");
    for &Field { name, ty, .. } in fields {
        if let Some(text) = values.get(name).map(|value| &value.text) {
            table += &format!("{name} = {}", value(ty, text));
            table.extend(comment(ty, text).map(|comment| format!(" # {comment}")));
            table.push('\n');
        }
    }
    table
}

/// Leaves out the pacing and the transport settings that `rule` inherits, as most rules set few.
fn abridged(rule: &Values) -> Values {
    let mut rule = rule.clone();
    for name in Knob::ALL.map(Knob::name).into_iter().chain([field::PACING]) {
        rule.retain(|&key, value| key != name || value.text != INHERIT);
    }
    rule
}

/// Returns the text of a file that holds `settings`.
pub fn format(settings: &Settings) -> String {
    let mut text = format!("# Settings of rdma_cmx, for `cmxctl restore`.\nversion = {VERSION}\n");
    text += &table("host", field::HOST, &settings.cm.host);
    for (name, rule) in &settings.cm.rules {
        text += &table(
            &format!("rules.{}", key(name)),
            field::RULE,
            &abridged(rule),
        );
    }
    if !settings.target.is_empty() {
        text += &table("target", field::TARGET, &settings.target);
    }
    text
}
