// SPDX-License-Identifier: GPL-2.0

//! The writes to one backstore that have arrived, by any channel, and have not ended.
//!
//! A write starts only when no earlier one to its blocks can still land: each has ended, or has been
//! overtaken and so will never start.

use crate::{
    collections::{NoMemory, Vector},
    footprint::Extent,
};
use core::{marker::PhantomData, mem};

/// A write of up to this many blocks is hashed by its start, in steps of the same size. So few
/// buckets can hold one that overlaps a given extent.
const STEP: u64 = 2048;
const BUCKETS: u64 = 128;

/// The bucket of the longer ones.
const LONG: usize = BUCKETS as usize;

/// Ends a list. No entry has this index.
const END: u32 = u32::MAX;

/// Asks for another round of a channel.
pub trait Wake: Clone {
    /// May be called with a [`WriteTable`] locked.
    fn wake(&self);
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// It met no other write when it arrived.
    Clear,
    Behind,
    Started,
    /// It cannot land, and is in no bucket.
    Retired,
}

/// A write in a [`WriteTable`].
pub struct Entry<W> {
    extent: Extent,
    arrival: u64,
    state: State,
    waiter: Option<W>,
    /// While it has a waiter: the entry that it waits for.
    blocker: u32,
    /// Whether another has named it so.
    is_awaited: bool,
    previous: u32,
    next: u32,
}

/// A write's hold on its [`Entry`].
pub(crate) struct Key {
    index: u32,
    /// Whether it started as it entered.
    pub(crate) started: bool,
}

/// Whether a write may start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Turn {
    Now,
    Later,
    Never,
}

/// A backstore's unfinished writes, shared by all channels. Their credits bound its size.
pub struct WriteTable<V, W> {
    entries: V,
    buckets: [u32; LONG + 1],
    /// The list of entries that no [`Key`] names.
    free: u32,
    arrivals: u64,
    _waker: PhantomData<W>,
}

impl<V: Default, W> Default for WriteTable<V, W> {
    fn default() -> Self {
        Self {
            entries: V::default(),
            buckets: [END; LONG + 1],
            free: END,
            arrivals: 0,
            _waker: PhantomData,
        }
    }
}

#[inline]
fn bucket_of(extent: Extent) -> usize {
    match extent.end - extent.start {
        ..=STEP => (extent.start / STEP % BUCKETS) as usize,
        _ => LONG,
    }
}

impl<V: Vector<Entry<W>>, W: Wake> WriteTable<V, W> {
    /// Whether no write can land any more.
    pub fn is_empty(&self) -> bool {
        self.buckets.iter().all(|&first| first == END)
    }

    /// An entry that overlaps `extent`, and that `pick` chooses.
    #[inline]
    fn find(&self, extent: Extent, mut pick: impl FnMut(&Entry<W>) -> bool) -> Option<u32> {
        let mut search = |bucket: usize| {
            let mut index = self.buckets[bucket];
            loop {
                let entry = self.entries.get(index as usize)?;
                if entry.extent.overlaps(extent) && pick(entry) {
                    return Some(index);
                }
                index = entry.next;
            }
        };
        let first = extent.start.saturating_sub(STEP - 1) / STEP;
        let end = extent.end.div_ceil(STEP).min(first + BUCKETS);
        let short = (first..end).find_map(|step| search((step % BUCKETS) as usize));
        short.or_else(|| search(LONG))
    }

    /// Notes a write's arrival. One that is `ready` starts, unless it has to wait.
    #[inline]
    pub(crate) fn enter(&mut self, extent: Extent, ready: bool) -> Result<Key, NoMemory> {
        let state = match self.find(extent, |_| true) {
            Some(_) => State::Behind,
            None if ready => State::Started,
            None => State::Clear,
        };
        let mut index = self.free;
        self.arrivals += 1;
        let entry = Entry {
            extent,
            arrival: self.arrivals,
            state,
            waiter: None,
            blocker: END,
            is_awaited: false,
            previous: END,
            next: END,
        };
        match self.entries.get_mut(index as usize) {
            Some(free) => self.free = mem::replace(free, entry).next,
            None => {
                index = self.entries.len() as u32;
                self.entries.try_push(entry)?;
            }
        }
        self.link(index);
        let started = state == State::Started;
        Ok(Key { index, started })
    }

    /// Reduces a write that has not started to the part `extent` of its blocks.
    pub(crate) fn narrow(&mut self, key: &Key, extent: Extent) {
        if let Some(entry) = self.retire(key.index) {
            (entry.extent, entry.state) = (extent, State::Behind);
            self.link(key.index);
        }
    }

    /// Starts the write if its turn has come. Otherwise `waker` is woken when it may have.
    ///
    /// With `overtake`, it waits only for writes that have started.
    #[inline]
    pub(crate) fn start(&mut self, key: &Key, overtake: bool, waker: &W) -> Turn {
        match self.entries.get_mut(key.index as usize) {
            Some(entry) if entry.state == State::Clear => {
                entry.state = State::Started;
                Turn::Now
            }
            Some(entry) if entry.state == State::Behind => self
                .contend(key.index, overtake, waker)
                .unwrap_or(Turn::Never),
            _ => Turn::Never,
        }
    }

