//! Where a launch's buffers lie on the GPU.

use std::mem;

use cudarc::driver::sys;

use super::{Check, Result};
use crate::{gpu::protocol::Placement, launch::Launch};

/// Every worker asks for the same address, so that a pointer that a kernel stores is the same in every run.
const ARENA_ADDRESS: u64 = 0x2000_0000_0000;
/// Room for any launch. The driver ignores the address asked for a small range.
const ARENA_SPAN: usize = 2 * Launch::MAX_BYTES as usize;
/// The alignment of each buffer, and the least distance between two.
const GAP: usize = 4096;

pub struct Memory {
    location: sys::CUmemLocation,
    placement: Placement,
    /// The address and size of the kept allocation.
    arena: Option<(u64, usize)>,
}

impl Memory {
    pub fn new(device: sys::CUdevice, placement: Placement) -> Memory {
        let location = sys::CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: device };
        Memory { location, placement, arena: None }
    }

    /// An address for a buffer of each size. What lies around the buffers depends on these sizes alone.
    pub fn place(&mut self, sizes: &[usize]) -> Result<Vec<u64>> {
        if let Placement::Apart = self.placement {
            // SAFETY: it only allocates. Such a worker ends after one run.
            let allocate = |&size: &usize| unsafe { cudarc::driver::result::malloc_sync(size.max(1)) };
            return sizes.iter().map(|size| allocate(size).to("allocate a buffer on the GPU")).collect();
        }
        let mut end = GAP;
        let next_offset = |size: &usize| {
            let next = end + size.next_multiple_of(GAP) + GAP;
            mem::replace(&mut end, next) as u64
        };
        let offsets: Vec<u64> = sizes.iter().map(next_offset).collect();
        let (address, size) = self.arena(end)?;
        // SAFETY: the range is the arena.
        unsafe { sys::cuMemsetD8_v2(address, 0, size) }.to("clear the GPU's memory")?;
        Ok(offsets.into_iter().map(|offset| address + offset).collect())
    }

    fn arena(&mut self, bytes: usize) -> Result<(u64, usize)> {
        let action = "allocate the buffers on the GPU";
        // SAFETY: zero is valid for every field, each pointer is valid for its call, and no kernel is running.
        unsafe {
            let properties = sys::CUmemAllocationProp {
                type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
                location: self.location,
                ..mem::zeroed()
            };
            let (mut page, minimum) = (0, sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM);
            sys::cuMemGetAllocationGranularity(&mut page, &properties, minimum).to(action)?;
            let size = bytes.next_multiple_of(page);
            let (mut address, mut handle) = (self.arena.map_or(0, |arena| arena.0), 0);
            match self.arena {
                Some(arena) if arena.1 == size => return Ok(arena),
                Some((_, old_size)) => sys::cuMemUnmap(address, old_size).to(action)?,
                None => sys::cuMemAddressReserve(&mut address, ARENA_SPAN, 0, ARENA_ADDRESS, 0).to(action)?,
            }
            sys::cuMemCreate(&mut handle, size, &properties, 0).to(action)?;
            sys::cuMemMap(address, size, 0, handle, 0).to(action)?;
            // The mapping keeps the memory alive.
            sys::cuMemRelease(handle).to(action)?;
            let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
            sys::cuMemSetAccess(address, size, &sys::CUmemAccessDesc { location: self.location, flags }, 1)
                .to(action)?;
            Ok(*self.arena.insert((address, size)))
        }
    }
}
