// SPDX-License-Identifier: GPL-2.0

//! The table of unanswered messages, and of their peers.

use super::mad::{Key, Mad, Request};
use crate::{record, stats};
use kernel::{
    alloc::flags::__GFP_NOWARN,
    prelude::*,
    rbtree::{Entry, RBTree, RBTreeNodeReservation},
};
use logic::backoff::{Bucket, Kind, Load, Message, PeerKey, PeerTable, Timer, REVIEW_MS, WINDOW};

/// Messages that are handled each time the lock is taken. Retiming one walks the kernel's queue.
const BATCH: usize = 16;

/// Ports share a count if there are more than this.
const PORTS: usize = 64;

struct Tracked {
    mad: Mad,
    /// The key of its id, which may be gone.
    id: usize,
    peer: PeerKey,
    posted_ms: u64,
    pacing: Option<Message>,
    /// What the record has been told.
    tries: u32,
    is_answered: bool,
}

impl Tracked {
    /// Tells the record how often it has been sent.
    fn report_tries(&mut self) {
        let tries = self.mad.resends() + 1;
        if core::mem::replace(&mut self.tries, tries) != tries {
            record::note_tries(
                self.id,
                self.mad.key().request == Request::Disconnect,
                tries,
            );
        }
    }
}

/// Peers to which a connect is stuck behind the window. A few are enough to unblock a port.
type Stuck = [Option<PeerKey>; 8];

/// One walk through the table.
#[derive(Default)]
pub(super) struct Pass {
    next: Key,
    stuck: Stuck,
}

pub(super) struct Tracker {
    messages: RBTree<Key, Tracked>,
    peers: PeerTable<KVVec<Bucket>>,
    /// The messages of each port that count against its window.
    waiting: [u32; PORTS],
    /// What the last pass found.
    stuck: Stuck,
    posted: u64,
}

fn port_of(peer: &PeerKey) -> usize {
    (peer.device as usize * 2 + peer.port as usize) % PORTS
}

fn load_of(waiting: &[u32; PORTS], stuck: &Stuck, peer: &PeerKey) -> Load {
    let is_beside = |other: &PeerKey| {
        (other.device, other.port) == (peer.device, peer.port) && other.gid != peer.gid
    };
    if (waiting[port_of(peer)] as usize) < WINDOW {
        Load::Light
    } else if stuck.iter().flatten().any(is_beside) {
        Load::Blocking
    } else {
        Load::Full
    }
}

