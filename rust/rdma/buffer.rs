// SPDX-License-Identifier: GPL-2.0

//! Data buffers, and a pool that reuses their pages, mappings and scatterlists.

use crate::{
    dma::{Flow, Mapped, Memory},
    Device,
};
use kernel::{
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    sizes::{SZ_1M, SZ_256K},
    sync::atomic::{Atomic, Relaxed},
};
use support::{
    fifo::{self, Fifo, Item},
    pages::{self, Lent, PageList},
};

/// The size of the largest buffer.
const MAX_SIZE: u32 = 1 << 30;

/// Sizes are a page times a power of two.
const CLASSES: usize = MAX_SIZE.ilog2() as usize - PAGE_SHIFT + 1;

/// A larger chunk would not fit through a bounce buffer.
const MAX_CHUNK_ORDER: u32 = (SZ_256K / PAGE_SIZE).ilog2();

/// What a pool may hold however much the others do, so that they cannot starve it.
const GUARANTEED: u64 = SZ_1M as u64;

/// With this many idle buffers of a size, one changes its purpose rather than another being made.
const SPARE_FOR_OTHERS: u32 = 8;

/// The bytes in all pools together.
static POOLED: Atomic<u64> = Atomic::new(0);

/// A buffer's part of [`POOLED`].
#[derive(Default)]
struct Charge(u64);

impl Charge {
    /// Charges `size`, and tells whether the pools still hold at most a quarter of all memory.
    fn new(size: u64) -> (Self, bool) {
        let pooled = POOLED.fetch_add(size, Relaxed) + size;
        (Self(size), pooled <= pages::total_bytes() / 4)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        POOLED.fetch_sub(self.0, Relaxed);
    }
}

#[inline]
fn class_of(len: u32) -> usize {
    (len.saturating_sub(1) | (PAGE_SIZE as u32 - 1)).ilog2() as usize + 1 - PAGE_SHIFT
}

/// # Invariants
///
/// `chunks` is not empty. They are initialised memory for one device, `size` bytes in all, and
/// `list` describes their pages in order.
pub(crate) struct Pages {
    pub(crate) list: PageList,
    pub(crate) chunks: KVVec<Mapped>,
    pub(crate) size: u32,
    class: usize,
    /// Set once a software iWARP device has sent from here. TCP holds on to such pages until
    /// the peer has acknowledged them, which is after the completion.
    pub(crate) spliced: bool,
    /// While posted: the bytes synced for the device.
    synced: u32,
    /// While posted: how many work requests of its lane must complete to free it.
    pub(crate) until: u32,
    /// While posted: what the completion reports.
    pub(crate) token: u32,
    /// While a READ on rxe fills it: where that must overwrite a canary.
    pub(crate) canary_at: Option<u32>,
    /// What it was last taken from its pool for.
    purpose: u64,
    charge: Charge,
}

impl Pages {
    /// Whether the network stack is still sending from the pages.
    #[inline]
    pub(crate) fn is_busy(&mut self) -> bool {
        if self.spliced {
            self.spliced = self.chunks.iter().any(|c| c.memory().is_shared());
        }
        self.spliced
    }

    #[inline(always)]
    fn each_chunk(&mut self, mut len: u32, visit: impl Fn(&mut Mapped, u32)) {
        if let ([chunk], 1..) = (self.chunks.as_mut_slice(), len) {
            return visit(chunk, len);
        }
        for chunk in &mut self.chunks {
            if len == 0 {
                break;
            }
            let part = len.min(chunk.memory().len());
            visit(chunk, part);
            len -= part;
        }
    }

    #[inline(always)]
    pub(crate) fn hand_over(&mut self, len: u32, flow: Flow) {
        self.synced = len;
        self.each_chunk(
            len,
            #[inline(always)]
            |chunk, part| chunk.hand_over(part, flow),
        );
    }

    #[inline(always)]
    pub(crate) fn take_back(&mut self) {
        let len = core::mem::take(&mut self.synced);
        self.each_chunk(len, Mapped::take_back);
    }
}

/// Memory that a device can send from and read into. It starts out zeroed.
///
/// Posting takes the buffer, and only a completion gives it back.
pub struct Buffer(pub(crate) Item<Pages>);

