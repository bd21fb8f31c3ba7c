//! Memory: the objects that addresses point into, and the regions that hold their bytes.
//!
//! An address carries the object that it was derived from, so an access that strays into a neighbour is out of bounds
//! wherever that neighbour lies.

mod clock;
mod race;
mod storage;
mod variables;

pub use clock::Clock;
pub use race::{Class, Conflict, Contention, History, Manner, Stamp, Viewer};
pub use storage::Storage;
pub use variables::alignment;

use super::value::{Datum, Provenance, Shadow};
use crate::ptx::{Space, SymbolId};

/// CUDA aligns every allocation to this.
pub const ALLOCATION_ALIGNMENT: usize = 256;
/// Where a block's own shared memory starts on sm_90.
pub const SHARED_START: u64 = 1024;
/// In a cluster's shared window, the bits from here on hold one more than the rank of a block.
pub const RANK_SHIFT: u32 = 24;
const GLOBAL_START: u64 = 0x7f00 << 32;

pub struct Object {
    pub space: Space,
    pub home: Home,
    /// Within its space; within its frame for a variable on the stack.
    pub address: u64,
    pub size: u64,
    pub alignment: usize,
    pub name: ObjectName,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Home {
    Region(usize),
    Shared,
    /// A frame of the function with this header.
    Frame(usize),
    Alloca,
    Function(SymbolId),
    Freed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ObjectName {
    Buffer(usize),
    Symbol(SymbolId),
    Heap,
    Alloca,
}

#[derive(Default)]
pub struct Region {
    pub storage: Storage,
    pub history: History,
    pub watch: Watch,
    pub is_shared: bool,
}

/// Whether a region's reads are recorded, which they need not be while nothing writes to it.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Watch {
    #[default]
    Untouched,
    ReadUnrecorded,
    Recorded,
}

/// The first regions and objects are the launch's buffers, in order.
pub struct Memory {
    pub regions: Vec<Region>,
    pub objects: Vec<Object>,
    /// The object of each symbol whose address has been taken.
    of_symbol: Vec<Option<u32>>,
    global_end: u64,
    constant_end: u64,
    pub shared_end: u64,
    dynamic_shared: u64,
    /// Roughly how many bytes the run has allocated for the kernel's own variables, stacks and registers.
    pub footprint: usize,
}

/// Where a state space lies among generic addresses.
pub fn window(space: Space) -> u64 {
    match space {
        Space::Shared => 0x7e00 << 32,
        Space::Local => 0x7d00 << 32,
        Space::Const => 0x7c00 << 32,
        Space::Param => 0x7b00 << 32,
        _ => 0,
    }
}

impl Memory {
    pub fn add_object(&mut self, object: Object) -> Option<u32> {
        self.objects.push(object);
        (self.objects.len() <= Provenance::MAX_OBJECTS).then(|| self.objects.len() as u32 - 1)
    }

    /// An object with a region of its own.
    pub fn allocate(&mut self, space: Space, storage: Storage, alignment: usize, name: ObjectName) -> Option<u32> {
        let size = storage.bytes.len() as u64;
        let end = if space == Space::Global { &mut self.global_end } else { &mut self.constant_end };
        let address = (*end + 1).next_multiple_of(alignment.max(ALLOCATION_ALIGNMENT) as u64);
        *end = address + size;
        self.regions.push(Region { storage, ..Region::default() });
        self.add_object(Object { space, home: Home::Region(self.regions.len() - 1), address, size, alignment, name })
    }

    /// The address of an object in its own state space, plus an offset.
    pub fn pointer(&self, object: u32, offset: u64) -> Datum {
        let found = &self.objects[object as usize];
        let (alignment, narrow) = (found.alignment.trailing_zeros().min(15), found.space != Space::Global);
        let shadow = Shadow::address(Provenance { object, alignment, narrow, negated: false });
        Datum { bits: found.address.wrapping_add(offset), shadow }
    }

    /// Turns an address in an object's own space into a generic one.
    pub fn generic(&self, of: Provenance, bits: u64) -> Datum {
        let bits = window(self.objects[of.object as usize].space) + if of.narrow { bits & 0xffff_ffff } else { bits };
        Datum { bits, shadow: Shadow::address(Provenance { narrow: false, ..of }) }
    }

    /// The object at an address that has lost its provenance.
    pub fn object_at(&self, space: Option<Space>, address: u64) -> Option<Provenance> {
        let narrow = space.is_some_and(|space| space != Space::Global);
        let holds = |object: &Object| {
            let start = object.address + if narrow { 0 } else { window(object.space) };
            let is_fixed = matches!(object.home, Home::Region(_) | Home::Shared);
            is_fixed && space.is_none_or(|space| space == object.space) && address.wrapping_sub(start) < object.size
        };
        let object = self.objects.iter().position(holds)? as u32;
        Some(Provenance { object, alignment: 0, narrow, negated: false })
    }
}
