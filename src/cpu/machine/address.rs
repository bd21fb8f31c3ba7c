//! From an address to the bytes that it names, with the checks on its space, its bounds and its alignment.

use super::{Halt, Run, runner::Runner};
use crate::{
    cpu::{
        FaultKind,
        code::{Address, Conversion, Slot, Source},
        memory::{Home, ObjectName, RANK_SHIFT, window},
        value::{Cause, Datum, Mask, Provenance, Shadow, lanes, low_bits},
    },
    ptx::Space,
};

/// A place in a region, or on the stack of the thread that uses it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Spot {
    pub region: u32,
    pub offset: usize,
    pub object: u32,
}

/// How some bytes are about to be used.
#[derive(Clone, Copy)]
pub struct Reach {
    pub bytes: usize,
    pub alignment: usize,
    pub writes: bool,
}

/// An object, as one kind of address sees it.
#[derive(Clone, Copy)]
pub struct View {
    object: u32,
    home: Home,
    /// What is subtracted from an address, and which bits count, to give one in the object's own space.
    window: u64,
    significant: u64,
    start: u64,
    size: u64,
}

impl Spot {
    pub const STACK: u32 = u32::MAX;

    pub fn plus(self, bytes: usize) -> Spot {
        Spot { offset: self.offset + bytes, ..self }
    }
}

impl Reach {
    pub fn aligned(bytes: usize, writes: bool) -> Reach {
        Reach { bytes, alignment: bytes, writes }
    }

    fn verb(self) -> String {
        format!(
            "{} {} byte{}",
            if self.writes { "writes" } else { "reads" },
            self.bytes,
            if self.bytes == 1 { "" } else { "s" }
        )
    }
}

impl Runner<'_, '_> {
    pub fn object_name(&self, object: u32) -> String {
        let job = self.machine.job;
        match self.machine.memory.objects[object as usize].name {
            ObjectName::Buffer(buffer) => format!("the buffer {}", job.launch.buffer_name(buffer)),
            ObjectName::Symbol(symbol) => format!("`{}`", job.program.symbols[symbol].name),
            ObjectName::Heap => "a block from `malloc`".into(),
            ObjectName::Alloca => "a block from `alloca`".into(),
        }
    }

    /// The index of a register that holds the base of an address. It uses the first scratch register.
    pub fn base(&mut self, address: &Address, mask: Mask) -> Run<usize> {
        let index = self.resolve(address.base, 0, mask)?;
        if let (Source::Symbol { .. }, None) = (address.base, address.space) {
            for lane in lanes(mask) {
                let generic = self.machine.memory.as_generic(self.warp.registers[index].get(lane));
                self.warp.registers[index].set(lane, &generic);
            }
        }
        Ok(index)
    }

    #[inline]
    pub fn locate(&mut self, address: &Address, mask: Mask, reach: Reach) -> Run<[Spot; 32]> {
        let index = self.base(address, mask)?;
        let (mut spots, mut last) = ([Spot::default(); 32], None);
        let is_uniform =
            self.warp.registers[index].shared_shadow(mask).is_some_and(|shadow| shadow.as_address().is_some());
        for lane in lanes(mask) {
            let bits = self.warp.registers[index].bits[lane].wrapping_add(address.offset as u64);
            if !is_uniform || last.is_none() {
                let pointer = Datum { bits, shadow: *self.warp.registers[index].shadow(lane) };
                last = Some(self.view(lane, &pointer, address.space, reach)?);
            }
            if let Some(view) = &last {
                spots[lane] = self.spot(lane, view, bits, reach)?;
            }
        }
        Ok(spots)
    }

    pub fn locate_one(&mut self, lane: usize, pointer: &Datum, space: Option<Space>, reach: Reach) -> Run<Spot> {
        let view = self.view(lane, pointer, space, reach)?;
        self.spot(lane, &view, pointer.bits, reach)
    }

