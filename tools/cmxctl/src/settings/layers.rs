// SPDX-License-Identifier: GPL-2.0

//! The settings file and its drop-ins, laid over each other key by key.

use super::{
    migrate,
    place::Place,
    reader::{Layer, VERSION},
    values::{Cm, Settings, Values},
};
use crate::error::{Kind, Result};
use logic::{limits::MAX_RULES, settings::Setting};

#[derive(Clone, Default)]
pub struct Layers {
    pub main: Option<Layer>,
    /// In the order in which they apply.
    pub drop_ins: Vec<Layer>,
}

/// What all the files say together. An error in one section leaves the other usable.
pub struct Sections {
    /// Each rule has every setting.
    pub cm: Result<Cm>,
    /// Empty if the files leave the target alone.
    pub target: Result<Values>,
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

/// What `layers` say about the CM, without any defaults.
pub(super) fn stack_cm<'a>(layers: impl IntoIterator<Item = &'a Layer>) -> Result<Cm> {
    let mut all = Cm::default();
    for layer in layers {
        let mut cm = layer.cm.clone()?;
        if layer.version == Some(1) {
            migrate::rules(&mut cm.rules);
        }
        all.host.extend(cm.host);
        for (name, rule) in cm.rules {
            all.rules.entry(name).or_default().extend(rule);
        }
        if all.rules.len() > MAX_RULES {
            let message = format!("there can be {MAX_RULES} rules in all files together");
            return Err(Kind::Invalid.because(message).at(&layer.name));
        }
    }
    Ok(all)
}

/// What `layers` say about the target, without any defaults.
pub(super) fn stack_target<'a>(layers: impl IntoIterator<Item = &'a Layer>) -> Result<Values> {
    let mut all = Values::default();
    for layer in layers {
        all.extend(layer.target.clone()?);
    }
    Ok(all)
}

impl Layers {
    fn iter(&self) -> impl DoubleEndedIterator<Item = &Layer> {
        self.main.iter().chain(&self.drop_ins)
    }

    pub fn exist(&self) -> bool {
        self.iter().next().is_some()
    }

    /// The newest that a file states. Under 1, what the host and the target leave out stays as it is.
    pub fn version(&self) -> u64 {
        let stated = self.iter().filter_map(|layer| layer.version);
        stated.max().unwrap_or(VERSION)
    }

    pub fn merged(&self) -> Sections {
        self.merged_as(self.version())
    }

    /// Merges them as if they had this version.
    pub(super) fn merged_as(&self, version: u64) -> Sections {
        let complete = |values: Values, place| match version {
            1 => values,
            _ => values.completed(place),
        };
        let cm = stack_cm(self.iter()).and_then(|mut cm| {
            for (name, rule) in &mut cm.rules {
                *rule = self.whole_rule(name, std::mem::take(rule))?;
            }
            cm.host = complete(cm.host, Place::Host);
            Ok(cm)
        });
        let target = stack_target(self.iter()).map(|target| {
            if target.is_empty() {
                return target;
            }
            complete(target, Place::Target)
        });
        Sections { cm, target }
    }

    fn whole_rule(&self, name: &str, mut rule: Values) -> Result<Values> {
        let header = self.iter().rev().find_map(|layer| layer.headers.get(name));
        let header = header.map_or("", String::as_str);
        let matches_all = rule.matches_all();
        if matches_all && !rule.is_on(Setting::MatchAll) {
            let message = format!(
                "rule {name:?} would match every connection of the host; give it a device, a port \
                 or a destination or, if that is meant, `match_all = true`"
            );
            return Err(Kind::Invalid.because(message).at(header));
        }
        rule.set(Setting::MatchAll, matches_all.into());
        Ok(rule.completed(Place::Rule).found_at(header))
    }
}
