// SPDX-License-Identifier: GPL-2.0

//! `cmxctl events`.

use crate::{
    error::{Kind, Result},
    output::{self, printable, Output},
    peer_filter::{allows, PeerFilter},
    record::{
        counters,
        entry::{Entry, Limit},
        explain::{explain, local_end},
        netns,
        ring::{Batch, Position, Ring},
    },
    settings::names,
    sysfs::Sysfs,
    units::{self, counted, human_us},
};
use jiff::{civil, tz::TimeZone, Timestamp, ZonedDateTime};
use logic::record::{Cause, Side};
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
    /// Only attempts that failed and connections that broke
    #[arg(long)]
    failed: bool,
    /// Only entries from then on: an age such as 10min or 1d, a date, a time or both, or @SECONDS
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| moment(text, &ZonedDateTime::now()))]
    since: Option<Timestamp>,
    #[command(flatten)]
    peers: PeerFilter,
    /// Only entries with these causes, such as no-answer
    #[arg(long, value_name = "CAUSE,...", value_delimiter = ',', value_parser = cause)]
    cause: Vec<Cause>,
    /// Of the entries so far, only the last N that pass the other options
    #[arg(long, short = 'n', value_name = "N")]
    lines: Option<usize>,
    /// Print at most N entries in each minute, and then how many were left out
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_per_minute: Option<u32>,
}

/// Bounds what is printed in each minute, since a peer can cause entries at will.
struct Throttle {
    most: Option<u32>,
    began: Instant,
    printed: u32,
    left_out: u64,
}

impl Throttle {
    fn new(most: Option<u32>) -> Self {
        Self {
            most,
            began: Instant::now(),
            printed: 0,
            left_out: 0,
        }
    }

    /// Whether a line that stands for this many `entries` may be printed.
    fn admits(&mut self, entries: u64) -> bool {
        let has_room = self.most.is_none_or(|most| self.printed < most);
        if has_room {
            self.printed = self.printed.saturating_add(1);
        } else {
            self.left_out = self.left_out.saturating_add(entries);
        }
        has_room
    }

