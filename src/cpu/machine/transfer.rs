//! Loads and stores, and the race check that every access to shared or global memory goes through.

use super::{
    Halt, MAX_THREADS, Run,
    address::{Reach, Spot},
    runner::Runner,
};
use crate::{
    cpu::{
        FaultKind, MemoryUse, Related, Supplier,
        code::{Slot, Source, Transfer},
        memory::{Class, Conflict, Contention, Manner, ObjectName, Stamp, Storage, Viewer, Watch},
        value::{Cause, Datum, Kind, Mark, Mask, Shadow, lanes, low_bits, sign_extend},
    },
    launch::Pointer,
    ptx::{Effect, Space},
};

/// After so many restarts for it, the reads of every region are recorded.
const MAX_REWRITTEN: usize = 3;

impl Runner<'_, '_> {
    #[inline(always)]
    pub fn storage(&mut self, lane: usize, spot: Spot) -> &mut Storage {
        match self.machine.memory.regions.get_mut(spot.region as usize) {
            Some(region) => &mut region.storage,
            None => &mut self.warp.threads[lane].stack,
        }
    }

    #[inline(always)]
    pub fn stamp(&self, lane: usize, manner: Manner) -> Stamp {
        Stamp::new(self.warp.thread_number(lane), self.machine.time, self.statement, manner)
    }

    /// Reads one element whose access has been checked.
    #[inline(always)]
    pub fn fetch(&mut self, lane: usize, spot: Spot, bytes: usize) -> Datum {
        let datum = self.storage(lane, spot).read(spot.offset, bytes);
        if datum.shadow.is_exact() { datum } else { self.trace_blanks(datum) }
    }

    fn trace_blanks(&mut self, mut datum: Datum) -> Datum {
        for mark in datum.shadow.0.iter_mut().filter(|mark| **mark == Mark::BLANK) {
            *mark = self.machine.origins.mark(self.statement, Cause::UnwrittenMemory);
        }
        datum
    }

    /// Checks a read of up to 32 aligned bytes for races. If it `lasts`, later writes are checked against it too.
    #[inline(always)]
    pub fn check_read(&mut self, lane: usize, spot: Spot, bytes: usize, stamp: Stamp, lasts: bool) -> Run<Contention> {
        if self.machine.observer.is_some() {
            self.observe_access(lane, spot, bytes, false);
        }
        let (machine, warp, index) = (&mut *self.machine, &*self.warp, spot.region as usize);
        let Some(region) = machine.memory.regions.get_mut(index).filter(|_| !machine.has_wandered) else {
            return Ok(Contention::None);
        };
        if region.watch == Watch::Untouched {
            let rewritten = &machine.lessons.rewritten;
            let is_rewritten = rewritten.contains(&index) || rewritten.len() >= MAX_REWRITTEN;
            region.watch = if is_rewritten { Watch::Recorded } else { Watch::ReadUnrecorded };
        }
        if region.watch == Watch::ReadUnrecorded {
            return Ok(Contention::None);
        }
        let viewer = warp.viewer(lane, stamp);
        let outcome = region.history.check_read(spot.offset, bytes, &viewer);
        if lasts {
            let before = region.history.bytes();
            region.history.record_read(spot.offset, bytes, &viewer);
            machine.memory.footprint += if region.is_shared { 0 } else { region.history.bytes() - before };
        }
        outcome.map_err(|conflict| self.race(lane, spot, "reads", conflict))
    }

    /// Checks a write of up to 32 aligned bytes for races. `data` is what it stores, in elements of equal size.
    #[inline(always)]
    pub fn check_write(
        &mut self,
        lane: usize,
        spot: Spot,
        bytes: usize,
        stamp: Stamp,
        data: &[Datum],
    ) -> Run<Contention> {
        if self.machine.observer.is_some() {
            self.observe_access(lane, spot, bytes, true);
        }
        let (machine, index) = (&mut *self.machine, spot.region as usize);
        let Some(region) = machine.memory.regions.get_mut(index).filter(|_| !machine.has_wandered) else {
            return Ok(Contention::None);
        };
        if std::mem::replace(&mut region.watch, Watch::Recorded) == Watch::ReadUnrecorded {
            machine.lessons.rewritten.insert(index);
            return Err(Box::new(Halt::Restart));
        }
        self.warp.threads[lane].last_store = Some(self.statement);
        let (storage, before) = (&region.storage, region.history.bytes());
        let is_same = || {
            let holds = |(index, datum): (usize, &Datum)| {
                let old = storage.read(spot.offset + index * bytes / data.len(), bytes / data.len());
                let [a, b] = [old, *datum].map(|either| either.shadow.worst().kind());
                // Whatever is left of two unwritten values is unwritten.
                old == *datum || old.bits == datum.bits && a.max(b) <= Kind::Inexact || a.min(b) == Kind::Unwritten
            };
            !data.is_empty() && data.iter().enumerate().all(holds)
        };
        let outcome = region.history.write(spot.offset, bytes, &self.warp.viewer(lane, stamp), is_same);
        machine.memory.footprint += if region.is_shared { 0 } else { region.history.bytes() - before };
        outcome.map_err(|conflict| self.race(lane, spot, "writes", conflict))
    }

