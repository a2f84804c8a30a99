// SPDX-License-Identifier: GPL-2.0

//! Reads one settings file: versioned TOML that people may edit.
//!
//! It walks the parsed document, as serde would neither ignore the case of keys nor keep the line
//! of each value for when the kernel refuses it. `toml_edit`'s document would refuse an unquoted
//! GUID from 2^63 up.

use super::{
    key::{self, Key},
    names,
    place::Place,
    values::{Cm, Values},
};
use crate::error::{Error, Kind, Result};
use logic::{limits::MAX_RULES, settings::Setting};
use std::collections::BTreeMap;
use toml::{
    de::{DeString, DeTable, DeValue},
    Spanned,
};

/// The newest version of the settings file.
pub const VERSION: u64 = 2;

/// What one file says, and no more. An error in one section leaves the other usable.
#[derive(Clone)]
pub struct Layer {
    /// For messages.
    pub name: String,
    /// Decoded, and with plain line ends.
    pub text: String,
    /// A drop-in need not state it.
    pub version: Option<u64>,
    pub cm: Result<Cm>,
    pub target: Result<Values>,
    /// Where each rule's table is.
    pub headers: BTreeMap<String, String>,
}

impl Layer {
    /// Stands for a file that cannot be read.
    pub fn failed(error: Error) -> Self {
        Self {
            name: String::new(),
            text: String::new(),
            version: None,
            cm: Err(error.clone()),
            target: Err(error),
            headers: BTreeMap::new(),
        }
    }

    pub fn parse(name: &str, bytes: &[u8], is_drop_in: bool) -> Self {
        let text = normalize(&encoding_rs::UTF_8.decode(bytes).0);
        let whole = Source::new(name, &text, is_drop_in);
        // A syntax error affects only its own section.
        let halves = (whole.document.is_err())
            .then(|| [false, true].map(|is_target| section(&text, is_target, "\n")));
        let halves = (halves.as_ref()).map(|halves| {
            halves
                .each_ref()
                .map(|text| Source::new(name, text, is_drop_in))
        });
        let [cm, target] = halves.as_ref().map_or([&whole; 2], <[_; 2]>::each_ref);
        let version = |source: &Source<'_>| source.version(&source.top().ok()?).ok()?;
        let mut headers = BTreeMap::new();
        Self {
            name: name.into(),
            version: version(cm).or_else(|| version(target)),
            cm: cm.cm(&mut headers),
            target: target.target(),
            headers,
            text: text.clone(),
        }
    }
}

/// Returns what precedes the first table, and either `[target]` or the other tables. Each line that
/// is left out becomes `filler`.
pub fn section(text: &str, is_target: bool, filler: &str) -> String {
    let (mut section, mut is_wanted) = (String::new(), true);
    for line in text.split_inclusive('\n') {
        if let Some(header) = line.trim().strip_prefix('[') {
            let word = header.split(['.', ']']).next().unwrap_or_default();
            let word = word.trim_matches([' ', '\t', '"', '\'', '[']);
            is_wanted = word.eq_ignore_ascii_case("target") == is_target;
        }
        section += if is_wanted { line } else { filler };
    }
    section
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

struct Source<'a> {
    name: &'a str,
    text: &'a str,
    is_drop_in: bool,
    /// The offset of each line's end.
    line_ends: Vec<usize>,
    document: std::result::Result<Spanned<DeTable<'a>>, toml::de::Error>,
}

type Item<'a> = Spanned<DeValue<'a>>;

/// A table's keys and values, by the folded key.
type Entries<'a> = BTreeMap<String, (&'a Spanned<DeString<'a>>, &'a Item<'a>)>;

impl<'s> Source<'s> {
    fn new(name: &'s str, text: &'s str, is_drop_in: bool) -> Self {
        Self {
            name,
            text,
            is_drop_in,
            line_ends: text.match_indices('\n').map(|(at, _)| at).collect(),
            document: DeTable::parse(text),
        }
    }

    fn line_at(&self, offset: usize) -> usize {
        1 + self.line_ends.partition_point(|&end| end < offset)
    }

    fn location(&self, offset: usize) -> String {
        format!("{}:{}", self.name, self.line_at(offset))
    }

    fn error_at<T>(&self, at: &Spanned<T>, message: String) -> Error {
        Kind::Invalid
            .because(message)
            .at(self.location(at.span().start))
    }

