// SPDX-License-Identifier: GPL-2.0

//! `cmxctl set`.

use super::{options::Options, status::settings as view};
use crate::{
    cm,
    error::{Kind, Result},
    lock, nvme,
    output::Output,
    report,
    sysfs::Sysfs,
};
use logic::settings::SettingSet;

/// Change host-wide settings, all or none
///
/// The timers, pacing and the transport settings apply to later connections of every RDMA CM user on
/// InfiniBand and RoCE; on iWARP only the class does. Set the timers on the side that connects, and
/// the transport settings on both. "inherit" leaves a transport setting to each program again. The
/// backlog and the disconnect settings apply to users of rdma_cmx's own API, such as the SRP target.
/// `cmxctl status` shows every setting.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cmxctl set --pacing auto
  cmxctl set --give-up-after 10s
  cmxctl set --ack-timeout 70ms --retry-count 6 --dscp 26
  cmxctl set --ack-timeout inherit
  cmxctl set --timeout 500ms --retries 3
  cmxctl set --timeout-code 20 --retries 15    # the kernel's own values
  cmxctl set --disconnect-rate 200 --disconnect-timeout 30s")]
pub struct Set {
    #[command(flatten)]
    options: Options<false>,
}

impl Set {
    pub fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        let Options { values, remarks } = self.options;
        if values.is_empty() {
            return Err(Kind::Invalid.because("a setting is required; see `cmxctl set --help`"));
        }
        sysfs.require_settings()?;
        let lock = lock::acquire()?;
        let changes = cm::set_host(sysfs, &values)?;
        report::journal(sysfs, "set", &changes);
        let host = cm::host(sysfs)?;
        let given: SettingSet = values.iter().map(|(setting, _)| setting).collect();
        if given.overlaps(SettingSet::GIVING_UP) {
            nvme::warn(sysfs, output, None);
        }
        drop(lock);
        let effect = view::effect(sysfs, host.to_policy(), given);
        output.show(
            &report::with_changes(view::host_json(&host), &changes),
            remarks + &report::lines(&changes) + &effect,
        )
    }
}
