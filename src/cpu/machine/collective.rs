//! Instructions that lanes execute together. Each path waits at one until all its members that have not exited are
//! at one that is spelled alike.

use super::{
    Halt, Run,
    runner::{Next, Runner, first, groups},
    warp::{GATHERED, Path, SCATTERED, State},
};
use crate::cpu::{
    FaultKind, Related,
    code::{Collective, Meeting, Members, Shuffle, Vote},
    formula::Formula,
    value::{Cause, Datum, Mark, Mask, Shadow, lanes, low_bits},
};

/// A whole warp at a barrier.
pub struct Arrival {
    pub statement: usize,
    pub aligned: bool,
    pub barrier: Barrier,
}

pub enum Barrier {
    Block { number: usize, warps: Option<u32>, waits: bool, ballot: Ballot },
    ClusterArrive,
    ClusterWait,
}

/// The predicates of the threads at a reducing barrier or a vote.
#[derive(Clone, Copy, Default)]
pub struct Ballot {
    pub ayes: u32,
    pub voters: u32,
    pub worst: Mark,
}

impl Ballot {
    pub fn outcome(self, vote: Vote) -> Datum {
        let bits = match vote {
            Vote::All => (self.ayes == self.voters).into(),
            Vote::Any => (self.ayes > 0).into(),
            Vote::Uniform => (self.ayes == 0 || self.ayes == self.voters).into(),
            Vote::Ballot | Vote::Count => self.ayes.into(),
        };
        let unknown = if self.worst == Mark::EXACT { 0 } else { low_bits(if vote == Vote::Count { 32 } else { 1 }) };
        Datum { bits, shadow: Shadow::spoiled(unknown, self.worst) }
    }
}

