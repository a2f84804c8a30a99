// SPDX-License-Identifier: GPL-2.0

//! The value of one setting.

use super::{codes, names};
use crate::units;
use logic::{
    listen::Interface,
    rules::{self, DeviceName, List, PortRange, Prefix, ANY},
    settings::{Choice, Scope, Setting, Unit},
};
use std::fmt::Display;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// See [`Choice::Inherit`].
    Inherit,
    /// See [`Choice::Host`].
    Host,
    /// A list that leaves nothing out.
    Any,
    /// Leaves a module parameter to modprobe.d, or else to the module.
    Default,
    Number(u32),
    Guid(u64),
    Devices(Box<List<DeviceName>>),
    Ports(List<PortRange>),
    Prefixes(Box<List<Prefix>>),
    Interfaces(Box<List<Interface>>),
    Text(String),
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Number(flag.into())
    }
}

/// Whether `setting` takes several values.
pub fn is_list(setting: Setting) -> bool {
    matches!(
        setting.row().unit,
        Unit::Devices | Unit::Ports | Unit::Prefixes | Unit::Interfaces
    )
}

fn list<T>(parsed: Result<T, impl Display>) -> Result<T, String> {
    parsed.map_err(|error| format!("{error} (with commas between several)"))
}

impl Value {
    /// Parses what the kernel's file takes, a duration for a time, or a word for a flag.
    pub(super) fn literal(setting: Setting, text: &str) -> Result<Self, String> {
        let bytes = text.as_bytes();
        let number = |bytes, hint| {
            let number = setting.row().parse(bytes).map(Self::Number);
            number.map_err(|error| format!("{error}{hint}"))
        };
        match setting.row().unit {
            Unit::Guid => names::guid(text).map(Self::Guid),
            Unit::Devices => Ok(Self::Devices(list(rules::devices(bytes))?.into())),
            Unit::Ports => list(rules::ports(bytes)).map(Self::Ports),
            Unit::Prefixes => Ok(Self::Prefixes(list(rules::destinations(bytes))?.into())),
            Unit::Interfaces => Ok(Self::Interfaces(list(Interface::parse_list(bytes))?.into())),
            Unit::Text => Ok(Self::Text(text.into())),
            Unit::Flag => match names::fold(text).as_str() {
                "true" | "yes" | "y" | "on" | "1" => Ok(true.into()),
                "false" | "no" | "n" | "off" | "0" => Ok(false.into()),
                _ => Err("expected true or false".into()),
            },
            Unit::Word(_) => number(names::fold(text).as_bytes(), ""),
            Unit::Count | Unit::Resends | Unit::Tos => number(bytes, ""),
            _ if !units::is_bare(text) => codes::for_duration(setting, text).map(Self::Number),
            Unit::Milliseconds => number(bytes, " (in milliseconds)"),
            Unit::Seconds => number(bytes, " (in seconds)"),
            Unit::CmTimeout | Unit::AckTimeout | Unit::RnrTimer => {
                number(bytes, " (a code), a duration such as 70ms")
            }
        }
    }

    pub fn number(&self) -> Option<u32> {
        match self {
            Self::Number(number) => Some(*number),
            _ => None,
        }
    }

    /// The text that the kernel's file of `setting` takes and shows.
    pub fn text(&self, setting: Setting) -> String {
        let row = setting.row();
        match self {
            Self::Inherit => Choice::INHERIT.into(),
            Self::Host => Choice::HOST.into(),
            Self::Any => ANY.into(),
            Self::Default => "default".into(),
            Self::Number(flag) if (row.scope, row.unit) == (Scope::Parameter, Unit::Flag) => {
                if *flag == 0 { "N" } else { "Y" }.into()
            }
            Self::Number(number) => row.show(Choice::Value(*number)).to_string(),
            Self::Guid(guid) => format!("{guid:#018x}"),
            Self::Devices(list) => list.to_string(),
            Self::Ports(list) => list.to_string(),
            Self::Prefixes(list) => list.to_string(),
            Self::Interfaces(list) => list.to_string(),
            Self::Text(text) => text.clone(),
        }
    }

    /// The text, and what a code stands for.
    pub fn explained(&self, setting: Setting) -> String {
        let text = self.text(setting);
        match self
            .number()
            .and_then(|number| codes::meaning(setting, number))
        {
            Some(meaning) => format!("{text} ({meaning})"),
            None => text,
        }
    }
}