impl Tracker {
    pub(super) fn new() -> Result<Self> {
        let buckets = KVVec::from_elem(Bucket::default(), Bucket::COUNT, GFP_KERNEL)?;
        Ok(Self {
            messages: RBTree::new(),
            // SAFETY: Callable in any context.
            peers: PeerTable::new(buckets, unsafe { sys::get_random_u64() }),
            waiting: [0; PORTS],
            stuck: Stuck::default(),
            posted: 0,
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// Follows a message that is being posted, if there is memory. Returns whether it is the first.
    pub(super) fn enter(
        &mut self,
        mut mad: Mad,
        id: usize,
        peer: PeerKey,
        is_paced: bool,
        now_ms: u64,
    ) -> bool {
        let (is_first, key) = (self.is_empty(), mad.key());
        let node = RBTreeNodeReservation::new(GFP_ATOMIC | __GFP_NOWARN);
        let (Entry::Vacant(place), Ok(node)) = (self.messages.entry(key), node) else {
            return false;
        };
        let kind = match key.request {
            Request::Connect => Some(Kind::Connect),
            Request::Disconnect => Some(Kind::Disconnect),
            Request::Reply => None,
        };
        let pacing = kind.filter(|_| is_paced).and_then(|kind| {
            let load = load_of(&self.waiting, &self.stuck, &peer);
            let known = self.peers.get(&peer, now_ms)?;
            // SAFETY: Callable in any context.
            let random = unsafe { sys::get_random_u8() };
            self.posted += 1;
            let message =
                Message::new(kind, mad.limits(), known, load, self.posted, now_ms, random);
            mad.set_limits(message.posted_with());
            stats::MESSAGES_PACED.increment();
            Some(message)
        });
        // Replies have an agent of their own, without a window.
        self.waiting[port_of(&peer)] += u32::from(kind.is_some());
        record::note_tries(id, key.request == Request::Disconnect, 1);
        let tracked = Tracked {
            mad,
            id,
            peer,
            posted_ms: now_ms,
            pacing,
            tries: 1,
            is_answered: false,
        };
        place.insert(tracked, node);
        is_first
    }

    /// Takes note of an answer that the CM has not seen yet.
    pub(super) fn answer(&mut self, key: &Key, now_ms: u64) {
        let Some(tracked) = self.messages.get_mut(key) else {
            return;
        };
        tracked.report_tries();
        tracked.is_answered = true;
        if let Some(message) = &mut tracked.pacing {
            if let Some(peer) = self.peers.get(&tracked.peer, now_ms) {
                message.answered(peer, &mut tracked.mad, now_ms);
            }
        }
    }

    /// Forgets the message in `buffer`, which is about to be freed.
    pub(super) fn remove(&mut self, key: &Key, buffer: *const sys::ib_mad_send_buf) {
        let Some(entry) = self.messages.find_mut(key) else {
            return;
        };
        if entry.get().mad.is(buffer) {
            let mut tracked = entry.remove();
            if !tracked.is_answered {
                tracked.report_tries();
            }
            self.uncount(&tracked);
        }
    }

    fn uncount(&mut self, tracked: &Tracked) {
        let counts = tracked.mad.key().request != Request::Reply;
        self.waiting[port_of(&tracked.peer)] -= u32::from(counts);
    }

    /// Reviews the next few messages of `pass`. Returns whether it has more.
    pub(super) fn review(&mut self, pass: &mut Pass, now_ms: u64) -> bool {
        let mut cursor = self.messages.cursor_lower_bound_mut(&pass.next);
        for _ in 0..BATCH {
            let Some(mut here) = cursor else {
                break;
            };
            let (_, tracked) = here.current_mut();
            // A younger one may not have been posted yet.
            let is_posted = now_ms >= tracked.posted_ms + u64::from(REVIEW_MS);
            if is_posted {
                tracked.report_tries();
            }
            if let Some(message) = tracked.pacing.as_mut().filter(|_| is_posted) {
                if let Some(peer) = self.peers.get(&tracked.peer, now_ms) {
                    let load = load_of(&self.waiting, &self.stuck, &tracked.peer);
                    let was_held = message.is_held();
                    message.review(peer, load, &mut tracked.mad, now_ms);
                    if message.is_held() && !was_held {
                        stats::MESSAGES_HELD.increment();
                    }
                }
                if message.is_stuck(now_ms) {
                    let peer = Some(tracked.peer);
                    let mut free = pass
                        .stuck
                        .iter_mut()
                        .filter(|at| at.is_none() || **at == peer);
                    if let Some(place) = free.next() {
                        *place = peer;
                    }
                }
            }
            cursor = here.move_next();
        }
        match &cursor {
            Some(here) => pass.next = *here.current().0,
            None => self.stuck = pass.stuck,
        }
        cursor.is_some()
    }

    /// Hands the next few messages of `pass` back to the timers, and forgets them. One that cannot
    /// be retimed just now stays, unless `anyway`. Returns whether the pass has more.
    pub(super) fn let_go(&mut self, pass: &mut Pass, anyway: bool) -> bool {
        for _ in 0..BATCH {
            let Some(mut here) = self.messages.cursor_lower_bound_mut(&pass.next) else {
                return false;
            };
            let following = here.peek_next().map(|(key, _)| *key);
            let (_, tracked) = here.current_mut();
            let is_held = tracked.pacing.as_mut().is_some_and(|message| {
                message.settle(&mut tracked.mad);
                message.is_held()
            });
            if anyway || !is_held {
                let (_, tracked) = here.remove_current().1.to_key_value();
                self.uncount(&tracked);
            }
            match following {
                Some(key) => pass.next = key,
                None => return false,
            }
        }
        true
    }
}
