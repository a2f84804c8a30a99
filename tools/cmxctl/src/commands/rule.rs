// SPDX-License-Identifier: GPL-2.0

//! `cmxctl rule`.

use super::status;
use crate::{
    error::{Kind, Result},
    output::Output,
    settings::{self, change, field},
    sysfs::{self, Sysfs},
};

/// Choose timers by device, service port or destination
///
/// Of the enabled rules that match, the longest destination prefix wins, then a rule that names a
/// port, then one that names a device, then the first by name.
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  cmxctl rule set nvme --port 4420 --timeout 250ms --retries 2
  cmxctl rule set nvme --retries inherit
  cmxctl rule disable nvme
  cmxctl rule remove nvme")]
pub enum Rule {
    /// List the rules and how often each has won
    List,
    /// Create or edit a rule, and put it in force
    Set(Edit),
    /// Take a rule out of force, and keep its values
    Disable(Name),
    /// Remove a rule
    Remove(Name),
}

#[derive(clap::Args)]
pub struct Name {
    /// The rule's name
    #[arg(value_parser = field::rule_name)]
    name: String,
}

#[derive(clap::Args)]
pub struct Edit {
    #[command(flatten)]
    rule: Name,
    /// Match a local RDMA device, or "any"
    #[arg(long, value_parser = field::device)]
    device: Option<String>,
    /// Match a service port, or "any"
    #[arg(long, value_parser = field::port)]
    port: Option<String>,
    /// Match an address or a prefix, or "any"
    #[arg(long, value_name = "ADDRESS[/LENGTH]", value_parser = field::destination)]
    destination: Option<String>,
    /// Wait for a reply: a duration, or "inherit"
    #[arg(long, value_name = "DURATION", value_parser = field::rule_timeout_option)]
    timeout: Option<String>,
    /// The same as the wire's code, 0..31
    #[arg(long, value_name = "CODE", value_parser = field::timeout_code)]
    #[arg(conflicts_with = "timeout")]
    timeout_code: Option<String>,
    /// Resends of an unanswered message, 0..15, or "inherit"
    #[arg(long, value_name = "N", value_parser = field::rule_retries)]
    retries: Option<String>,
}

impl Name {
    fn existing(&self, sysfs: &Sysfs) -> Result<&str> {
        let name = &self.name;
        if sysfs.rules().join(name).exists() {
            return Ok(name);
        }
        Err(Kind::Missing.because(format!("there is no rule {name:?}; see `cmxctl rule list`")))
    }
}

impl Edit {
    fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        let name = self.rule.name;
        let values = settings::given([
            (field::DEVICE, self.device),
            (field::PORT, self.port),
            (field::DESTINATION, self.destination),
            (field::TIMEOUT, self.timeout.or(self.timeout_code)),
            (field::RETRIES, self.retries),
            (field::ENABLE, Some("1".into())),
        ]);
        change::atomically(sysfs, |change| change.rule(&name, &values))?;
        let (json, table) = status::rules(sysfs, &[name.clone()])?;
        let wire = status::on_the_wire(status::rule_timers(sysfs, &name)?);
        output.show(&json, format!("{table}\n{wire}"))
    }
}

impl Rule {
    pub fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        sysfs.require_settings()?;
        match self {
            Self::List => {}
            Self::Set(edit) => return edit.run(sysfs, output),
            Self::Disable(rule) => {
                let name = rule.existing(sysfs)?;
                let off = settings::given([(field::ENABLE, Some("0".into()))]);
                change::atomically(sysfs, |change| change.rule(name, &off))?;
            }
            Self::Remove(rule) => {
                let name = rule.existing(sysfs)?;
                change::atomically(sysfs, |change| change.remove_rule(name))?;
            }
        }
        let (json, text) = status::rules(sysfs, &sysfs::list(&sysfs.rules())?)?;
        output.show(&json, text)
    }
}