impl<'a> Runner<'_, 'a> {
    pub fn arrive(&mut self, collective: &Collective, mask: Mask) -> Run<Next> {
        if collective.aligned && mask != self.path.mask {
            let detail = "skips an instruction that its whole warp must execute together";
            return Err(self.fault(FaultKind::DivergentBarrier, first(self.path.mask & !mask), detail));
        }
        let members = match collective.members {
            Members::Named(source) => self.known(source, mask, "a mask of lanes")?,
            Members::Warp => [Mask::MAX.into(); 32],
            Members::Active => [mask.into(); 32],
        };
        for lane in lanes(mask) {
            self.warp.members[lane] = members[lane] as Mask;
            if members[lane] >> lane & 1 == 0 {
                let detail = format!("is not in the mask {:#x} of the lanes that take part", members[lane]);
                return Err(self.fault(FaultKind::DivergentBarrier, lane, detail));
            }
        }
        self.split_off(mask);
        self.warp.push(Path { state: State::Gathering, ..self.path });
        Ok(Next::Reschedule)
    }

    /// Whether lanes on two gathering paths can take part in one operation.
    fn can_meet(&self, one: &Path, other: &Path) -> bool {
        let opcode =
            |path: &Path| self.machine.job.program.module[path.op().statement].instruction().map(|found| &found.opcode);
        let is_loose =
            || one.collective().is_some_and(|collective| !collective.aligned) && opcode(one) == opcode(other);
        other.state == State::Gathering && ((one.base, one.pc) == (other.base, other.pc) || is_loose())
    }

    /// Executes each collective whose members are all there. A barrier for several warps is left to the block.
    pub fn gather(&mut self) -> Run<Option<Arrival>> {
        let mut index = 0;
        while let Some(&path) = self.warp.paths.get(index) {
            index += 1;
            let Some(collective) = path.collective().filter(|_| path.state == State::Gathering) else { continue };
            let present = self
                .warp
                .paths
                .iter()
                .filter(|other| self.can_meet(&path, other))
                .fold(0, |all, other| all | other.mask);
            let teams = groups(present, |lane| self.warp.members[lane]);
            let ready =
                teams.filter(|(members, team)| members & self.warp.live == *team).fold(0, |all, (_, team)| all | team);
            if ready == 0 {
                continue;
            }
            let parties: Vec<Path> = self
                .warp
                .paths
                .iter()
                .map(|&path| Path { mask: path.mask & ready, ..path })
                .filter(|party| party.mask != 0)
                .collect();
            self.warp.paths.retain_mut(|path| {
                path.mask &= !ready;
                path.mask != 0
            });
            if ready == self.warp.live && parties.len() == 1 {
                (self.warp.has_diverged, self.warp.is_skewed) = (false, false);
            }
            let arrival = self.meet(collective, &parties, ready)?;
            for party in parties {
                self.warp.push(if arrival.is_some() { Path { state: State::Blocked, ..party } } else { party.next() });
            }
            if arrival.is_some() {
                return Ok(arrival);
            }
            index = 0;
        }
        Ok(None)
    }

    fn visit(&mut self, party: Path<'a>) {
        (self.path, self.statement) = (party, party.op().statement);
    }

    fn meet(&mut self, collective: &'a Collective, parties: &[Path<'a>], ready: Mask) -> Run<Option<Arrival>> {
        if let Meeting::Matrix(matrix) = &collective.kind {
            self.visit(parties[0]);
            return self.matrix(matrix, collective).map(|()| None);
        }
        for &party in parties {
            self.visit(party);
            for (index, &source) in party.collective().map_or(&[][..], |own| &own.sources).iter().enumerate() {
                let from = self.resolve(source, 0, party.mask)?;
                self.copy_register(GATHERED + index, from, party.mask);
            }
        }
        let barrier = match collective.kind {
            Meeting::Barrier { waits, reduction } => Some(self.block_barrier(ready, waits, reduction.is_some())?),
            Meeting::ClusterArrive => Some(Barrier::ClusterArrive),
            Meeting::ClusterWait => Some(Barrier::ClusterWait),
            _ => None,
        };
        if let Some(barrier) = barrier {
            return Ok(Some(Arrival { statement: self.statement, aligned: collective.aligned, barrier }));
        }
        let members = self.warp.members;
        groups(ready, |lane| members[lane]).for_each(|(_, team)| self.exchange(&collective.kind, team));
        for party in parties {
            for (index, &slot) in party.collective().map_or(&[][..], |own| &own.targets).iter().enumerate() {
                self.copy_register(party.base + slot as usize, SCATTERED + index, party.mask);
            }
        }
        Ok(None)
    }

    pub fn copy_register(&mut self, to: usize, from: usize, mask: Mask) {
        if let Ok([to, from]) = self.warp.registers.get_disjoint_mut([to, from]) {
            to.copy_from(mask, from);
        }
    }

    fn block_barrier(&mut self, mask: Mask, waits: bool, reduces: bool) -> Run<Barrier> {
        (0..2).try_for_each(|index| self.decide(GATHERED + index, mask, "a barrier"))?;
        let operands = |lane: usize| [0, 1].map(|index| self.warp.registers[GATHERED + index].bits[lane]);
        let [number, threads] = operands(first(mask));
        if let Some(lane) = lanes(mask).find(|&lane| operands(lane) != [number, threads]) {
            return Err(self.fault(
                FaultKind::DivergentBarrier,
                lane,
                "names another barrier than the rest of its warp",
            ));
        } else if number > 15 || threads % 32 != 0 {
            let detail =
                format!("names barrier {number} for {threads} threads; there are 16, and they count whole warps");
            return Err(self.fault(FaultKind::BadOperand, first(mask), detail));
        }
        let ballot = if reduces { self.ballot(GATHERED + 2, mask) } else { Ballot::default() };
        Ok(Barrier::Block {
            number: number as usize,
            warps: (threads > 0).then_some(threads as u32 / 32),
            waits,
            ballot,
        })
    }

    /// The mark for a result that depends on all of a register's bits in some lanes.
    fn worst(&mut self, index: usize, mask: Mask) -> Mark {
        let register = &self.warp.registers[index];
        let unknown =
            lanes(register.doubtful() & mask).map(|lane| register.shadow(lane)).filter(|shadow| !shadow.is_known());
        unknown.map(Shadow::worst).max().map_or(Mark::EXACT, |mark| self.machine.origins.derive(self.statement, mark))
    }

    fn ballot(&mut self, index: usize, mask: Mask) -> Ballot {
        let ayes = (self.warp.registers[index].truth() & mask).count_ones();
        Ballot { ayes, voters: mask.count_ones(), worst: self.worst(index, mask) }
    }

    fn broadcast(&mut self, result: usize, team: Mask, datum: Datum) {
        self.warp.registers[SCATTERED + result].write(team, &[datum.bits; 32]);
        self.warp.registers[SCATTERED + result].mark(team, &datum.shadow);
    }

    fn exchange(&mut self, kind: &Meeting, team: Mask) {
        let input = &self.warp.registers[GATHERED];
        match *kind {
            Meeting::Shuffle(mode) => self.shuffle(mode, team),
            Meeting::Vote(Vote::Ballot) => {
                let (bits, unknown) = (input.truth() & team, input.doubtful() & team);
                let shadow = Shadow::spoiled(unknown.into(), self.worst(GATHERED, team));
                self.broadcast(0, team, Datum { bits: bits.into(), shadow });
            }
            Meeting::Vote(vote) => {
                let outcome = self.ballot(GATHERED, team).outcome(vote);
                self.broadcast(0, team, outcome);
            }
            Meeting::Match { all } => {
                // Addresses in one object are equal in every run or in none.
                let is_comparable = input.shared_shadow(team).is_some_and(|shadow| shadow.as_address().is_some());
                let values = input.bits;
                let worst = if is_comparable { Mark::EXACT } else { self.worst(GATHERED, team) };
                let doubt = |bits: u64| Shadow::spoiled(if worst == Mark::EXACT { 0 } else { bits }, worst);
                for (_, equal) in groups(team, |lane| values[lane]) {
                    let bits = if all && equal != team { 0 } else { equal.into() };
                    self.broadcast(0, equal, Datum { bits, shadow: doubt(team.into()) });
                    self.broadcast(1, equal, Datum { bits: (equal == team).into(), shadow: doubt(1) });
                }
            }
            Meeting::Reduce(ref formula) => self.reduce(formula, team),
            // The ISA promises the same leader each time. The GPU elects the first.
            Meeting::Elect => {
                self.broadcast(0, team, Datum::exact(first(team) as u64));
                self.warp.registers[SCATTERED + 1]
                    .write(team, &std::array::from_fn(|lane| (lane == first(team)).into()));
            }
            _ => self.warp.synchronise(team, self.machine.tick()),
        }
    }

    fn reduce(&mut self, formula: &Formula, team: Mask) {
        let mut total = self.warp.registers[GATHERED].get(first(team));
        for lane in lanes(team).skip(1) {
            total = self.apply(formula, &[total, self.warp.registers[GATHERED].get(lane)]);
        }
        self.broadcast(0, team, total);
    }

    fn shuffle(&mut self, mode: Shuffle, team: Mask) {
        let registers = &mut self.warp.registers;
        let [values, steps, bounds] = [0, 1, 2].map(|index| &registers[GATHERED + index]);
        let (mut sources, mut in_range) = ([0; 32], [0; 32]);
        for lane in lanes(team) {
            let (own, step, bounds) = (lane as i64, steps.bits[lane] as i64 & 31, bounds.bits[lane] as i64);
            let segment = bounds >> 8 & 31;
            let last = own & segment | bounds & 31 & !segment;
            let (source, is_valid) = match mode {
                Shuffle::Up => (own - step, own - step >= last),
                Shuffle::Down => (own + step, own + step <= last),
                Shuffle::Butterfly => (own ^ step, own ^ step <= last),
                Shuffle::Index => (own & segment | step & !segment, own & segment | step & !segment <= last),
            };
            (sources[lane], in_range[lane]) = (if is_valid { source as usize } else { lane }, is_valid.into());
        }
        let (moved, has_doubts) = (sources.map(|source| values.bits[source]), values.doubtful() & team != 0);
        let unsteady = (steps.doubtful() | bounds.doubtful()) & team;
        registers[SCATTERED].write(team, &moved);
        registers[SCATTERED + 1].write(team, &in_range);
        for lane in lanes(team) {
            let steering = (unsteady >> lane & 1 == 1)
                .then(|| self.worst(GATHERED + 1, 1 << lane).max(self.worst(GATHERED + 2, 1 << lane)));
            let shadow = match steering.filter(|&mark| mark != Mark::EXACT) {
                Some(mark) => {
                    self.warp.registers[SCATTERED + 1].mark(1 << lane, &Shadow::spoiled(1, mark));
                    Shadow::spoiled(low_bits(32), mark)
                }
                None if team >> sources[lane] & 1 == 0 => {
                    Shadow::spoiled(low_bits(32), self.machine.origins.mark(self.statement, Cause::AbsentLane))
                }
                None if has_doubts => *self.warp.registers[GATHERED].shadow(sources[lane]),
                None => continue,
            };
            self.warp.registers[SCATTERED].mark(1 << lane, &shadow);
        }
    }

    /// The fault of a warp whose paths all wait for each other.
    #[cold]
    pub fn stranded(&mut self) -> Box<Halt> {
        let mut paths = self.warp.paths.clone();
        paths.sort_by_key(|path| path.op().statement);
        self.visit(paths[0]);
        let related = paths.get(1).map(|other| {
            let thread = self.machine.job.geometry.thread_at(self.warp.thread_number(first(other.mask)));
            Related { statement: other.op().statement, note: format!("while {thread} waits here:") }
        });
        let detail =
            if related.is_some() { "waits for the rest of its warp" } else { "waits for lanes that name another mask" };
        self.fault_with(FaultKind::DivergentBarrier, first(paths[0].mask), detail, related)
    }
}
