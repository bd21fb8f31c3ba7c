//! `mbarrier` objects. Their state is kept beside shared memory, whose bytes for them are opaque.

use std::{ops::Range, rc::Rc};

use rustc_hash::FxHashMap;

use super::{
    MAX_THREADS, Run,
    address::{Reach, Spot},
    runner::{PATIENCE, Runner, first, groups},
};
use crate::cpu::{
    FaultKind,
    code::{Address, Mbarrier, Slot},
    memory::{Class, Clock, Manner},
    value::{Cause, Datum, Mask, Shadow, lanes},
};

const MAX_COUNT: u64 = (1 << 20) - 1;
/// So many failed waits, with no barrier of either kind changing meanwhile, are a deadlock.
const MAX_FAILED_WAITS: u32 = 1 << 16;

#[derive(Default)]
pub struct Mbarriers {
    states: FxHashMap<(u32, usize), State>,
    made: u32,
    pub failed_waits: u32,
}

#[derive(Default)]
struct State {
    expected: i64,
    pending: i64,
    pending_bytes: i64,
    phase: u32,
    /// What has been released to the current phase, and to those before.
    building: Clock,
    passed: Rc<Clock>,
    /// The warp that the copies which report here count as.
    agent: u32,
}

impl Mbarriers {
    pub fn forget(&mut self, regions: Range<usize>) {
        self.states.retain(|&(region, _), _| !regions.contains(&(region as usize)));
    }
}

impl Runner<'_, '_> {
    pub fn mbarrier(&mut self, address: &Address, operation: Mbarrier, target: Option<Slot>, mask: Mask) -> Run<()> {
        let spots = self.locate(address, mask, Reach::aligned(8, true))?;
        let opaque = Shadow::spoiled(u32::MAX.into(), self.machine.origins.mark(self.statement, Cause::Open));
        let mut number = |source| self.known(source, mask, "an `mbarrier`");
        let (counts, bytes) = match operation {
            Mbarrier::Initialise(count) | Mbarrier::Test { phase: count, by_parity: true } => (number(count)?, [0; 32]),
            Mbarrier::Arrive { bytes, count, .. } => (number(count)?, number(bytes)?),
            Mbarrier::CompleteBytes(bytes) => ([0; 32], number(bytes)?),
            Mbarrier::Test { phase, .. } => {
                let index = self.resolve(phase, 0, mask)?;
                let register = &self.warp.registers[index];
                lanes(mask).try_for_each(|lane| self.require_written(lane, register.shadow(lane), "an `mbarrier`"))?;
                (register.bits, [0; 32])
            }
            Mbarrier::AfterCopies { counts } => ([counts.into(); 32], [0; 32]),
            Mbarrier::Invalidate => ([0; 32], [0; 32]),
        };
        let mut results = [0; 32];
        for ((spot, count), team) in groups(mask, |lane| (spots[lane], counts[lane])) {
            match operation {
                Mbarrier::Initialise(_) | Mbarrier::Invalidate => {
                    let datum = Datum { bits: count, shadow: Shadow([opaque.0[0]; 8]) };
                    lanes(team)
                        .try_for_each(|lane| self.write(lane, spot, 8, self.stamp(lane, Manner::PLAIN), &[datum]))?;
                    self.reset_mbarrier(
                        first(team),
                        spot,
                        matches!(operation, Mbarrier::Initialise(_)).then_some(count),
                    )?;
                }
                Mbarrier::Test { by_parity, .. } => {
                    let has_passed = self.test_phase(spot, team, count as u32, by_parity)?;
                    lanes(team).for_each(|lane| results[lane] = has_passed.into());
                }
                Mbarrier::CompleteBytes(_) => {
                    lanes(team).try_for_each(|lane| self.complete_bytes(lane, spot, bytes[lane]))?
                }
                Mbarrier::Arrive { .. } | Mbarrier::AfterCopies { .. } => {
                    let drops = matches!(operation, Mbarrier::Arrive { drops: true, .. });
                    for lane in lanes(team) {
                        if let Mbarrier::AfterCopies { .. } = operation {
                            self.wait_for_copies(lane, false, 0, true);
                        }
                        results[lane] = self.arrive_at(lane, spot, count as i64, bytes[lane] as i64, drops)?;
                    }
                }
            }
        }
        if let Some(slot) = target {
            let register = &mut self.warp.registers[self.path.base + slot as usize];
            register.write(mask, &results);
            register.mark(mask, if matches!(operation, Mbarrier::Test { .. }) { &Shadow::EXACT } else { &opaque });
        }
        Ok(())
    }

