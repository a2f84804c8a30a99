// SPDX-License-Identifier: GPL-2.0

//! The CM's own message counters. They count all users of a port, not only the experiment.

use super::session::Report;
use crate::{
    error::Result,
    output::Table,
    sysfs::{self, Sysfs},
};
use serde_json::Value;
use std::{collections::BTreeMap, path::PathBuf, thread, time::Duration};

const MESSAGES: [&str; 7] = ["req", "mra", "rej", "rep", "rtu", "dreq", "drep"];

/// Our name for each count, and the kernel's.
const GROUPS: [(&str, &str); 4] = [
    ("sent", "cm_tx_msgs"),
    ("retries", "cm_tx_retries"),
    ("received", "cm_rx_msgs"),
    ("duplicates", "cm_rx_duplicates"),
];

/// The counts of one port. It is empty on iWARP, which has none.
#[derive(Clone, Default, PartialEq)]
pub struct Counts(BTreeMap<&'static str, [u64; GROUPS.len()]>);

impl Counts {
    fn read(port: &std::path::Path) -> Self {
        let of = |message| {
            let mut counts = [0; GROUPS.len()];
            for (count, (_, group)) in counts.iter_mut().zip(GROUPS) {
                let text = sysfs::read(&port.join(group).join(message)).ok()?;
                *count = text.parse().ok()?;
            }
            Some((message, counts))
        };
        Self(MESSAGES.into_iter().filter_map(of).collect())
    }

    pub fn json(&self) -> Value {
        let named = |counts| Value::from_iter(GROUPS.map(|(name, _)| name).into_iter().zip(counts));
        let messages = self.0.iter().map(|(&name, &counts)| (name, named(counts)));
        messages.collect()
    }

    pub fn table(&self) -> String {
        if self.0.is_empty() {
            return "This port has no CM messages to count.\n".into();
        }
        let mut table = Table::new(&["MESSAGE", "SENT", "RETRIES", "RECEIVED", "DUPLICATES"]);
        for message in MESSAGES {
            let counts = self.0.get(message).into_iter().flatten();
            table.row(
                [message.to_uppercase()]
                    .into_iter()
                    .chain(counts.map(u64::to_string)),
            );
        }
        table.to_string()
    }
}

/// The counts of every port before a run, since only the run shows which port it uses.
pub struct Baseline {
    class: PathBuf,
    ports: BTreeMap<PathBuf, Counts>,
}

impl Baseline {
    pub fn take(sysfs: &Sysfs) -> Result<Self> {
        let (class, mut ports) = (sysfs.class("infiniband"), BTreeMap::new());
        for device in sysfs::list(&class)? {
            let dir = class.join(device).join("ports");
            for port in sysfs::list(&dir)?.iter().map(|port| dir.join(port)) {
                ports.insert(port.clone(), Counts::read(&port));
            }
        }
        Ok(Self { class, ports })
    }

    /// What the run's port has counted since.
    pub fn since(&self, report: &Report) -> Counts {
        let device = self.class.join(report.text("device"));
        let port = device.join("ports").join(report.text("port"));
        let mut counts = Counts::read(&port);
        for (message, now) in &mut counts.0 {
            let before = self.ports.get(&port).and_then(|all| all.0.get(message));
            for (now, before) in now.iter_mut().zip(before.into_iter().flatten()) {
                *now = now.saturating_sub(*before);
            }
        }
        counts
    }

    /// Like `since`, after a wait: the CM counts a message only once it has freed it.
    pub fn settled(&self, report: &Report) -> Counts {
        thread::sleep(Duration::from_millis(100));
        self.since(report)
    }
}