impl Buffer {
    /// Allocates at least `len` bytes, at most 1 GiB, in pieces as large as memory readily offers.
    pub fn new(device: &Device, len: u32) -> Result<Self> {
        if len > MAX_SIZE {
            return Err(EINVAL);
        }
        let class = class_of(len);
        let mut list = PageList::new(1 << class)?;
        let mut chunks = KVVec::new();
        let mut order = MAX_CHUNK_ORDER.min(class as u32);
        let mut missing = 1usize << class;
        while missing > 0 {
            let memory = match Memory::compound(order) {
                Ok(memory) => memory,
                Err(error) => {
                    order = order.checked_sub(1).ok_or(error)?;
                    continue;
                }
            };
            // SAFETY: The pages live as long as the list, and `lend` borrows the whole buffer.
            unsafe { list.extend(memory.start(), 1 << order) };
            chunks.push(Mapped::new(device, memory, Flow::Both)?, GFP_KERNEL)?;
            missing -= 1 << order;
        }
        Ok(Self(fifo::item(Pages {
            list,
            chunks,
            size: (PAGE_SIZE << class) as u32,
            class,
            spliced: false,
            synced: 0,
            until: 0,
            token: 0,
            canary_at: None,
            purpose: 0,
            charge: Charge::default(),
        })?))
    }

    /// The number of bytes in the buffer.
    #[inline]
    pub fn size(&self) -> u32 {
        self.0.size
    }

    #[inline]
    pub(crate) fn is_for(&self, device: &Device) -> bool {
        self.0.chunks.first().is_some_and(|c| c.device() == device)
    }

    /// Lends out the first `len` bytes, unless there are fewer or they are still being sent.
    #[inline]
    pub fn lend(&mut self, len: u32) -> Option<Lent<'_>> {
        match self.0.is_busy() {
            true => None,
            false => self.0.list.lend(len),
        }
    }

    /// Calls `copy` with the address, the position and the size of each part of a range.
    fn each_part(
        &self,
        offset: u32,
        len: usize,
        mut copy: impl FnMut(*mut u8, usize, usize),
    ) -> Result {
        let (mut skip, mut done) = (offset as usize, 0);
        if len > (self.size() as usize).checked_sub(skip).ok_or(EINVAL)? {
            return Err(EINVAL);
        }
        for memory in self.0.chunks.iter().map(Mapped::memory) {
            let size = memory.len() as usize;
            let part = size.saturating_sub(skip).min(len - done);
            if part > 0 {
                copy(memory.start().wrapping_add(skip), done, part);
            }
            (skip, done) = (skip.saturating_sub(size), done + part);
        }
        Ok(())
    }

    /// Copies the bytes at `offset` to `out`.
    pub fn read_at(&self, offset: u32, out: &mut [u8]) -> Result {
        self.each_part(offset, out.len(), |from, done, part| {
            // SAFETY: The part is initialised memory of ours, and nothing writes to it now.
            out[done..][..part].copy_from_slice(unsafe { core::slice::from_raw_parts(from, part) });
        })
    }

    /// Copies `bytes` to `offset`. Fails with `EBUSY` while TCP is still sending the old ones.
    pub fn write_at(&mut self, offset: u32, bytes: &[u8]) -> Result {
        self.0.list.overwrite(u32::MAX);
        self.store(offset, bytes)
    }

    /// [`Self::write_at`] for a caller that has noted the change in the list.
    pub(crate) fn store(&mut self, offset: u32, bytes: &[u8]) -> Result {
        if self.0.is_busy() {
            return Err(EBUSY);
        }
        self.each_part(offset, bytes.len(), |to, done, part| {
            // SAFETY: The part is memory that we have to ourselves, so it is not in `bytes`.
            unsafe { to.copy_from_nonoverlapping(bytes[done..][..part].as_ptr(), part) };
        })
    }
}

/// Puts an idle buffer that was taken for `purpose` first. Returns `false` if there is none, and a
/// new one of the size in `growth` is better than changing the purpose of another.
#[inline(never)]
fn bring_forward(idle: &mut Fifo<Pages>, purpose: u64, growth: Option<u64>) -> bool {
    let (mut found, mut count) = (false, 0);
    let mut suitable = idle.extract(|pages| {
        count += 1;
        pages.purpose == purpose && !core::mem::replace(&mut found, true)
    });
    if let Some(pages) = suitable.pop() {
        idle.push_front(pages);
    }
    found || count >= SPARE_FOR_OTHERS || growth.is_none_or(|size| !Charge::new(size).1)
}

