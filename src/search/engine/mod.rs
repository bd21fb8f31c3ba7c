//! Running a strategy: its stages in order, each until it has nothing more to give.

mod chain;
mod record;
mod window;

use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Event, Statistics, Strategy,
    repeat::Repeating,
    strategy::{Stage, Step},
};
use crate::{Cancel, Finding, Observation, Reason, Result, Subject, Verdict};
use chain::Chain;
pub(super) use record::Record;

/// How many of a growing pass's edits are followed up, each by a whole search.
const GROWTH_ATTEMPTS: usize = 4;

pub(super) struct Engine<'a> {
    pub oracle: Repeating<'a>,
    pub strategy: &'a Strategy,
    pub pool: &'a rayon::ThreadPool,
    /// How many trials may be under way.
    pub width: usize,
    pub cancel: Cancel,
    pub listener: &'a mut dyn FnMut(Event),
    pub started: Instant,
    pub statistics: Statistics,
    pub record: Record<'a>,
    /// What the search works on. It differs from the smallest case only after a growing step.
    pub current: Finding,
    /// Whether a growing step is being followed up, which counts only if it beats the smallest case.
    pub is_growing: bool,
    pub memory: Memory,
}

/// What the search has learnt from the oracle.
#[derive(Default)]
pub(super) struct Memory {
    /// Candidates not to ask about again: rejected ones, and accepted ones so that no step can undo another.
    judged: FxHashSet<blake3::Hash>,
    /// For each step, by address, the case on which it was last started.
    tried_on: FxHashMap<*const Step, usize>,
    /// For each step, how many times in a row it has run to no avail.
    fruitless: FxHashMap<*const Step, u32>,
    /// Counts the changes of the current case, other than tidying.
    version: usize,
    other_failures: FxHashSet<String>,
}

impl<'a> Engine<'a> {
    pub fn run(&mut self) -> Result<()> {
        loop {
            let before = self.record.smallest.case.size();
            let went_back = !self.run_confirmed_stages()?;
            if !went_back && (!self.strategy.repeat || self.record.smallest.case.size() == before) {
                return Ok(());
            }
        }
    }

    /// False if the deferred check sent the search back to an earlier case.
    fn run_confirmed_stages(&mut self) -> Result<bool> {
        let cancel = self.cancel.clone();
        for stage in &self.strategy.stages {
            let before = self.record.smallest.case.size().instructions;
            self.run_stage(stage)?;
            if self.record.smallest.case.size().instructions < before && !self.confirm(&cancel)? {
                return Ok(false);
            }
        }
        self.confirm(&cancel)
    }

    fn run_stage(&mut self, stage: &'a Stage) -> Result<()> {
        loop {
            let before = self.memory.version;
            if stage.together {
                self.try_together(stage)?;
            }
            window::run(self, stage)?;
            for step in stage.steps.iter().filter(|step| step.options.grow) {
                self.grow(step)?;
            }
            if !stage.repeat || self.memory.version == before {
                return Ok(());
            }
        }
    }

    /// Tests once what all of a stage's steps make of the case, one after another.
    fn try_together(&mut self, stage: &'a Stage) -> Result<()> {
        let mut chain = Chain::from(&self.current.case);
        for step in &stage.steps {
            if step.suits(&chain.case) {
                chain.extend(step, step.pass.apply(&Subject::new(chain.case.clone())));
            }
        }
        if chain.links.len() > 1
            && let Some(observation) = self.test(&chain)?
        {
            self.accept(chain, observation);
        }
        Ok(())
    }

    /// Judges a candidate by itself, unless that has been done.
    fn test(&mut self, chain: &Chain) -> Result<Option<Observation>> {
        if self.memory.judged.contains(&chain.case.key()) {
            return Ok(None);
        }
        let started = Instant::now();
        let verdict = self.oracle.judge(&chain.case, Some(&self.current), &self.cancel)?;
        self.count(chain, &verdict, started.elapsed());
        Ok(if let Verdict::Interesting(observation) = verdict { Some(observation) } else { None })
    }

    /// Whether a step suits the current case and has not been started on it. If so, it counts as started.
    fn claim(&mut self, step: &Step) -> bool {
        step.suits(&self.current.case)
            && self.memory.tried_on.insert(step, self.memory.version) != Some(self.memory.version)
    }

    /// Takes each edit even if it grows the case, shrinks what comes of it, and keeps that only if it beats the best.
    fn grow(&mut self, step: &'a Step) -> Result<()> {
        if self.is_growing || !self.claim(step) {
            return Ok(());
        }
        let origin = self.current.clone();
        for edit in step.pass.edits(&Subject::of(&origin, &self.cancel)).iter().take(GROWTH_ATTEMPTS) {
            let Some(case) = origin.case.apply([edit], step.sweep()) else { continue };
            let mut grown = Chain::from(&origin.case);
            grown.push(step, case);
            if let Some(observation) = self.test(&grown)? {
                let (version, tried_on) = (self.memory.version, self.memory.tried_on.clone());
                self.is_growing = true;
                self.accept(grown, observation);
                self.strategy.stages.iter().try_for_each(|stage| self.run_stage(stage))?;
                self.is_growing = false;
                self.current = self.record.smallest.clone();
                if self.current.case.size() < origin.case.size() {
                    self.memory.version += 1;
                    return Ok(());
                }
                (self.memory.version, self.memory.tried_on) = (version, tried_on);
            }
        }
        Ok(())
    }

    fn count(&mut self, chain: &Chain, verdict: &Verdict, time: Duration) {
        let case = &chain.case;
        let reason = if let Verdict::Uninteresting(reason) = verdict { Some(reason) } else { None };
        if !matches!(verdict, Verdict::Interesting(_)) {
            self.memory.judged.insert(case.key());
        }
        self.statistics.guarded += usize::from(matches!(reason, Some(Reason::Guarded(_))));
        self.statistics.invalid_candidates += usize::from(matches!(reason, Some(Reason::Malformed(_))));
        let pass = self.statistics.pass(chain.pass());
        pass.tests += usize::from(!matches!(reason, Some(Reason::Guarded(_))));
        pass.seconds += time.as_secs_f64();
        self.update_totals();
        if let Some(Reason::OtherFailure(description)) = reason
            && self.memory.other_failures.insert(description.clone())
        {
            (self.listener)(Event::OtherFailure { case, description });
        }
        (self.listener)(Event::Tested { pass: chain.pass(), statistics: &self.statistics });
    }

    fn accept(&mut self, chain: Chain, observation: Observation) {
        for (step, removed) in &chain.links {
            let pass = self.statistics.pass(step.pass.name());
            pass.accepted += 1;
            pass.instructions_removed += removed;
            self.memory.version += usize::from(!step.pass.tidies());
        }
        self.memory.judged.insert(chain.case.key());
        let (pass, size, smallest) = (chain.pass(), chain.case.size(), self.record.smallest.case.size());
        self.current = Finding { case: chain.case, observation };
        if size < smallest || size == smallest && !self.is_growing {
            self.keep_current(pass);
        }
    }

    pub fn update_totals(&mut self) {
        self.statistics.tests = self.oracle.tests();
        self.statistics.seconds = self.started.elapsed().as_secs_f64();
    }
}
