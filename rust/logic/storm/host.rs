// SPDX-License-Identifier: GPL-2.0

//! One host: its program, the API's pacer if it has one, and the hooks of `pacing auto`.

use super::{
    alloc::{collections::VecDeque, vec, vec::Vec},
    path::{nanos, Path, MILLISECOND, SECOND},
    port::Port,
    Sender, Storm,
};
use crate::backoff::{Load, Message, Pacing, Peer, REVIEW_MS, WINDOW};

/// Events at the same instant are taken in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Event {
    Reply,
    Abandon,
    Expiry(usize),
    Post,
    Review,
}

/// What happened to the connections of the replayed hosts.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) retransmissions: u64,
    pub(super) gave_up: u64,
    pub(super) unheard: u64,
    pub(super) most_tries: u32,
}

pub(super) struct Host<'a> {
    storm: &'a Storm,
    sender: &'a Sender,
    port: Port,
    /// Whether the path has let a copy of each request through.
    heard: Vec<bool>,
    /// The path keeps order, so these are in the order of their times.
    replies: VecDeque<(u64, usize)>,
    /// The first connection that has not ended, and the first that has not been posted.
    oldest: usize,
    unposted: usize,
    /// Empty without `pacing auto`.
    messages: Vec<Message>,
    peer: Peer,
    next_review: u64,
    /// Requests that have left the window since the last review.
    expired: Vec<usize>,
    random: u32,
    now: u64,
}

impl<'a> Host<'a> {
    pub(super) fn new(storm: &'a Storm, sender: &'a Sender, seed: u32) -> Self {
        let connections = storm.connections as usize;
        Self {
            storm,
            sender,
            port: Port::new(connections, storm.window.get() as usize),
            heard: vec![false; connections],
            replies: VecDeque::new(),
            oldest: 0,
            unposted: 0,
            messages: Vec::new(),
            // It has answered the connects, over the idle path.
            peer: Peer::with_round_trip(storm.round_trip),
            next_review: u64::from(REVIEW_MS) * MILLISECOND,
            expired: Vec::new(),
            random: seed,
            now: 0,
        }
    }

    /// `None` once all its connections have ended.
    pub(super) fn next_event(&mut self) -> Option<(u64, Event)> {
        while self.oldest < self.unposted && !self.port.is_waiting(self.oldest) {
            self.oldest += 1;
        }
        if self.oldest == self.heard.len() {
            return None;
        }
        let pacer = self.sender.pacer;
        let has_room = pacer.is_none_or(|pacer| self.port.waiting < pacer.window.get() as usize);
        let deadline = |patience| self.turn(self.oldest).saturating_add(nanos(patience));
        let (time, event) = [
            self.replies.front().map(|&(time, _)| (time, Event::Reply)),
            pacer.map(|pacer| (deadline(pacer.patience), Event::Abandon)),
            (self.port.next_expiry()).map(|(time, index)| (time, Event::Expiry(index))),
            (has_room && self.unposted < self.heard.len())
                .then(|| (self.turn(self.unposted), Event::Post)),
            (self.is_paced() && self.port.waiting > 0).then_some((self.next_review, Event::Review)),
        ]
        .into_iter()
        .flatten()
        .min()?;
        Some((time.max(self.now), event))
    }

    pub(super) fn handle(&mut self, event: Event, now: u64, path: &mut Path, tally: &mut Tally) {
        self.now = now;
        match event {
            Event::Reply => self.take_reply(),
            Event::Abandon => {
                // Destroying an established id sends one request, outside the window.
                if self.oldest == self.unposted {
                    self.heard[self.oldest] = path.send(now).is_some();
                    self.unposted += 1;
                }
                self.give_up(self.oldest, tally);
            }
            Event::Expiry(index) if !self.port.retry(index) => self.give_up(index, tally),
            Event::Expiry(index) if self.is_paced() => self.expired.push(index),
            Event::Expiry(_) => (),
            Event::Post => self.post(),
            Event::Review => self.review_window(),
        }
        while let Some(index) = self.port.dequeue() {
            // One that leaves as it is posted has not been in the queue.
            if event != Event::Post {
                self.review(index);
            }
            let resends = self.port.send(index, now);
            tally.retransmissions += u64::from(resends > 0);
            tally.most_tries = tally.most_tries.max(resends + 1);
            // Later copies only load the path: the first to get through is answered first.
            if let Some(time) = path.send(now).filter(|_| !self.heard[index]) {
                self.heard[index] = true;
                self.replies.push_back((time, index));
            }
        }
    }

    fn is_paced(&self) -> bool {
        self.sender.pacing == Pacing::Auto
    }

    fn now_ms(&self) -> u64 {
        self.now / MILLISECOND
    }

    fn load(&self) -> Load {
        match self.port.waiting < WINDOW {
            true => Load::Light,
            false => Load::Full,
        }
    }

    fn turn(&self, index: usize) -> u64 {
        let rate = self.sender.pacer.map_or(0, |pacer| pacer.rate);
        let scaled = index as u64 * SECOND;
        scaled.checked_div(rate.into()).unwrap_or(0)
    }

    fn post(&mut self) {
        let (index, mut limits) = (self.unposted, self.sender.limits);
        self.unposted += 1;
        if self.is_paced() {
            // A linear congruential generator, so that a prediction can be repeated.
            self.random = (self.random.wrapping_mul(1_664_525)).wrapping_add(1_013_904_223);
            let [random, ..] = self.random.to_be_bytes();
            let (kind, load, now_ms) = (self.storm.kind, self.load(), self.now_ms());
            let number = self.unposted as u64;
            let message = Message::new(kind, limits, &mut self.peer, load, number, now_ms, random);
            limits = message.posted_with();
            // Connections that the pacer has abandoned were never posted.
            self.messages.resize(self.unposted, message);
        }
        self.port.post(index, limits);
    }

    fn take_reply(&mut self) {
        let reply = self.replies.pop_front();
        let Some((_, index)) = reply.filter(|&(_, index)| self.port.is_waiting(index)) else {
            return;
        };
        let now_ms = self.now_ms();
        if let Some(message) = self.messages.get_mut(index) {
            let mut timer = self.port.timer(index, self.now);
            message.answered(&mut self.peer, &mut timer, now_ms);
        }
        self.port.end(index);
    }

    fn give_up(&mut self, index: usize, tally: &mut Tally) {
        tally.gave_up += 1;
        tally.unheard += u64::from(!self.heard[index]);
        self.port.end(index);
    }

    /// The kernel reviews its queue as well. No timer runs there, so it comes to the same, and is
    /// much quicker, to review a request only as it enters and leaves the queue.
    fn review_window(&mut self) {
        let mut due = core::mem::take(&mut self.expired);
        due.extend(self.port.in_window());
        for index in due.drain(..) {
            self.review(index);
        }
        self.expired = due;
        self.next_review = (self.now).saturating_add(u64::from(REVIEW_MS) * MILLISECOND);
    }

    fn review(&mut self, index: usize) {
        let (load, now_ms, is_waiting) = (self.load(), self.now_ms(), self.port.is_waiting(index));
        if let Some(message) = self.messages.get_mut(index).filter(|_| is_waiting) {
            let mut timer = self.port.timer(index, self.now);
            message.review(&mut self.peer, load, &mut timer, now_ms);
        }
    }
}