    pub fn view(&mut self, lane: usize, pointer: &Datum, space: Option<Space>, reach: Reach) -> Run<View> {
        let of = match pointer.shadow.as_address() {
            Some(of) => of,
            None => self.guess_object(lane, pointer, space, reach)?,
        };
        let object = &self.machine.memory.objects[of.object as usize];
        let fits = match space {
            None => !of.narrow,
            Some(Space::Param) if matches!(object.home, Home::Frame(_)) => of.narrow,
            Some(space) => space == object.space && of.narrow == (space != Space::Global),
        };
        let problem = match object.home {
            Home::Freed => ", which has been freed".into(),
            Home::Function(_) => ", which is a function".into(),
            _ if !fits => {
                let wanted = space.map_or("generic".into(), |space| format!(".{space}"));
                let form = if of.narrow || object.space == Space::Global {
                    format!(".{}", object.space)
                } else {
                    "generic".into()
                };
                format!(" through its {form} address, where a {wanted} one is needed")
            }
            _ if reach.writes && matches!(object.space, Space::Const | Space::Param) => ", which is read-only".into(),
            home => {
                let (window, significant) =
                    if of.narrow { (0, low_bits(32)) } else { (window(object.space), u64::MAX) };
                return Ok(View {
                    object: of.object,
                    home,
                    window,
                    significant,
                    start: object.address,
                    size: object.size,
                });
            }
        };
        let detail = format!("{} of {}{problem}", reach.verb(), self.object_name(of.object));
        Err(self.fault(FaultKind::BadAddress, lane, detail))
    }

    #[cold]
    fn guess_object(&mut self, lane: usize, pointer: &Datum, space: Option<Space>, reach: Reach) -> Run<Provenance> {
        self.steer(lane, &pointer.shadow, "an address")?;
        if pointer.shadow.is_known() {
            let detail = format!(
                "{} at address {:#x}, which is not derived from any buffer or variable",
                reach.verb(),
                pointer.bits
            );
            return Err(self.fault(FaultKind::OutOfBounds, lane, detail));
        }
        let found = self.machine.memory.object_at(space, pointer.bits);
        found.ok_or_else(|| self.unsupported("an address that is computed from the bits of another"))
    }

    #[inline(always)]
    pub fn spot(&self, lane: usize, view: &View, bits: u64, reach: Reach) -> Run<Spot> {
        let mut address = bits.wrapping_sub(view.window) & view.significant;
        let (region, start, size) = match view.home {
            Home::Region(region) => (region as u32, view.start, view.size),
            Home::Shared => {
                let (rank, cluster) = ((address >> RANK_SHIFT) as usize, &self.warp.cluster_shared);
                let is_remote = (1..=cluster.len()).contains(&rank) && cluster.len() > 1;
                address &= if is_remote { low_bits(RANK_SHIFT) } else { u64::MAX };
                ((if is_remote { cluster.start + rank - 1 } else { self.warp.shared }) as u32, view.start, view.size)
            }
            _ => match self.on_stack(lane, view, address) {
                Some((start, size)) => (Spot::STACK, start, size),
                None => return Err(self.dangling(lane, view, reach)),
            },
        };
        let within = address.wrapping_sub(start);
        if within > size || size - within < reach.bytes as u64 || address & (reach.alignment as u64 - 1) != 0 {
            return Err(self.stray(lane, view.object, within, size, reach));
        }
        let offset = if matches!(view.home, Home::Region(_)) { within } else { address };
        Ok(Spot { region, offset: offset as usize, object: view.object })
    }

    /// The start and the size of the live instance of a stack object that holds an address, or else of the newest.
    #[inline]
    fn on_stack(&self, lane: usize, view: &View, address: u64) -> Option<(u64, u64)> {
        let thread = &self.warp.threads[lane];
        let holds = |&(start, size): &(u64, u64)| address.wrapping_sub(start) < size;
        if let Home::Frame(header) = view.home {
            let calls = thread.calls.iter().rev().filter(|call| call.routine.header == header);
            let mut instances = calls.map(|call| (call.frame as u64 + view.start, view.size));
            instances.clone().find(holds).or_else(|| instances.next())
        } else {
            let mut blocks = thread.allocas.iter().rev().map(|block| (block.start as u64, block.len() as u64));
            blocks.clone().find(holds).or_else(|| blocks.next())
        }
    }

