// SPDX-License-Identifier: GPL-2.0

//! Reads the settings file: versioned TOML that people may edit.
//!
//! It walks the parsed document, as serde would neither ignore the case of keys nor keep the line
//! of each value for when the kernel refuses it.

use super::{
    field::{self, Field, Type},
    values::{Cm, Settings, Value, Values, VERSION},
    writer::key,
};
use crate::error::{Error, Kind, Result};
use logic::limits::MAX_RULES;
use std::collections::BTreeMap;
use toml::{
    de::{DeString, DeTable, DeValue},
    Spanned,
};

/// The two sections of a file. An error in one leaves the other usable.
pub struct Sections {
    pub cm: Result<Cm>,
    pub target: Result<Values>,
}

impl Default for Sections {
    fn default() -> Self {
        Self {
            cm: Ok(Cm::default()),
            target: Ok(Values::new()),
        }
    }
}

impl Sections {
    pub fn into_settings(self) -> Result<Settings> {
        match (self.cm, self.target) {
            (Ok(cm), Ok(target)) => Ok(Settings { cm, target }),
            (Err(cm), Err(target)) if cm.message != target.message => Err(cm.and(target.message)),
            (Err(error), _) | (_, Err(error)) => Err(error),
        }
    }
}

/// Reads and checks a file. `name` is for messages.
pub fn parse(name: &str, bytes: &[u8]) -> Sections {
    let text = normalize(&encoding_rs::UTF_8.decode(bytes).0);
    let (cm, target) = match DeTable::parse(&text) {
        Ok(_) => (text.clone(), text),
        Err(_) => split(&text),
    };
    Sections {
        cm: Source { name, text: &cm }.read(Source::cm),
        target: Source {
            name,
            text: &target,
        }
        .read(Source::target),
    }
}

/// Returns the text without `[target]`, and without the other tables, so that a syntax error
/// affects only its own section. Lines keep their numbers.
fn split(text: &str) -> (String, String) {
    let (mut cm, mut target, mut in_target) = (String::new(), String::new(), None);
    for line in text.split_inclusive('\n') {
        if let Some(header) = line.trim().strip_prefix('[') {
            let word = header.split(['.', ']']).next().unwrap_or_default();
            let word = word.trim_matches([' ', '\t', '"', '\'', '[']);
            in_target = Some(word.eq_ignore_ascii_case("target"));
        }
        cm += if in_target == Some(true) { "\n" } else { line };
        target += if in_target == Some(false) { "\n" } else { line };
    }
    (cm, target)
}

/// Replaces the line ends and the pasted no-break spaces that TOML does not allow.
fn normalize(text: &str) -> String {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let lines = text.split_inclusive('\n').map(|line| {
        // From the first quote on, a no-break space may be part of a name.
        let (bare, rest) = line.split_at(line.find(['"', '\'']).unwrap_or(line.len()));
        bare.replace('\u{a0}', " ") + rest
    });
    lines.collect()
}

fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text.iter().take(offset).filter(|&&b| b == b'\n').count()
}

struct Source<'a> {
    name: &'a str,
    text: &'a str,
}

type Item<'a> = Spanned<DeValue<'a>>;

/// A table's keys and values, by the key in lower case.
type Entries<'a> = BTreeMap<String, (&'a Spanned<DeString<'a>>, &'a Item<'a>)>;

