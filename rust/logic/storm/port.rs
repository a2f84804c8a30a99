// SPDX-License-Identifier: GPL-2.0

//! The kernel's window, its queue and its timers, as in `drivers/infiniband/core/mad.c`.

use super::{
    alloc::{
        collections::{BTreeSet, VecDeque},
        vec,
        vec::Vec,
    },
    path::MILLISECOND,
};
use crate::backoff::{Limits, Timer};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    /// Not yet posted, or ended.
    #[default]
    Idle,
    /// Behind a full window, where its timer does not run.
    Queued,
    Sent {
        expires: u64,
    },
}

#[derive(Clone, Copy, Default)]
struct Request {
    state: State,
    tries: u32,
    resends: u32,
    /// The wait of the try that is queued, and of those after it.
    wait_ms: u32,
    next_ms: u32,
}

pub(super) struct Port {
    requests: Vec<Request>,
    /// The requests in the window, by expiry.
    sent: BTreeSet<(u64, usize)>,
    window: usize,
    /// Ended requests leave it lazily.
    queue: VecDeque<usize>,
    /// Requests that are posted and have not ended.
    pub(super) waiting: usize,
}

impl Port {
    pub(super) fn new(requests: usize, window: usize) -> Self {
        Self {
            requests: vec![Request::default(); requests],
            sent: BTreeSet::new(),
            window,
            queue: VecDeque::new(),
            waiting: 0,
        }
    }

    pub(super) fn post(&mut self, index: usize, limits: Limits) {
        self.requests[index] = Request {
            state: State::Queued,
            tries: limits.tries,
            resends: 0,
            wait_ms: limits.wait_ms,
            next_ms: limits.wait_ms,
        };
        self.queue.push_back(index);
        self.waiting += 1;
    }

    pub(super) fn is_waiting(&self, index: usize) -> bool {
        self.requests[index].state != State::Idle
    }

    /// The first request in the queue, if the window has room for it. [`Self::send`] must follow.
    pub(super) fn dequeue(&mut self) -> Option<usize> {
        while self.sent.len() < self.window {
            let index = self.queue.pop_front()?;
            if self.is_waiting(index) {
                return Some(index);
            }
        }
        None
    }

    /// Starts the timer of a try. Returns how many tries came before it.
    pub(super) fn send(&mut self, index: usize, now: u64) -> u32 {
        let request = &mut self.requests[index];
        let expires = now.saturating_add(u64::from(request.wait_ms) * MILLISECOND);
        request.state = State::Sent { expires };
        self.sent.insert((expires, index));
        request.resends
    }

    pub(super) fn in_window(&self) -> impl Iterator<Item = usize> + '_ {
        self.sent.iter().map(|&(_, index)| index)
    }

    pub(super) fn next_expiry(&self) -> Option<(u64, usize)> {
        self.sent.first().copied()
    }

    /// Moves an expired request to the tail of the queue. Fails if it has had all its tries.
    pub(super) fn retry(&mut self, index: usize) -> bool {
        let has_tries = self.requests[index].resends + 1 < self.requests[index].tries;
        if has_tries {
            self.stop_timer(index, State::Queued);
            let request = &mut self.requests[index];
            request.resends += 1;
            request.wait_ms = request.next_ms;
            self.queue.push_back(index);
        }
        has_tries
    }

    pub(super) fn end(&mut self, index: usize) {
        self.waiting -= usize::from(self.is_waiting(index));
        self.stop_timer(index, State::Idle);
    }

    fn stop_timer(&mut self, index: usize, next: State) {
        if let State::Sent { expires } = core::mem::replace(&mut self.requests[index].state, next) {
            self.sent.remove(&(expires, index));
        }
    }

    pub(super) fn timer(&mut self, index: usize, now: u64) -> impl Timer + '_ {
        RequestTimer {
            port: self,
            index,
            now,
        }
    }
}

struct RequestTimer<'a> {
    port: &'a mut Port,
    index: usize,
    now: u64,
}

impl Timer for RequestTimer<'_> {
    fn resends(&self) -> u32 {
        self.port.requests[self.index].resends
    }

    fn next_ms(&self) -> u32 {
        self.port.requests[self.index].next_ms
    }

    fn set_next_ms(&mut self, wait_ms: u32) {
        self.port.requests[self.index].next_ms = wait_ms;
    }

    fn restart(&mut self, wait_ms: u32) -> bool {
        let request = &mut self.port.requests[self.index];
        (request.wait_ms, request.next_ms) = (wait_ms, wait_ms);
        if let State::Sent { .. } = request.state {
            self.port.stop_timer(self.index, State::Queued);
            self.port.send(self.index, self.now);
        }
        self.port.is_waiting(self.index)
    }
}
