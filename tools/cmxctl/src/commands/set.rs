// SPDX-License-Identifier: GPL-2.0

//! `cmxctl set`.

use super::status;
use crate::{
    change, cm,
    error::Result,
    lock,
    output::Output,
    settings::{self, field},
    sysfs::Sysfs,
};

/// Change host-wide settings, all or none
///
/// The timers apply to later connections of every RDMA CM user on InfiniBand and RoCE. Set them on
/// the side that connects. The other settings apply to users of rdma_cmx's own API, such as the SRP
/// target.
#[derive(clap::Args)]
#[group(required = true)]
#[command(after_help = "\
Examples:
  cmxctl set --timeout 500ms --retries 3
  cmxctl set --timeout-code 20 --retries 15    # the kernel's own values
  cmxctl set --disconnect-rate 200 --disconnect-timeout 30s")]
pub struct Set {
    /// Wait for a reply: a duration, rounded up to what the wire holds
    #[arg(long, value_name = "DURATION", value_parser = field::timeout_option)]
    timeout: Option<String>,
    /// The same as the wire's code, 0..31, which stands for 2^(CODE - 8) ms
    #[arg(long, value_name = "CODE", value_parser = field::timeout_code)]
    #[arg(conflicts_with = "timeout")]
    timeout_code: Option<String>,
    /// Resends of an unanswered message, 0..15
    #[arg(long, value_name = "N", value_parser = field::retries)]
    retries: Option<String>,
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
        sysfs.require_settings()?;
        let values = settings::given([
            (field::TIMEOUT, self.timeout.or(self.timeout_code)),
            (field::RETRIES, self.retries),
            (field::BACKLOG, self.backlog),
            (field::DISCONNECT_RATE, self.disconnect_rate),
            (field::DISCONNECT_TIMEOUT, self.disconnect_timeout),
        ]);
        let lock = lock::acquire()?;
        change::atomically(|change| cm::set_host(change, sysfs, &values))?;
        let (json, text) = status::host(sysfs)?;
        drop(lock);
        output.show(&json, text)
    }
}