    #[inline(always)]
    pub fn write(&mut self, lane: usize, spot: Spot, each: usize, stamp: Stamp, data: &[Datum]) -> Run<()> {
        let contention = self.check_write(lane, spot, each * data.len(), stamp, data)?;
        let storage = self.storage(lane, spot);
        data.iter().enumerate().for_each(|(index, datum)| storage.write(spot.offset + index * each, each, datum));
        if contention != Contention::None {
            self.note_contention(spot, each * data.len());
            for (index, datum) in data.iter().enumerate().filter(|_| contention == Contention::Value) {
                let spoiled = self.unordered(*datum, each);
                self.storage(lane, spot).write(spot.offset + index * each, each, &spoiled);
            }
        }
        Ok(())
    }

    /// The words of an access, as [`super::Lessons`] names them. All blocks' shared memory counts as one.
    fn words(&self, spot: Spot, bytes: usize) -> impl Iterator<Item = (u32, usize)> + use<> {
        let is_shared = self.machine.memory.regions.get(spot.region as usize).is_some_and(|region| region.is_shared);
        let region = if is_shared { Spot::STACK - 1 } else { spot.region };
        (spot.offset / 4..(spot.offset + bytes).div_ceil(4)).map(move |word| (region, word))
    }

    pub fn note_contention(&mut self, spot: Spot, bytes: usize) {
        let words = self.words(spot, bytes);
        self.machine.lessons.contended.extend(words);
    }

    /// A value that depends on the order in which threads run.
    pub fn unordered(&mut self, datum: Datum, bytes: usize) -> Datum {
        let mark = self.machine.origins.mark(self.statement, Cause::Order).max(datum.shadow.worst());
        // On the one way that the run takes, a pointer from a queue is as good as any.
        if self.machine.job.may_wander && datum.shadow.as_address().is_some() {
            self.machine.has_wandered = true;
            return datum;
        }
        Datum { shadow: Shadow::spoiled(low_bits(8 * bytes as u32), mark), ..datum }
    }

    /// What a strong read gives, which is unspecified if other threads write there in no fixed order.
    pub fn poll(&mut self, spot: Spot, bytes: usize, datum: Datum) -> Datum {
        let Some(region) = self.machine.memory.regions.get(spot.region as usize) else { return datum };
        self.warp.polls += 1;
        self.machine.has_polled_global |= !region.is_shared;
        if self.words(spot, bytes).any(|word| self.machine.lessons.contended.contains(&word)) {
            return self.unordered(datum, bytes);
        }
        self.machine.has_trusted_order = true;
        datum
    }

    pub fn load(&mut self, load: &Transfer<(Slot, u32)>, mask: Mask) -> Run<()> {
        let (each, bytes) = (load.element_bytes, load.element_bytes * load.elements.len());
        let spots = self.locate(&load.address, mask, Reach::aligned(bytes, false))?;
        for lane in lanes(mask) {
            let mut stamp = self.stamp(lane, load.manner);
            if load.read_only {
                // The compiler may move such a load past any store, so it stays pending for good.
                self.require_unwritten(lane, spots[lane], bytes)?;
                stamp.time = Stamp::PENDING;
            }
            if self.check_read(lane, spots[lane], bytes, stamp, true)? != Contention::None {
                self.note_contention(spots[lane], bytes);
            }
        }
        for (index, &(slot, width)) in load.elements.iter().enumerate() {
            let (target, extends) = (self.path.base + slot as usize, load.signed && width > 8 * each as u32);
            self.warp.registers[target].clear(mask);
            for lane in lanes(mask) {
                let spot = spots[lane].plus(index * each);
                let mut datum = self.fetch(lane, spot, each);
                if load.manner.class != Class::Plain {
                    datum = self.poll(spot, each, datum);
                }
                if extends {
                    datum = self.extend(datum, each, width);
                }
                self.warp.registers[target].bits[lane] = datum.bits;
                if !datum.shadow.is_exact() {
                    self.warp.registers[target].mark(1 << lane, &datum.shadow);
                }
            }
        }
        Ok(())
    }

