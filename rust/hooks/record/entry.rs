// SPDX-License-Identifier: GPL-2.0

//! Who an entry is about, and handing it to the trace event.

use super::program::Program;
use crate::{
    id::{until_nul, Device, End, Id},
    rules::Identity,
    settings, stats,
};
use kernel::{prelude::*, sync::Arc};
use logic::record::{Cause, Refusal, Report, Side};
use support::text::{Text, Word};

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

/// What is kept of an id, since an entry may be due when the id can no longer be read.
#[derive(Default)]
pub(super) struct Subject {
    peer: End,
    local: End,
    pub(super) port: u16,
    /// The index and the name.
    device: Option<(u32, [u8; 64])>,
    pub(super) program: Program,
    rule: Option<Arc<Identity>>,
}

impl Subject {
    pub(super) fn set_destination(&mut self, peer: End) {
        (self.peer, self.port) = (peer, peer.port());
    }

    pub(super) fn set_device(&mut self, device: Option<Device<'_>>) {
        self.device = device.map(|device| (device.index(), device.name()));
    }

    pub(super) fn device_index(&self) -> Option<u32> {
        self.device.as_ref().map(|(index, _)| *index)
    }

    /// Takes the addresses and the device from `id`.
    pub(super) fn locate(&mut self, id: Id<'_>, side: Side) {
        (self.peer, self.local) = (id.remote(), id.local());
        self.port = match side {
            Side::Connect => self.peer.port(),
            Side::Accept => self.local.port(),
        };
        self.set_device(id.device());
    }

    pub(super) fn find_rule(&mut self, id: Id<'_>, side: Side) {
        settings::of(id, side, |winner| self.rule = Some(winner.identity.clone()));
    }

    #[inline(never)]
    pub(super) fn trace(&self, report: &Report, refusal: Option<Refusal>) {
        let (mut device_room, mut program_room) = (None::<Text<257>>, None::<Text<129>>);
        let device = self.device.as_ref().map_or(&[0][..], |(_, name)| name);
        let device = as_word(device, &mut device_room);
        let program = as_word(self.program.padded_name(), &mut program_room);
        let step = |us: Option<u64>| us.map_or(-1, |us| us as i64);
        let rule = self.rule.as_ref().map_or(c"", |rule| &rule.word);
        let record = sys::cmx_record {
            seq: stats::RECORD_ENTRIES.next(),
            address_us: step(report.steps.address_us),
            route_us: step(report.steps.route_us),
            program_us: step(report.steps.program_us),
            handshake_us: step(report.steps.handshake_us),
            total_us: report.total_us,
            side: report.side.padded(),
            outcome: report.outcome.padded(),
            cause: report.cause.map(Cause::padded).unwrap_or_default(),
            device: device.as_ptr(),
            program: program.as_ptr(),
            rule: rule.as_char_ptr(),
            protocol: refusal.map_or([0; 16], |refusal| refusal.protocol.padded()),
            peer: self.peer.address().octets(),
            local: self.local.address().octets(),
            status: report.status,
            pid: self.program.pid,
            tries: report.tries,
            reason: refusal.map_or(0, |refusal| refusal.reason),
            port: self.port,
        };
        // SAFETY: Every string is a C string that outlives the call.
        unsafe { sys::trace_connection(&record) };
    }
}
