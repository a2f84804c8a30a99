// SPDX-License-Identifier: GPL-2.0

//! Writes the settings file.
//!
//! It uses `toml_writer` directly, since serde cannot put a comment beside a value.

use super::{
    field::{self, Field, Type},
    transport,
    values::{Settings, Values, VERSION},
};
use crate::units;
use logic::{rules::INHERIT, timers::Timeout, transport::Knob};
use std::fmt;
use toml_writer::{
    ToTomlKey, ToTomlValue, TomlKeyBuilder, TomlStringBuilder, TomlWrite, WriteTomlValue,
};

/// Returns `name` as a TOML key, in double quotes if it needs any.
pub fn key(name: &str) -> String {
    let key = TomlKeyBuilder::new(name);
    key.as_unquoted().unwrap_or(key.as_basic()).to_toml_key()
}

/// The kernel's text of a value, with the type to write it as.
struct Typed<'a>(Type, &'a str);

impl WriteTomlValue for Typed<'_> {
    fn write_toml_value<W: TomlWrite + ?Sized>(&self, out: &mut W) -> fmt::Result {
        let &Self(ty, text) = self;
        match (ty, text, text.parse::<u32>()) {
            (Type::Boolean, "1" | "Y", _) => out.value(true),
            (Type::Boolean, "0" | "N", _) => out.value(false),
            (Type::Integer | Type::Timeout | Type::Transport(_), _, Ok(number)) => {
                out.value(number)
            }
            (Type::List(&item), ..) if text.contains(',') => {
                out.value(Vec::from_iter(text.split(',').map(|text| Self(item, text))))
            }
            (Type::List(&item), ..) => out.value(Self(item, text)),
            _ => out.value(TomlStringBuilder::new(text).as_basic()),
        }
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
            table += &format!("{name} = {}", Typed(ty, text).to_toml_value());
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
