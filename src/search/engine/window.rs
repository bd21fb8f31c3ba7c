//! One pass over a stage's steps, with a sliding window of parallel tests.
//!
//! Trials are committed in the order in which they were issued, and what is issued depends only on what has been
//! committed, so timing never changes the result.
//!
//! A trial that succeeds on a case that has changed since is not dropped and not tested again by itself. Its edits
//! become *presumed*: later trials carry them too, and the first of those to succeed confirms them all.

use std::{
    collections::VecDeque,
    sync::mpsc::{self, Receiver},
    time::{Duration, Instant},
};

use itertools::Itertools;

use super::{Chain, Engine};
use crate::{
    Cancel, Case, Edit, Result, Subject, Verdict,
    search::{
        chunks::{ChunkId, Chunks},
        strategy::{Stage, Step},
    },
};

/// A candidate with up to this many statements is built before it is issued, so a useless one takes no slot.
const BUILT_AT_ONCE: usize = 1500;

/// A candidate and its analyses take about 100 bytes a statement, so a huge case gets fewer trials at once.
const STATEMENTS_IN_FLIGHT: usize = 4_000_000;

/// After this many failures in a row that carried presumed edits, those edits are tested by themselves.
const DOUBT: usize = 3;

/// A chunk of one of the steps under way.
type Part = (usize, ChunkId);

struct Run<'a> {
    step: &'a Step,
    chunks: Chunks,
    failures: usize,
    has_succeeded: bool,
}

struct Trial<'a> {
    /// `None` for a trial of the presumed edits alone.
    own: Option<Part>,
    presumed: Vec<Part>,
    /// How many cases had been accepted when it was issued.
    base: usize,
    cancel: Cancel,
    answer: Receiver<Answer<'a>>,
}

/// `None` if the edits gave no candidate worth testing.
type Answer<'a> = Result<Option<(Chain<'a>, Verdict, Duration)>>;

struct Window<'a, 'e> {
    engine: &'e mut Engine<'a>,
    stage: &'a Stage,
    /// How many of the stage's steps have had their turn.
    turns: usize,
    runs: Vec<Run<'a>>,
    trials: VecDeque<Trial<'a>>,
    presumed: Vec<Part>,
    doubt: usize,
    accepted: usize,
    subject: Option<Subject>,
    cancel: Cancel,
}

pub(super) fn run<'a>(engine: &mut Engine<'a>, stage: &'a Stage) -> Result<()> {
    let (pool, cancel) = (engine.pool, engine.cancel.child());
    let mut window = Window {
        engine,
        stage,
        turns: 0,
        runs: Vec::new(),
        trials: VecDeque::new(),
        presumed: Vec::new(),
        doubt: 0,
        accepted: 0,
        subject: None,
        cancel,
    };
    pool.in_place_scope_fifo(|scope| {
        // Trials still running when this ends, even by a panic, no longer matter.
        let _cancel_rest = window.cancel.on_drop();
        loop {
            while window.has_room() && window.issue(scope)? {}
            let Some(trial) = window.trials.pop_front() else { return Ok(()) };
            window.commit(trial)?;
            window.engine.report_if_due()?;
        }
    })?;
    for run in window.runs {
        let fruitless = window.engine.memory.fruitless.entry(run.step).or_default();
        *fruitless = if run.has_succeeded { 0 } else { *fruitless + u32::from(run.failures > 0) };
    }
    Ok(())
}

