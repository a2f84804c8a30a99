// SPDX-License-Identifier: GPL-2.0

//! Memory that is mapped for DMA, and whether the CPU or the device owns it: whose turn it is.

use crate::{bounce::Bounced, Device};
use core::ops::Range;
use kernel::{page::PAGE_SIZE, prelude::*, warn_on};

/// Who writes to a mapping.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DmaDirection {
    ToDevice,
    FromDevice,
    Both,
}

impl DmaDirection {
    pub(crate) fn as_raw(self) -> sys::dma_data_direction {
        match self {
            Self::ToDevice => sys::DMA_TO_DEVICE,
            Self::FromDevice => sys::DMA_FROM_DEVICE,
            Self::Both => sys::DMA_BIDIRECTIONAL,
        }
    }
}

/// Maps the `len` bytes at `start` for `device`, and returns their DMA address.
///
/// # Safety
///
/// They must be memory in the direct map that outlives the mapping.
pub(crate) unsafe fn map_single(
    device: &Device,
    start: *mut u8,
    len: usize,
    direction: DmaDirection,
) -> Result<u64> {
    let raw = device.as_raw();
    // SAFETY: The device is alive, and the caller answers for the memory.
    let address = unsafe { sys::ib_dma_map_single(raw, start.cast(), len, direction.as_raw()) };
    // SAFETY: `device` keeps `raw` usable.
    match unsafe { sys::ib_dma_mapping_error(raw, address) } {
        0 => Ok(address),
        _ => Err(ENOMEM),
    }
}

enum Source {
    Slab,
    /// One compound page, to which the network stack may take references.
    Compound(*mut sys::page),
    Exact,
}

/// Physically contiguous memory, from the NUMA node of the device that it is for if that has some.
///
/// # Invariants
///
/// Owns `len` bytes at `start` in the direct map, allocated as `source` says.
pub(crate) struct Memory {
    start: *mut u8,
    len: u32,
    source: Source,
}

// SAFETY: Plain memory can be used and freed by any thread.
unsafe impl Send for Memory {}

impl Memory {
    fn checked(start: *mut c_void, len: u32, source: Source) -> Result<Self> {
        if start.is_null() {
            return Err(ENOMEM);
        }
        let start = start.cast();
        // INVARIANT: Each caller has just allocated `len` bytes from `source`.
        Ok(Self { start, len, source })
    }

    /// Zeroed memory from the slab allocator.
    pub(crate) fn small(device: &Device, len: u32) -> Result<Self> {
        let gfp = sys::GFP_KERNEL | sys::__GFP_ZERO;
        // SAFETY: `kmalloc_node()` takes any size, and returns null for one that is too large.
        let start = unsafe { sys::kmalloc_node(len.max(1) as usize, gfp, device.node()) };
        Self::checked(start, len.max(1), Source::Slab)
    }

    /// Whole pages that cover `len` bytes, not zeroed.
    pub(crate) fn pages(device: &Device, len: u32) -> Result<Self> {
        let len = len.max(1).checked_next_multiple_of(PAGE_SIZE as u32);
        let (len, gfp) = (len.ok_or(ENOMEM)?, sys::GFP_KERNEL | sys::__GFP_NOWARN);
        // SAFETY: Any size may be asked for, and one that is too large fails quietly.
        let start = unsafe { sys::alloc_pages_exact_node(device.node(), len as usize, gfp) };
        Self::checked(start, len, Source::Exact)
    }

    pub(crate) fn zeroed(self) -> Self {
        // SAFETY: The memory is ours, and has that size.
        unsafe { self.start.write_bytes(0, self.len as usize) };
        self
    }

    /// A zeroed compound page. It never calls for the OOM killer, nor for reclaim if `order > 0`.
    pub(crate) fn compound(device: &Device, order: u32) -> Result<Self> {
        let mut gfp =
            sys::GFP_KERNEL | sys::__GFP_ZERO | sys::__GFP_NOWARN | sys::__GFP_RETRY_MAYFAIL;
        if order > 0 {
            gfp = (gfp | sys::__GFP_COMP) & !sys::__GFP_DIRECT_RECLAIM;
        }
        // SAFETY: Any order may be asked for, and one that is too large fails quietly.
        let page = unsafe { sys::alloc_pages_node(device.node(), gfp, order) };
        if page.is_null() {
            return Err(ENOMEM);
        }
        // SAFETY: The page is ours, and not in high memory.
        let start = unsafe { sys::page_address(page) };
        Self::checked(start, (PAGE_SIZE as u32) << order, Source::Compound(page))
    }

    /// Whether someone else holds a reference to the memory.
    pub(crate) fn is_shared(&self) -> bool {
        // SAFETY: By the type invariant, `self` holds a reference to `page`.
        matches!(self.source, Source::Compound(page) if unsafe { sys::page_ref_count(page) } > 1)
    }

    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.start
    }

    #[inline]
    pub(crate) fn len(&self) -> u32 {
        self.len
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: Each kind goes back to the allocator that it came from.
        unsafe {
            match self.source {
                Source::Slab => sys::kfree(self.start.cast()),
                Source::Compound(page) => sys::put_page(page),
                Source::Exact => sys::free_pages_exact(self.start.cast(), self.len as usize),
            }
        }
    }
}

