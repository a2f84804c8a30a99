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
    settings::{key, names},
    sysfs::Sysfs,
    units::{self, counted, human_us},
};
use jiff::{civil, tz::TimeZone, Timestamp, ZonedDateTime};
use logic::{
    record::{Cause, Outcome, Side},
    rules::{PortRange, Prefix},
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
  cmxctl events --since '2027-01-02 09:00' --port 4420 --cause no-answer -n 20
  cmxctl events --follow --peer 192.0.2.7
  cmxctl events --json | jq -r 'select(.tries > 1) | .peer'")]
pub struct Events {
    /// Go on printing new entries until interrupted
    #[arg(long, short)]
    follow: bool,
    /// Only attempts that failed
    #[arg(long)]
    failed: bool,
    /// Only entries from then on: an age such as 10min or 1d, a date, a time or both, or @SECONDS
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| moment(text, &ZonedDateTime::now()))]
    since: Option<Timestamp>,
    /// Only entries about these addresses or prefixes
    #[arg(
        long,
        visible_alias = "destination",
        value_name = "ADDRESS[/LENGTH],..."
    )]
    #[arg(value_delimiter = ',', value_parser = peer)]
    peer: Vec<(Prefix, Option<String>)>,
    /// Only entries with these ports of the listener
    #[arg(long, value_name = "PORT[-PORT],...", value_delimiter = ',')]
    #[arg(value_parser = |text: &str| PortRange::parse(text.as_bytes()))]
    port: Vec<PortRange>,
    /// Only entries with these causes, such as no-answer
    #[arg(long, value_name = "CAUSE,...", value_delimiter = ',', value_parser = cause)]
    cause: Vec<Cause>,
    /// Of the entries so far, only the last N that pass the other options
    #[arg(long, short = 'n', value_name = "N")]
    lines: Option<usize>,
}

fn peer(text: &str) -> std::result::Result<(Prefix, Option<String>), String> {
    let prefix = Prefix::parse(text.as_bytes()).map_err(|error| error.to_string())?;
    Ok((prefix, key::subnet_remark(text)))
}

fn cause(text: &str) -> std::result::Result<Cause, String> {
    Cause::from_word(&names::fold(text).replace('_', "-")).ok_or_else(|| {
        let known = Vec::from_iter(Cause::ALL.iter().map(Cause::to_string));
        format!("expected one of {}", known.join(", "))
    })
}

/// Parses a point in time. One without an offset is in the zone of `now`.
fn moment(text: &str, now: &ZonedDateTime) -> std::result::Result<Timestamp, String> {
    let (text, today) = (text.trim(), now.date());
    let local = |time: civil::DateTime| now.time_zone().to_timestamp(time);
    let word = text.to_lowercase();
    let found = match (word.as_str(), text.strip_prefix('@').map(str::parse)) {
        ("now", _) => Ok(now.timestamp()),
        ("today", _) => local(today.into()),
        ("yesterday", _) => today.yesterday().and_then(|day| local(day.into())),
        (_, Some(Ok(seconds))) => Timestamp::from_second(seconds),
        // Only a date or a time has one of these inside, so a bare number still lacks its unit.
        _ if text.trim_start_matches('-').contains([':', '-']) => (text.parse::<Timestamp>())
            .or_else(|_| local(text.parse()?))
            .or_else(|_| local(today.to_datetime(text.parse()?))),
        _ => {
            let age = units::duration(word.trim_start_matches('-').trim_end_matches("ago"))?;
            // An age too large to subtract filters nothing.
            Ok(now.timestamp().checked_sub(age).unwrap_or(Timestamp::MIN))
        }
    };
    found.map_err(|_| "expected a time such as 09:30, 2027-01-02 or \"2027-01-02 09:30:00\"".into())
}

impl Events {
    pub fn run(self, sysfs: &Sysfs, output: Output) -> Result {
        sysfs.require_settings()?;
        let ring = Ring::new(sysfs);
        ring.open()?;
        for remark in self.peer.iter().filter_map(|(_, remark)| remark.as_ref()) {
            output.remark(remark);
        }
        let mut most = self.lines;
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
                    if !self.print(output, &batch, most)? {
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
            most = None;
            // The kernel prints the whole ring for each read, so a full one is read less often.
            pause = (began.elapsed() * 2).clamp(POLL, POLL * 10);
        }
    }

    fn is_wanted(&self, entry: &Entry) -> bool {
        fn allows<T>(filter: &[T], fits: impl Fn(&T) -> bool) -> bool {
            filter.is_empty() || filter.iter().any(fits)
        }

        let cause = entry.cause.as_deref().and_then(Cause::from_word);
        (!self.failed || entry.outcome == Outcome::Failed)
            && self.since.is_none_or(|oldest| entry.time >= oldest)
            && allows(&self.peer, |(to, _)| {
                entry.peer.is_some_and(|peer| to.contains(peer))
            })
            && allows(&self.port, |ports| ports.contains(entry.port))
            && allows(&self.cause, |&one| cause == Some(one))
    }

    /// Prints the last `most` entries. Returns whether standard output still has a reader.
    fn print(&self, output: Output, batch: &Batch, most: Option<usize>) -> Result<bool> {
        let wanted = Vec::from_iter(batch.entries.iter().filter(|entry| self.is_wanted(entry)));
        let skipped = most.map_or(0, |most| wanted.len().saturating_sub(most));
        let (zone, mut text) = (TimeZone::system(), String::new());
        for entry in &wanted[skipped..] {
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

#[cfg(test)]
mod tests {
    use super::*;
    use jiff::tz;

    #[test]
    fn a_moment_is_an_age_or_a_time_in_the_local_zone() {
        let now: Timestamp = "2027-01-10T10:00:00Z".parse().unwrap();
        let now = now.to_zoned_datetime(TimeZone::fixed(tz::offset(2)));
        for (text, expected) in [
            ("1d", "2027-01-09T10:00:00Z"),
            ("1 Week ago", "2027-01-03T10:00:00Z"),
            ("-90min", "2027-01-10T08:30:00Z"),
            ("yesterday", "2027-01-08T22:00:00Z"),
            ("09:30", "2027-01-10T07:30:00Z"),
            ("2027-01-02", "2027-01-01T22:00:00Z"),
            (" 2027-01-02 09:30:01.250 ", "2027-01-02T07:30:01.25Z"),
            ("2027-01-02T09:30:00.000001Z", "2027-01-02T09:30:00.000001Z"),
            ("2027-01-02 09:30-05:00", "2027-01-02T14:30:00Z"),
            ("@86400", "1970-01-02T00:00:00Z"),
        ] {
            assert_eq!(moment(text, &now).unwrap().to_string(), expected, "{text}");
        }
        for text in [
            "",
            "10",
            "01/02/2027",
            "2027-13-01",
            "25:00",
            "1 month",
            "@x",
        ] {
            assert!(moment(text, &now).is_err(), "{text}");
        }
    }
}