    /// Says how many were left out, and begins the next minute.
    fn renew(&mut self, output: Output) {
        let left_out = std::mem::replace(self, Self::new(self.most)).left_out;
        match (left_out, output.json) {
            (0, _) => {}
            (_, true) => output.note(json!({"left_out": left_out})),
            (_, false) => output.note(format!(
                "Left out {} for --max-per-minute.",
                counted(left_out, "entry", "entries")
            )),
        }
    }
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
        self.peers.remark(output);
        let mut most = self.lines;
        let (mut shown, mut inactive, mut pause) = (Position::default(), None, POLL / 20);
        let mut throttle = Throttle::new(self.max_per_minute);
        // The counts are much quicker to read than the ring, and tell when that has no new failure.
        let failures = || (self.follow && self.failed).then(|| counters::failures(sysfs).ok())?;
        let mut failures_before_shown = None;
        loop {
            let previous = std::mem::replace(&mut inactive, ring.inactive_reason());
            if let Some(inactive) = inactive.filter(|_| inactive != previous) {
                output.remark(inactive);
            }
            let (failures_before_end, end) = (failures(), ring.position());
            // An entry is counted just before it is in the ring, and must not be taken for lost.
            thread::sleep(pause);
            let began = Instant::now();
            if let Some(&end) = end.as_ref().ok().filter(|&&end| end != shown) {
                let has_no_news = failures_before_shown.is_some_and(|n| Some(n) == failures());
                if has_no_news && end.misses_nothing_since(shown) {
                    shown = end;
                }
                failures_before_shown = failures_before_end;
            }
            let read = |end| (end != shown).then(|| Ok((end, ring.read(shown, end)?)));
            match end.and_then(|end| read(end).transpose()) {
                Ok(None) => {}
                Ok(Some((end, batch))) => {
                    shown = end;
                    if !self.print(output, &batch, most, &mut throttle)? {
                        return Ok(());
                    }
                }
                // The module is being reloaded. A file that goes while it is open gives ENODEV.
                Err(error) if self.follow && (error.kind == Kind::Missing || !ring.is_on()) => {}
                Err(error) => return Err(error),
            }
            if !self.follow || throttle.began.elapsed() >= Duration::from_secs(60) {
                throttle.renew(output);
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
        let cause = entry.known_cause();
        (!self.failed || entry.is_failure())
            && self.since.is_none_or(|oldest| entry.time >= oldest)
            && self.peers.allows_address(entry.peer)
            && self.peers.allows_port(entry.port)
            && allows(&self.cause, |&one| cause == Some(one))
    }

    /// Prints the last `most` entries. Returns whether standard output still has a reader.
    fn print(
        &self,
        output: Output,
        batch: &Batch,
        most: Option<usize>,
        throttle: &mut Throttle,
    ) -> Result<bool> {
        let wanted = Vec::from_iter(batch.entries.iter().filter(|entry| self.is_wanted(entry)));
        let skipped = most.map_or(0, |most| wanted.len().saturating_sub(most));
        let (zone, mut text) = (TimeZone::system(), String::new());
        for entry in wanted[skipped..].iter().filter(|_| throttle.admits(1)) {
            text += &match output.json {
                true => to_json(entry).to_string(),
                false => printable(&line(entry, &zone)),
            };
            text.push('\n');
        }
        let is_read = output::deliver(text.as_bytes())?;
        if batch.lost() > 0 && throttle.admits(batch.lost()) {
            report_loss(output, batch);
        }
        Ok(is_read)
    }
}

fn report_loss(output: Output, batch: &Batch) {
    let (lost, overwritten, missed) = (batch.lost(), batch.overwritten, batch.missed);
    if output.json {
        output.note(json!({"lost": lost, "overwritten": overwritten, "missed": missed}));
    } else {
        output.note(format!(
            "Lost {}: {overwritten} overwritten or never in the ring, {missed} that the module \
             could not follow.",
            counted(lost, "entry", "entries")
        ));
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
        _ if entry.is_bind_or_listen() => format!(" at {}", local_end(entry)),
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
    line += &match (&entry.cause, entry.tries) {
        (Some(cause), _) => format!(" ({cause})."),
        (None, Some(tries @ 2..)) => format!(", at try {tries}."),
        (None, _) => ".".into(),
    };
    if let Some(why) = explain(entry) {
        line += &format!(" {}", why.sentence);
        line.extend(why.remedy.map(|remedy| format!(" {remedy}")));
    }
    if entry.is_failure() {
        line.extend(origin(entry).map(|origin| format!(" [{origin}]")));
    }
    line
}

/// What the start of a line leaves out of where a connection came from.
fn origin(entry: &Entry) -> Option<String> {
    let source = match entry.side {
        _ if entry.is_bind_or_listen() => None,
        Side::Connect => entry.local.map(|_| local_end(entry)),
        Side::Accept => entry.source_port.map(|port| format!("port {port}")),
    };
    let parts = [
        source.map(|source| format!("source {source}")),
        entry.netdev.as_ref().map(|name| format!("netdev {name}")),
        (entry.netns).map(|inode| format!("netns {}", netns::label(inode))),
        entry.qpn.map(|qpn| format!("QP {qpn}")),
    ];
    let parts = Vec::from_iter(parts.into_iter().flatten());
    (!parts.is_empty()).then(|| parts.join(", "))
}

fn to_json(entry: &Entry) -> Value {
    let why = explain(entry);
    let (limit, limit_rule) = match &entry.limit {
        Some(Limit::Rule(name)) => (Some("rule"), Some(name)),
        Some(Limit::Host) => (Some("host"), None),
        None => (None, None),
    };
    json!({
        "seq": entry.seq,
        "time": format!("{:.6}", entry.time),
        "side": entry.side.to_string(),
        "outcome": entry.outcome.to_string(),
        "cause": entry.cause,
        "certain": entry.cause.as_ref().map(|_| entry.is_certain),
        "detail": entry.detail,
        "limit": limit,
        "limit_rule": limit_rule,
        "status": entry.status,
        "peer": entry.peer,
        "port": entry.port,
        "local": entry.local,
        "source_port": entry.source_port,
        "device": entry.device,
        "netdev": entry.netdev,
        "netns": entry.netns,
        "qpn": entry.qpn,
        "path_mtu": entry.path_mtu,
        "port_mtu": entry.port_mtu,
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
        "remedy": why.as_ref().and_then(|why| why.remedy.as_ref()),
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
