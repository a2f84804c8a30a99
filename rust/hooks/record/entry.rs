// SPDX-License-Identifier: GPL-2.0

//! Who an entry is about, and handing it to the trace event.

use super::program::Program;
use crate::{
    id::{until_nul, Device, End, Id},
    rules::Identity,
    settings, stats,
};
use core::net::{IpAddr, Ipv6Addr};
use kernel::{prelude::*, sync::Arc};
use logic::{
    record::{mtu_bytes, Cause, CmaHeader, Detail, Outcome, Report, Side, UlpReject},
    settings::{Setting, SettingSet},
};
use support::text::{Text, Word};
use sys::PHRASE_SIZE;

/// The settings behind `no-answer`, `retries-exceeded` and `receiver-not-ready`.
const LIMITS: [SettingSet; 3] = [
    SettingSet::GIVING_UP,
    (SettingSet::EMPTY.with(Setting::AckTimeout)).with(Setting::RetryCount),
    SettingSet::EMPTY.with(Setting::RnrRetry),
];

/// The string in `padded` as one word, with a terminator. Only one that needs escapes is copied.
#[inline]
fn as_word<'a, const N: usize>(padded: &'a [u8], room: &'a mut Option<Text<N>>) -> &'a [u8] {
    match (padded.iter()).find(|&&byte| !byte.is_ascii_graphic() || byte == b'\\') {
        Some(0) => padded,
        _ => escape(padded, room),
    }
}

#[cold]
fn escape<'a, const N: usize>(padded: &[u8], room: &'a mut Option<Text<N>>) -> &'a [u8] {
    let word = room.insert(Text::new(Word(until_nul(padded))));
    word.as_c_str().to_bytes_with_nul()
}

/// What a program said when it refused.
#[derive(Clone, Copy, Default)]
pub(super) struct Rejection<'a> {
    pub(super) private_data: &'a [u8],
    /// A word from a user of our API, which takes the place of the entry's [`Detail`].
    pub(super) reason: Option<&'a str>,
}

/// What is kept of an id, since an entry may be due when the id can no longer be read.
#[derive(Default)]
pub(super) struct Subject {
    peer: [u8; 16],
    local: [u8; 16],
    /// The listener's.
    pub(super) port: u16,
    /// That of the side that connects.
    source_port: u16,
    /// The index and the name.
    device: Option<(u32, [u8; 64])>,
    pub(super) netdev: sys::cmx_netdev,
    /// An `enum ib_mtu`, or 0.
    pub(super) path_mtu: u8,
    pub(super) qpn: u32,
    pub(super) program: Program,
    /// The highest matching rule.
    rule: Option<Arc<Identity>>,
    /// The settings that differ from the kernel's.
    tuned: SettingSet,
    /// The highest rule that gave a value for each of [`LIMITS`].
    limit_rules: [Option<Arc<Identity>>; LIMITS.len()],
}

impl Subject {
    pub(super) fn set_ends(&mut self, side: Side, local: End, peer: End) {
        (self.local, self.peer) = (local.address().octets(), peer.address().octets());
        (self.port, self.source_port) = match side {
            Side::Connect => (peer.port(), local.port()),
            Side::Accept => (local.port(), peer.port()),
        };
    }

    /// Takes the addresses of a REQ that never got an id.
    pub(super) fn set_requester(&mut self, header: CmaHeader) {
        let octets = |ip| match ip {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
            IpAddr::V6(ip) => Ipv6Addr::octets(&ip),
        };
        (self.peer, self.local) = (octets(header.source.ip()), octets(header.destination));
        self.source_port = header.source.port();
    }

    pub(super) fn set_device(&mut self, device: Option<Device<'_>>) {
        self.device = device.map(|device| (device.index(), device.name()));
    }

    pub(super) fn device_index(&self) -> Option<u32> {
        self.device.as_ref().map(|(index, _)| *index)
    }

    /// Takes the addresses, the device and the netdev from `id`.
    pub(super) fn locate(&mut self, id: Id<'_>, side: Side) {
        self.set_ends(side, id.local(), id.remote());
        self.set_device(id.device());
        self.netdev = id.netdev();
    }

