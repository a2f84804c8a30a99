// SPDX-License-Identifier: GPL-2.0

//! Keeping each write behind earlier ones to the same blocks, on whatever channel those came.
//!
//! An initiator that gives up on a write repeats it, perhaps on another path, and goes on. The first
//! copy must not land on what it writes next. So a write enters its backstore's table as it
//! arrives, and waits there for its turn.

use crate::{
    channel::Channel,
    collections::NoMemory,
    footprint::{self, Extent, Footprint},
    host::{Backend, Buffers, Host, Notice, Target},
    reply::release_claim,
    task::{Claim, Data, Task, Verdict},
    write_table::Turn,
};
use core::mem;
use srp::data::Direction;

/// How long a write waits for earlier ones, which can be stuck in a disk or behind a silent peer.
///
/// It then gets BUSY if one of them is in the backstore. Otherwise it starts, and they get BUSY.
pub const PATIENCE_MS: u32 = 2000;

/// More than the length fields of a parameter list can describe to LIO.
const MAX_LIST: u32 = 1 << 17;

impl<H: Host> Channel<H> {
    /// Enters a write that has just arrived in its backstore's table. It is `ready` if it has its
    /// data, and [`Self::execute`] comes next.
    #[inline]
    pub(crate) fn claim(&mut self, task: &mut Task<H>, ready: bool) -> Result<(), NoMemory> {
        if task.direction == Some(Direction::In) {
            return Ok(());
        }
        match Footprint::of(task.cdb()) {
            Footprint::Nothing => Ok(()),
            Footprint::Blocks(extent) => self.enter(task, None, extent, ready),
            Footprint::Unmap | Footprint::Copy => self.claim_listed(task),
        }
    }

    /// Until its parameter list is there, the command may be for any block.
    #[cold]
    fn claim_listed(&mut self, task: &mut Task<H>) -> Result<(), NoMemory> {
        if task.direction.is_some() {
            self.enter(task, None, Extent::ALL, false)?;
        }
        self.narrow_claim(task)
    }

    /// Reduces the claim of a command to what its parameter list names, if it has that list.
    #[inline(never)]
    pub(crate) fn narrow_claim(&mut self, task: &mut Task<H>) -> Result<(), NoMemory> {
        let footprint @ (Footprint::Unmap | Footprint::Copy) = Footprint::of(task.cdb()) else {
            return Ok(());
        };
        let Claim::Entered { backstore, key, .. } = &task.claim else {
            return Ok(());
        };
        let parse = |list: &[u8]| match footprint {
            Footprint::Copy => footprint::copied(list).map(|(name, extent)| (Some(name), extent)),
            _ => footprint::unmapped(list).map(|extent| (None, extent)),
        };
        let len = task.len.min(MAX_LIST);
        let listed = match &task.data {
            Data::None => return Ok(()),
            Data::Pooled(buffer) => H::Wire::inspect(buffer, len, parse)?,
            Data::Immediate(message) => {
                let start = self.terms.immediate_offset.map_or(0, usize::from);
                let list = H::bytes(message).get(start..start + len as usize);
                list.and_then(parse)
            }
        };
        let destination = match listed {
            Some((Some(name), _)) => self.backend.destination(task.lun(), &name)?,
            Some((None, _)) => Some(*backstore),
            None => None,
        };
        match (destination, listed) {
            (Some(own), Some((_, extent))) if own == *backstore => {
                (self.backend).with_writes(own, |table| table.narrow(key, extent));
            }
            (Some(_), Some((_, extent))) => {
                release_claim(&self.backend, task);
                self.enter(task, destination, extent, false)?;
            }
            _ if footprint == Footprint::Unmap => release_claim(&self.backend, task),
            // A backstore that passes commands through may know more kinds of copy than LIO does.
            _ => {}
        }
        Ok(())
    }

    /// Claims `extent` of the `destination` of a copy, or else of the task's own backstore.
    #[inline(always)]
    fn enter(
        &mut self,
        task: &mut Task<H>,
        destination: Option<H::Backstore>,
        extent: Extent,
        ready: bool,
    ) -> Result<(), NoMemory> {
        let backstore = match destination {
            None => self.backend.backstore(task.lun())?,
            found => found,
        };
        task.claim = match backstore {
            // LIO lets a command without data through to a read-only unit.
            None if task.direction.is_none() => Claim::None,
            None => Claim::Unmapped,
            Some(backstore) => {
                let key = (self.backend).with_writes(backstore, |table| table.enter(extent, ready));
                Claim::Entered {
                    backstore,
                    key: key.ok_or(NoMemory)??,
                    copies: destination.is_some(),
                }
            }
        };
        Ok(())
    }

    #[inline]
    fn turn(&self, task: &Task<H>, impatient: bool) -> Turn {
        match &task.claim {
            Claim::Entered { backstore, key, .. } if !key.started => {
                let (overtake, waker) = (impatient || task.is_urgent(), self.target.waker());
                let turn =
                    (self.backend).with_writes(*backstore, |t| t.start(key, overtake, waker));
                turn.unwrap_or(Turn::Never)
            }
            _ => Turn::Now,
        }
    }

    #[inline]
    pub(crate) fn submit(&mut self, command: H::Command) {
        self.submitted += 1;
        self.backend.submit(command);
    }

    /// Gives a command that has its data to the backend, now or when its turn has come.
    #[inline(always)]
    pub(crate) fn execute(&mut self, mut command: H::Command) {
        match self.turn(&command, false) {
            Turn::Now => self.submit(command),
            Turn::Never => self.fail(command, Verdict::Busy),
            Turn::Later => {
                command.deadline = self.target.now_ms() + u64::from(PATIENCE_MS);
                self.contending.push(command);
            }
        }
    }

    /// Looks at each write that waits for its turn.
    #[cold]
    pub(crate) fn contend(&mut self) {
        let (mut all, now) = (mem::take(&mut self.contending), self.target.now_ms());
        while let Some(command) = all.pop() {
            let left = command.deadline.saturating_sub(now) as u32;
            match self.turn(&command, left == 0) {
                Turn::Now => self.submit(command),
                Turn::Never => self.fail(command, Verdict::Busy),
                Turn::Later if left == 0 => {
                    self.target.log(Notice::Contested(command.lun()));
                    self.fail(command, Verdict::Busy);
                }
                Turn::Later => self.contending.push(command),
            }
        }
    }

    /// Makes sure of a round when the oldest waiting write runs out of patience.
    #[cold]
    pub(crate) fn set_alarm(&mut self) {
        if let Some(oldest) = self.contending.pop() {
            let left = oldest.deadline.saturating_sub(self.target.now_ms());
            self.target.wake_in(left as u32);
            self.contending.push_front(oldest);
        }
    }
}
