//! Running a strategy: its stages in order, each until it has nothing more to give.

mod window;

use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Event, Statistics, Strategy,
    repeat::Repeating,
    strategy::{Stage, Step},
};
use crate::{Cancel, Case, Finding, Reason, Result, Subject, Verdict};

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
    pub best: Finding,
    /// What the search works on. It differs from `best` only after a growing step.
    pub current: Finding,
    /// Earlier best cases, each well above the next in size, to go back to if the result does not reproduce.
    pub milestones: Vec<Finding>,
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
            let before = self.best.case.size();
            self.run_stages(true)?;
            if !self.strategy.repeat || self.best.case.size() == before {
                return Ok(());
            }
        }
    }

    fn run_stages(&mut self, may_grow: bool) -> Result<()> {
        self.strategy.stages.iter().try_for_each(|stage| self.run_stage(stage, may_grow))
    }

    fn run_stage(&mut self, stage: &'a Stage, may_grow: bool) -> Result<()> {
        loop {
            let before = self.memory.version;
            window::run(self, stage)?;
            for step in stage.steps.iter().filter(|step| step.options.grow && may_grow) {
                self.grow(step)?;
            }
            if !stage.repeat || self.memory.version == before {
                return Ok(());
            }
        }
    }

    /// Whether a step suits the current case and has not been started on it. If so, it counts as started.
    fn claim(&mut self, step: &Step) -> bool {
        let (options, case) = (&step.options, &self.current.case);
        let instructions = case.size().instructions;
        options.above.is_none_or(|least| instructions > least)
            && options.up_to.is_none_or(|most| instructions <= most)
            && options.launch.is_none_or(|wanted| wanted == case.launch().is_some())
            && self.memory.tried_on.insert(step, self.memory.version) != Some(self.memory.version)
    }

    /// Takes each edit even if it grows the case, shrinks what comes of it, and keeps that only if it beats the best.
    fn grow(&mut self, step: &Step) -> Result<()> {
        if !self.claim(step) {
            return Ok(());
        }
        let origin = self.current.clone();
        for edit in step.pass.edits(&Subject::of(&origin, &self.cancel)).iter().take(GROWTH_ATTEMPTS) {
            let Some(case) =
                origin.case.apply([edit], step.sweep()).filter(|case| !self.memory.judged.contains(&case.key()))
            else {
                continue;
            };
            let started = Instant::now();
            let verdict = self.oracle.judge(&case, Some(&origin), &self.cancel)?;
            self.record(step, &case, &verdict, started.elapsed());
            if let Verdict::Interesting(observation) = verdict {
                let (version, tried_on) = (self.memory.version, self.memory.tried_on.clone());
                self.accept(step, Finding { case, observation });
                self.run_stages(false)?;
                self.current = self.best.clone();
                if self.best.case.size() < origin.case.size() {
                    self.memory.version += 1;
                    return Ok(());
                }
                (self.memory.version, self.memory.tried_on) = (version, tried_on);
            }
        }
        Ok(())
    }

    fn record(&mut self, step: &Step, case: &Case, verdict: &Verdict, time: Duration) {
        let reason = if let Verdict::Uninteresting(reason) = verdict { Some(reason) } else { None };
        if !matches!(verdict, Verdict::Interesting(_)) {
            self.memory.judged.insert(case.key());
        }
        self.statistics.guarded += usize::from(matches!(reason, Some(Reason::Guarded(_))));
        self.statistics.invalid_candidates += usize::from(matches!(reason, Some(Reason::Malformed(_))));
        let pass = self.statistics.pass(step.pass.name());
        pass.tests += usize::from(!matches!(reason, Some(Reason::Guarded(_))));
        pass.seconds += time.as_secs_f64();
        self.update_totals();
        if let Some(Reason::OtherFailure(description)) = reason
            && self.memory.other_failures.insert(description.clone())
        {
            (self.listener)(Event::OtherFailure { case, description });
        }
        (self.listener)(Event::Tested { pass: step.pass.name(), statistics: &self.statistics });
    }

    fn accept(&mut self, step: &Step, finding: Finding) {
        let (before, after) = (self.current.case.size(), finding.case.size());
        let pass = self.statistics.pass(step.pass.name());
        pass.accepted += 1;
        pass.instructions_removed += before.instructions as i64 - after.instructions as i64;
        self.memory.judged.insert(finding.case.key());
        self.memory.version += usize::from(!step.pass.tidies());
        let is_best =
            after < self.best.case.size() || self.current.case.key() == self.best.case.key() && after == before;
        self.current = finding;
        if is_best {
            self.publish(Some(step.pass.name()));
        }
    }

    /// Makes the current case the best one.
    pub fn publish(&mut self, pass: Option<&str>) {
        self.best = self.current.clone();
        self.update_totals();
        let Finding { case, observation } = &self.best;
        let length = |case: &Case| case.module().statements().len();
        if self.milestones.last().is_none_or(|last| length(case) * 4 <= length(&last.case) * 3) {
            self.milestones.push(Finding { case: case.without_analyses(), observation: observation.clone() });
        }
        self.statistics.history.push((self.statistics.seconds, case.size().instructions));
        (self.listener)(Event::Best { case, observation, pass, statistics: &self.statistics });
    }

    pub fn update_totals(&mut self) {
        self.statistics.tests = self.oracle.tests();
        self.statistics.seconds = self.started.elapsed().as_secs_f64();
    }
}
