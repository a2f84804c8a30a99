// SPDX-License-Identifier: GPL-2.0

//! `cmxctl rule`.

use super::{status::settings as view, tuning::Tuning};
use crate::{
    cm,
    error::{Kind, Result},
    lock,
    output::Output,
    settings::{self, field, Values},
    sysfs::{self, Sysfs},
    transaction,
};
use logic::rules::ANY;

/// The fields that choose which connections a rule matches.
const CONDITIONS: [&str; 3] = [field::DEVICE, field::PORT, field::DESTINATION];

/// Choose settings by device, service port or destination
///
/// Of the enabled rules that match, the longest destination prefix wins, then a rule that names a
/// port, then one that names a device, then the first by name.
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  cmxctl rule set nvme --port 4420,4421 --give-up-after 3s --ack-timeout 70ms --retry-count 6
  cmxctl rule set nfs --device eth2 --port 20049 --dscp 26
  cmxctl rule set nvme --retries inherit
  cmxctl rule set others --match-all --timeout 2s
  cmxctl rule disable nvme
  cmxctl rule remove nvme")]
pub enum Rule {
    /// List the rules and how often each has won
    List,
    /// Create a rule and put it in force, or change the given values of one that exists
    ///
    /// Every setting also takes "inherit", which follows the host-wide value.
    Set(Box<Edit>),
    /// Put a rule in force
    Enable(RuleName),
    /// Take a rule out of force, and keep its values
    Disable(RuleName),
    /// Remove a rule
    Remove(RuleName),
}

#[derive(clap::Args)]
pub struct RuleName {
    /// The rule's name
    #[arg(value_parser = field::rule_name)]
    name: String,
}

#[derive(clap::Args)]
pub struct Edit {
    #[command(flatten)]
    rule: RuleName,
    /// Match a local RDMA device or its netdev, or "any"
    #[arg(long, value_parser = field::device)]
    device: Option<String>,
    /// Match up to 8 service ports, or "any"
    #[arg(long, value_name = "PORT,...", value_parser = field::port)]
    port: Option<String>,
    /// Match up to 8 of the peer's addresses or prefixes, or "any"
    #[arg(long, value_name = "ADDRESS[/LENGTH],...", value_parser = field::destination)]
    destination: Option<String>,
    /// Match every connection; a rule without a device, a port or a destination needs this
    #[arg(long)]
    match_all: bool,
    #[command(flatten)]
    tuning: Tuning<true>,
}

fn no_such_rule(name: &str) -> String {
    format!("there is no rule {name:?}; see `cmxctl rule list`")
}

impl RuleName {
    fn existing(&self, sysfs: &Sysfs) -> Result<&str> {
        let name = &self.name;
        if sysfs.rules().join(name).exists() {
            return Ok(name);
        }
        Err(Kind::Missing.because(no_such_rule(name)))
    }

    fn switch(&self, sysfs: &Sysfs, enable: &str) -> Result {
        let name = self.existing(sysfs)?;
        let values = Values::from([(field::ENABLE, enable.into())]);
        transaction::atomically(|transaction| cm::set_rule(transaction, sysfs, name, &values))
    }
}

/// Whether `rule` has no condition. A /0 prefix counts as "any".
fn matches_all(rule: &Values) -> bool {
    let has_no_bits = |text: &str| text.split(',').any(|prefix| prefix.ends_with("/0"));
    let open = |name, text: &str| text == ANY || name == field::DESTINATION && has_no_bits(text);
    (CONDITIONS.into_iter()).all(|name| rule.get(name).is_none_or(|value| open(name, &value.text)))
}

impl Edit {
    fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        let name = self.rule.name;
        let condition = |given: Option<String>| given.or(self.match_all.then(|| ANY.into()));
        let mut given = settings::given([
            (field::DEVICE, condition(self.device)),
            (field::PORT, condition(self.port)),
            (field::DESTINATION, condition(self.destination)),
        ]);
        let choice = self.tuning.choice();
        given.extend(self.tuning.values());
        let exists = sysfs.rules().join(&name).exists();
        let mut rule = match exists {
            true => cm::rule(sysfs, &name)?,
            false => Values::from([(field::ENABLE, "1".into())]),
        };
        let matched_all = exists && matches_all(&rule);
        rule.extend(given);

        match (matches_all(&rule), self.match_all) {
            (false, true) => Err(Kind::Invalid
                .because("--match-all cannot go with a device, a port or a destination")),
            (true, false) if !exists => Err(Kind::Missing.because(format!(
                "{}. To create it, give --device, --port or --destination, or --match-all for \
                 every connection of the host",
                no_such_rule(&name)
            ))),
            (true, false) if !matched_all => Err(Kind::Invalid.because(format!(
                "rule {name:?} would match every connection of the host; if that is meant, \
                 give --match-all"
            ))),
            _ => transaction::atomically(|transaction| {
                cm::set_rule(transaction, sysfs, &name, &rule)
            }),
        }?;
        let (json, table) = view::rules(sysfs, std::slice::from_ref(&name))?;
        let effect = match rule[field::ENABLE].text.as_str() {
            "1" => view::rule_effect(sysfs, &name)?,
            _ => "The rule stays disabled until `cmxctl rule enable`.\n".into(),
        };
        output.show(&json, format!("{choice}{table}\n{effect}"))
    }
}

impl Rule {
    pub fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        sysfs.require_settings()?;
        let lock = match self {
            Self::List => None,
            _ => Some(lock::acquire()?),
        };
        match self {
            Self::List => {}
            Self::Set(edit) => return edit.run(sysfs, output),
            Self::Enable(rule) => rule.switch(sysfs, "1")?,
            Self::Disable(rule) => rule.switch(sysfs, "0")?,
            Self::Remove(rule) => sysfs::remove_dir(&sysfs.rules().join(rule.existing(sysfs)?))?,
        }
        let (json, text) = view::rules(sysfs, &sysfs::list(&sysfs.rules())?)?;
        drop(lock);
        output.show(&json, text)
    }
}