/// Hands out buffers up to a total size, and keeps those that come back for reuse.
///
/// A reused buffer holds what was last in it, so give each peer a pool of its own. Once all
/// pools together hold a quarter of the host's memory, each is limited to 1 MiB.
pub struct BufferPool {
    idle: [Fifo<Pages>; CLASSES],
    idle_bytes: u64,
    lent_bytes: u64,
    limit: u64,
    /// One bit for each class that was taken from since the last [`Self::expire`].
    used: u32,
    device: Device,
}

impl BufferPool {
    /// An empty pool whose buffers, in use or not, never add up to more than `limit` bytes.
    pub fn new(device: &Device, limit: u32) -> Self {
        Self {
            idle: Default::default(),
            idle_bytes: 0,
            lent_bytes: 0,
            limit: limit.min(MAX_SIZE).into(),
            used: 0,
            device: device.clone(),
        }
    }

    /// Whether the limit allows taking a buffer of `len` bytes now.
    #[inline]
    pub fn has_room(&self, len: u32) -> bool {
        self.lent_bytes + ((PAGE_SIZE as u64) << class_of(len)) <= self.limit
    }

    /// A buffer of at least `len` bytes. Fails with `ENOBUFS` at the limit. May sleep.
    #[inline(always)]
    pub fn take(&mut self, len: u32) -> Result<Buffer> {
        self.take_for(len, 0)
    }

    /// Like [`Self::take`], but prefers a buffer that was last taken for the same `purpose`.
    #[inline(always)]
    pub fn take_for(&mut self, len: u32, purpose: u64) -> Result<Buffer> {
        let class = class_of(len);
        let size = (PAGE_SIZE as u64) << class;
        let idle = self.idle.get_mut(class).ok_or(ENOBUFS)?;
        self.used |= 1 << class;
        if idle.front().is_some_and(|next| next.purpose != purpose) {
            let can_grow = self.lent_bytes + self.idle_bytes + size <= self.limit;
            if !bring_forward(idle, purpose, can_grow.then_some(size)) {
                return self.grow(len, size, purpose);
            }
        }
        if let Some(mut pages) = idle.pop() {
            if !pages.is_busy() {
                self.idle_bytes -= size;
                self.lent_bytes += size;
                pages.purpose = purpose;
                return Ok(Buffer(pages));
            }
            idle.push(pages);
        }
        self.grow(len, size, purpose)
    }

    fn grow(&mut self, len: u32, size: u64, purpose: u64) -> Result<Buffer> {
        let room = self.limit.checked_sub(self.lent_bytes + size);
        let room = room.ok_or(ENOBUFS)?;
        for idle in self.idle.iter_mut().rev() {
            while self.idle_bytes > room {
                let Some(pages) = idle.pop() else { break };
                self.idle_bytes -= u64::from(pages.size);
            }
        }
        let (charge, within_budget) = Charge::new(size);
        if !within_budget {
            (self.idle, self.idle_bytes) = Default::default();
            if self.lent_bytes + size > GUARANTEED {
                return Err(ENOMEM);
            }
        }
        let mut buffer = Buffer::new(&self.device, len)?;
        (buffer.0.charge, buffer.0.purpose) = (charge, purpose);
        self.lent_bytes += size;
        Ok(buffer)
    }

    /// Takes back a buffer of this pool. One that is dropped instead counts against it for good.
    #[inline(always)]
    pub fn put(&mut self, Buffer(pages): Buffer) {
        let size = u64::from(pages.size);
        self.lent_bytes = self.lent_bytes.saturating_sub(size);
        if let Some(idle) = self.idle.get_mut(pages.class) {
            self.idle_bytes += size;
            match pages.spliced {
                // The longer it waits, the likelier TCP is done with it.
                true => idle.push(pages),
                false => idle.push_front(pages),
            }
        }
    }

    /// Whether any buffer waits for reuse.
    #[inline]
    pub fn has_idle(&self) -> bool {
        self.idle_bytes > 0
    }

    /// Frees the idle buffers of each size that nobody asked for since the last call.
    pub fn expire(&mut self) {
        let used = core::mem::take(&mut self.used);
        for (class, idle) in self.idle.iter_mut().enumerate() {
            while let Some(pages) = (used & 1 << class == 0).then(|| idle.pop()).flatten() {
                self.idle_bytes -= u64::from(pages.size);
            }
        }
    }
}
