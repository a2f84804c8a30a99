// SPDX-License-Identifier: GPL-2.0

//! The counts of the record's entries, which stay exact when the ring overflows.

use crate::{
    error::{Kind, Result},
    sysfs::{self, Sysfs},
};
use logic::record::Side;
use std::{collections::BTreeMap, path::Path};

const FILES: [(&str, Side); 2] = [("connects", Side::Connect), ("accepts", Side::Accept)];

/// Whether a file in sysfs holds a tally, and not one value.
pub fn is_file(name: &str) -> bool {
    FILES.iter().any(|&(file, _)| file == name)
}

/// The entries of one side on one device.
#[derive(Default)]
pub struct Tally {
    pub connected: u64,
    pub resends: u64,
    pub waited_us: u64,
    /// By bound, the successes that waited no longer than that.
    pub within_us: BTreeMap<u64, u64>,
    /// By cause.
    pub failed: BTreeMap<String, u64>,
    pub closed: BTreeMap<String, u64>,
}

impl Tally {
    fn parse(text: &str) -> Option<Self> {
        let mut tally = Self::default();
        for line in text.lines() {
            let (name, count) = line.rsplit_once(' ')?;
            let count = count.parse().ok()?;
            match name.split_once(' ').unwrap_or((name, "")) {
                ("connected", _) => tally.connected = count,
                ("resends", _) => tally.resends = count,
                ("waited_us", _) => tally.waited_us = count,
                ("within_us", bound) => drop(tally.within_us.insert(bound.parse().ok()?, count)),
                ("failed", cause) => drop(tally.failed.insert(cause.into(), count)),
                ("closed", cause) => drop(tally.closed.insert(cause.into(), count)),
                _ => {}
            }
        }
        Some(tally)
    }
}

/// A tally, with the name of its device and its side.
pub type Labelled = (String, Side, Tally);

fn read(dir: &Path, device: &str) -> Result<Vec<Labelled>> {
    let mut tallies = Vec::new();
    for (file, side) in FILES {
        let file = dir.join(file);
        let odd = || Kind::Refused.because(format!("{} holds odd counts", file.display()));
        let tally = Tally::parse(&sysfs::read(&file)?).ok_or_else(odd)?;
        tallies.push((device.into(), side, tally));
    }
    Ok(tallies)
}

/// Reads every tally. Those of the entries that had no device have an empty name.
pub fn all(sysfs: &Sysfs) -> Result<Vec<Labelled>> {
    let devices = sysfs::each(&sysfs.module("rdma_cmx").join("devices"), |dir, _| {
        read(dir, &sysfs::read(&dir.join("name"))?)
    });
    let mut tallies = read(&sysfs.statistics(), "")?;
    tallies.extend(devices?.into_iter().flatten());
    Ok(tallies)
}
