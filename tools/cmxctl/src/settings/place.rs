// SPDX-License-Identifier: GPL-2.0

//! The three kinds of table in a settings file, and what each takes.

use super::value::Value;
use logic::{
    parse,
    settings::{Scope, Setting, Unit},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Host,
    Rule,
    Target,
}

impl Place {
    /// Its settings, in the order in which to write them. A rule's `enable` applies the others.
    pub fn settings(self) -> Vec<Setting> {
        match self {
            Self::Host => Setting::OF_HOST.into(),
            Self::Rule => (Setting::of(Scope::Condition).chain([Setting::MatchAll]))
                .chain(Setting::OF_CONNECTIONS.iter().copied())
                .chain([Setting::Enable])
                .collect(),
            Self::Target => ([Setting::Module].into_iter())
                .chain(Setting::of(Scope::Fabric))
                .chain(Setting::of(Scope::Parameter))
                .chain([Setting::NoFallback])
                .collect(),
        }
    }

    /// Those of them for which the kernel has a file.
    pub fn files(self) -> impl Iterator<Item = Setting> {
        let all = self.settings().into_iter();
        all.filter(|setting| setting.row().scope != Scope::Cmxctl)
    }

    /// What a table that leaves `setting` out stands for. Without this, it stays as it is.
    pub fn default(self, setting: Setting) -> Option<Value> {
        let row = setting.row();
        match row.scope {
            Scope::Handshake | Scope::QueuePair if self == Self::Rule || row.default.is_none() => {
                Some(Value::Inherit)
            }
            Scope::Condition => Some(Value::Any),
            // The module takes the GUID of whichever adapter comes first.
            Scope::Parameter => (row.unit != Unit::Guid).then_some(Value::Default),
            _ => row.default.map(Value::Number),
        }
    }

    /// The words that `setting` takes here besides its own values.
    pub fn words(self, setting: Setting) -> Vec<Value> {
        match self.default(setting) {
            Some(Value::Inherit) if self == Self::Rule => vec![Value::Inherit, Value::Host],
            Some(Value::Default) if setting.row().unit == Unit::Interfaces => {
                vec![Value::Any, Value::Default]
            }
            Some(Value::Number(_)) | None => Vec::new(),
            Some(word) => vec![word],
        }
    }

    /// Parses one of [`Self::words`], or else whatever `literal` takes.
    pub(super) fn word_or(
        self,
        setting: Setting,
        text: &str,
        literal: impl FnOnce() -> Result<Value, String>,
    ) -> Result<Value, String> {
        let words = self.words(setting);
        let is_meant = |word: &&Value| parse::is_word(text.trim().as_bytes(), &word.text(setting));
        match words.iter().find(is_meant) {
            Some(word) => Ok(word.clone()),
            None => literal().map_err(|error| {
                let or = |error, word: &Value| format!("{error}, or \"{}\"", word.text(setting));
                words.iter().fold(error, or)
            }),
        }
    }

    /// Parses a value under the setting's own name, as a settings file or the kernel has it.
    pub fn parse(self, setting: Setting, text: &str) -> Result<Value, String> {
        self.word_or(setting, text, || Value::literal(setting, text))
    }
}