impl<'a> Window<'a, '_> {
    fn has_room(&self) -> bool {
        let affordable = STATEMENTS_IN_FLIGHT / self.engine.current.case.module().statements().len().max(1);
        self.trials.len() < self.engine.width.min(affordable).max(1)
    }

    /// Starts one more trial, or settles one chunk that needs none. False if there is nothing to start for now.
    fn issue(&mut self, scope: &rayon::ScopeFifo<'a>) -> Result<bool> {
        self.cancel.check()?;
        let is_confirming = self.trials.iter().any(|trial| trial.own.is_none());
        let must_confirm = !self.presumed.is_empty() && !is_confirming;
        let next = if must_confirm && self.doubt >= DOUBT { None } else { self.next_part() };
        if next.is_none() && !must_confirm {
            return Ok(self.open_next_step());
        }
        // Each step's edits are applied by themselves: steps sweep differently, and each one's gain is its own.
        let parts =
            self.presumed.iter().copied().chain(next).sorted_by_key(|part| Some(part.0) == next.map(|own| own.0));
        let group = |run: usize| {
            let chunks = parts.clone().filter(move |part| part.0 == run);
            (self.runs[run].step, chunks.flat_map(|(_, chunk)| self.runs[run].chunks.edits(chunk)).cloned().collect())
        };
        let plan = Plan(parts.clone().map(|part| part.0).unique().map(group).collect());
        let (base, oracle, cancel) = (self.engine.current.clone(), self.engine.oracle.clone(), self.cancel.child());

        let (sender, answer) = mpsc::channel();
        let trial =
            Trial { own: next, presumed: self.presumed.clone(), base: self.accepted, cancel: cancel.clone(), answer };
        let built = (base.case.module().statements().len() <= BUILT_AT_ONCE).then(|| plan.build(&base.case));
        if built.as_ref().is_some_and(|built| {
            built.as_ref().is_none_or(|chain| self.engine.memory.judged.contains(&chain.case.key()))
        }) {
            self.fail(&trial);
            return Ok(true);
        }
        scope.spawn_fifo(move |_| {
            let started = Instant::now();
            let judge = |chain: Chain<'a>| {
                oracle.judge(&chain.case, Some(&base), &cancel).map(|verdict| (chain, verdict, started.elapsed()))
            };
            // Nobody listens to a trial that was cancelled.
            let _ = sender.send(built.unwrap_or_else(|| plan.build(&base.case)).map(judge).transpose());
        });
        self.trials.push_back(trial);
        Ok(true)
    }

    fn next_part(&mut self) -> Option<Part> {
        loop {
            for (index, run) in self.runs.iter_mut().enumerate() {
                let fruitless = self.engine.memory.fruitless.get(&(run.step as *const Step)).copied().unwrap_or(0);
                let has_patience = run
                    .step
                    .options
                    .patience
                    .is_none_or(|patience| run.failures < (patience >> fruitless.min(2)).max(1));
                if let Some(chunk) = has_patience.then(|| run.chunks.next(&self.engine.current.case)).flatten() {
                    return Some((index, chunk));
                }
            }
            // Rather than idle, suppose that a trial under way will fail.
            let runs = &mut self.runs;
            self.trials
                .iter()
                .find(|trial| trial.own.is_some_and(|(run, chunk)| runs[run].chunks.anticipate_failure(chunk)))?;
        }
    }

    fn open_next_step(&mut self) -> bool {
        // What is listed for a large case is outdated by the next success, and costly to test.
        let is_large = self.engine.current.case.module().statements().len() > BUILT_AT_ONCE;
        // Tidying rewrites every statement without giving other steps a second turn.
        let tidies =
            |trial: &Trial| trial.own.iter().chain(&trial.presumed).any(|part| self.runs[part.0].step.pass.tidies());
        if self.trials.iter().any(|trial| is_large || tidies(trial)) {
            return false;
        }
        let (engine, steps) = (&mut *self.engine, &self.stage.steps);
        // Workers that would idle start on the stage's next round.
        let end = steps.len() + if self.stage.repeat && !self.trials.is_empty() { self.turns } else { 0 };
        let mut turns = (self.turns..end).map(|turn| (turn, &steps[turn % steps.len()]));
        let Some((turn, step)) = turns.find(|(_, step)| !step.options.grow && engine.claim(step)) else { return false };
        self.turns = turn + 1;
        let edits = step.pass.edits(self.subject.get_or_insert_with(|| Subject::of(&engine.current, &engine.cancel)));
        let edits = edits.into_iter().filter(|edit| edit.applies_to(&engine.current.case)).collect();
        self.runs.push(Run { step, chunks: Chunks::new(edits, step.options.parts), failures: 0, has_succeeded: false });
        true
    }

    fn commit(&mut self, trial: Trial<'a>) -> Result<()> {
        // A worker that sends nothing has panicked, which its scope then reports.
        let answer = trial.answer.recv().map_err(|_| crate::Error::Cancelled)??;
        let Some((chain, verdict, time)) = answer else {
            self.fail(&trial);
            return Ok(());
        };
        self.engine.count(&chain, &verdict, time);
        let Verdict::Interesting(observation) = verdict else {
            trial.own.into_iter().for_each(|(run, _)| self.runs[run].failures += 1);
            self.doubt += usize::from(!trial.presumed.is_empty());
            self.fail(&trial);
            return Ok(());
        };
        self.doubt = 0;
        if let Some((run, chunk)) = trial.own {
            let run = &mut self.runs[run];
            (run.failures, run.has_succeeded) = (0, true);
            run.chunks.succeed(chunk);
        }
        if trial.base == self.accepted {
            self.engine.accept(chain, observation);
            (self.accepted, self.subject) = (self.accepted + 1, None);
            self.presumed.retain(|part| !trial.presumed.contains(part));
        } else {
            self.presumed.extend(trial.own);
        }
        self.drop_what_no_longer_matters();
        Ok(())
    }

    fn fail(&mut self, trial: &Trial) {
        if let Some((run, chunk)) = trial.own {
            return self.runs[run].chunks.fail(chunk);
        }
        let refuted: Vec<Part> = self.presumed.extract_if(.., |part| trial.presumed.contains(part)).collect();
        match refuted[..] {
            [(run, chunk)] => self.runs[run].chunks.refute(chunk),
            _ => refuted.into_iter().for_each(|(run, chunk)| self.runs[run].chunks.retry(chunk)),
        }
        self.doubt = 0;
        // What failed with those edits may succeed without them, so every step gets another turn.
        self.engine.memory.version += 1;
    }

    fn drop_what_no_longer_matters(&mut self) {
        let (runs, case) = (&self.runs, &self.engine.current.case);
        let matters = |(run, chunk): Part| {
            !runs[run].chunks.is_covered(chunk)
                && runs[run].chunks.edits(chunk).iter().any(|edit| edit.applies_to(case))
        };
        self.presumed.retain(|part| matters(*part));
        self.trials.retain(|trial| {
            let stays = trial.own.map_or(trial.base == self.accepted, matters);
            if !stays {
                trial.cancel.cancel();
            }
            stays
        });
    }
}

/// The edits of one candidate, step by step.
struct Plan<'a>(Vec<(&'a Step, Vec<Edit>)>);

impl<'a> Plan<'a> {
    /// `None` unless the last step's edits are valid and a step forward. Earlier ones that are not are left out.
    fn build(&self, base: &Case) -> Option<Chain<'a>> {
        let mut chain = Chain::from(base);
        let extend = |(step, edits): &(&'a Step, Vec<Edit>)| {
            chain.case.apply(edits, step.sweep()).is_some_and(|case| chain.extend(step, case))
        };
        self.0.iter().map(extend).fold(false, |_, is_extended| is_extended).then_some(chain)
    }
}
