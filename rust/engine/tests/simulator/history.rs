// SPDX-License-Identifier: GPL-2.0

//! What has happened to each request, and the promises that this must keep.
//!
//! Nothing here knows how the engine works. It sees only what crosses the wire or reaches a disk.

use crate::request::{backstore_of, Attribute, Kind, Request};

pub const GOOD: u8 = 0x00;
pub const BUSY: u8 = 0x08;

/// One request. Its tag is its place in the history, and times are counts of events.
#[derive(Debug)]
pub struct Record {
    pub request: Request,
    pub channel: usize,
    pub initiator: u8,
    /// When it reached the completion queue.
    delivered: Option<u64>,
    /// When the engine read it.
    arrived: Option<u64>,
    pub submitted: bool,
    in_backend: bool,
    landed: bool,
    has_data: bool,
    response_staged: bool,
    /// It is an abort whose victim was unanswered when it arrived.
    must_succeed: bool,
    /// It was aborted, so it may go without a response.
    pub excused: bool,
    /// The initiator has reused its tag and its memory.
    forgotten: bool,
    /// The status, or the code of a task-management function.
    pub answer: Option<u8>,
}

#[derive(Default)]
pub struct History {
    pub records: Vec<Record>,
    events: u64,
}

impl History {
    fn stamp(&mut self) -> Option<u64> {
        self.events += 1;
        Some(self.events)
    }

    pub fn sent(&mut self, request: Request, channel: usize, initiator: u8) -> usize {
        self.records.push(Record {
            request,
            channel,
            initiator,
            delivered: None,
            arrived: None,
            submitted: false,
            in_backend: false,
            landed: false,
            has_data: false,
            response_staged: false,
            must_succeed: false,
            excused: false,
            forgotten: false,
            answer: None,
        });
        self.records.len() - 1
    }

    pub fn delivered(&mut self, tag: usize) {
        self.records[tag].delivered = self.stamp();
    }

    /// The earlier commands of its channel that a task-management function is about.
    fn victims(&self, tag: usize) -> Vec<usize> {
        let function = &self.records[tag];
        let is_victim = |&other: &usize| {
            let Record {
                request, channel, ..
            } = &self.records[other];
            let named = match function.request.kind {
                Kind::Abort(victim) => victim == other,
                kind => kind == Kind::Reset && request.lun == function.request.lun,
            };
            named && *channel == function.channel && !request.is_management()
        };
        (0..tag).filter(is_victim).collect()
    }

    pub fn parsed(&mut self, tag: usize) {
        self.records[tag].arrived = self.stamp();
        let is_abort = matches!(self.records[tag].request.kind, Kind::Abort(_));
        for victim in self.victims(tag) {
            let victim = &mut self.records[victim];
            let unanswered = !victim.response_staged && !victim.excused;
            victim.excused = true;
            self.records[tag].must_succeed = is_abort && unanswered;
        }
    }

    /// The engine is given the data that it has read. Only now can it see a copy's destination.
    pub fn fetched(&mut self, tag: usize) {
        let request = self.records[tag].request;
        if request.kind == Kind::Copy && backstore_of(request.lun) != Some(0) {
            self.records[tag].arrived = self.stamp();
        }
    }

    /// ORDERED commands run alone in their logical unit, in the order of their arrival.
    pub fn submitted(&mut self, tag: usize) {
        let this = &self.records[tag];
        assert!(!this.submitted, "{tag} is submitted twice");
        assert!(!this.forgotten, "{tag} starts after it was aborted");
        for (index, other) in self.records.iter().enumerate() {
            let attributes = [this.request.attribute, other.request.attribute];
            let later = attributes[usize::from(index > tag)];
            let related = (other.channel, other.request.lun) == (this.channel, this.request.lun)
                && !(this.request.is_management() || other.request.is_management())
                && attributes.contains(&Attribute::Ordered)
                && later != Attribute::HeadOfQueue;
            let conflicts = other.in_backend || (index > tag && other.submitted);
            assert!(!(related && conflicts), "{tag} and {index} are not ORDERED");
        }
        (self.records[tag].submitted, self.records[tag].in_backend) = (true, true);
    }

    pub fn left_backend(&mut self, tag: usize) {
        self.records[tag].in_backend = false;
    }

    /// No write lands on one that arrived after it.
    pub fn landed(&mut self, tag: usize) {
        let this = &self.records[tag];
        for (index, other) in self.records.iter().enumerate() {
            let is_newer = other.landed && other.arrived > this.arrived;
            assert!(
                !(is_newer && other.request.overlaps(&this.request)),
                "write {tag} lands on the newer {index}"
            );
        }
        self.records[tag].landed = true;
    }

    /// The initiator's memory is read or written.
    pub fn accessed(&mut self, tag: usize, writes: bool) {
        let record = &mut self.records[tag];
        assert!(!record.forgotten, "a reply overtook the data of {tag}");
        assert!(record.answer.is_none(), "data follows the response {tag}");
        record.has_data |= writes;
    }

    pub fn response_staged(&mut self, tag: usize) {
        self.records[tag].response_staged = true;
    }

    /// The initiator gets a response. `short_of_memory` is whether any allocation has failed.
    pub fn answered(&mut self, tag: usize, answer: u8, short_of_memory: bool) {
        let this = &self.records[tag];
        assert!(!this.forgotten, "a reply overtook the response {tag}");
        assert!(this.answer.is_none(), "{tag} is answered twice");
        assert!(!this.in_backend, "{tag} is answered while it runs");
        assert!(!this.must_succeed || answer == 0, "the abort {tag} failed");
        let succeeded = answer == GOOD && !this.request.is_management();
        assert!(!succeeded || this.submitted, "{tag} is GOOD and never ran");
        assert_eq!(
            this.has_data,
            succeeded && this.request.kind == Kind::Read,
            "whether {tag} has brought data"
        );
        let mut others = self.records.iter().filter(|r| !std::ptr::eq(*r, this));
        let is_contested = others.any(|other| other.request.may_overlap(&this.request));
        assert!(
            answer != BUSY || is_contested || short_of_memory,
            "{tag} is BUSY for no reason"
        );

        let mut ended = self.victims(tag);
        if this.request.kind == Kind::Reset && answer == 0 {
            ended.extend((0..self.records.len()).filter(|&other| {
                let other = &self.records[other];
                (other.initiator, other.request.lun) == (this.initiator, this.request.lun)
                    && other.delivered.is_some_and(|at| Some(at) < this.delivered)
                    && !other.request.is_management()
            }));
        }
        // A closed sibling's command can still be in a backstore, but nothing of it comes back.
        ended.iter().for_each(|&t| self.records[t].forgotten = true);
        self.records[tag].answer = Some(answer);
    }
}
