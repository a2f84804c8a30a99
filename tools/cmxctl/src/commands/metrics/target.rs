// SPDX-License-Identifier: GPL-2.0

//! The metrics of `srpt_rs`.

use super::samples::{
    FileMetric, Metric,
    Sample::{self, Counter, Gauge},
    Samples,
};
use crate::{
    error::{Kind, Result},
    settings::names::SRPT_RS,
    sysfs::{self, Sysfs},
};
use std::path::Path;

const REFUSALS: Metric = ("srpt_refusals", "SRP logins that were refused.");
const LATENCY: Metric = (
    "srpt_command_duration_seconds",
    "Time that commands spent in a LUN's backstore.",
);

#[rustfmt::skip]
const STATS: &[FileMetric] = &[
    ("sessions", Gauge, ("srpt_sessions", "Initiator ports that are logged in.")),
    ("channels", Gauge, ("srpt_channels", "Channels that are open or closing.")),
    ("in_flight", Gauge, ("srpt_commands_in_flight", "Requests that are not yet answered.")),
    ("waiting", Gauge, ("srpt_commands_waiting", "Requests that wait for their turn, a buffer or a send slot.")),
    ("logins", Counter, ("srpt_logins", "SRP logins that were accepted.")),
    ("commands", Counter, ("srpt_commands", "SCSI commands received.")),
    ("aborted", Counter, ("srpt_commands_aborted", "Commands aborted without a response.")),
    ("errors", Counter, ("srpt_errors", "Commands that the backstore or the target failed.")),
    ("busy", Counter, ("srpt_commands_busy", "Commands answered with BUSY or TASK SET FULL.")),
    ("declined", Counter, ("srpt_commands_declined", "Commands that a healthy target also declines, as with a unit attention.")),
    ("read_bytes", Counter, ("srpt_read_bytes", "Data sent to initiators.")),
    ("write_bytes", Counter, ("srpt_written_bytes", "Data received in commands that succeeded.")),
];

pub fn collect(sysfs: &Sysfs, samples: &mut Samples) -> Result {
    let module = sysfs.module(SRPT_RS);
    samples.add_files(&module.join("stats"), STATS)?;
    let refusals = module.join("refusals");
    for cause in sysfs::list(&refusals)? {
        let count = sysfs::number(&refusals.join(&cause))?;
        // Spelled as the record's causes are.
        samples.add(
            REFUSALS,
            &[("cause", &cause.replace('_', "-"))],
            Counter(count),
        );
    }

    let backstores = sysfs::each(&module.join("backstores"), |dir, _| {
        let name = sysfs::unescape(&sysfs::read(&dir.join("name"))?);
        let one = |operation| Ok((operation, latency(dir, operation)?));
        let latencies: Result<Vec<_>> = ["read", "write", "other"].into_iter().map(one).collect();
        Ok((name, latencies?))
    });
    for (name, latencies) in backstores? {
        for (operation, value) in latencies {
            samples.add(
                LATENCY,
                &[("backstore", &name), ("operation", operation)],
                value,
            );
        }
    }
    Ok(())
}

fn latency(dir: &Path, operation: &str) -> Result<Sample> {
    let file = dir.join(format!("{operation}_latency"));
    let bounds = sysfs::read(&dir.join("latency_bounds_us"))?;
    // The last bound is "inf".
    let bounds = bounds.split(' ').map(|bound| bound.parse().ok());
    let counts = sysfs::read(&file)?;
    let buckets = bounds.zip(counts.split(' '));
    let buckets = buckets.map(|(bound, count)| Some((bound, count.parse().ok()?)));
    let odd = || Kind::Refused.because(format!("{} holds odd counts", file.display()));
    Ok(Sample::Histogram {
        buckets: buckets.collect::<Option<_>>().ok_or_else(odd)?,
        sum_us: sysfs::number(&dir.join(format!("{operation}_time_us")))?,
    })
}
