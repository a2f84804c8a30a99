// SPDX-License-Identifier: GPL-2.0

//! `cmxctl`: inspects, tunes and load-tests RDMA connection management.

#![forbid(unsafe_code)]

mod adapter;
mod cli;
mod cm;
mod commands;
mod connections;
mod error;
mod kmod;
mod lock;
mod netlink;
mod nvme;
mod output;
mod peer_filter;
mod port;
mod record;
mod report;
mod settings;
mod srpt;
mod store;
mod sysfs;
mod transaction;
mod units;
mod version;

use clap::Parser;
use std::process::ExitCode;

fn main() -> ExitCode {
    let cli = cli::Cli::parse();
    let output = output::Output { json: cli.json };
    match cli.command.run(&sysfs::Sysfs::new(cli.sysfs), output) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output.error(&error);
            ExitCode::from(error.kind as u8)
        }
    }
}
