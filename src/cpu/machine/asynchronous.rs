//! Asynchronous copies. Their bytes move at once, but until a thread has waited for a copy, touching them is a race.

use std::collections::VecDeque;

use super::{
    Run,
    address::{Reach, Spot},
    runner::Runner,
};
use crate::{
    cpu::{
        FaultKind,
        code::{Address, Asynchronous, Source, TensorCopy},
        memory::{Manner, ObjectName, Stamp},
        value::{Datum, Mask, lanes},
    },
    launch::{Argument, TensorMap},
    ptx::Space,
};

/// Bulk copies move pieces of this many bytes.
pub const PIECE: usize = 16;

/// The accesses of a thread's copies that it has not waited for.
#[derive(Default)]
pub struct Groups {
    committed: VecDeque<Vec<(Spot, usize)>>,
    open: Vec<(Spot, usize)>,
}

impl Groups {
    pub fn clear(&mut self) {
        self.committed.clear();
        self.open.clear();
    }

    fn commit(&mut self) {
        self.committed.push_back(std::mem::take(&mut self.open));
    }
}

/// Where a byte lies in a layout whose rows of `width` bytes are swizzled. A width of 16 changes nothing.
pub fn swizzle(address: usize, width: usize) -> usize {
    address ^ (address >> 7 & (width / PIECE - 1)) << 4
}

