// SPDX-License-Identifier: GPL-2.0

//! The engine's traits, over the simulated world. They assert what the engine owes them.

use crate::{
    parts::{self, allocate, Array, Buffer, Command, Ending, Fence, Line, Sim, Waker},
    request::{backstore_of, BLOCK, TABLE},
    world::{Completion, Link, Operation, World, MEMORY},
};
use engine::{Counts, Designator, Entry, Event, NoMemory, Notice, Outcome, Task, Work};
use logic::scsi::{Done, Residual};
use std::{
    cell::{RefCell, RefMut},
    collections::VecDeque,
    mem,
    rc::Rc,
};

/// Few, so that a backlog of completions is common.
const POLL_BATCH: usize = 2;

pub type WriteTable = engine::WriteTable<Array<Entry<Waker>>, Waker>;

impl engine::Host for Sim {
    type Command = Command;
    type Commands = Line<Command>;
    type Fence = Fence;
    type Fences = Line<Fence>;
    type Mark = u32;
    type Waker = Waker;
    type Error = ();
    type Wire = Wire;
    type Backend = Backend;
    type Target = Target;

    fn command(task: Task<Self>) -> Result<Command, NoMemory> {
        allocate().map(|()| Command {
            task: Box::new(task),
            channel: 0,
            ending: Ending::Aborted,
        })
    }
}

/// One channel of the simulated world.
#[derive(Clone)]
pub struct ChannelRef {
    pub world: Rc<RefCell<World>>,
    pub channel: usize,
}

impl ChannelRef {
    fn link(&self) -> RefMut<'_, Link> {
        RefMut::map(self.world.borrow_mut(), |w| &mut w.links[self.channel])
    }
}

pub struct Wire {
    place: ChannelRef,
    batch: VecDeque<Completion>,
    staged: Vec<Operation>,
    reposted: u32,
    /// The sends, writes and marks so far, and their number at the last mark.
    issued: u32,
    marked: u32,
    pub lent: u32,
}

impl Wire {
    pub fn new(place: ChannelRef) -> Self {
        Self {
            place,
            batch: VecDeque::new(),
            staged: Vec::new(),
            reposted: 0,
            issued: 0,
            marked: 0,
            lent: 0,
        }
    }

    fn stage(&mut self, operation: Operation) {
        let mut link = self.place.link();
        link.slots = link.slots.checked_sub(1).expect("a post without a slot");
        self.issued += u32::from(!matches!(operation, Operation::Read(..)));
        self.staged.push(operation);
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.place.link().closed = true;
    }
}

impl engine::Wire<Sim> for Wire {
    fn poll(&mut self) -> bool {
        let link = &mut *self.place.link();
        link.told_to_close |= link.closes_in_round;
        link.waker.0.set(link.waker.0.get() || link.told_to_close);
        let completions = &mut link.completions;
        let count = completions.len().min(POLL_BATCH);
        self.batch.extend(completions.drain(..count));
        count == POLL_BATCH
    }

    fn next_event(&mut self) -> Option<Event<Sim>> {
        let world = &mut *self.place.world.borrow_mut();
        let link = &mut world.links[self.place.channel];
        loop {
            match self.batch.pop_front()? {
                Completion::Received(tag, bytes) => {
                    tag.inspect(|&tag| world.history.parsed(tag));
                    return Some(Event::Received(bytes));
                }
                Completion::Fetched(buffer, address) => {
                    link.slots += 1;
                    if address & TABLE == 0 {
                        world.history.fetched((address >> 32) as usize);
                    }
                    return Some(Event::Fetched(buffer));
                }
                Completion::Sent(bytes) => {
                    (link.slots, link.completed) = (link.slots + 1, link.completed + 1);
                    self.lent -= bytes;
                }
            }
        }
    }

    fn arm(&mut self) -> bool {
        let mut link = self.place.link();
        link.armed = true;
        !link.completions.is_empty()
    }

    fn check(&mut self) -> Result<(), ()> {
        self.place.link().is_up().then_some(()).ok_or(())
    }

    fn flush(&mut self) {
        let mut link = self.place.link();
        link.receives += mem::take(&mut self.reposted);
        link.outbound.extend(self.staged.drain(..));
    }

    fn repost(&mut self, _message: Vec<u8>) {
        self.reposted += 1;
    }

    fn has_slot(&mut self) -> bool {
        let link = self.place.link();
        link.slots > 0 && !link.broken
    }

    fn send(&mut self, fill: impl FnOnce(&mut [u8]) -> usize) {
        let mut iu = vec![0; srp::response::MAX_LEN];
        let len = fill(&mut iu);
        iu.truncate(len);
        (self.place.world.borrow_mut().history).response_staged(parts::tag_of(&iu));
        self.stage(Operation::Send(iu));
    }

    fn write(&mut self, buffer: Buffer, len: u32, to: u64) {
        assert!(len <= buffer.size);
        self.stage(Operation::Write(buffer, to));
    }

    fn read(&mut self, buffer: Buffer, len: u32, from: u64) -> Result<(), Buffer> {
        assert!(len <= buffer.size);
        self.stage(Operation::Read(buffer, from));
        Ok(())
    }

    fn mark(&mut self) -> Option<u32> {
        self.has_slot().then(|| {
            if self.marked != self.issued {
                self.stage(Operation::Mark);
                self.marked = self.issued;
            }
            self.issued
        })
    }

    fn has_passed(&self, mark: u32) -> bool {
        self.place.link().completed >= mark
    }
}

