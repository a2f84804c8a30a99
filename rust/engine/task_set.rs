// SPDX-License-Identifier: GPL-2.0

//! What each logical unit has of a channel, so that one that is stuck holds up only itself.

use crate::collections::{NoMemory, Vector};
use srp::request::Attribute;

/// A logical unit's commands on one channel, from their arrival to their outcome.
#[derive(Default)]
pub(crate) struct TaskSet {
    lun: u64,
    /// Without any, the set can go to another logical unit.
    commands: u32,
    started: u32,
    /// The bytes in the buffers of those that have started.
    held: u32,
    /// Whether the last to start, other than at the head of the queue, was ordered.
    after_ordered: bool,
    /// Whether this pass over the waiting commands has left one behind.
    passed: bool,
}

/// A command's part in its task set.
pub(crate) struct Member {
    set: usize,
    /// The size of its buffer, once it has started.
    held: Option<u32>,
}

pub(crate) struct TaskSets<V> {
    sets: V,
    held: u32,
    limit: u32,
    /// Whether this pass has left behind a set that holds nothing, for lack of memory.
    starving: bool,
}

impl<V: Vector<TaskSet>> TaskSets<V> {
    pub(crate) fn new(limit: u32) -> Self {
        Self {
            sets: V::default(),
            held: 0,
            limit,
            starving: false,
        }
    }

    #[inline]
    pub(crate) fn join(&mut self, lun: u64) -> Result<Member, NoMemory> {
        let set = match self.sets.iter().position(|set| set.lun == lun) {
            Some(set) => set,
            None => self.open(lun)?,
        };
        self.sets.get_mut(set).ok_or(NoMemory)?.commands += 1;
        Ok(Member { set, held: None })
    }

    #[inline(never)]
    fn open(&mut self, lun: u64) -> Result<usize, NoMemory> {
        let fresh = TaskSet {
            lun,
            ..TaskSet::default()
        };
        let mut sets = self.sets.iter_mut().enumerate();
        if let Some((index, idle)) = sets.find(|(_, set)| set.commands == 0) {
            *idle = fresh;
            return Ok(index);
        }
        self.sets.try_push(fresh)?;
        Ok(self.sets.len() - 1)
    }

    /// Whether the set lets a command start with a buffer of `size` bytes.
    ///
    /// Beyond its first buffer, a set gets at most half of what the others leave.
    #[inline]
    pub(crate) fn admits(&self, member: &Member, attribute: Attribute, size: u32) -> bool {
        let Some(set) = self.sets.get(member.set) else {
            return false;
        };
        let in_order = match attribute {
            Attribute::HeadOfQueue => true,
            Attribute::Ordered => !set.passed && set.started == 0,
            _ => !set.passed && (!set.after_ordered || set.started == 0),
        };
        if !in_order || size == 0 {
            return in_order;
        }
        let left = self.limit - (self.held - set.held);
        match set.held {
            0 => size <= left,
            held => held + size <= left / 2 && !self.starving,
        }
    }

    /// Leaves a command behind, and with it the rest of its set, until [`Self::end_pass`].
    pub(crate) fn pass(&mut self, member: &Member, size: u32) {
        if let Some(set) = self.sets.get_mut(member.set) {
            self.starving |= !set.passed && set.held == 0 && size > self.limit - self.held;
            set.passed = true;
        }
    }

    pub(crate) fn end_pass(&mut self) {
        self.starving = false;
        self.sets.iter_mut().for_each(|set| set.passed = false);
    }

    /// Starts a command that the set [admits](Self::admits).
    #[inline]
    pub(crate) fn start(&mut self, member: &mut Member, attribute: Attribute, size: u32) {
        if let Some(set) = self.sets.get_mut(member.set) {
            if attribute != Attribute::HeadOfQueue {
                set.after_ordered = attribute == Attribute::Ordered;
            }
            set.started += 1;
            set.held += size;
            self.held += size;
            member.held = Some(size);
        }
    }

    /// Takes back a start.
    #[inline]
    pub(crate) fn stop(&mut self, member: &mut Member) {
        if let (Some(size), Some(set)) = (member.held.take(), self.sets.get_mut(member.set)) {
            set.started -= 1;
            set.held -= size;
            self.held -= size;
        }
    }

    #[inline]
    pub(crate) fn leave(&mut self, mut member: Member) {
        self.stop(&mut member);
        if let Some(set) = self.sets.get_mut(member.set) {
            set.commands -= 1;
        }
    }
}
