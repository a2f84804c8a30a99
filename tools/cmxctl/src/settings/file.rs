// SPDX-License-Identifier: GPL-2.0

//! The settings file: versioned TOML that people may edit.

use super::{
    field::{self, Field},
    Settings, Value, Values,
};
use crate::{
    error::{Error, Kind, Result},
    units,
};
use logic::timers::Timeout;
use toml::{
    de::{DeTable, DeValue},
    Spanned,
};

const VERSION: u64 = 1;

/// Reads and checks a whole file. `name` is for messages.
pub fn parse(name: &str, bytes: &[u8]) -> Result<Settings> {
    let text = decode(bytes).map_err(|line| {
        Kind::Invalid.because(format!(
            "{name}:{line}: this is not UTF-8; save it as UTF-8"
        ))
    })?;
    let text = text.trim_start_matches('\u{feff}');
    Source { name, text }.settings()
}

/// Decodes UTF-8, or UTF-16 after its byte-order mark. The error is the line at fault.
fn decode(bytes: &[u8]) -> std::result::Result<String, usize> {
    let unit = match bytes {
        [0xff, 0xfe, ..] if bytes.len() % 2 == 0 => u16::from_le_bytes,
        [0xfe, 0xff, ..] if bytes.len() % 2 == 0 => u16::from_be_bytes,
        _ => {
            return String::from_utf8(bytes.into())
                .map_err(|error| line_at(bytes, error.utf8_error().valid_up_to()));
        }
    };
    let mut text = String::new();
    for c in char::decode_utf16(bytes.chunks_exact(2).map(|pair| unit([pair[0], pair[1]]))) {
        text.push(c.map_err(|_| line_at(text.as_bytes(), text.len()))?);
    }
    Ok(text)
}

fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|&&b| b == b'\n').count()
}

struct Source<'a> {
    name: &'a str,
    text: &'a str,
}

type Item<'a> = Spanned<DeValue<'a>>;