    /// Each waiter names one blocker, so a crowd on one block is woken one by one.
    #[cold]
    fn contend(&mut self, index: u32, overtake: bool, waker: &W) -> Option<Turn> {
        let entry = self.entries.get(index as usize)?;
        let (extent, arrival) = (entry.extent, entry.arrival);
        let is_ahead = |other: &Entry<W>| other.arrival < arrival;
        let blocks = |other: &Entry<W>| !overtake || other.state == State::Started;
        if entry.waiter.is_some() && self.entries.get(entry.blocker as usize).is_some_and(blocks) {
            return Some(Turn::Later);
        }
        let blocker = self.find(extent, |other| is_ahead(other) && blocks(other));
        let entry = self.entries.get_mut(index as usize)?;
        entry.waiter = None;
        if let Some(blocker) = blocker {
            (entry.waiter, entry.blocker) = (Some(waker.clone()), blocker);
            self.entries.get_mut(blocker as usize)?.is_awaited = true;
            return Some(Turn::Later);
        }
        entry.state = State::Started;
        while let Some(overtaken) = self.find(extent, is_ahead) {
            self.retire(overtaken);
        }
        Some(Turn::Now)
    }

    /// The write has ended, or will never start.
    #[inline]
    pub(crate) fn leave(&mut self, key: Key) {
        self.retire(key.index);
        if let Some(entry) = self.entries.get_mut(key.index as usize) {
            entry.next = mem::replace(&mut self.free, key.index);
        }
    }

    /// Puts an entry first in its bucket.
    #[inline]
    fn link(&mut self, index: u32) {
        let Some(entry) = self.entries.get_mut(index as usize) else {
            return;
        };
        let next = mem::replace(&mut self.buckets[bucket_of(entry.extent)], index);
        (entry.previous, entry.next) = (END, next);
        if let Some(next) = self.entries.get_mut(next as usize) {
            next.previous = index;
        }
    }

    /// Takes an entry out of its bucket and returns it, unless it is retired already.
    #[inline]
    fn retire(&mut self, index: u32) -> Option<&mut Entry<W>> {
        let entry = self.entries.get_mut(index as usize)?;
        if mem::replace(&mut entry.state, State::Retired) == State::Retired {
            return None;
        }
        let (extent, previous, next) = (entry.extent, entry.previous, entry.next);
        let has_waiters = entry.is_awaited || entry.waiter.is_some();
        match self.entries.get_mut(previous as usize) {
            Some(previous) => previous.next = next,
            None => self.buckets[bucket_of(extent)] = next,
        }
        if let Some(next) = self.entries.get_mut(next as usize) {
            next.previous = previous;
        }
        if has_waiters {
            self.wake_around(index);
        }
        self.entries.get_mut(index as usize)
    }

    /// Wakes those that wait for an entry, and its own waiter.
    #[cold]
    fn wake_around(&mut self, index: u32) {
        for (place, entry) in (0..).zip(self.entries.iter_mut()) {
            let concerned = place == index || entry.blocker == index;
            if let Some(waiter) = entry.waiter.take_if(|_| concerned) {
                waiter.wake();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    impl Wake for () {
        fn wake(&self) {}
    }

    impl<T> Vector<T> for Plain<T> {
        fn try_push(&mut self, value: T) -> Result<(), NoMemory> {
            self.0.push(value);
            Ok(())
        }

        fn clear(&mut self) {
            self.0.clear();
        }
    }

    struct Plain<T>(Vec<T>);

    impl<T> Default for Plain<T> {
        fn default() -> Self {
            Self(Vec::new())
        }
    }

    impl<T> core::ops::Deref for Plain<T> {
        type Target = [T];

        fn deref(&self) -> &[T] {
            &self.0
        }
    }

    impl<T> core::ops::DerefMut for Plain<T> {
        fn deref_mut(&mut self) -> &mut [T] {
            &mut self.0
        }
    }

    /// Extents that begin and end around the edges of buckets, and of the address range.
    fn any_extent() -> impl Strategy<Value = Extent> {
        let steps = || prop::sample::select(vec![0, 1, 2, 3, BUCKETS - 1, BUCKETS, BUCKETS + 1]);
        let near = || (steps(), -2..=2i64).prop_map(|(n, off)| (n * STEP).wrapping_add_signed(off));
        (near(), near()).prop_filter_map("empty", |(start, blocks)| Extent::new(start, blocks))
    }

    proptest! {
        #[test]
        fn a_write_waits_if_and_only_if_it_overlaps(
            writes in prop::collection::vec((any_extent(), 0..8usize), 0..60),
        ) {
            let mut table = WriteTable::<Plain<Entry<()>>, ()>::default();
            let mut live: Vec<(Extent, Key)> = Vec::new();
            for (extent, ending) in writes {
                let key = table.enter(extent, true).unwrap();
                prop_assert_eq!(key.started, !live.iter().any(|other| other.0.overlaps(extent)));
                live.push((extent, key));
                if ending < live.len() {
                    table.leave(live.swap_remove(ending).1);
                }
            }
            live.into_iter().for_each(|(_, key)| table.leave(key));
            prop_assert!(table.is_empty());
            prop_assert!(table.entries.len() <= 8, "entries are reused");
        }
    }
}
