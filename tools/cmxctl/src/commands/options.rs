// SPDX-License-Identifier: GPL-2.0

//! The options of `cmxctl set` and `cmxctl rule set`, which come from the table of settings.

use crate::{
    output::printable,
    settings::{key::Key, Place, Setting, Values},
};
use clap::{error::ErrorKind, Arg, ArgAction, ArgMatches, Command, Error};
use logic::settings::{Scope, SettingSet};

#[derive(Default)]
pub struct Options<const IN_RULE: bool> {
    pub values: Values,
    /// Lines on what a value has been taken for.
    pub remarks: String,
}

impl<const IN_RULE: bool> Options<IN_RULE> {
    const PLACE: Place = if IN_RULE { Place::Rule } else { Place::Host };
}

/// Whether one command cannot give both.
fn are_rivals(one: Setting, other: Setting) -> bool {
    let both = SettingSet::EMPTY.with(one).with(other);
    one == other || both.contains(Setting::GiveUpAfter) && both.overlaps(SettingSet::TIMERS)
}

fn argument(key: &'static Key) -> Arg {
    let (placeholder, help) = key.help();
    let rivals = Key::options(key.place)
        .filter(|other| other.name != key.name && are_rivals(key.setting, other.setting));
    let argument = Arg::new(key.name.as_str())
        .long(key.long())
        .help(help)
        .help_heading(match key.setting.row().scope {
            Scope::Handshake => Some("Connecting and disconnecting (not on iWARP)"),
            Scope::QueuePair => Some("Once connected (on iWARP only the class), or \"inherit\""),
            _ => None,
        })
        .conflicts_with_all(rivals.map(|other| other.name.as_str()))
        .value_parser(|text: &str| key.parse(text).map(|_| text.to_owned()));
    match key.setting {
        Setting::MatchAll => argument.num_args(0).default_missing_value("true"),
        _ if key.is_list() => argument.value_name(placeholder).action(ArgAction::Append),
        _ => argument.value_name(placeholder),
    }
}

impl<const IN_RULE: bool> clap::Args for Options<IN_RULE> {
    fn augment_args(command: Command) -> Command {
        command.args(Key::options(Self::PLACE).map(argument))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const IN_RULE: bool> clap::FromArgMatches for Options<IN_RULE> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let mut options = Self::default();
        options.update_from_arg_matches(matches)?;
        Ok(options)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        for key in Key::options(Self::PLACE) {
            let Some(texts) = matches.get_many::<String>(&key.name) else {
                continue;
            };
            // A repeated option adds to its list, which must then be checked as a whole.
            let text = Vec::from_iter(texts.cloned()).join(",");
            self.values.extend(key.parse(&text).map_err(|why| {
                let message = format!("invalid value '{text}' for '--{}': {why}", key.long());
                Error::raw(ErrorKind::ValueValidation, printable(&message))
            })?);
            (self.remarks).extend(key.remarks(&text).into_iter().map(|line| line + "\n"));
        }
        self.values.replace_timers(Self::PLACE);
        self.values.replace_give_up();
        Ok(())
    }
}