impl Source<'_> {
    fn place(&self, offset: usize) -> String {
        format!("{}:{}", self.name, line_at(self.text.as_bytes(), offset))
    }

    fn fault<T>(&self, at: &Spanned<T>, message: String) -> Error {
        Kind::Invalid
            .because(message)
            .at(self.place(at.span().start))
    }

    fn settings(&self) -> Result<Settings> {
        let document = DeTable::parse(self.text).map_err(|error| self.syntax(&error))?;
        let document = document.get_ref();
        // First, as a newer file is bound to hold keys that are unknown here.
        self.check_version(document)?;

        let mut settings = Settings::default();
        for (key, item) in document {
            match key.get_ref().as_ref() {
                "version" => {}
                "host" => settings.host = self.values("host", item, field::HOST)?,
                "target" => settings.target = self.values("target", item, field::TARGET)?,
                "rules" => {
                    for (key, item) in self.table("rules", item)? {
                        let name = field::rule_name(key.get_ref());
                        let name = name.map_err(|error| self.fault(key, error))?;
                        let rule = self.rule(&name, item)?;
                        settings.rules.insert(name, rule);
                    }
                }
                other => {
                    let expected = "version, [host], [rules.NAME] or [target]";
                    let message = format!("unknown key {other:?}; expected {expected}");
                    return Err(self.fault(key, message));
                }
            }
        }
        Ok(settings)
    }

    fn syntax(&self, error: &toml::de::Error) -> Error {
        let offset = error.span().map_or(0, |span| span.start);
        let line = line_at(self.text.as_bytes(), offset);
        let quoted = self.text.lines().nth(line - 1).unwrap_or_default().trim();
        let quoted: String = quoted.chars().take(80).collect();
        Kind::Invalid
            .because(format!("{}, in `{quoted}`", error.message()))
            .at(self.place(offset))
    }

    fn check_version(&self, document: &DeTable<'_>) -> Result {
        let Some(item) = document.get("version") else {
            let message = format!("the version is missing; start with `version = {VERSION}`");
            return Err(Kind::Invalid.because(message).at(self.place(0)));
        };
        let message = match self.scalar(item).and_then(|text| text.parse::<u64>().ok()) {
            Some(VERSION) => return Ok(()),
            Some(version) if version > VERSION => {
                format!("version {version} is newer than this cmxctl reads ({VERSION}); upgrade it")
            }
            _ => format!("unknown version; expected `version = {VERSION}`"),
        };
        Err(self.fault(item, message))
    }

    fn table<'a>(&self, name: &str, item: &'a Item<'a>) -> Result<&'a DeTable<'a>> {
        let table = item.get_ref().as_table();
        table.ok_or_else(|| self.fault(item, format!("{name} must be a table, as in [{name}]")))
    }

    fn scalar(&self, item: &Item<'_>) -> Option<String> {
        match item.get_ref() {
            DeValue::String(text) => Some(text.to_string()),
            DeValue::Integer(number) => Some(number.to_string()),
            DeValue::Table(_) | DeValue::Array(_) => None,
            _ => self.text.get(item.span()).map(Into::into),
        }
    }

    fn values(&self, table: &str, item: &Item<'_>, fields: &[Field]) -> Result<Values> {
        let mut values = Values::new();
        for (key, item) in self.table(table, item)? {
            let name = key.get_ref();
            let Some(field) = fields.iter().find(|field| field.name == name) else {
                let known: Vec<_> = fields.iter().map(|field| field.name).collect();
                let known = known.join(", ");
                let message = format!("unknown key {name:?} in [{table}]; expected one of {known}");
                return Err(self.fault(key, message));
            };
            let given = self.scalar(item);
            let given = given.ok_or_else(|| self.fault(key, format!("{name} takes one value")))?;
            let text = (field.check)(&given)
                .map_err(|error| self.fault(key, format!("{name} = {given}: {error}")))?;
            let origin = Some(self.place(key.span().start));
            values.insert(field.name, Value { text, origin });
        }
        Ok(values)
    }

    fn rule(&self, name: &str, item: &Item<'_>) -> Result<Values> {
        let mut values = self.values(&format!("rules.{}", key(name)), item, field::RULE)?;
        for (name, text) in field::RULE_DEFAULTS {
            values.entry(name).or_insert_with(|| Value {
                text: text.into(),
                origin: Some(self.place(item.span().start)),
            });
        }
        Ok(values)
    }
}

/// JSON's strings are TOML's, except that TOML also escapes DEL.
fn quote(text: &str) -> String {
    (serde_json::Value::from(text).to_string()).replace('\x7f', "\\u007f")
}

fn key(name: &str) -> String {
    let bare = |b: u8| b.is_ascii_alphanumeric() || b == b'_' || b == b'-';
    if name.bytes().all(bare) {
        name.into()
    } else {
        quote(name)
    }
}

fn section(title: &str, fields: &[Field], values: &Values) -> String {
    let mut section = format!("\n[{title}]\n");
    for &Field { name, .. } in fields {
        let Some(Value { text, .. }) = values.get(name) else {
            continue;
        };
        let value = match (name, Timeout::parse(text.as_bytes())) {
            (field::ENABLE, _) => (text == "1").to_string(),
            (field::TIMEOUT, Ok(code)) => format!("{code} # {}", units::human_ms(code.millis())),
            _ if name != field::DEVICE && text.parse::<u32>().is_ok() => text.clone(),
            _ => quote(text),
        };
        section += &format!("{name} = {value}\n");
    }
    section
}

/// Prints what [`parse`] reads.
pub fn format(settings: &Settings) -> String {
    let mut text = format!("# Settings of rdma_cmx, for `cmxctl restore`.\nversion = {VERSION}\n");
    text += &section("host", field::HOST, &settings.host);
    for (name, rule) in &settings.rules {
        text += &section(&format!("rules.{}", key(name)), field::RULE, rule);
    }
    if !settings.target.is_empty() {
        text += &section("target", field::TARGET, &settings.target);
    }
    text
}
