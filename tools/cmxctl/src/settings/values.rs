// SPDX-License-Identifier: GPL-2.0

//! The values of the host, of each rule and of the target.

use super::{names::TARGET_MODULES, place::Place, value::Value};
use crate::error::Result;
use logic::{
    policy::Policy,
    rules::Rule,
    settings::{Choice, Scope, Setting, SettingSet},
};
use std::collections::BTreeMap;

/// Some settings of one table, each with the file and line that it came from, if any.
#[derive(Clone, Debug, Default)]
pub struct Values(BTreeMap<Setting, (Value, Option<String>)>);

/// Where a value came from makes no difference.
impl PartialEq for Values {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl FromIterator<(Setting, Value)> for Values {
    fn from_iter<I: IntoIterator<Item = (Setting, Value)>>(pairs: I) -> Self {
        let pairs = pairs.into_iter();
        Self(
            pairs
                .map(|(setting, value)| (setting, (value, None)))
                .collect(),
        )
    }
}

impl Values {
    pub fn one(setting: Setting, value: Value) -> Self {
        Self::from_iter([(setting, value)])
    }

    pub fn get(&self, setting: Setting) -> Option<&Value> {
        self.0.get(&setting).map(|(value, _)| value)
    }

    pub fn has(&self, setting: Setting) -> bool {
        self.0.contains_key(&setting)
    }

    pub fn is_on(&self, setting: Setting) -> bool {
        self.get(setting) == Some(&true.into())
    }

    /// The kernel's text of a value.
    pub fn text(&self, setting: Setting) -> Option<String> {
        Some(self.get(setting)?.text(setting))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Setting, &Value)> {
        self.0.iter().map(|(&setting, (value, _))| (setting, value))
    }

    /// Changes a value. An earlier one leaves its origin behind.
    pub fn set(&mut self, setting: Setting, value: Value) {
        let origin = self.0.remove(&setting).and_then(|(_, origin)| origin);
        self.0.insert(setting, (value, origin));
    }

    pub fn remove(&mut self, setting: Setting) {
        self.0.remove(&setting);
    }

    pub fn retain(&mut self, keep: impl Fn(Setting) -> bool) {
        self.0.retain(|&setting, _| keep(setting));
    }

    /// Lays `other` over these.
    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn origin(&self, setting: Setting) -> Option<&str> {
        self.0.get(&setting)?.1.as_deref()
    }

    /// Gives `origin` to the values that have none.
    pub fn found_at(mut self, origin: &str) -> Self {
        for (_, own) in self.0.values_mut() {
            own.get_or_insert_with(|| origin.into());
        }
        self
    }

    /// Prefixes an error with the file and line of `setting`.
    pub fn blame<T>(&self, setting: Setting, result: Result<T>) -> Result<T> {
        result.map_err(|error| match self.origin(setting) {
            Some(origin) => error.at(origin),
            None => error,
        })
    }

    /// Gives what is left out its default.
    pub fn completed(mut self, place: Place) -> Self {
        for setting in place.settings() {
            if let (false, Some(default)) = (self.has(setting), place.default(setting)) {
                self.set(setting, default);
            }
        }
        self
    }

    /// Lets a timer that is set by hand end an earlier `give_up_after`, as it does in the kernel.
    pub fn replace_give_up(&mut self) {
        let is_set = |timer| {
            self.get(timer)
                .is_some_and(|value| *value != Value::Inherit)
        };
        if SettingSet::TIMERS.iter().any(is_set) && !self.has(Setting::GiveUpAfter) {
            self.set(Setting::GiveUpAfter, Value::Inherit);
        }
    }

    /// Lets `give_up_after` put the timers back to their defaults.
    pub fn replace_timers(&mut self, place: Place) {
        let is_off = |value: &Value| (place, value) == (Place::Host, &Value::Inherit);
        if self
            .get(Setting::GiveUpAfter)
            .is_some_and(|value| !is_off(value))
        {
            let default = |timer| Some((timer, place.default(timer)?));
            self.extend(SettingSet::TIMERS.iter().filter_map(default).collect());
        }
    }

    /// Leaves out what has its default.
    pub fn abridged(mut self, place: Place) -> Self {
        (self.0).retain(|&setting, (value, _)| place.default(setting).as_ref() != Some(value));
        self
    }

    /// The module that a target's values name.
    pub fn module(&self) -> Option<&'static str> {
        let at = self.get(Setting::Module)?.number()?;
        TARGET_MODULES.get(at as usize).copied()
    }

    pub fn set_module(&mut self, module: &str) {
        let mut known = (0..).zip(TARGET_MODULES);
        if let Some((at, _)) = known.find(|(_, &name)| name == module) {
            self.set(Setting::Module, Value::Number(at));
        }
    }

    /// The host's values as the hooks have them.
    pub fn to_policy(&self) -> Policy {
        self.to_rule().choices.over(Policy::KERNEL)
    }

    /// A rule's values as the hooks have them.
    pub fn to_rule(&self) -> Rule {
        let mut rule = Rule::default();
        for (setting, value) in self.iter() {
            match value {
                Value::Devices(list) => rule.devices = Some(**list),
                Value::Ports(list) => rule.ports = Some(*list),
                Value::Prefixes(list) => rule.destinations = Some(**list),
                Value::Host => rule.choices.set(setting, Choice::Host),
                Value::Number(number) => rule.choices.set(setting, Choice::Value(*number)),
                _ => {}
            }
        }
        rule
    }

    /// Whether a rule has no condition. A /0 prefix and the range of all ports count as none.
    pub fn matches_all(&self) -> bool {
        Setting::of(Scope::Condition).all(|setting| match self.get(setting) {
            Some(Value::Ports(list)) => list.iter().any(|ports| ports.span() == u16::MAX - 1),
            Some(Value::Prefixes(list)) => list.iter().any(|prefix| prefix.bits() == 0),
            Some(Value::Devices(_)) => false,
            _ => true,
        })
    }

    /// With `match_all`, sets each condition that is left out to `any`. Fails if one is narrower.
    pub fn expand_match_all(&mut self) -> std::result::Result<(), &'static str> {
        if !self.is_on(Setting::MatchAll) {
            return Ok(());
        }
        for setting in Setting::of(Scope::Condition) {
            self.0.entry(setting).or_insert((Value::Any, None));
        }
        let conflict = "cannot go with a device, a port or a destination";
        self.matches_all().then_some(()).ok_or(conflict)
    }
}

/// The settings of the connection manager.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cm {
    pub host: Values,
    pub rules: BTreeMap<String, Values>,
}

impl Cm {
    /// What a module has that has just been loaded.
    pub fn defaults() -> Self {
        Self {
            host: Values::default().completed(Place::Host),
            rules: BTreeMap::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub cm: Cm,
    pub target: Values,
}
