// SPDX-License-Identifier: GPL-2.0

//! `cmxctl events`.

use crate::{
    error::{Kind, Result},
    output::{self, printable, Output},
    record::{
        entry::Entry,
        explain::explain,
        ring::{Batch, Position, Ring},
    },
    sysfs::Sysfs,
    units::{self, counted, human_us},
};
use jiff::{tz::TimeZone, Timestamp};
use logic::{
    record::{Outcome, Side},
    rules::Prefix,
};
use serde_json::{json, Value};
use std::{
    thread,
    time::{Duration, Instant},
};

const POLL: Duration = Duration::from_millis(200);

/// Print the record: each connection attempt and each end, and why
///
/// Needs root, and `cmxctl record on` before the attempts. With --json each entry is one object on a
/// line. Entries that were lost are counted on standard error.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  cmxctl events --failed --since 10min
  cmxctl events --follow --peer 192.0.2.7
  cmxctl events --json | jq -r 'select(.tries > 1) | .peer'")]
pub struct Events {
    /// Go on printing new entries until interrupted
    #[arg(long, short)]
    follow: bool,
    /// Only attempts that failed
    #[arg(long)]
    failed: bool,
    /// Only entries that are no older than this
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    since: Option<Duration>,
    /// Only entries about this address or prefix
    #[arg(long, value_name = "ADDRESS[/LENGTH]")]
    #[arg(value_parser = |text: &str| Prefix::parse(text.as_bytes()))]
    peer: Option<Prefix>,
}

impl Events {
    pub fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        sysfs.require_settings()?;
        let ring = Ring::new(sysfs);
        ring.open()?;
        // An age too large to subtract filters nothing.
        let oldest = (self.since).and_then(|age| Timestamp::now().checked_sub(age).ok());
        let (mut shown, mut inactive, mut pause) = (Position::default(), None, POLL / 20);
        loop {
            let previous = std::mem::replace(&mut inactive, ring.inactive_reason());
            if let Some(inactive) = inactive.filter(|_| inactive != previous) {
                output.remark(inactive);
            }
            let end = ring.position();
            // An entry is counted just before it is in the ring, and must not be taken for lost.
            thread::sleep(pause);
            let began = Instant::now();
            let read = |end| (end != shown).then(|| Ok((end, ring.read(shown, end)?)));
            match end.and_then(|end| read(end).transpose()) {
                Ok(None) => {}
                Ok(Some((end, batch))) => {
                    shown = end;
                    if !self.print(output, &batch, oldest)? {
                        return Ok(());
                    }
                }
                // The module is being reloaded.
                Err(error) if self.follow && error.kind == Kind::Missing => {}
                Err(error) => return Err(error),
            }
            if !self.follow {
                return Ok(());
            }
            // The kernel prints the whole ring for each read, so a full one is read less often.
            pause = (began.elapsed() * 2).clamp(POLL, POLL * 10);
        }
    }

    /// Returns whether standard output still has a reader.
    fn print(&self, output: Output, batch: &Batch, oldest: Option<Timestamp>) -> Result<bool> {
        let is_wanted = |entry: &&Entry| {
            let is_in = |prefix: Prefix| entry.peer.is_some_and(|peer| prefix.contains(peer));
            (!self.failed || entry.outcome == Outcome::Failed)
                && oldest.is_none_or(|oldest| entry.time >= oldest)
                && self.peer.is_none_or(is_in)
        };
        let (zone, mut text) = (TimeZone::system(), String::new());
        for entry in batch.entries.iter().filter(is_wanted) {
            text += &match output.json {
                true => to_json(entry).to_string(),
                false => printable(&line(entry, &zone)),
            };
            text.push('\n');
        }
        let is_read = output::deliver(text.as_bytes())?;
        report_loss(output, batch);
        Ok(is_read)
    }
}

fn report_loss(output: Output, batch: &Batch) {
    let (lost, overwritten, missed) = (batch.lost(), batch.overwritten, batch.missed);
    match (lost, output.json) {
        (0, _) => {}
        (_, true) => {
            output.note(json!({"lost": lost, "overwritten": overwritten, "missed": missed}))
        }
        (_, false) => output.note(format!(
            "Lost {}: {overwritten} overwritten or never in the ring, {missed} that the module \
             could not follow.",
            counted(lost, "entry", "entries")
        )),
    }
}

/// The timers govern only the handshake, so a step before it that took long is worth naming.
fn slow_step(entry: &Entry) -> Option<(u64, &'static str)> {
    let steps = entry.steps;
    let earlier = [
        (steps.address_us, "for the address"),
        (steps.route_us, "for the route"),
        (steps.program_us, "in the program"),
    ];
    let reached = earlier
        .into_iter()
        .filter_map(|(us, name)| Some((us?, name)));
    let is_long = |us| us >= (entry.total_us / 10).max(100_000);
    (reached.max()).filter(|&(us, _)| steps.handshake_us.is_some() && is_long(us))
}

fn line(entry: &Entry, zone: &TimeZone) -> String {
    let time = zone.to_datetime(entry.time).strftime("%F %T%.3f");
    let mut line = format!("{time} {}", entry.program.as_deref().unwrap_or("-"));
    if let Some(pid) = entry.pid {
        line += &format!("[{pid}]");
    }
    let peer = (entry.peer).map_or("an unknown peer".into(), |peer| peer.to_string());
    line += &match entry.side {
        Side::Connect => format!(" to {peer} port {}", entry.port),
        Side::Accept => format!(" from {peer} to port {}", entry.port),
    };
    if let Some(device) = &entry.device {
        line += &format!(" on {device}");
    }
    if let Some(rule) = &entry.rule {
        line += &format!(", rule {rule}");
    }
    line += &format!(": {}", entry.outcome);
    if entry.total_us > 0 {
        line += &format!(" after {}", human_us(entry.total_us));
    }
    if let Some((micros, step)) = slow_step(entry) {
        line += &format!(", {} of it {step}", human_us(micros));
    }
    match (explain(entry), &entry.cause, entry.tries) {
        (Some(why), Some(cause), _) => {
            line += &format!(" ({cause}). {}", why.sentence);
            line.extend(why.remedy.map(|remedy| format!(" {remedy}")));
        }
        (.., Some(tries @ 2..)) => line += &format!(", at try {tries}."),
        _ => line.push('.'),
    }
    line
}

fn to_json(entry: &Entry) -> Value {
    let why = explain(entry);
    json!({
        "seq": entry.seq,
        "time": format!("{:.6}", entry.time),
        "side": entry.side.to_string(),
        "outcome": entry.outcome.to_string(),
        "cause": entry.cause,
        "status": entry.status,
        "peer": entry.peer,
        "port": entry.port,
        "local": entry.local,
        "device": entry.device,
        "program": entry.program,
        "pid": entry.pid,
        "rule": entry.rule,
        "tries": entry.tries,
        "protocol": entry.refusal.map(|(protocol, _)| protocol.to_string()),
        "reason": entry.refusal.map(|(_, reason)| reason),
        "address_us": entry.steps.address_us,
        "route_us": entry.steps.route_us,
        "program_us": entry.steps.program_us,
        "handshake_us": entry.steps.handshake_us,
        "total_us": entry.total_us,
        "explanation": why.as_ref().map(|why| &why.sentence),
        "remedy": why.as_ref().and_then(|why| why.remedy),
    })
}