    #[cold]
    fn dangling(&self, lane: usize, view: &View, reach: Reach) -> Box<Halt> {
        let detail = format!("{} of {}, which is no longer on the stack", reach.verb(), self.object_name(view.object));
        self.fault(FaultKind::BadAddress, lane, detail)
    }

    #[cold]
    fn stray(&self, lane: usize, object: u32, within: u64, size: u64, reach: Reach) -> Box<Halt> {
        let access = format!("{} at offset {} of {}", reach.verb(), within as i64, self.object_name(object));
        if within > size || size - within < reach.bytes as u64 {
            self.fault(FaultKind::OutOfBounds, lane, format!("{access}, which has {size} bytes"))
        } else {
            self.fault(
                FaultKind::Misaligned,
                lane,
                format!("{access}, which is not aligned to {} bytes", reach.alignment),
            )
        }
    }

    pub fn convert_address(
        &mut self,
        target: Slot,
        source: Source,
        space: Space,
        conversion: Conversion,
        mask: Mask,
    ) -> Run<()> {
        let ranks = match conversion {
            Conversion::ToBlock(rank) => self.known(rank, mask, "an address")?,
            _ => [0; 32],
        };
        let (from, target) = (self.resolve(source, 0, mask)?, self.path.base + target as usize);
        let is_plain = space == Space::Global && matches!(conversion, Conversion::ToGeneric | Conversion::FromGeneric);
        if is_plain {
            self.copy_register(target, from, mask);
            return Ok(());
        }
        for lane in lanes(mask) {
            let blocks = self.warp.cluster_shared.len() as u64;
            if ranks[lane] >= blocks {
                return Err(self.fault(
                    FaultKind::BadOperand,
                    lane,
                    format!("names block {} of a cluster of {blocks}", ranks[lane]),
                ));
            }
            let converted = self.converted(self.warp.registers[from].get(lane), space, conversion, ranks[lane]);
            self.warp.registers[target].set(lane, &converted);
        }
        Ok(())
    }

    /// An address that does not fit the conversion stays as it is, and is a fault only once it is used.
    fn converted(&mut self, pointer: Datum, space: Space, conversion: Conversion, rank: u64) -> Datum {
        let memory = &self.machine.memory;
        let Some(of) = pointer.shadow.as_address() else {
            let (bits, width) = match conversion {
                Conversion::Test => ((pointer.bits >> 32 == window(space) >> 32).into(), 1),
                Conversion::ToGeneric => (pointer.bits.wrapping_add(window(space)), 64),
                _ => (pointer.bits & low_bits(32), 32),
            };
            let mark = self.machine.origins.mark(self.statement, Cause::AddressBits).max(pointer.shadow.worst());
            return Datum { bits, shadow: Shadow::spoiled(low_bits(width), mark) };
        };
        let own = memory.objects[of.object as usize].space;
        match conversion {
            // The window of kernel parameters lies within the global one.
            Conversion::Test => {
                Datum::exact((!of.narrow && (own == space || (own, space) == (Space::Param, Space::Global))).into())
            }
            _ if own != space => pointer,
            Conversion::ToGeneric if of.narrow => memory.generic(of, pointer.bits),
            Conversion::FromGeneric if !of.narrow => {
                Datum { bits: pointer.bits & low_bits(32), shadow: Shadow::address(Provenance { narrow: true, ..of }) }
            }
            Conversion::ToBlock(_) if self.warp.cluster_shared.len() > 1 => {
                Datum { bits: pointer.bits & !(0xff << RANK_SHIFT) | (rank + 1) << RANK_SHIFT, ..pointer }
            }
            _ => pointer,
        }
    }
}
