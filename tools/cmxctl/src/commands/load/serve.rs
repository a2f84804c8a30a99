// SPDX-License-Identifier: GPL-2.0

//! `cmxctl load serve`.

use super::{
    bench::{self, Bench},
    counters::{Baseline, Counts},
    session::{Report, Session},
};
use crate::error::Result;
use load_protocol::Order;
use serde_json::{json, Value};
use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

/// Copies of requests go on arriving after a storm's last connection has closed.
const QUIET: Duration = Duration::from_secs(1);

/// Answer storms and streams, until interrupted
///
/// Whenever its clients have gone, it prints this side's totals since it began to listen.
#[derive(clap::Args)]
pub struct Serve {
    /// The address of a local adapter, with a port if not 18600
    #[arg(value_parser = bench::address)]
    address: SocketAddr,
    /// The most connections to hold, 1..100000
    #[arg(long, value_name = "N", default_value_t = 16384)]
    connections: u32,
}

fn totals(report: &Report, counts: &Counts) -> (Value, String) {
    let [accepted, refused, streams] = ["accepted", "refused", "streams"].map(|n| report.count(n));
    let json = json!({
        "accepted": accepted,
        "refused": refused,
        "streams": streams,
        "messages": counts.json(),
    });
    let text = format!("Accepted: {accepted}, refused: {refused}, streams: {streams}.\n");
    (json, text + &counts.table())
}

impl Serve {
    pub(super) fn run(self, bench: &Bench<'_>) -> Result {
        let order = Order::Serve(load_protocol::Serve {
            address: self.address,
            connections: self.connections,
        });
        let session = Session::open(bench, order)?;
        let baseline = Baseline::take(bench.sysfs)?;
        let (mut announced, mut changed) = (false, Instant::now());
        let (mut latest, mut shown) = (None, None);
        let last = session.run(bench, |report| {
            if report.text("phase") == "listening" && !std::mem::replace(&mut announced, true) {
                bench.output.note(format!("Listening on {}.", self.address));
            }
            let open = report.count("open");
            if open > 0 {
                changed = Instant::now();
                return Ok(format!("{open} connections"));
            }
            let now = (!report.text("device").is_empty())
                .then(|| totals(report, &baseline.since(report)));
            if now != latest {
                (latest, changed) = (now, Instant::now());
            } else if latest != shown && changed.elapsed() >= QUIET {
                if let Some((json, text)) = &latest {
                    bench.output.show(json, text)?;
                }
                shown = now;
            }
            Ok(String::new())
        })?;
        let (json, text) = totals(&last, &baseline.settled(&last));
        match shown {
            Some((shown, _)) if shown == json => Ok(()),
            _ => bench.output.show(&json, text),
        }
    }
}
