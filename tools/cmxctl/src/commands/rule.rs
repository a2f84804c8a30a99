// SPDX-License-Identifier: GPL-2.0

//! `cmxctl rule`.

mod matching;

use super::{
    options::Options,
    status::rules::{self as view, RuleView},
};
use crate::{
    cm,
    error::{Error, Kind, Result},
    lock, nvme,
    output::Output,
    report,
    settings::{
        changes::{Change, Step, Subject},
        names, Setting, Values,
    },
    sysfs::{self, Sysfs},
};

/// Choose settings by device, service port or destination
///
/// A connection takes each setting from the highest matching rule that sets it, or else from the
/// host. The longest destination prefix ranks highest, then the narrowest port range, then a rule
/// that names a device, then the first by name.
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  cmxctl rule set nvme --port 4420-4430 --give-up-after 3s --ack-timeout 70ms --retry-count 6
  cmxctl rule set nfs --device eth2,eth3 --port 20049 --dscp 26
  cmxctl rule set nvme --retries inherit
  cmxctl rule set others --match-all --timeout 2s
  cmxctl rule match --peer 192.0.2.7 --port 4420
  cmxctl rule disable nvme
  cmxctl rule remove nvme")]
pub enum Rule {
    /// List the rules and how often each has applied
    #[command(alias = "ls")]
    List,
    /// Show one rule, or list them all
    Show {
        /// The rule's name
        #[arg(value_parser = names::rule)]
        name: Option<String>,
    },
    Match(matching::Match),
    /// Create a rule and put it in force, or change the given values of one that exists
    ///
    /// Every setting also takes "inherit", which leaves it to the next matching rule and then to the
    /// host, and "host", which takes the host-wide value whatever lower rules say. A condition takes
    /// "any".
    #[command(visible_alias = "add")]
    Set(Edit),
    /// Put a rule in force
    Enable(RuleName),
    /// Take a rule out of force, and keep its values
    Disable(RuleName),
    /// Remove a rule
    #[command(visible_alias = "delete", aliases = ["del", "rm"])]
    Remove(RuleName),
}

#[derive(clap::Args)]
pub struct RuleName {
    /// The rule's name
    #[arg(value_parser = names::rule)]
    name: String,
}

#[derive(clap::Args)]
pub struct Edit {
    #[command(flatten)]
    rule: RuleName,
    #[command(flatten)]
    options: Options<true>,
}

fn no_such_rule(name: &str) -> String {
    format!("there is no rule {name:?}; see `cmxctl rule list`")
}

fn require(sysfs: &Sysfs, name: &str) -> Result {
    let exists = sysfs.rules().join(name).exists();
    (exists.then_some(())).ok_or_else(|| Kind::Missing.because(no_such_rule(name)))
}

impl RuleName {
    /// Runs `change` on a rule that exists. The JSON lists all rules afterwards.
    fn change(
        &self,
        sysfs: &Sysfs,
        output: Output,
        change: impl FnOnce(&str) -> Result<Vec<Change>>,
    ) -> Result {
        let lock = lock::acquire()?;
        require(sysfs, &self.name)?;
        let changes = change(&self.name)?;
        report::journal(sysfs, "rule", &changes);
        let list = output.json.then(|| view::list(sysfs)).transpose()?;
        drop(lock);
        output.show(&list.unwrap_or_default().0, report::lines(&changes))
    }
}

impl Edit {
    fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        let (name, mut given) = (self.rule.name, self.options.values);
        (given.expand_match_all())
            .map_err(|why| Kind::Invalid.because(format!("--match-all {why}")))?;
        let settings = given.iter().map(|(setting, _)| setting).collect();

        let lock = lock::acquire()?;
        let exists = sysfs.rules().join(&name).exists();
        let mut rule = if exists {
            cm::rule_in_force(sysfs, &name)?
        } else {
            Values::one(Setting::Enable, true.into())
        };
        let may_match_all = exists && rule.matches_all() || given.is_on(Setting::MatchAll);
        rule.extend(given);
        if rule.matches_all() && !may_match_all {
            return Err(unconditional(&name, exists));
        }
        let changes = cm::edit_rule(sysfs, &name, &rule)?;
        report::journal(sysfs, "rule", &changes);
        let view = RuleView::read(sysfs, &name, cm::host(sysfs)?.to_policy())?;
        nvme::warn(sysfs, output, Some(&name));
        drop(lock);
        output.show(
            &report::with_changes(view.json(), &changes),
            self.options.remarks + &report::lines(&changes) + &view.effect(sysfs, settings),
        )
    }
}

fn unconditional(name: &str, exists: bool) -> Error {
    if exists {
        return Kind::Invalid.because(format!(
            "rule {name:?} would match every connection of the host; if that is meant, give \
             --match-all"
        ));
    }
    Kind::Missing.because(format!(
        "{}. To create it, give --device, --port or --destination, or --match-all for every \
         connection of the host",
        no_such_rule(name)
    ))
}

impl Rule {
    pub fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        sysfs.require_settings()?;
        let switch = |name: &str, is_on: bool| {
            cm::edit_rule(sysfs, name, &Values::one(Setting::Enable, is_on.into()))
        };
        match self {
            Self::List | Self::Show { name: None } => {
                let (json, text) = view::list(sysfs)?;
                output.show(&json, text)
            }
            Self::Show { name: Some(name) } => {
                require(sysfs, &name)?;
                let view = RuleView::read(sysfs, &name, cm::host(sysfs)?.to_policy())?;
                output.show(&view.json(), view.page(sysfs))
            }
            Self::Match(command) => command.run(sysfs, output),
            Self::Set(edit) => edit.run(sysfs, output),
            Self::Enable(rule) => rule.change(sysfs, output, |name| switch(name, true)),
            Self::Disable(rule) => rule.change(sysfs, output, |name| switch(name, false)),
            Self::Remove(rule) => rule.change(sysfs, output, |name| {
                sysfs::remove_dir(&sysfs.rules().join(name))?;
                Ok(vec![Subject::Rule(name.into()).step(Step::Remove, None)])
            }),
        }
    }
}