impl engine::Buffers<Sim> for Wire {
    fn size_for(&self, len: u32) -> u32 {
        len.max(BLOCK).next_power_of_two()
    }

    fn has_room(&self, len: u32) -> bool {
        self.lent + self.size_for(len) <= MEMORY
    }

    fn take(&mut self, len: u32, _lun: u64) -> Result<Buffer, NoMemory> {
        assert!(self.has_room(len), "a buffer past the limit");
        allocate()?;
        self.lent += self.size_for(len);
        Ok(Buffer {
            size: self.size_for(len),
            holds: None,
            bytes: Vec::new(),
        })
    }

    fn put(&mut self, buffer: Buffer) {
        self.lent -= buffer.size;
    }

    fn inspect<T>(buffer: &Buffer, len: u32, look: impl FnOnce(&[u8]) -> T) -> Result<T, NoMemory> {
        allocate().map(|()| look(&buffer.bytes[..len as usize]))
    }
}

pub struct Backend {
    pub place: ChannelRef,
    pub tables: Rc<RefCell<[WriteTable; 2]>>,
    pub staged: Vec<(usize, Command)>,
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.place.link().gone = true;
    }
}

impl engine::Backend<Sim> for Backend {
    fn is_revoked(&self) -> bool {
        false
    }

    fn backstore(&mut self, lun: u64) -> Result<Option<usize>, NoMemory> {
        allocate().map(|()| backstore_of(lun as u8))
    }

    fn destination(&mut self, _lun: u64, name: &Designator) -> Result<Option<usize>, NoMemory> {
        allocate().map(|()| Some(name[0].into()))
    }

    fn with_writes<T>(
        &self,
        backstore: usize,
        visit: impl FnOnce(&mut WriteTable) -> T,
    ) -> Option<T> {
        Some(visit(&mut self.tables.borrow_mut()[backstore]))
    }

    fn submit(&mut self, mut command: Command) {
        let world = &mut *self.place.world.borrow_mut();
        world.history.submitted(command.tag() as usize);
        command.channel = self.place.channel;
        if let Work::Manage(_) = command.work() {
            return world.functions.push((command, None));
        }
        match backstore_of(command.lun() as u8) {
            None => world.refuse(command),
            found @ Some(disk) => {
                assert!(command.bound_to().is_none_or(|bound_to| bound_to == found));
                self.staged.push((disk, command));
            }
        }
    }

    fn flush(&mut self) {
        for (disk, command) in self.staged.drain(..) {
            assert!(
                !self.place.link().told_to_close,
                "a closing channel submits"
            );
            let backlog = &mut self.place.world.borrow_mut().disks[disk].backlog;
            match command.skips_backlog() {
                true => backlog.push_front(command),
                false => backlog.push_back(command),
            }
        }
    }

    fn recall(&mut self, pick: impl Fn(u64, u64) -> bool) {
        let world = &mut *self.place.world.borrow_mut();
        let is_picked = |c: &Command| c.channel == self.place.channel && pick(c.tag(), c.lun());
        let staged: Vec<_>;
        (staged, self.staged) = self.staged.drain(..).partition(|(_, c)| is_picked(c));
        let mut picked: VecDeque<_> = staged.into_iter().map(|(_, command)| command).collect();
        for disk in &mut world.disks {
            let mut queued;
            (queued, disk.backlog) = disk.backlog.drain(..).partition(is_picked);
            picked.append(&mut queued);
        }
        for command in picked {
            world.give_back(command, Ending::Aborted);
        }
    }

    fn finished(&mut self) -> Line<Command> {
        Line(mem::take(&mut self.place.link().finished))
    }

    fn outcome(command: &Command) -> Outcome<'_> {
        match command.ending {
            Ending::Status(status, data_in) => Outcome::Done(Done {
                status,
                sense: &[],
                residual: Residual::None,
                data_in,
            }),
            Ending::Managed(code) => Outcome::Managed(code),
            Ending::Aborted => Outcome::Aborted,
        }
    }
}

pub struct Target {
    pub place: ChannelRef,
    pub waker: Waker,
    pub counts: Rc<std::cell::Cell<Counts>>,
}

impl engine::Target<Sim> for Target {
    fn must_close(&self) -> bool {
        self.place.link().told_to_close
    }

    fn fence_siblings(&self, lun: u64) -> Result<Rc<()>, NoMemory> {
        let (reset, initiator) = (Rc::new(()), self.place.link().initiator);
        for (index, link) in self.place.world.borrow_mut().links.iter_mut().enumerate() {
            if link.initiator == initiator && index != self.place.channel && !link.gone {
                allocate()?;
                link.fences.push_back(Fence {
                    fence: engine::Fence::new(lun),
                    reset: Rc::downgrade(&reset),
                    waker: self.waker.clone(),
                });
                link.waker.0.set(true);
            }
        }
        Ok(reset)
    }

    fn is_settled(reset: &Rc<()>) -> bool {
        Rc::weak_count(reset) == 0
    }

    fn fences(&self) -> Line<Fence> {
        Line(mem::take(&mut self.place.link().fences))
    }

    fn is_awaited(fence: &Fence) -> bool {
        fence.reset.strong_count() > 0
    }

    fn waker(&self) -> &Waker {
        &self.waker
    }

    fn now_ms(&self) -> u64 {
        self.place.world.borrow().now_ms
    }

    fn wake_in(&self, ms: u32) {
        let at = self.now_ms() + u64::from(ms);
        self.place.link().alarm = Some(at);
    }

    fn publish(&self, counts: &Counts) {
        self.counts.set(*counts);
    }

    fn log(&self, _notice: Notice) {}
}
