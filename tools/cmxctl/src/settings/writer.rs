// SPDX-License-Identifier: GPL-2.0

//! Edits the text of a settings file, and leaves alone whatever is right already.

use super::{
    codes,
    key::{self, Key},
    names,
    place::Place,
    value,
    values::{Cm, Settings, Values},
};
use crate::units;
use logic::settings::{Setting, Unit};
use std::fmt;
use toml_edit::{Decor, DocumentMut, InlineTable, Item, RawString, Table, TableLike};

pub struct Document(DocumentMut);

/// Returns the text of a new file of this version that holds `settings`.
pub fn format(settings: &Settings, version: u64) -> String {
    let mut document = Document::new(version);
    document.edit_cm(&Cm::default(), &settings.cm);
    document.edit_target(&Values::default(), &settings.target);
    document.to_string()
}

/// The spelling of the key `name` in `table`.
fn spelling(table: &Table, name: &str) -> String {
    let mut keys = table.iter().map(|(key, _)| key);
    (keys.find(|key| names::fold(key) == name).unwrap_or(name)).into()
}

/// Returns the table `name` in `parent`, and adds it if there is none.
fn child<'a>(parent: &'a mut Item, name: &str) -> &'a mut Item {
    let new = match parent {
        Item::Value(_) => toml_edit::value(InlineTable::new()),
        _ => toml_edit::table(),
    };
    parent[name].or_insert(new)
}

impl Document {
    pub fn new(version: u64) -> Self {
        let mut this = Self(DocumentMut::new());
        this.set_version(version);
        if let Some(mut key) = this.0.key_mut("version") {
            (key.leaf_decor_mut()).set_prefix("# Settings of rdma_cmx, for `cmxctl restore`.\n");
        }
        this
    }

    pub fn parse(text: &str) -> Option<Self> {
        text.parse().ok().map(Self)
    }

    pub fn set_version(&mut self, version: u64) {
        let name = spelling(&self.0, "version");
        let mut new = toml_edit::Value::from(version as i64);
        if let Some(old) = self.0.get(&name).and_then(Item::as_value) {
            *new.decor_mut() = old.decor().clone();
        }
        self.0[&name] = new.into();
    }

    fn version(&self) -> Option<i64> {
        self.0.get(&spelling(&self.0, "version"))?.as_integer()
    }

    fn edit_top(&mut self, name: &str, place: Place, old: &Values, wanted: &Values) {
        let mut extra = wanted.clone();
        // Under version 1, a default that is left out is not restored.
        if self.version() != Some(1) {
            extra = extra.abridged(place);
        }
        // Without any key, `[target]` would leave the target alone.
        if extra.is_empty() {
            extra = wanted.clone();
            extra.retain(|setting| setting == Setting::RdmaCmPort);
        }
        let name = spelling(&self.0, name);
        if self.0.contains_key(&name) || !extra.is_empty() {
            edit_table(
                child(self.0.as_item_mut(), &name),
                place,
                old,
                wanted,
                &extra,
            );
        }
    }

    /// Makes the text, which says `old`, say `wanted`.
    pub fn edit_cm(&mut self, old: &Cm, wanted: &Cm) {
        self.edit_top("host", Place::Host, &old.host, &wanted.host);
        let name = spelling(&self.0, "rules");
        let rules = self.0[&name].or_insert({
            let mut table = Table::new();
            table.set_implicit(true);
            Item::Table(table)
        });
        match rules {
            Item::Table(rules) => rules.retain(|name, _| wanted.rules.contains_key(name)),
            Item::Value(toml_edit::Value::InlineTable(rules)) => {
                rules.retain(|name, _| wanted.rules.contains_key(name));
            }
            _ => {}
        }
        for (name, rule) in &wanted.rules {
            let old = old.rules.get(name).cloned().unwrap_or_default();
            let extra = rule.clone().abridged(Place::Rule);
            edit_table(child(rules, name), Place::Rule, &old, rule, &extra);
        }
    }

    /// Like [`Self::edit_cm`], for `[target]`.
    pub fn edit_target(&mut self, old: &Values, wanted: &Values) {
        self.edit_top("target", Place::Target, old, wanted);
    }
}