    fn extend(&mut self, mut datum: Datum, bytes: usize, width: u32) -> Datum {
        let (top, added) = (datum.shadow.0[bytes - 1], low_bits(width - 8 * bytes as u32));
        if top.unknown() & 0x80 != 0 {
            datum.shadow.place(bytes, &Shadow::spoiled(added, self.machine.origins.derive(self.statement, top)));
        }
        Datum { bits: sign_extend(datum.bits, 8 * bytes as u32) as u64 & low_bits(width), ..datum }
    }

    /// The read-only cache is not told of writes.
    fn require_unwritten(&self, lane: usize, spot: Spot, bytes: usize) -> Run<()> {
        let region =
            self.machine.memory.regions.get(spot.region as usize).filter(|region| region.watch == Watch::Recorded);
        let written =
            region.and_then(|region| (0..bytes).find_map(|byte| region.history.last_write(spot.offset + byte)));
        let conflict =
            |stamp| self.race(lane, spot, "reads, through the read-only cache,", Conflict { stamp, is_write: true });
        written.map_or(Ok(()), |stamp| Err(conflict(stamp)))
    }

    pub fn store(&mut self, store: &Transfer<Source>, mask: Mask) -> Run<()> {
        let (each, count) = (store.element_bytes, store.elements.len());
        let spots = self.locate(&store.address, mask, Reach::aligned(each * count, true))?;
        let (mut at, mut data) = ([0; 8], [Datum::default(); 8]);
        for (index, &source) in store.elements.iter().enumerate() {
            at[index] = self.resolve(source, index, mask)?;
        }
        for lane in lanes(mask) {
            (0..count).for_each(|index| data[index] = self.warp.registers[at[index]].get(lane));
            self.write(lane, spots[lane], each, self.stamp(lane, store.manner), &data[..count])?;
        }
        Ok(())
    }

    #[cold]
    fn race(&self, lane: usize, spot: Spot, verb: &str, Conflict { stamp, is_write }: Conflict) -> Box<Halt> {
        let object = &self.machine.memory.objects[spot.object as usize];
        let offset = spot.offset as u64 - if object.space == Space::Shared { object.address } else { 0 };
        let other = match u64::from(stamp.thread) > MAX_THREADS + 32 || stamp.time == Stamp::PENDING {
            true if self.machine.job.program.module[stamp.statement()].effect() == Some(Effect::Load) => {
                "a load that needs memory to stay unchanged".into()
            }
            true => "an asynchronous copy that it has not waited for".into(),
            false => self.machine.job.geometry.thread_at(stamp.thread).to_string(),
        };
        let note =
            format!("with nothing to order it after the {} by {other}:", if is_write { "write" } else { "read" });
        let detail = format!("{verb} offset {offset} of {}", self.object_name(spot.object));
        self.fault_with(FaultKind::DataRace, lane, detail, Some(Related { statement: stamp.statement(), note }))
    }

    #[cold]
    pub fn observe_access(&mut self, lane: usize, spot: Spot, bytes: usize, is_store: bool) {
        let (machine, thread) = (&mut *self.machine, self.warp.thread_number(lane));
        let Some(observer) = machine.observer.as_mut().filter(|observer| observer.thread == Some(thread)) else {
            return;
        };
        let object = &machine.memory.objects[spot.object as usize];
        let (space, pointer) = match object.name {
            ObjectName::Buffer(buffer) => (object.space, Some(Pointer { buffer, offset: spot.offset })),
            ObjectName::Symbol(symbol) => (machine.job.program.symbols[symbol].space().unwrap_or(object.space), None),
            _ => (object.space, None),
        };
        let region = machine.memory.regions.get(spot.region as usize);
        let writer = |offset| region.and_then(|region| region.history.last_write(offset));
        let access = MemoryUse { space, pointer, bytes, is_store, writers: Vec::new(), supplier: None };
        observer.access(spot, access, |offset| {
            writer(offset).filter(|stamp| stamp.thread != thread).map(|stamp| Supplier(stamp.thread))
        });
    }
}

impl super::warp::Warp<'_> {
    #[inline(always)]
    fn viewer(&self, lane: usize, stamp: Stamp) -> Viewer<'_> {
        let (thread, block) = (self.thread_number(lane), self.block_threads.clone());
        Viewer { thread, stamp, block, floor: self.floor, clock: self.clock(lane) }
    }
}
