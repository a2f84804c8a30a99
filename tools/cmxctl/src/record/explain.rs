// SPDX-License-Identifier: GPL-2.0

//! Why an attempt failed or a connection ended, as a sentence, and the likely remedy.

use super::{entry::Entry, reasons};
use crate::units::counted;
use logic::record::{Cause, Outcome, Protocol, Side};
use nix::errno::Errno;

pub struct Explanation {
    pub sentence: String,
    pub remedy: Option<&'static str>,
}

fn with_remedy(sentence: impl Into<String>, remedy: &'static str) -> Explanation {
    Explanation {
        sentence: sentence.into(),
        remedy: Some(remedy),
    }
}

fn without_remedy(sentence: impl Into<String>) -> Explanation {
    Explanation {
        sentence: sentence.into(),
        remedy: None,
    }
}

/// Returns `None` for an attempt that succeeded.
pub fn explain(entry: &Entry) -> Option<Explanation> {
    let word = entry.cause.as_deref()?;
    let Some(cause) = Cause::from_word(word) else {
        return Some(without_remedy("This cmxctl is too old to know that cause."));
    };
    let port = entry.port;
    Some(match (cause, entry.side) {
        (Cause::NoAddress, _) => with_remedy(
            format!("The peer's address did not resolve{}.", errno(entry)),
            "Check the address, that the peer is up, and that it answers ping.",
        ),
        (Cause::NoRoute, _) => with_remedy(
            format!("There is no route or path to the peer{}.", errno(entry)),
            "Check `ip route get`, the link and, on InfiniBand, the subnet manager.",
        ),
        (Cause::NoDevice, _) => with_remedy(
            "The route to the peer leaves through no RDMA device.",
            "Compare `ip route get` with `cmxctl devices`, and use an address on an RDMA netdev.",
        ),
        (Cause::NoAnswer, _) => no_answer(entry),
        (Cause::NoListener, Side::Connect) => with_remedy(
            format!("Nothing listens on port {port} of the peer."),
            "Start the service there, or check the port and the address that it listens on.",
        ),
        (Cause::NoListener, Side::Accept) => with_remedy(
            format!("A peer asked for port {port}, on which nothing listens here."),
            "Start the service; `rdma resource show cm_id` lists the listeners.",
        ),
        (Cause::Refused, _) => refused(entry),
        (Cause::Stale, _) => with_remedy(
            "The peer still knows an earlier connection of the same queue pair.",
            "Connect again, as it has now closed that one.",
        ),
        (Cause::Rejected, _) => {
            let (status, (reason, remedy)) = (entry.status, reasons::reject(entry.status));
            let sentence = format!("The peer's CM rejected it: {reason} (reason {status}).");
            with_remedy(sentence, remedy)
        }
        (Cause::Abandoned, _) => abandoned(entry),
        (Cause::PeerGaveUp, _) => with_remedy(
            "The peer gave up before the handshake was over.",
            "Look for packet loss or a slow program here, or give the peer longer timers.",
        ),
        (Cause::BacklogFull, _) => with_remedy(
            "The listener had no room for the request.",
            "Raise its backlog; for srpt_rs, with `cmxctl set --backlog`.",
        ),
        (Cause::Reset, _) => with_remedy(
            "The TCP connection under iWARP was reset.",
            "Check the peer's program, and any firewall on the way.",
        ),
        (Cause::DeviceRemoved, _) => with_remedy(
            "The local RDMA device was removed.",
            "If nobody meant that, see the kernel's log.",
        ),
        (Cause::LocalError, _) => with_remedy(
            format!("A step on this host failed{}.", errno(entry)),
            "See the kernel's log, and compare what the program asks for with `cmxctl devices`.",
        ),
        (Cause::ClosedHere, _) => without_remedy("The local program closed it."),
        (Cause::ClosedByPeer, _) => without_remedy("The peer closed it."),
    })
}

fn errno(entry: &Entry) -> String {
    match entry.status.checked_neg() {
        Some(number @ 1..) => format!(" ({})", Errno::from_raw(number).desc()),
        _ => String::new(),
    }
}

const CHECK_THE_PATH: &str =
    "Check that the peer's RDMA device is up, and that RDMA passes the network (RoCE: UDP 4791).";

fn no_answer(entry: &Entry) -> Explanation {
    let (one, many) = match (entry.outcome, entry.side) {
        (Outcome::Closed, _) => ("disconnect request", "disconnect requests"),
        (_, Side::Connect) => ("request", "requests"),
        (_, Side::Accept) => ("reply", "replies"),
    };
    let what = match entry.tries {
        Some(tries) => counted(tries, one, many),
        None => format!("our {one}"),
    };
    with_remedy(format!("The peer never answered {what}."), CHECK_THE_PATH)
}

fn refused(entry: &Entry) -> Explanation {
    // Once we have accepted, only the peer is left to refuse.
    let is_ours = entry.side == Side::Accept && entry.steps.handshake_us.is_none();
    let who = if is_ours { "The local" } else { "The peer's" };
    let Some((protocol, code)) = entry.refusal else {
        let sentence = format!("{who} program refused the connection.");
        return with_remedy(sentence, "Its own log should say why.");
    };
    let (reason, remedy) = reasons::refusal(protocol, code);
    let what = match protocol {
        Protocol::Srp => "SRP target refused the login",
        Protocol::Nvme => "NVMe-oF target refused the queue",
    };
    with_remedy(format!("{who} {what}: {reason} ({code:#x})."), remedy)
}

/// A program with a short timeout of its own, such as nvme-rdma, abandons every failing attempt.
fn abandoned(entry: &Entry) -> Explanation {
    let steps = entry.steps;
    if steps.handshake_us.is_some() {
        let sent = entry.tries.map(|tries| counted(tries, "try", "tries"));
        let sent = sent.map_or(String::new(), |tries| format!(" after {tries}"));
        let sentence = format!("The program gave up{sent}, before the peer answered.");
        with_remedy(sentence, CHECK_THE_PATH)
    } else if steps.program_us.is_some() {
        with_remedy(
            "The program gave up before it sent a request.",
            "Its own log should say why; it may have failed to create its queue pair.",
        )
    } else if steps.route_us.is_some() {
        with_remedy(
            "The program gave up before it had a route.",
            "Its own log should say why; on InfiniBand, check the subnet manager.",
        )
    } else {
        with_remedy(
            "The program gave up before the peer's address resolved.",
            "Check the address, that the peer is up, and that it answers ping.",
        )
    }
}
