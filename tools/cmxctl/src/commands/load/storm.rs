// SPDX-License-Identifier: GPL-2.0

//! `cmxctl load storm`.

use super::{
    bench::{self, Bench},
    counters::Baseline,
    session::{explain, Report, Session},
};
use crate::{
    error::{Kind, Result},
    output::Table,
    units::human,
};
use load_protocol::Order;
use serde_json::{json, Value};
use std::{io, net::SocketAddr, thread};

/// Open many connections, then close them all at once
///
/// It shows the time of each CM step, and this side's messages, retries and duplicates. The timers
/// are the host's, so change them with `cmxctl set` or a rule.
#[derive(clap::Args)]
pub struct Storm {
    /// The server's address, with a port if not 18600
    #[arg(value_parser = bench::address)]
    address: SocketAddr,
    /// Connections to open, 1..100000
    #[arg(long, value_name = "N", default_value_t = 1000)]
    connections: u32,
    /// The most that may be connecting at once [default: all]
    #[arg(long, value_name = "N")]
    parallel: Option<u32>,
    /// Close through the pacer of rdma_cmx, rather than as a stock consumer does
    #[arg(long)]
    paced: bool,
    /// Once connected, wait for a line on standard input; this lets several hosts close together
    #[arg(long)]
    hold: bool,
}

fn steps(report: &Report) -> (Value, Table) {
    let mut table = Table::new(&["STEP", "COUNT", "MEAN", "MAX"]);
    let mut json = json!({});
    for step in ["address", "route", "queue_pair", "connect", "disconnect"] {
        let count = report.count(&format!("{step}_count"));
        let [total, max] = ["total", "max"].map(|what| report.time(&format!("{step}_{what}")));
        let mean = total.div_f64(count.max(1) as f64);
        table.row([step.into(), count.to_string(), human(mean), human(max)]);
        json[step] = json!({
            "count": count,
            "mean_s": mean.as_secs_f64(),
            "max_s": max.as_secs_f64(),
        });
    }
    (json, table)
}

impl Storm {
    fn run_to_end(&self, bench: &Bench<'_>, session: &Session) -> Result<Report> {
        let mut prompt = self.hold;
        session.run(bench, |report| {
            let (connected, closed) = (report.count("connected"), report.count("closed"));
            if report.text("phase") == "holding" && std::mem::take(&mut prompt) {
                let note = format!("\nHolding {connected} connections; press Enter to close them.");
                bench.output.note(note);
                let session = session.clone();
                thread::spawn(move || {
                    // The end of the input counts as well.
                    let _ = io::stdin().read_line(&mut String::new());
                    session.tell(Order::Go)
                });
            }
            Ok(match report.text("phase") {
                "connecting" => format!("connected {connected} of {}", self.connections),
                "disconnecting" => format!("closed {closed} of {connected}"),
                _ => String::new(),
            })
        })
    }

    pub(super) fn run(self, bench: &Bench<'_>) -> Result {
        let order = Order::Storm(load_protocol::Storm {
            address: self.address,
            connections: self.connections,
            parallel: self.parallel.unwrap_or(self.connections),
            hold: self.hold,
            paced: self.paced,
        });
        let session = Session::open(bench, order)?;
        let baseline = Baseline::take(bench.sysfs)?;
        let report = self.run_to_end(bench, &session)?;
        let (counts, (steps, table)) = (baseline.settled(&report), steps(&report));

        let [connected, failed, closed, gave_up] =
            ["connected", "failed", "closed", "gave_up"].map(|name| report.count(name));
        let (connect, drain) = (report.time("connect"), report.time("disconnect"));
        let json = json!({
            "device": report.text("device"),
            "paced": self.paced,
            "connections": self.connections,
            "connected": connected,
            "failed": failed,
            "closed": closed,
            "gave_up": gave_up,
            "connect_s": connect.as_secs_f64(),
            "drain_s": drain.as_secs_f64(),
            "steps": steps,
            "messages": counts.json(),
        });
        let text = format!(
            "Opened {connected} of {} connections on {} in {}, and closed {closed} in {}.\n\n\
             {table}\n{}",
            self.connections,
            report.text("device"),
            human(connect),
            human(drain),
            counts.table()
        );
        bench.output.show(&json, text)?;

        let mut losses = Vec::new();
        if failed > 0 {
            let first = explain(&io::Error::from_raw_os_error(
                report.count("first_errno") as i32
            ));
            losses.push(format!("{failed} failed, the first because {first}"));
        }
        if gave_up > 0 {
            losses.push(format!("{gave_up} gave up waiting to disconnect"));
        }
        match losses.is_empty() {
            true => Ok(()),
            false => Err(Kind::Losses.because(losses.join("; "))),
        }
    }
}