impl Source<'_> {
    fn location(&self, offset: usize) -> String {
        format!("{}:{}", self.name, line_at(self.text.as_bytes(), offset))
    }

    fn error_at<T>(&self, at: &Spanned<T>, message: String) -> Error {
        Kind::Invalid
            .because(message)
            .at(self.location(at.span().start))
    }

    fn read<T>(&self, part: fn(&Self, &Entries<'_>) -> Result<T>) -> Result<T> {
        let document = DeTable::parse(self.text).map_err(|error| self.syntax(&error))?;
        part(self, &self.entries(document.get_ref())?)
    }

    fn target(&self, document: &Entries<'_>) -> Result<Values> {
        let Some((_, item)) = document.get("target") else {
            // A misspelt header must not pass for a file that chooses no module.
            let chooses = |item: &Item<'_>| item.get_ref().get(field::MODULE).is_some();
            let mut others = document.iter().filter(|(name, _)| *name != "rules");
            return match others.find(|(_, (_, item))| chooses(item)) {
                Some((_, (key, _))) => Err(self.error_at(key, "module belongs in [target]".into())),
                None => Ok(Values::new()),
            };
        };
        self.check_version(document)?;
        self.values("target", item, field::TARGET)
    }

    /// An unknown table fails this section: if it is a misspelt rule, that rule would be removed.
    fn cm(&self, document: &Entries<'_>) -> Result<Cm> {
        // First, as a newer file is bound to hold keys that are unknown here.
        self.check_version(document)?;
        let mut cm = Cm::default();
        for (name, &(key, item)) in document {
            match name.as_str() {
                "version" | "target" => {}
                "host" => cm.host = self.values("host", item, field::HOST)?,
                "rules" => {
                    for (key, item) in self.table("rules", item)? {
                        let name = field::rule_name(key.get_ref());
                        let name = name.map_err(|error| self.error_at(key, error))?;
                        let rule = self.rule(&name, item)?;
                        cm.rules.insert(name, rule);
                        if cm.rules.len() > MAX_RULES {
                            return Err(
                                self.error_at(key, format!("there can be {MAX_RULES} rules"))
                            );
                        }
                    }
                }
                other => {
                    let expected = "version, [host], [rules.NAME] or [target]";
                    let message = format!("unknown key {other:?}; expected {expected}");
                    return Err(self.error_at(key, message));
                }
            }
        }
        Ok(cm)
    }

    fn entries<'a>(&self, table: &'a DeTable<'a>) -> Result<Entries<'a>> {
        let mut entries = Entries::new();
        for (key, item) in table {
            let name = key.get_ref().to_ascii_lowercase();
            if entries.insert(name, (key, item)).is_some() {
                return Err(self.error_at(key, format!("duplicate key {:?}", key.get_ref())));
            }
        }
        Ok(entries)
    }

    fn syntax(&self, error: &toml::de::Error) -> Error {
        let offset = error.span().map_or(0, |span| span.start);
        let line = line_at(self.text.as_bytes(), offset);
        let quoted = self.text.lines().nth(line - 1).unwrap_or_default().trim();
        let quoted: String = quoted.chars().take(80).collect();
        Kind::Invalid
            .because(format!("{}, in `{quoted}`", error.message()))
            .at(self.location(offset))
    }

    fn check_version(&self, document: &Entries<'_>) -> Result {
        let Some((_, item)) = document.get("version") else {
            let message = format!("the version is missing; start with `version = {VERSION}`");
            return Err(Kind::Invalid.because(message).at(self.location(0)));
        };
        let message = match self.scalar(item).and_then(|text| text.parse::<u64>().ok()) {
            Some(VERSION) => return Ok(()),
            Some(version) if version > VERSION => {
                format!("version {version} is newer than this cmxctl reads ({VERSION}); upgrade it")
            }
            _ => format!("unknown version; expected `version = {VERSION}`"),
        };
        Err(self.error_at(item, message))
    }

    fn table<'a>(&self, name: &str, item: &'a Item<'a>) -> Result<&'a DeTable<'a>> {
        let table = item.get_ref().as_table();
        table.ok_or_else(|| self.error_at(item, format!("{name} must be a table, as in [{name}]")))
    }

    fn scalar(&self, item: &Item<'_>) -> Option<String> {
        match item.get_ref() {
            DeValue::String(text) => Some(text.to_string()),
            DeValue::Integer(number) => Some(number.to_string()),
            DeValue::Table(_) | DeValue::Array(_) => None,
            _ => self.text.get(item.span()).map(Into::into),
        }
    }

    /// Joins an array with commas, as the kernel takes a list.
    fn list(&self, item: &Item<'_>) -> Option<String> {
        let items = item.get_ref().as_array()?.iter();
        let texts: Option<Vec<_>> = items.map(|item| self.scalar(item)).collect();
        Some(texts?.join(","))
    }

    fn values(&self, table: &str, item: &Item<'_>, fields: &[Field]) -> Result<Values> {
        let mut values = Values::new();
        for (name, (key, item)) in self.entries(self.table(table, item)?)? {
            let Some(field) = fields.iter().find(|field| field.name == name) else {
                let known: Vec<_> = fields.iter().map(|field| field.name).collect();
                let known = known.join(", ");
                let message = format!("unknown key {name:?} in [{table}]; expected one of {known}");
                return Err(self.error_at(key, message));
            };
            let list = || {
                self.list(item)
                    .filter(|_| matches!(field.ty, Type::List(_)))
            };
            let given = self.scalar(item).or_else(list);
            let given =
                given.ok_or_else(|| self.error_at(key, format!("{name} takes one value")))?;
            let text = (field.check)(&given)
                .map_err(|error| self.error_at(key, format!("{name} = {given}: {error}")))?;
            let origin = Some(self.location(key.span().start));
            values.insert(field.name, Value { text, origin });
        }
        Ok(values)
    }

    fn rule(&self, name: &str, item: &Item<'_>) -> Result<Values> {
        let mut values = self.values(&format!("rules.{}", key(name)), item, field::RULE)?;
        for &Field { name, .. } in field::RULE {
            values.entry(name).or_insert_with(|| Value {
                text: field::rule_default(name).into(),
                origin: Some(self.location(item.span().start)),
            });
        }
        Ok(values)
    }
}
