// SPDX-License-Identifier: GPL-2.0

//! `cmxctl set`.

use super::{status::settings::host, tuning::Tuning};
use crate::{
    cm,
    error::{Kind, Result},
    lock,
    output::Output,
    settings::{self, field},
    sysfs::Sysfs,
    transaction,
};

/// Change host-wide settings, all or none
///
/// The timers, pacing and the transport settings apply to later connections of every RDMA CM user on
/// InfiniBand and RoCE; on iWARP only the class does. Set the timers on the side that connects, and
/// the transport settings on both. "inherit" leaves a transport setting to each program again. The
/// backlog and the disconnect settings apply to users of rdma_cmx's own API, such as the SRP target.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cmxctl set --pacing auto --give-up-after 3s
  cmxctl set --ack-timeout 70ms --retry-count 6 --dscp 26
  cmxctl set --ack-timeout inherit
  cmxctl set --timeout 500ms --retries 3
  cmxctl set --timeout-code 20 --retries 15    # the kernel's own values
  cmxctl set --disconnect-rate 200 --disconnect-timeout 30s")]
pub struct Set {
    #[command(flatten)]
    tuning: Tuning<false>,
    /// Connection requests that a listener may hold unanswered, 1..65535
    #[arg(long, value_name = "N", value_parser = field::backlog)]
    backlog: Option<String>,
    /// Disconnect requests a second; 0 turns pacing off
    #[arg(long, value_name = "N", value_parser = field::disconnect_rate)]
    disconnect_rate: Option<String>,
    /// How long after its turn a disconnect waits for the peer
    #[arg(long, value_name = "DURATION", value_parser = field::disconnect_timeout_option)]
    disconnect_timeout: Option<String>,
}

impl Set {
    pub fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        let choice = self.tuning.choice();
        let mut values = self.tuning.values();
        values.extend(settings::given([
            (field::BACKLOG, self.backlog),
            (field::DISCONNECT_RATE, self.disconnect_rate),
            (field::DISCONNECT_TIMEOUT, self.disconnect_timeout),
        ]));
        if values.is_empty() {
            return Err(Kind::Invalid.because("a setting is required; see `cmxctl set --help`"));
        }
        sysfs.require_settings()?;
        let lock = lock::acquire()?;
        transaction::atomically(|transaction| cm::set_host(transaction, sysfs, &values))?;
        let (json, text) = host(sysfs)?;
        drop(lock);
        output.show(&json, choice + &text)
    }
}