impl fmt::Display for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Brings the keys of `item` from `old` to `wanted`, and adds those of `extra` that it lacks.
fn edit_table(item: &mut Item, place: Place, old: &Values, wanted: &Values, extra: &Values) {
    let takes_comments = item.is_table();
    let Some(table) = item.as_table_like_mut() else {
        return;
    };
    let mut editor = TableEditor {
        table,
        takes_comments,
        old,
        wanted,
    };
    let mut missing = extra.clone();
    let names = Vec::from_iter(editor.table.iter().map(|(name, _)| name.to_owned()));
    for name in names {
        if let Some(key) = Key::find(place, &name) {
            editor.update(&name, key);
            missing.remove(key.setting);
        }
    }
    for setting in place.settings().into_iter().filter(|&one| missing.has(one)) {
        editor.put(
            key::name(setting),
            setting,
            fresh_text(place, setting, wanted),
            None,
        );
    }
}

/// Spells a value under its own name. A plain time gets a unit, unless that is in the name.
fn fresh_text(place: Place, setting: Setting, values: &Values) -> Option<String> {
    let name = key::name(setting);
    let needs_unit = !codes::is_code(setting) && !name.ends_with("_ms");
    Key::find(place, name)?
        .spell(values, needs_unit)
        .or_else(|| values.text(setting))
}

struct TableEditor<'a> {
    table: &'a mut dyn TableLike,
    /// An inline table does not.
    takes_comments: bool,
    old: &'a Values,
    wanted: &'a Values,
}

impl TableEditor<'_> {
    /// Brings one line up to date.
    fn update(&mut self, name: &str, key: &Key) {
        let setting = key.setting;
        if self.old.get(setting) == self.wanted.get(setting) {
            return;
        }
        let value = self.table.get(name).and_then(Item::as_value);
        let was_duration = (value.and_then(|value| value.as_str()))
            .is_some_and(|text| units::duration(text).is_ok());
        let decor = value.map(|value| value.decor().clone());
        if let Some(text) = key.spell(self.wanted, was_duration) {
            self.put(name, setting, Some(text), decor);
            return;
        }

        // The value is gone, or only the setting's own name can spell it.
        let above = self.table.key(name).map(|key| key.leaf_decor().clone());
        self.table.remove(name);
        self.put(
            key::name(setting),
            setting,
            self.wanted.text(setting),
            decor,
        );
        if let Some((mut key, above)) = self.table.key_mut(key::name(setting)).zip(above) {
            *key.leaf_decor_mut() = above;
        }
    }

    /// Sets `name`. It keeps the comment in `decor`, unless we wrote that for the old value.
    fn put(&mut self, name: &str, setting: Setting, text: Option<String>, decor: Option<Decor>) {
        let Some(text) = text else {
            return;
        };
        let mut value = typed(setting, &text);
        *value.decor_mut() = decor.unwrap_or_default();
        let after = value.decor().suffix().and_then(RawString::as_str);
        let after = after.unwrap_or_default();
        if self.takes_comments && (after.is_empty() || after == comment(setting, self.old)) {
            let is_code = name == key::name(setting) && value.is_integer();
            let comment = is_code.then(|| comment(setting, self.wanted));
            value.decor_mut().set_suffix(comment.unwrap_or_default());
        }
        match self.table.get_mut(name) {
            Some(item) => *item = value.into(),
            None => drop(self.table.insert(name, value.into())),
        }
    }
}

/// Says what a code stands for, since a reader cannot tell from the number.
fn comment(setting: Setting, values: &Values) -> String {
    let number = values.get(setting).and_then(value::Value::number);
    let number = number.filter(|_| codes::is_code(setting) || setting.row().unit == Unit::Tos);
    let meaning = number.and_then(|number| codes::meaning(setting, number));
    meaning.map_or(String::new(), |meaning| format!(" # {meaning}"))
}

/// Gives `text` the TOML type that suits `setting`.
fn typed(setting: Setting, text: &str) -> toml_edit::Value {
    if value::is_list(setting) && text.contains(',') {
        return text.split(',').map(|one| typed(setting, one)).collect();
    }
    match (setting.row().unit, text, text.parse::<i64>()) {
        (Unit::Flag, "1" | "Y", _) => true.into(),
        (Unit::Flag, "0" | "N", _) => false.into(),
        (Unit::Devices | Unit::Interfaces | Unit::Text, ..) | (.., Err(_)) => text.into(),
        (.., Ok(number)) => number.into(),
    }
}
