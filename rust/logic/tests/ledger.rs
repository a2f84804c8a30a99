// SPDX-License-Identifier: GPL-2.0

//! The send queue's account, against a device that completes what is signalled.

use logic::{
    ledger::{Full, Ledger},
    sizing::{Plan, RdmaOp},
};
use proptest::prelude::*;
use std::collections::VecDeque;

const OPS: [RdmaOp; 2] = [RdmaOp::Write, RdmaOp::Read];

fn ledger(send_wr: u32, mrs: u32) -> Ledger {
    Ledger::new(&Plan {
        send_wr,
        recv_wr: 1,
        send_sge: 1,
        mrs,
    })
}

/// Takes the sequence numbers of an idle queue to just below where they wrap.
fn wind_up(ledger: &mut Ledger, op: RdmaOp) {
    for _ in 0..3 {
        ledger.issue(op, u32::MAX / 3 - 1).unwrap();
        let sequence = ledger.signal(op);
        ledger.complete(op, sequence);
    }
}

#[test]
fn a_queue_that_is_not_open_has_no_slot() {
    assert_eq!(Ledger::default().issue(RdmaOp::Write, 1), Err(Full));
}

#[test]
fn a_refusal_takes_nothing() {
    let mut ledger = ledger(4, 1);
    assert_eq!(ledger.issue_with_mr(RdmaOp::Read, 5), Err(Full));
    assert!(ledger.can_register());
    assert_eq!(ledger.issue_with_mr(RdmaOp::Read, 1), Ok(()));
    assert!(!ledger.can_register());
    assert_eq!(ledger.issue_with_mr(RdmaOp::Read, 1), Err(Full));
    assert_eq!((ledger.free(), ledger.last(RdmaOp::Read)), (3, 1));
    ledger.release_mr();
    assert!(ledger.can_register());
}

#[test]
fn a_send_that_overtakes_a_read_does_not_complete_it() {
    let mut ledger = ledger(16, 0);
    let [write, read] = OPS.map(|op| {
        ledger.issue(op, 1).unwrap();
        ledger.signal(op)
    });
    ledger.complete(RdmaOp::Write, write);
    assert!(!ledger.has_completed(RdmaOp::Read, read));
    assert_eq!(ledger.in_use(), 1);
}

#[test]
fn large_buffers_are_not_left_waiting() {
    let mut ledger = ledger(256, 0);
    ledger.issue(RdmaOp::Write, 1).unwrap();
    ledger.hold(60 << 10);
    assert!(!ledger.is_signal_due());
    ledger.hold(4 << 10);
    ledger.signal(RdmaOp::Read);
    assert!(ledger.is_signal_due());
    ledger.signal(RdmaOp::Write);
    assert!(!ledger.is_signal_due());
}

#[test]
fn sequence_numbers_wrap() {
    for op in OPS {
        let mut ledger = ledger(u32::MAX, 0);
        wind_up(&mut ledger, op);
        let before = ledger.last(op);
        ledger.issue(op, 10).unwrap();
        let after = ledger.signal(op);
        assert!(after < before);
        assert!(ledger.has_completed(op, before) && !ledger.has_completed(op, after));
        ledger.complete(op, after);
        assert!(ledger.has_completed(op, before) && ledger.has_completed(op, after));
        assert_eq!(ledger.in_use(), 0);
    }
}

proptest! {
    #[test]
    fn the_queue_never_overflows_and_never_stalls(
        slots in 4..80u32,
        steps in prop::collection::vec((0..2usize, 0..6u32), 0..400),
    ) {
        let mut ledger = ledger(slots, 1);
        // For each work request in the device, its sequence number if it is signalled.
        let mut device = [VecDeque::new(), VecDeque::new()];
        let complete_one = |ledger: &mut Ledger, queue: &mut VecDeque<Option<u32>>, op| {
            let index = queue.iter().position(Option::is_some)?;
            let sequence = queue.drain(..=index).next_back()??;
            ledger.complete(op, sequence);
            Some(())
        };
        for (side, count) in steps {
            let (op, held) = (OPS[side], (device[0].len() + device[1].len()) as u32);
            if count == 0 {
                complete_one(&mut ledger, &mut device[side], op);
            } else if held + count > slots {
                prop_assert_eq!(ledger.issue(op, count), Err(Full));
            } else {
                prop_assert_eq!(ledger.issue(op, count), Ok(()));
                let signals = op == RdmaOp::Read || ledger.is_signal_due();
                device[side].extend((1..count).map(|_| None));
                device[side].push_back(signals.then(|| ledger.signal(op)));
            }
            prop_assert_eq!(ledger.in_use() as usize, device[0].len() + device[1].len());
        }
        for (queue, op) in device.iter_mut().zip(OPS) {
            while complete_one(&mut ledger, queue, op).is_some() {}
        }
        prop_assert!(ledger.can_register());
    }
}