impl<'a> Runner<'_, 'a> {
    pub fn asynchronous(&mut self, operation: &Asynchronous, mask: Mask) -> Run<()> {
        match *operation {
            Asynchronous::Copy { to, from, bytes, present, absent } => {
                self.copy_small(&to, &from, bytes, [present, absent], mask)?
            }
            Asynchronous::Bulk { to, from, bytes, barrier } => {
                let sizes = self.known(bytes, mask, "the size of a copy")?;
                lanes(mask).try_for_each(|lane| self.copy_bulk(lane, &to, &from, sizes[lane] as usize, barrier))?
            }
            Asynchronous::Tensor(ref copy) => lanes(mask).try_for_each(|lane| self.copy_tensor(lane, copy))?,
            Asynchronous::Products(step) => self.warp.products.advance(step),
            Asynchronous::Commit { bulk } => {
                self.reserve(size_of::<Vec<()>>())?;
                lanes(mask).for_each(|lane| self.warp.threads[lane].copies[usize::from(bulk)].commit())
            }
            Asynchronous::Wait { bulk, pending, commits } => {
                lanes(mask).for_each(|lane| self.wait_for_copies(lane, bulk, pending, commits))
            }
            Asynchronous::Mbarrier { address, operation, target } => {
                self.mbarrier(&address, operation, target, mask)?
            }
        }
        Ok(())
    }

    pub fn wait_for_copies(&mut self, lane: usize, bulk: bool, pending: usize, commits: bool) {
        let (thread, groups) = (self.warp.thread_number(lane), &mut self.warp.threads[lane].copies[usize::from(bulk)]);
        if commits {
            groups.commit();
        }
        for (spot, bytes) in groups.committed.drain(..groups.committed.len().saturating_sub(pending)).flatten() {
            let memory = &mut self.machine.memory;
            memory.footprint = memory.footprint.saturating_sub(size_of::<(Spot, usize)>());
            memory.regions[spot.region as usize].history.settle(spot.offset, bytes, thread, self.machine.time);
        }
    }

    /// The stamp of an access that lasts until the thread waits for its group.
    fn pending(&mut self, lane: usize, bulk: bool, spot: Spot, bytes: usize) -> Stamp {
        self.machine.memory.footprint += size_of::<(Spot, usize)>();
        self.warp.threads[lane].copies[usize::from(bulk)].open.push((spot, bytes));
        Stamp::new(self.warp.thread_number(lane), Stamp::PENDING, self.statement, Manner::PLAIN)
    }

    /// Up to 16 bytes as words, of which only the first so many bytes are read and the rest are zero.
    fn read_words(&mut self, lane: usize, spot: Spot, present: usize, stamp: Stamp) -> Run<[Datum; 4]> {
        let mut words = [Datum::default(); 4];
        if present > 0 {
            self.check_read(lane, spot, present, stamp, true)?;
        }
        (0..present / 4).for_each(|word| words[word] = self.fetch(lane, spot.plus(4 * word), 4));
        for index in present / 4 * 4..present {
            let byte = self.fetch(lane, spot.plus(index), 1);
            words[index / 4].bits |= byte.bits << (index % 4 * 8);
            words[index / 4].shadow.0[index % 4] = byte.shadow.0[0];
        }
        Ok(words)
    }

    fn copy_small(
        &mut self,
        to: &Address,
        from: &Address,
        bytes: usize,
        [present, absent]: [Source; 2],
        mask: Mask,
    ) -> Run<()> {
        let (sizes, absent) =
            (self.known(present, mask, "the size of a copy")?, self.known(absent, mask, "the size of a copy")?);
        let targets = self.locate(to, mask, Reach::aligned(bytes, true))?;
        let sizes: [usize; 32] = std::array::from_fn(|lane| if absent[lane] == 1 { 0 } else { sizes[lane] as usize });
        for (present, team) in super::runner::groups(mask, |lane| sizes[lane]) {
            if present > bytes {
                let detail = format!("copies {bytes} bytes from a source of {present}");
                return Err(self.fault(FaultKind::BadOperand, super::runner::first(team), detail));
            }
            let sources = self.locate(
                from,
                if present == 0 { 0 } else { team },
                Reach { bytes: present, alignment: bytes, writes: false },
            )?;
            for lane in lanes(team) {
                let words = self.read_words(lane, sources[lane], present, self.stamp(lane, Manner::PLAIN))?;
                let stamp = self.pending(lane, false, targets[lane], bytes);
                self.write(lane, targets[lane], 4, stamp, &words[..bytes / 4])?;
            }
        }
        Ok(())
    }

    fn locate_lane(&mut self, lane: usize, address: &Address, reach: Reach) -> Run<Spot> {
        Ok(self.locate(address, 1 << lane, reach)?[lane])
    }

    /// Moves one piece of a bulk copy, of which `present` bytes exist at the source and `kept` at the target.
    fn move_piece(
        &mut self,
        lane: usize,
        [to, from]: [Spot; 2],
        [kept, present]: [usize; 2],
        agent: Option<u32>,
    ) -> Run<()> {
        let mut stamp = |spot: Spot, bytes: usize| match agent {
            Some(agent) => Stamp::new(agent, self.machine.time, self.statement, Manner::PLAIN),
            None => self.pending(lane, true, spot, bytes),
        };
        let (reading, writing) = (stamp(from, present), stamp(to, kept));
        let words = self.read_words(lane, from, present, reading)?;
        self.machine.steps += 1;
        if kept == PIECE {
            return self.write(lane, to, 4, writing, &words);
        }
        let byte = |index: usize| Datum {
            bits: words[index / 4].bits >> (index % 4 * 8) & 0xff,
            shadow: words[index / 4].shadow.slice(index % 4, 1),
        };
        self.write(lane, to, 1, writing, &(0..kept).map(byte).collect::<Vec<_>>())
    }

    fn copy_bulk(
        &mut self,
        lane: usize,
        to: &Address,
        from: &Address,
        bytes: usize,
        barrier: Option<Address>,
    ) -> Run<()> {
        if !bytes.is_multiple_of(PIECE) {
            return Err(self.fault(
                FaultKind::BadOperand,
                lane,
                format!("copies {bytes} bytes, which is no multiple of 16"),
            ));
        }
        let reach = |writes| Reach { bytes, alignment: PIECE, writes };
        let (to, from) = (self.locate_lane(lane, to, reach(true))?, self.locate_lane(lane, from, reach(false))?);
        let barrier = barrier.map(|barrier| self.locate_lane(lane, &barrier, Reach::aligned(8, true))).transpose()?;
        let agent = barrier.map(|barrier| self.use_mbarrier(lane, barrier)).transpose()?;
        for done in (0..bytes).step_by(PIECE) {
            self.move_piece(lane, [to.plus(done), from.plus(done)], [PIECE; 2], agent)?;
        }
        barrier.map_or(Ok(()), |barrier| self.complete_bytes(lane, barrier, bytes as u64))
    }

    /// The map that an address names, if it is an argument of the kernel and one that can be followed.
    fn tensor_map(&mut self, lane: usize, source: Source) -> Run<&'a TensorMap> {
        let (index, job) = (self.resolve(source, 0, 1 << lane)?, self.machine.job);
        let pointer = self.machine.memory.as_generic(self.warp.registers[index].get(lane));
        let spot =
            self.locate_one(lane, &pointer, None, Reach { bytes: TensorMap::BYTES, alignment: 64, writes: false })?;
        let name = self.machine.memory.objects[spot.object as usize].name;
        let mut arguments = job.program.signature(job.kernel.header).iter().zip(&job.launch.arguments);
        match arguments.find(|(symbol, _)| name == ObjectName::Symbol(**symbol)) {
            Some((_, Argument::TensorMap(map))) => {
                let is_dense = map.interleave == 0 && map.element_strides.iter().all(|&stride| stride == 1);
                let row = map.tile[0] as usize * map.element.bytes();
                let is_plain = !map.nan_fill && map.element != crate::ptx::Type::Tf32 && row.is_multiple_of(PIECE);
                let fits = is_dense && is_plain && [0, row].contains(&(map.swizzle as usize));
                if fits { Ok(map) } else { Err(self.unsupported("this kind of tensor map")) }
            }
            _ => Err(self.unsupported("a tensor map that is not an argument of the kernel")),
        }
    }

    fn copy_tensor(&mut self, lane: usize, copy: &TensorCopy) -> Run<()> {
        let map = self.tensor_map(lane, copy.map)?;
        let corner =
            copy.coordinates.iter().map(|&source| Ok(self.known(source, 1 << lane, "an address")?[lane] as i32 as i64));
        let (corner, element) = (corner.collect::<Run<Vec<i64>>>()?, map.element.bytes() as i64);
        if corner.len() != map.tile.len() || corner[0] * element % PIECE as i64 != 0 {
            return Err(self.fault(
                FaultKind::BadOperand,
                lane,
                "names a tile that does not fit its tensor map's rank or alignment",
            ));
        }
        let bytes = map.tile.iter().fold(element as usize, |bytes, &side| bytes.saturating_mul(side as usize));
        let reach = Reach { bytes, alignment: 128, writes: copy.barrier.is_some() };
        let tile = self.locate_lane(lane, &copy.shared, reach)?;
        let Some(barrier) = &copy.barrier else { return self.move_tile(lane, map, &corner, tile, bytes, None) };
        let barrier = self.locate_lane(lane, barrier, Reach::aligned(8, true))?;
        let blocks = copy.multicast.map(|blocks| self.known(blocks, 1 << lane, "an address")).transpose()?;
        let cluster = self.warp.cluster_shared.clone().enumerate();
        let is_target = |&(rank, region): &(usize, usize)| {
            blocks.map_or(region as u32 == tile.region, |blocks| blocks[lane] >> rank & 1 == 1)
        };
        for (_, region) in cluster.filter(is_target) {
            let [tile, barrier] = [tile, barrier]
                .map(|spot| if blocks.is_some() { Spot { region: region as u32, ..spot } } else { spot });
            let agent = self.use_mbarrier(lane, barrier)?;
            self.move_tile(lane, map, &corner, tile, bytes, Some(agent))?;
            self.complete_bytes(lane, barrier, bytes as u64)?;
        }
        Ok(())
    }

    /// Loads a tile for an agent, or else stores it. What lies outside the tensor reads as zero and is not written.
    fn move_tile(
        &mut self,
        lane: usize,
        map: &TensorMap,
        corner: &[i64],
        tile: Spot,
        bytes: usize,
        agent: Option<u32>,
    ) -> Run<()> {
        let element = map.element.bytes();
        let start = self.machine.memory.pointer(map.pointer.buffer as u32, map.pointer.offset as u64);
        for done in (0..bytes).step_by(PIECE) {
            let (mut rest, mut offset, mut inside) = (done / element, 0u64, PIECE);
            for (axis, &side) in map.tile.iter().enumerate() {
                let at = corner[axis] + (rest % side as usize) as i64;
                let room = if at < 0 { 0 } else { map.dimensions[axis].saturating_sub(at as u64) as usize };
                let stride = axis.checked_sub(1).map_or(element as u64, |outer| map.strides[outer]);
                inside = inside.min(room * if axis == 0 { element } else { PIECE });
                (rest, offset) = (rest / side as usize, offset.wrapping_add(stride.wrapping_mul(at as u64)));
            }
            let shared = Spot { offset: swizzle(tile.offset + done, PIECE.max(map.swizzle as usize)), ..tile };
            if shared.offset >= tile.offset + bytes {
                return Err(self.unsupported("a tile that ends within a row of its swizzle pattern"));
            }
            let (pointer, reach) = (
                Datum { bits: start.bits.wrapping_add(offset), ..start },
                Reach { bytes: inside, alignment: PIECE, writes: agent.is_none() },
            );
            let global =
                if inside == 0 { shared } else { self.locate_one(lane, &pointer, Some(Space::Global), reach)? };
            match agent {
                Some(_) => self.move_piece(lane, [shared, global], [PIECE, inside], agent)?,
                None if inside > 0 => self.move_piece(lane, [global, shared], [inside, PIECE], None)?,
                None => {}
            }
        }
        Ok(())
    }
}