    pub(super) fn find_rules(&mut self, id: Id<'_>, side: Side) {
        let policy = settings::by_rule(id, side, |rule, decided| {
            self.rule.get_or_insert_with(|| rule.identity.clone());
            let has_value = |setting| rule.rule.choices.get(setting).value().is_some();
            for (limit, highest) in LIMITS.iter().zip(&mut self.limit_rules) {
                let mut own = limit.iter().filter(|&setting| decided.contains(setting));
                if decided.overlaps(*limit) && highest.is_none() && own.any(has_value) {
                    *highest = Some(rule.identity.clone());
                }
            }
        });
        self.tuned = policy.map_or(SettingSet::EMPTY, |policy| policy.tuned());
    }

    /// `Some` if a setting of ours ran out, with its rule unless it is a host-wide one.
    fn limit(&self, report: &Report) -> Option<Option<&Identity>> {
        let diagnosis = report.diagnosis?;
        let is_request = (report.side, report.outcome) == (Side::Connect, Outcome::Failed);
        let index = match diagnosis.cause {
            // A REP is resent as the peer's REQ has asked.
            Cause::NoAnswer if is_request => 0,
            Cause::RetriesExceeded => 1,
            Cause::ReceiverNotReady => 2,
            _ => return None,
        };
        let rule = self.limit_rules[index].as_deref();
        // Only the IB CM has these settings, and only it gives a path.
        (self.path_mtu != 0 && (rule.is_some() || self.tuned.overlaps(LIMITS[index])))
            .then_some(rule)
    }

    #[inline(never)]
    pub(super) fn trace(&self, report: &Report, rejection: &Rejection<'_>) {
        let (mut device_room, mut program_room) = (None::<Text<257>>, None::<Text<129>>);
        let mut netdev_room = None::<Text<65>>;
        let device = self.device.as_ref().map_or(&[0][..], |(_, name)| name);
        let step = |us: Option<u64>| us.map_or(-1, |us| us as i64);
        let word = |rule: Option<&Identity>| rule.map_or(c"", |rule| &rule.word).as_char_ptr();
        let limit = self.limit(report);
        let path_mtu = mtu_bytes(self.path_mtu);
        let mut record = sys::cmx_record {
            seq: stats::RECORD_ENTRIES.next(),
            address_us: step(report.steps.address_us),
            route_us: step(report.steps.route_us),
            program_us: step(report.steps.program_us),
            handshake_us: step(report.steps.handshake_us),
            total_us: report.total_us,
            device: as_word(device, &mut device_room).as_ptr(),
            netdev: as_word(&self.netdev.name, &mut netdev_room).as_ptr(),
            program: as_word(self.program.padded_name(), &mut program_room).as_ptr(),
            rule: word(self.rule.as_deref()),
            limit_rule: word(limit.flatten()),
            side: report.side.padded(),
            outcome: report.outcome.padded(),
            protocol: Default::default(),
            cause: [0; PHRASE_SIZE],
            detail: [0; PHRASE_SIZE],
            peer: self.peer,
            local: self.local,
            status: 0,
            pid: self.program.pid,
            tries: report.tries,
            reason: 0,
            netns: self.netdev.netns,
            qpn: self.qpn,
            port: self.port,
            source_port: self.source_port,
            path_mtu: path_mtu.unwrap_or(0),
            port_mtu: path_mtu.and(mtu_bytes(self.netdev.roce_mtu)).unwrap_or(0),
            certain: true,
            limited: limit.is_some(),
        };
        if let Some(diagnosis) = report.diagnosis {
            record.cause = diagnosis.cause.padded();
            record.detail = diagnosis.detail.map(Detail::padded).unwrap_or_default();
            (record.status, record.certain) = (diagnosis.status, diagnosis.is_certain);
            if diagnosis.cause == Cause::Refused {
                self.add_rejection(&mut record, rejection);
            }
        }
        // SAFETY: Each pointer in `record` is to a C string in `self` or in one of the rooms.
        unsafe { sys::trace_connection(&record) };
    }

    #[cold]
    fn add_rejection(&self, record: &mut sys::cmx_record, rejection: &Rejection<'_>) {
        let refusal = UlpReject::decode(rejection.private_data, self.program.name(), self.port);
        if let Some(refusal) = refusal {
            (record.protocol, record.reason) = (refusal.protocol.padded(), refusal.reason);
        }
        if let Some(reason) = rejection.reason {
            let word = Text::<PHRASE_SIZE>::new(Word(reason.as_bytes()));
            record.detail = [0; PHRASE_SIZE];
            (record.detail.iter_mut().zip(word.as_bytes())).for_each(|(to, from)| *to = *from);
        }
    }
}
