// SPDX-License-Identifier: GPL-2.0

//! The names under which a setting can be given. A settings file takes every option as a key.

use super::{
    codes, names,
    place::Place,
    value::{self, Value},
    values::Values,
};
use crate::units::{self, human};
use logic::{
    rules::Prefix,
    settings::{Scope, Setting, Unit},
};
use std::{net::IpAddr, sync::LazyLock};

/// How a key spells its value.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    /// Under the name of the kernel's file, where a bare number is what that takes.
    File,
    /// As the usual option, where a time needs its unit.
    Option,
    /// As the wire's code.
    Code,
    /// As a DSCP.
    Dscp,
}

#[derive(Debug)]
pub struct Key {
    /// With underscores.
    pub name: String,
    pub setting: Setting,
    pub place: Place,
    form: Form,
}

/// The options that are another way to give a setting.
const OTHER_WAYS: [(&str, Setting, Form); 2] = [
    ("dscp", Setting::Tos, Form::Dscp),
    ("peer", Setting::Destination, Form::Option),
];

/// The name of `setting` in a settings file and in JSON.
pub fn name(setting: Setting) -> &'static str {
    let row = setting.row();
    let alias = row.alias.filter(|_| row.scope == Scope::Parameter);
    alias.unwrap_or(row.name)
}

fn option_name(setting: Setting) -> &'static str {
    setting.row().alias.unwrap_or(setting.name())
}

fn keys_of(place: Place) -> Vec<Key> {
    let mut all = Vec::new();
    for setting in place.settings() {
        let option = option_name(setting);
        let mut ways = vec![
            (setting.name().into(), Form::File),
            (option.into(), Form::Option),
        ];
        // Nothing would say that a bare number is in milliseconds.
        if setting.row().unit == Unit::Milliseconds && !setting.name().ends_with("_ms") {
            ways.retain(|(_, form)| *form != Form::File);
        }
        ways.extend(codes::is_code(setting).then(|| (format!("{option}_code"), Form::Code)));
        let others = OTHER_WAYS.iter().filter(|(_, own, _)| *own == setting);
        ways.extend(others.map(|&(name, _, form)| (name.into(), form)));
        all.extend(ways.into_iter().map(|(name, form)| Key {
            name,
            setting,
            place,
            form,
        }));
    }
    all
}

impl Key {
    pub fn all(place: Place) -> &'static [Self] {
        static ALL: LazyLock<[Vec<Key>; 3]> =
            LazyLock::new(|| [Place::Host, Place::Rule, Place::Target].map(keys_of));
        &ALL[place as usize]
    }

    pub fn options(place: Place) -> impl Iterator<Item = &'static Self> + Clone {
        Self::all(place).iter().filter(|key| key.form != Form::File)
    }

    /// Finds a key of a settings file, in any letter case and with dashes or underscores.
    pub fn find(place: Place, name: &str) -> Option<&'static Self> {
        let name = names::fold(name);
        Self::all(place).iter().find(|key| key.name == name)
    }

    /// Its name as an option, without the first two dashes.
    pub fn long(&self) -> String {
        self.name.replace('_', "-")
    }

    pub fn is_list(&self) -> bool {
        value::is_list(self.setting)
    }

    pub fn parse(&self, text: &str) -> Result<Values, String> {
        let setting = self.setting;
        let value = self.place.word_or(setting, text, || {
            Ok(Value::Number(match self.form {
                Form::Option if codes::is_time(setting) => self.duration(text)?,
                Form::File | Form::Option => return Value::literal(setting, text),
                Form::Code => (setting.row().parse(text.as_bytes())).map_err(|e| e.to_string())?,
                Form::Dscp => codes::tos_for(text)?,
            }))
        })?;
        Ok(Values::one(setting, value))
    }

    /// Refuses a bare number, and names the option that would take it as a code.
    fn duration(&self, text: &str) -> Result<u32, String> {
        let setting = self.setting;
        codes::for_duration(setting, text).map_err(|error| {
            let code = setting.row().parse(text.as_bytes()).ok();
            let code = code.filter(|_| codes::is_code(setting));
            match code.and_then(|code| Some((code, codes::meaning(setting, code)?))) {
                Some((code, meaning)) => {
                    units::suggest_code(&error, &format!("--{}", self.long()), code, &meaning)
                }
                None => error,
            }
        })
    }

    /// Finds a text for this key that gives `wanted`. It tries a duration first if `as_duration`.
    pub fn spell(&self, wanted: &Values, as_duration: bool) -> Option<String> {
        let value = wanted.get(self.setting)?;
        let time = (value.number()).and_then(|number| codes::time(self.setting, number));
        let mut texts = vec![value.text(self.setting)];
        texts.extend(
            value
                .number()
                .map(|tos| (tos >> 2).to_string())
                .filter(|_| self.form == Form::Dscp),
        );
        if let Some(time) = time {
            let exact = format!("{}ms", time.as_micros() as f64 / 1e3);
            let at = usize::from(!as_duration);
            texts.splice(at..at, [human(time).replace(' ', ""), exact]);
        }
        let gives_it = |text: &String| {
            let given = self.parse(text);
            given.is_ok_and(|given| {
                given
                    .iter()
                    .all(|(setting, value)| wanted.get(setting) == Some(value))
            })
        };
        texts.into_iter().find(gives_it)
    }

    /// Says what `text` has been taken for, where that may be a surprise.
    pub fn remarks(&self, text: &str) -> Vec<String> {
        if self.setting == Setting::Destination {
            return text.split(',').filter_map(subnet_remark).collect();
        }
        Vec::new()
    }

    /// The option's placeholder in `--help`, and its help.
    pub fn help(&self) -> (String, String) {
        let (row, usual) = (self.setting.row(), option_name(self.setting));
        let range = format!("{}..{}", row.range.start(), row.range.end());
        let help = row.help.to_owned();
        let (placeholder, help) = match (self.form, row.unit) {
            (Form::Code, _) => ("CODE", format!("The same as the wire's code, {range}")),
            (Form::Dscp, _) => (
                "N",
                "The same as a DSCP: 0..63, or a name such as CS3, AF31 or EF".into(),
            ),
            (_, Unit::Word(words)) => return (words.join("|"), help),
            (_, Unit::Flag) => ("on|off", help),
            (_, Unit::Devices) => ("NAME,...", help),
            (_, Unit::Ports) => ("PORT[-PORT],...", help),
            (_, Unit::Prefixes) if self.name == usual => ("ADDRESS[/LENGTH],...", help),
            (_, Unit::Prefixes) => ("ADDRESS[/LENGTH],...", format!("The same as --{usual}")),
            _ if codes::is_code(self.setting) => (
                "DURATION",
                format!("{help}, rounded to what the wire holds"),
            ),
            _ if codes::is_time(self.setting) => ("DURATION", help),
            _ => ("N", format!("{help}, {range}")),
        };
        (placeholder.into(), help)
    }
}

/// Says so if `text` has bits past its length, as an address that is copied from `ip addr` does.
pub fn subnet_remark(text: &str) -> Option<String> {
    let (text, prefix) = (text.trim(), Prefix::parse(text.as_bytes()).ok()?);
    let address: IpAddr = text.split_once('/')?.0.parse().ok()?;
    (address.to_canonical() != prefix.network()).then(|| {
        format!("{text} means the whole subnet, {prefix}. For that one host, give {address}.")
    })
}
