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

use super::Engine;
use crate::{
    Cancel, Case, Edit, Finding, Result, Subject, Sweep, Verdict,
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

struct Trial {
    run: usize,
    /// `None` for a trial of the presumed edits alone.
    own: Option<ChunkId>,
    presumed: Vec<Part>,
    /// How many cases had been accepted when it was issued.
    base: usize,
    cancel: Cancel,
    answer: Receiver<Answer>,
}

/// `None` if the edits gave no candidate worth testing.
type Answer = Result<Option<(Case, Verdict, Duration)>>;

struct Window<'a, 'e> {
    engine: &'e mut Engine<'a>,
    steps: std::slice::Iter<'a, Step>,
    runs: Vec<Run<'a>>,
    trials: VecDeque<Trial>,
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
        steps: stage.steps.iter(),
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
        let (run, own) = match next {
            Some((run, chunk)) => (run, Some(chunk)),
            None if must_confirm => (self.presumed[0].0, None),
            None => return Ok(self.presumed.is_empty() && self.open_next_step()),
        };
        // Edits of different steps are not mixed: they sweep differently, and each step's gain is its own.
        let presumed: Vec<Part> = self.presumed.iter().copied().filter(|part| part.0 == run).collect();
        let chunks = &self.runs[run].chunks;
        let edits = presumed.iter().map(|part| part.1).chain(own).flat_map(|chunk| chunks.edits(chunk));
        let (step, base, oracle, cancel) =
            (self.runs[run].step, self.engine.current.clone(), self.engine.oracle.clone(), self.cancel.child());
        let (sweep, may_tie) = (step.sweep(), step.pass.tidies());

        let (sender, answer) = mpsc::channel();
        let trial = Trial { run, own, presumed: presumed.clone(), base: self.accepted, cancel: cancel.clone(), answer };
        let plan = if base.case.module().statements().len() <= BUILT_AT_ONCE {
            match candidate(&base.case, edits, sweep, may_tie)
                .filter(|case| !self.engine.memory.judged.contains(&case.key()))
            {
                Some(case) => Ok(case),
                None => {
                    self.fail(&trial);
                    return Ok(true);
                }
            }
        } else {
            Err(edits.cloned().collect::<Vec<Edit>>())
        };
        scope.spawn_fifo(move |_| {
            let started = Instant::now();
            let case = plan.map_or_else(|edits| candidate(&base.case, &edits, sweep, may_tie), Some);
            let judge = |case: Case| {
                oracle.judge(&case, Some(&base), &cancel).map(|verdict| (case, verdict, started.elapsed()))
            };
            // Nobody listens to a trial that was cancelled.
            let _ = sender.send(case.map(judge).transpose());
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
                .find(|trial| trial.own.is_some_and(|chunk| runs[trial.run].chunks.anticipate_failure(chunk)))?;
        }
    }

    fn open_next_step(&mut self) -> bool {
        // What is listed for a large case is outdated by the next success, and costly to test.
        let is_large = self.engine.current.case.module().statements().len() > BUILT_AT_ONCE;
        // Tidying rewrites every statement without giving other steps a second turn.
        if self.trials.iter().any(|trial| is_large || self.runs[trial.run].step.pass.tidies()) {
            return false;
        }
        let engine = &mut *self.engine;
        let Some(step) = self.steps.find(|step| !step.options.grow && engine.claim(step)) else { return false };
        let edits = step.pass.edits(self.subject.get_or_insert_with(|| Subject::of(&engine.current, &engine.cancel)));
        let edits = edits.into_iter().filter(|edit| edit.applies_to(&engine.current.case)).collect();
        self.runs.push(Run { step, chunks: Chunks::new(edits, step.options.parts), failures: 0, has_succeeded: false });
        true
    }

    fn commit(&mut self, trial: Trial) -> Result<()> {
        // A worker that sends nothing has panicked, which its scope then reports.
        let answer = trial.answer.recv().map_err(|_| crate::Error::Cancelled)??;
        let step = self.runs[trial.run].step;
        let Some((case, verdict, time)) = answer else {
            self.fail(&trial);
            return Ok(());
        };
        self.engine.record(step, &case, &verdict, time);
        let Verdict::Interesting(observation) = verdict else {
            self.runs[trial.run].failures += 1;
            self.doubt += usize::from(!trial.presumed.is_empty());
            self.fail(&trial);
            return Ok(());
        };
        let run = &mut self.runs[trial.run];
        (run.failures, run.has_succeeded, self.doubt) = (0, true, 0);
        trial.own.into_iter().for_each(|chunk| run.chunks.succeed(chunk));
        if trial.base == self.accepted {
            self.engine.accept(step, Finding { case, observation });
            (self.accepted, self.subject) = (self.accepted + 1, None);
            self.presumed.retain(|part| !trial.presumed.contains(part));
        } else {
            self.presumed.extend(trial.own.map(|chunk| (trial.run, chunk)));
        }
        self.drop_what_no_longer_matters();
        Ok(())
    }

    fn fail(&mut self, trial: &Trial) {
        let chunks = &mut self.runs[trial.run].chunks;
        match trial.own {
            Some(chunk) => chunks.fail(chunk),
            None => {
                let refuted: Vec<Part> = self.presumed.extract_if(.., |part| trial.presumed.contains(part)).collect();
                match refuted[..] {
                    [(_, chunk)] => chunks.refute(chunk),
                    _ => refuted.iter().for_each(|part| chunks.retry(part.1)),
                }
                self.doubt = 0;
            }
        }
    }

    fn drop_what_no_longer_matters(&mut self) {
        let (runs, case) = (&self.runs, &self.engine.current.case);
        let matters = |(run, chunk): Part| {
            !runs[run].chunks.is_covered(chunk)
                && runs[run].chunks.edits(chunk).iter().any(|edit| edit.applies_to(case))
        };
        self.presumed.retain(|part| matters(*part));
        self.trials.retain(|trial| {
            let stays = trial.own.map_or(trial.base == self.accepted, |chunk| matters((trial.run, chunk)));
            if !stays {
                trial.cancel.cancel();
            }
            stays
        });
    }
}

/// The case that some edits give, if it is valid and a step forward.
fn candidate<'a>(base: &Case, edits: impl IntoIterator<Item = &'a Edit>, sweep: Sweep, may_tie: bool) -> Option<Case> {
    base.apply(edits, sweep)
        .filter(|case| case.size() < base.size() || may_tie && case.size() == base.size() && case.key() != base.key())
}