/// [`Memory`] that is mapped for a device: until it is dropped, or else for one turn at a time.
///
/// Software devices skip the DMA API, so a missing sync would show only on hardware. The turns are
/// therefore checked here, on every device.
///
/// # Invariants
///
/// Unless `len` is 0, `address` maps `len` bytes of `memory` for `device`, as `direction` says.
pub(crate) struct Mapped {
    address: u64,
    len: u32,
    direction: DmaDirection,
    with_device: bool,
    needs_sync: bool,
    lasts_one_turn: bool,
    bounced: Option<Bounced>,
    memory: Memory,
    device: Device,
}

impl Mapped {
    /// Maps `memory` and gives the CPU the first turn.
    pub(crate) fn new(device: &Device, memory: Memory, direction: DmaDirection) -> Result<Self> {
        let len = memory.len();
        Self::part(device, memory, 0..len, direction)
    }

    /// Like [`Self::new`], for a `range` of the memory. Offsets then count from its start.
    pub(crate) fn part(
        device: &Device,
        memory: Memory,
        range: Range<u32>,
        direction: DmaDirection,
    ) -> Result<Self> {
        let mut this = Self::unmapped(device, memory);
        this.lasts_one_turn = false;
        this.bounced = Bounced::lasting(device, range.len() as u32)?;
        this.map(range, direction)?;
        this.take_back(this.len);
        Ok(this)
    }

    /// Memory that only [`Self::map`] maps, until it is taken back.
    pub(crate) fn unmapped(device: &Device, memory: Memory) -> Self {
        Self {
            address: 0,
            len: 0,
            direction: DmaDirection::Both,
            with_device: false,
            needs_sync: !device.has_virtual_dma(),
            lasts_one_turn: true,
            bounced: None,
            memory,
            device: device.clone(),
        }
    }

    /// Maps a `range` of memory that has no mapping, which starts the device's turn.
    pub(crate) fn map(&mut self, range: Range<u32>, direction: DmaDirection) -> Result {
        if self.len > 0 || range.is_empty() || range.end > self.memory.len() {
            return Err(EINVAL);
        }
        let start = self.memory.start().wrapping_add(range.start as usize);
        // SAFETY: The range is our memory in the direct map, and is unmapped before that is freed.
        let address = unsafe { map_single(&self.device, start, range.len(), direction) }?;
        // INVARIANT: `map_single` has just made `address` with these arguments.
        (self.address, self.len, self.direction) = (address, range.end - range.start, direction);
        self.with_device = true;
        Ok(())
    }

    fn unmap(&mut self) {
        let (raw, len) = (
            self.device.as_raw(),
            core::mem::take(&mut self.len) as usize,
        );
        if len > 0 {
            // SAFETY: This undoes the mapping with the arguments that made it.
            unsafe { sys::ib_dma_unmap_single(raw, self.address, len, self.direction.as_raw()) };
        }
    }

    #[inline]
    pub(crate) fn memory(&self) -> &Memory {
        &self.memory
    }

    #[inline]
    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    #[inline]
    pub(crate) fn address(&self) -> u64 {
        self.address
    }

    /// Starts the device's turn with the first `len` bytes, in which data moves as `direction` says.
    #[inline(always)]
    pub(crate) fn hand_over(&mut self, len: u32, direction: DmaDirection) {
        warn_on!(
            self.with_device
                || (self.direction != DmaDirection::Both && self.direction != direction)
        );
        self.with_device = true;
        self.sync(sys::ib_dma_sync_single_for_device, 0, len);
    }

    /// Ends the device's turn, and makes what it wrote to the first `len` bytes visible.
    #[inline]
    pub(crate) fn take_back(&mut self, len: u32) {
        warn_on!(!self.with_device);
        self.with_device = false;
        match self.lasts_one_turn {
            true => self.unmap(),
            false => self.sync(sys::ib_dma_sync_single_for_cpu, 0, len),
        }
    }

    /// Shows the device a part of a mapping that only the CPU writes to. That needs no turns.
    #[inline]
    pub(crate) fn publish(&self, offset: u32, len: u32) {
        warn_on!(self.direction != DmaDirection::ToDevice);
        self.sync(sys::ib_dma_sync_single_for_device, offset, len);
    }

    #[inline]
    fn sync(
        &self,
        sync: unsafe extern "C" fn(*mut sys::ib_device, u64, usize, sys::dma_data_direction),
        offset: u32,
        len: u32,
    ) {
        if self.needs_sync {
            let len = len.min(self.len.saturating_sub(offset)) as usize;
            let address = self.address + u64::from(offset);
            if len > 0 {
                // SAFETY: The range is inside the mapping, and the direction is the mapping's.
                unsafe { sync(self.device.as_raw(), address, len, self.direction.as_raw()) };
            }
        }
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        self.unmap();
    }
}