    fn reset_mbarrier(&mut self, lane: usize, spot: Spot, count: Option<u64>) -> Run<()> {
        let all = &mut self.machine.mbarriers;
        all.states.remove(&(spot.region, spot.offset));
        match count {
            Some(count @ 1..=MAX_COUNT) => {
                all.made = (all.made + 1) % (1 << 24);
                let (expected, agent) = (count as i64, (MAX_THREADS / 32) as u32 + 2 + all.made);
                all.states.insert(
                    (spot.region, spot.offset),
                    State { expected, pending: expected, agent, ..State::default() },
                );
                Ok(())
            }
            Some(count) => {
                Err(self.fault(FaultKind::BadOperand, lane, format!("sets up an `mbarrier` for {count} arrivals")))
            }
            None => Ok(()),
        }
    }

    /// Checks that a lane may use an `mbarrier`, and gives the thread that its copies count as.
    pub fn use_mbarrier(&mut self, lane: usize, spot: Spot) -> Run<u32> {
        self.check_read(lane, spot, 8, self.stamp(lane, Manner { class: Class::Strong, within_block: false }), true)?;
        let state = self.machine.mbarriers.states.get(&(spot.region, spot.offset));
        state
            .map(|state| state.agent * 32)
            .ok_or_else(|| self.fault(FaultKind::UnwrittenValue, lane, "uses an `mbarrier` that is not initialised"))
    }

    /// Changes an `mbarrier`, and ends its phase if nothing is pending any more.
    fn update(&mut self, lane: usize, spot: Spot, change: impl FnOnce(&mut State, &super::warp::Warp, u32)) -> Run<()> {
        self.use_mbarrier(lane, spot)?;
        let time = self.machine.tick();
        self.machine.mbarriers.failed_waits = 0;
        let state = self.machine.mbarriers.states.entry((spot.region, spot.offset)).or_default();
        change(state, self.warp, time);
        if state.pending < 0 {
            return Err(self.fault(FaultKind::BadOperand, lane, "arrives at an `mbarrier` more often than it expects"));
        } else if state.pending == 0 && state.pending_bytes == 0 {
            (state.phase, state.pending) = (state.phase.wrapping_add(1), state.expected);
            state.passed = Rc::new(state.building.clone());
        }
        Ok(())
    }

    /// Returns the state token: the phase, below the count that was pending.
    fn arrive_at(&mut self, lane: usize, spot: Spot, count: i64, bytes: i64, drops: bool) -> Run<u64> {
        let mut token = 0;
        self.update(lane, spot, |state, warp, time| {
            token = (state.pending as u64) << 32 | u64::from(state.phase);
            warp.release(1 << lane, time, &mut state.building);
            (state.pending, state.pending_bytes) = (state.pending - count, state.pending_bytes + bytes);
            state.expected -= if drops { count } else { 0 };
        })?;
        Ok(token)
    }

    pub fn complete_bytes(&mut self, lane: usize, spot: Spot, bytes: u64) -> Run<()> {
        self.update(lane, spot, |state, _, time| {
            state.building.advance(state.agent, 1, time);
            state.pending_bytes -= bytes as i64;
        })
    }

    fn test_phase(&mut self, spot: Spot, team: Mask, phase: u32, by_parity: bool) -> Run<bool> {
        self.use_mbarrier(first(team), spot)?;
        let all = &mut self.machine.mbarriers;
        let state = all.states.entry((spot.region, spot.offset)).or_default();
        if (state.phase ^ phase) & if by_parity { 1 } else { u32::MAX } != 0 {
            self.warp.acquire(team, &state.passed);
            return Ok(true);
        }
        (self.warp.polls, all.failed_waits) = (PATIENCE, all.failed_waits + 1);
        if all.failed_waits > MAX_FAILED_WAITS {
            return Err(self.fault(
                FaultKind::Deadlock,
                first(team),
                "waits for a phase of an `mbarrier` that never ends",
            ));
        }
        Ok(false)
    }
}