    fn top(&self) -> Result<Entries<'_>> {
        let document = self.document.as_ref().map_err(|error| self.syntax(error))?;
        self.entries(document.get_ref())
    }

    fn target(&self) -> Result<Values> {
        let document = self.top()?;
        let Some((_, item)) = document.get("target") else {
            // A misspelt header must not pass for a file that chooses no module.
            let chooses = |item: &Item<'_>| item.get_ref().get(Setting::Module.name()).is_some();
            let mut others = document.iter().filter(|(name, _)| *name != "rules");
            return match others.find(|(_, (_, item))| chooses(item)) {
                Some((_, (key, _))) => Err(self.error_at(key, "module belongs in [target]".into())),
                None => Ok(Values::default()),
            };
        };
        self.version(&document)?;
        self.values("target", item, Place::Target)
    }

    /// An unknown table fails this section: if it is a misspelt rule, that rule would be removed.
    fn cm(&self, headers: &mut BTreeMap<String, String>) -> Result<Cm> {
        let document = self.top()?;
        // First, as a newer file is bound to hold keys that are unknown here.
        self.version(&document)?;
        let mut cm = Cm::default();
        for (name, &(key, item)) in &document {
            match name.as_str() {
                "version" | "target" => {}
                "host" => cm.host = self.values("host", item, Place::Host)?,
                "rules" => {
                    for (key, item) in self.table("rules", item)? {
                        let name = names::rule(key.get_ref());
                        let name = name.map_err(|error| self.error_at(key, error))?;
                        if cm.rules.len() == MAX_RULES {
                            let message = format!("there can be {MAX_RULES} rules");
                            return Err(self.error_at(key, message));
                        }
                        headers.insert(name.clone(), self.location(key.span().start));
                        let rule = self.rule(&name, key, item)?;
                        cm.rules.insert(name, rule);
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
            if (entries.insert(names::fold(key.get_ref()), (key, item))).is_some() {
                return Err(self.error_at(key, format!("duplicate key {:?}", key.get_ref())));
            }
        }
        Ok(entries)
    }

    fn syntax(&self, error: &toml::de::Error) -> Error {
        let offset = error.span().map_or(0, |span| span.start);
        let line = self.text.lines().nth(self.line_at(offset) - 1);
        let quoted: String = line.unwrap_or_default().trim().chars().take(80).collect();
        Kind::Invalid
            .because(format!("{}, in `{quoted}`", error.message()))
            .at(self.location(offset))
    }

    fn version(&self, document: &Entries<'_>) -> Result<Option<u64>> {
        let Some((_, item)) = document.get("version") else {
            if self.is_drop_in {
                return Ok(None);
            }
            let message = format!("the version is missing; start with `version = {VERSION}`");
            return Err(Kind::Invalid.because(message).at(self.location(0)));
        };
        let message = match self.scalar(item).and_then(|text| text.parse::<u64>().ok()) {
            Some(version @ 1..=VERSION) => return Ok(Some(version)),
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

    fn values(&self, table: &str, item: &Item<'_>, place: Place) -> Result<Values> {
        let (mut values, mut given_by) = (Values::default(), BTreeMap::new());
        for (name, (at, item)) in self.entries(self.table(table, item)?)? {
            let Some(key) = Key::find(place, &name) else {
                let known = Vec::from_iter(place.settings().into_iter().map(key::name)).join(", ");
                let message = format!(
                    "unknown key {name:?} in [{table}]; expected one of {known}, or the name of an \
                     option"
                );
                return Err(self.error_at(at, message));
            };
            if let Some(other) = given_by.insert(key.setting, &key.name) {
                let message = format!("{name} and {other} both set {}", key::name(key.setting));
                return Err(self.error_at(at, message));
            }
            let list = || self.list(item).filter(|_| key.is_list());
            let text = self.scalar(item).or_else(list);
            let text = text.ok_or_else(|| self.error_at(at, format!("{name} takes one value")))?;
            let given = key.parse(&text);
            let given =
                given.map_err(|why| self.error_at(at, format!("{name} = {text}: {why}")))?;
            values.extend(given.found_at(&self.location(at.span().start)));
        }
        Ok(values)
    }

    fn rule<T>(&self, name: &str, header: &Spanned<T>, item: &Item<'_>) -> Result<Values> {
        let table = format!("rules.{}", toml_edit::Key::new(name));
        let mut values = self.values(&table, item, Place::Rule)?;
        (values.expand_match_all())
            .map_err(|why| self.error_at(header, format!("in [{table}], match_all {why}")))?;
        Ok(values.found_at(&self.location(header.span().start)))
    }
}
