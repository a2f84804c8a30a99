// SPDX-License-Identifier: GPL-2.0

//! Everything that parses bytes from a peer. Beyond not panicking, what a parser accepts must keep
//! the promises that the drivers rely on.

#![no_main]
#![forbid(unsafe_code)]

use libfuzzer_sys::fuzz_target;
use logic::scsi::{DataDirection, Residual};
use srp::{
    data::{Data, Descriptor, Location, Table, MAX_DESCRIPTORS, MAX_TRANSFER},
    dm, login,
    request::{InitiatorIu, IuBody, COMMAND_LEN},
    response::{self, SrpRsp},
};

fuzz_target!(|input: &[u8]| {
    let Some((&[a, b, c, d], bytes)) = input.split_first_chunk() else {
        return;
    };
    let word = u32::from_be_bytes([a, b, c, d]);

    logins(bytes);
    request(bytes, None);
    request(bytes, Some(u16::from_be_bytes([c, d])));
    if let Ok(table) = Table::parse(bytes, word) {
        check_table(table, word);
    }
    sense(bytes, d.into());
    datagram(bytes);
    logic::record::UlpReject::decode(bytes, b"", word as u16);
});

fn logins(bytes: &[u8]) {
    let forms = [login::LoginReq::from_ib_cm, login::LoginReq::from_rdma_cm];
    for login in forms.iter().filter_map(|parse| parse(bytes)) {
        if let Some(offset) = login.immediate_offset {
            assert!(usize::from(offset) >= COMMAND_LEN && u32::from(offset) < login.iu_len);
        }
    }
}

fn request(iu: &[u8], immediate_offset: Option<u16>) {
    let Ok(InitiatorIu::Task(task)) = InitiatorIu::parse(iu, immediate_offset) else {
        return;
    };
    assert_eq!(task.tag.to_be_bytes(), iu[8..16]);
    if let IuBody::Command(command) = task.action {
        assert!(command.cdb.len() >= 16 && iu[32..].starts_with(command.cdb));
        if let Some(data) = command.data {
            let room = immediate_offset
                .filter(|&offset| usize::from(offset) > 32 + command.cdb.len())
                .and_then(|offset| iu.get(offset.into()..));
            check_data(data, room);
        }
    }
}

fn check_data(data: Data<'_>, immediate_room: Option<&[u8]>) {
    assert!((1..=MAX_TRANSFER).contains(&data.len));
    match data.place {
        Location::Direct(descriptor) => assert_eq!(checked_len(descriptor), data.len.into()),
        Location::Table(table) => check_table(table, data.len),
        Location::RemoteTable(table) => {
            assert_eq!(checked_len(table) % 16, 0);
            assert!(table.len / 16 <= MAX_DESCRIPTORS.min(data.len));
        }
        Location::Immediate => {
            assert_eq!(data.direction, DataDirection::Out);
            assert!(immediate_room.is_some_and(|room| room.len() >= data.len as usize));
        }
    }
}

fn check_table(table: Table<'_>, total: u32) {
    let sum: u64 = table.descriptors().map(checked_len).sum();
    assert_eq!(sum, total.into());
}

fn checked_len(descriptor: Descriptor) -> u64 {
    let len = descriptor.len.into();
    assert!(len > 0 && descriptor.address.checked_add(len).is_some());
    len
}

/// The initiator chooses how much room a response has.
fn sense(sense: &[u8], room: usize) {
    let report = SrpRsp::Command {
        status: 2,
        residual: Residual::None,
        direction: None,
        sense,
    };
    let mut out = [0xff; 256];
    let len = report.write(0, 1, &mut out[..room]);
    assert!(len <= room && (len > 0 || room < response::MIN_LEN));
    if len > 0 {
        assert_eq!(out[28..32], (len as u32 - 36).to_be_bytes());
        assert!(sense.starts_with(&out[36..len]));
    }
}

/// An answer must not depend on anything past the common header, which may be stale.
fn datagram(bytes: &[u8]) {
    let Some(header) = bytes.first_chunk::<24>() else {
        return;
    };
    let answers = [0x00, 0xff].map(|stale| {
        let mut request = [stale; dm::DATAGRAM_LEN];
        request[..24].copy_from_slice(header);
        dm::Controller::default().answer(&request)
    });
    assert_eq!(answers[0], answers[1]);
}
