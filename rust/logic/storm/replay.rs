// SPDX-License-Identifier: GPL-2.0

//! The event loop of the storm model. Times are nanoseconds since the storm began.
//!
//! Every try waits equally long and the path keeps order, so each kind of event occurs in the
//! order in which it was scheduled. Plain queues therefore stand in for a priority queue.

use super::{Outcome, Sender, Storm};
use core::time::Duration;

const SECOND: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    /// The pacer has not released it.
    #[default]
    Held,
    /// The kernel has it, behind a full window.
    Queued,
    /// It has a place in the window, and its timer runs.
    Sent,
    Ended,
}

/// The model's scratch space for one connection.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slot {
    state: State,
    tries: u16,
    expires: u64,
    reply: Option<u64>,
    next: [Option<usize>; 2],
}

/// A queue threaded through `Slot::next[LINK]`. Ended connections leave it lazily.
#[derive(Default)]
struct Fifo<const LINK: usize> {
    head: Option<usize>,
    tail: usize,
}

impl<const LINK: usize> Fifo<LINK> {
    fn push(&mut self, slots: &mut [Slot], index: usize) {
        slots[index].next[LINK] = None;
        match self.head {
            Some(_) => slots[self.tail].next[LINK] = Some(index),
            None => self.head = Some(index),
        }
        self.tail = index;
    }

    fn front(&mut self, slots: &[Slot]) -> Option<usize> {
        while slots[self.head?].state == State::Ended {
            self.pop(slots);
        }
        self.head
    }

    fn pop(&mut self, slots: &[Slot]) {
        self.head = self.head.and_then(|head| slots[head].next[LINK]);
    }
}

/// Events at the same instant are taken in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Reply(usize),
    Abandon(usize),
    Expiry(usize),
    Release(usize),
}

struct Host<'a> {
    storm: &'a Storm,
    sender: &'a Sender,
    slots: &'a mut [Slot],
    // A connection is in at most one of these two, so they share a link.
    backlog: Fifo<0>,
    timers: Fifo<0>,
    replies: Fifo<1>,
    /// The first connection that has not ended, and the first that is still held.
    oldest: usize,
    held: usize,
    in_kernel: u32,
    in_window: u32,
    now: u64,
    path_clear: u64,
    outcome: Outcome,
}

fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}

impl Host<'_> {
    fn path_time(&self, packets: u32) -> u64 {
        u64::from(packets) * SECOND / u64::from(self.storm.packet_rate.get())
    }

    fn turn(&self, index: usize) -> u64 {
        let rate = self.sender.pacer.map_or(0, |pacer| pacer.rate);
        let scaled = (index as u64).saturating_mul(SECOND);
        scaled.checked_div(rate.into()).unwrap_or(0)
    }

    fn next_event(&mut self) -> Option<(u64, Event)> {
        while self.slots.get(self.oldest)?.state == State::Ended {
            self.oldest += 1;
        }
        self.held = self.held.max(self.oldest);

        let pacer = self.sender.pacer;
        let reply = self.replies.front(self.slots);
        let expiry = self.timers.front(self.slots);
        let room = pacer.is_none_or(|pacer| self.in_kernel < pacer.window.get());
        [
            reply.and_then(|index| Some((self.slots[index].reply?, Event::Reply(index)))),
            expiry.map(|index| (self.slots[index].expires, Event::Expiry(index))),
            pacer.map(|pacer| {
                let deadline = self.turn(self.oldest).saturating_add(nanos(pacer.patience));
                (deadline, Event::Abandon(self.oldest))
            }),
            (room && self.held < self.slots.len())
                .then(|| (self.turn(self.held), Event::Release(self.held))),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Reply(index) => self.end(index),
            Event::Abandon(index) => {
                // Destroying an established id sends one request, outside the window.
                if self.slots[index].state == State::Held {
                    self.transmit();
                }
                self.give_up(index);
            }
            Event::Expiry(index) if self.slots[index].tries > self.sender.retries.into() => {
                self.give_up(index);
            }
            Event::Expiry(index) => {
                self.timers.pop(self.slots);
                self.in_window -= 1;
                self.enqueue(index);
            }
            Event::Release(index) => {
                self.held += 1;
                self.in_kernel += 1;
                self.enqueue(index);
            }
        }
    }

    fn enqueue(&mut self, index: usize) {
        self.slots[index].state = State::Queued;
        self.backlog.push(self.slots, index);
    }

    fn give_up(&mut self, index: usize) {
        self.outcome.gave_up += 1;
        self.end(index);
    }

    fn end(&mut self, index: usize) {
        let state = core::mem::replace(&mut self.slots[index].state, State::Ended);
        self.in_window -= u32::from(state == State::Sent);
        self.in_kernel -= u32::from(state != State::Held);
    }

    fn fill_window(&mut self) {
        while self.in_window < self.storm.window.get() {
            let Some(index) = self.backlog.front(self.slots) else {
                return;
            };
            self.backlog.pop(self.slots);
            self.timers.push(self.slots, index);
            self.in_window += 1;

            let reply = self.transmit();
            let slot = &mut self.slots[index];
            self.outcome.retransmissions += u64::from(slot.tries > 0);
            slot.state = State::Sent;
            slot.tries += 1;
            self.outcome.most_tries = self.outcome.most_tries.max(slot.tries);
            slot.expires = self.now.saturating_add(nanos(self.sender.wait));
            // Later copies only load the path: the first to get through is answered first.
            if slot.reply.is_none() && reply.is_some() {
                slot.reply = reply;
                self.replies.push(self.slots, index);
            }
        }
    }

    /// Sends one request from every host. Returns when the reply comes, unless it is dropped.
    fn transmit(&mut self) -> Option<u64> {
        self.outcome.requests += 1;
        let delay = self.path_clear.saturating_sub(self.now);
        let capacity = self.storm.queue.map(|queue| self.path_time(queue.get()));
        if capacity.is_some_and(|capacity| delay > 0 && delay >= capacity) {
            self.outcome.dropped += 1;
            return None;
        }
        let service = self.path_time(self.storm.hosts.get());
        self.path_clear = self.path_clear.max(self.now).saturating_add(service);
        Some(self.path_clear.saturating_add(nanos(self.storm.round_trip)))
    }
}

pub(super) fn run(storm: &Storm, sender: &Sender, slots: &mut [Slot]) -> Outcome {
    slots.fill(Slot::default());
    let mut host = Host {
        storm,
        sender,
        slots,
        backlog: Fifo::default(),
        timers: Fifo::default(),
        replies: Fifo::default(),
        oldest: 0,
        held: 0,
        in_kernel: 0,
        in_window: 0,
        now: 0,
        path_clear: 0,
        outcome: Outcome::default(),
    };
    while let Some((time, event)) = host.next_event() {
        host.now = host.now.max(time);
        host.handle(event);
        host.fill_window();
    }

    let all = |count: u64| count.saturating_mul(storm.hosts.get().into());
    Outcome {
        drain: Duration::from_nanos(host.now),
        path_clear: Duration::from_nanos(host.path_clear),
        requests: all(host.outcome.requests),
        retransmissions: all(host.outcome.retransmissions),
        dropped: all(host.outcome.dropped),
        gave_up: all(host.outcome.gave_up),
        most_tries: host.outcome.most_tries,
    }
}
