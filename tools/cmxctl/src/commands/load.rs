// SPDX-License-Identifier: GPL-2.0

//! `cmxctl load`: experiments with `rdma_load.ko`.

mod bench;
mod counters;
mod serve;
mod session;
mod storm;
mod stream;

use crate::{error::Result, output::Output, sysfs::Sysfs, units};
use bench::Bench;
use std::time::Duration;

/// Run connection storms and message streams with rdma_load.ko
///
/// Start a server on one host, then run clients against it from other hosts, from other network
/// namespaces or from the same one. Ctrl-C cancels a run. The server trusts whoever can reach it.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cmxctl load serve 192.0.2.1
  cmxctl load storm 192.0.2.1 --connections 2000
  cmxctl load stream 192.0.2.1 --operation datagram --size 1024 --batch 4096 --credits
  cmxctl load stream 192.0.2.1 --operation read --read-depth 4")]
pub struct Load {
    /// End the run after this long
    #[arg(long, global = true, value_name = "DURATION", value_parser = units::duration)]
    time_limit: Option<Duration>,
    #[command(subcommand)]
    experiment: Experiment,
}

#[derive(clap::Subcommand)]
enum Experiment {
    Serve(serve::Serve),
    Storm(storm::Storm),
    Stream(stream::Stream),
}

impl Load {
    pub fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        let bench = Bench {
            sysfs,
            output,
            time_limit: self.time_limit,
        };
        match self.experiment {
            Experiment::Serve(experiment) => experiment.run(&bench),
            Experiment::Storm(experiment) => experiment.run(&bench),
            Experiment::Stream(experiment) => experiment.run(&bench),
        }
    }
}
