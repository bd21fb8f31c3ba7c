//! A whole reduction: check the input, search, and check the result.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    Event, Rate, Statistics, Strategy,
    engine::{Engine, Record},
    repeat::Repeating,
};
use crate::{Cancel, Case, Error, Finding, Observation, Oracle, Result, Verdict, oracle};

/// How often the result is run at the end, and how often once the symptom is known to be flaky.
const FINAL_RUNS: usize = 5;
const FLAKY_RUNS: usize = 20;

/// A strategy, an oracle and limits.
pub struct Reducer<'a> {
    oracle: &'a dyn Oracle,
    strategy: Strategy,
    jobs: usize,
    width: usize,
    every_step: bool,
    time_limit: Option<Duration>,
    cancel: Cancel,
    listener: Box<dyn FnMut(Event) + 'a>,
}

/// The smallest case found, which showed the symptom whatever the reason for stopping.
#[derive(Debug)]
pub struct Outcome {
    pub case: Case,
    pub observation: Observation,
    pub statistics: Statistics,
    pub stop_reason: StopReason,
    /// How often the result showed the symptom when it was read back from its text and run again.
    pub rate: Rate,
}

#[derive(Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum StopReason {
    /// The strategy has nothing more to try.
    Finished,
    TimeLimit,
    Interrupted,
    /// The environment broke, or a predicate or a pass panicked.
    Failed(Error),
}

impl Outcome {
    /// A hash of the symptom and the result's [`Shape`](crate::Shape). Findings of one bug mostly share it.
    pub fn fingerprint(&self) -> String {
        let hash = blake3::Hasher::new()
            .update(self.observation.signature.as_bytes())
            .update(self.case.shape().to_string().as_bytes())
            .finalize();
        hash.to_hex()[..16].to_owned()
    }
}

impl<'a> Reducer<'a> {
    /// The oracle is a [`Bug`](crate::Bug), a closure from `&Case` to `bool`, or the caller's own.
    pub fn new(oracle: &'a dyn Oracle) -> Reducer<'a> {
        let jobs = crate::process::cores();
        Reducer {
            oracle,
            strategy: Strategy::default(),
            jobs,
            width: usize::MAX,
            every_step: false,
            time_limit: None,
            cancel: Cancel::new(),
            listener: Box::new(|_| {}),
        }
    }

    pub fn strategy(self, strategy: Strategy) -> Self {
        Reducer { strategy, ..self }
    }

    /// How many tests run at once; by default, one for each core. Reductions with the same number share their workers.
    pub fn jobs(self, jobs: usize) -> Self {
        Reducer { jobs: jobs.max(1), ..self }
    }

    /// Takes at most this many of the shared workers. Parallel tests are guesses, so many narrow reductions side by side
    /// get more done than wide ones.
    pub fn width(self, width: usize) -> Self {
        Reducer { width: width.max(1), ..self }
    }

    /// Has every accepted step reported as an [`Event::Best`], which costs a [split](Oracle::split) oracle more work.
    pub fn every_step(self, every_step: bool) -> Self {
        Reducer { every_step, ..self }
    }

    pub fn time_limit(self, limit: Duration) -> Self {
        Reducer { time_limit: Some(limit), ..self }
    }

    pub fn cancel(self, cancel: &Cancel) -> Self {
        Reducer { cancel: cancel.clone(), ..self }
    }

    pub fn on_event(self, listener: impl FnMut(Event) + 'a) -> Self {
        Reducer { listener: Box::new(listener), ..self }
    }

    /// Fails only if the reduction cannot start. After that, trouble ends it with [`StopReason::Failed`].
    pub fn reduce(mut self, case: Case) -> Result<Outcome> {
        let (started, pool) = (Instant::now(), workers(self.jobs)?);
        let limited = self.cancel.within(self.time_limit);
        let mut oracle = Repeating::new(self.oracle);
        let (input, rate) = unwound(|| self.check_input(&oracle, case))?;
        let split = self.oracle.split().filter(|_| !self.every_step);
        oracle.oracle = split.as_ref().map_or(self.oracle, |split| &*split.first);
        oracle.tries = if rate.is_flaky() { rate.tries() } else { 1 };
        let mut engine = Engine {
            oracle,
            strategy: &self.strategy,
            pool: &pool,
            width: self.width.min(self.jobs),
            cancel: limited,
            listener: &mut self.listener,
            started,
            statistics: Statistics::default(),
            record: Record::new(input.clone(), self.oracle, split.as_ref().map(|split| &*split.deferred)),
            current: input,
            is_growing: false,
            memory: Default::default(),
        };
        let mut rate = Rate::default();
        let stop_reason = match unwound(|| search(&mut engine, &mut rate, &self.cancel)) {
            Ok(reason) => reason,
            Err(Error::Cancelled) => StopReason::Interrupted,
            Err(error) => StopReason::Failed(error),
        };
        engine.update_totals();
        Ok(Outcome {
            case: engine.record.best.case,
            observation: engine.record.best.observation,
            statistics: engine.statistics,
            stop_reason,
            rate,
        })
    }

    fn check_input(&self, oracle: &Repeating, case: Case) -> Result<(Finding, Rate)> {
        let (observation, rate) = match self.oracle.already_seen(&case) {
            Some(seen) => seen,
            None => oracle::until_shown(|| match oracle.judge_once(&case, None, &self.cancel)? {
                Verdict::Interesting(observation) => Ok(observation),
                other => Err(Error::NoSymptom(format!("the input does not show the symptom: {other}"))),
            })?,
        };
        let empty = case.emptied();
        let holds =
            || Ok::<_, Error>(matches!(oracle.judge_once(&empty, None, &self.cancel)?, Verdict::Interesting(_)));
        if holds()? && holds()? {
            return Err(Error::Input(format!(
                "the predicate also holds on a module with nothing in it, so it says nothing about this input and the result would be empty. \
                 Make it check for the symptom itself, in the candidate that it is given. The module tried:\n{}",
                empty.module()
            )));
        }
        Ok((Finding { case, observation }, rate))
    }
}

/// Searches until the result has been seen to reproduce from its text. Flakiness that shows only now, when runs are
/// cheapest, starts the search again with repeated tests.
fn search(engine: &mut Engine, rate: &mut Rate, cancel: &Cancel) -> Result<StopReason> {
    engine.report();
    loop {
        if engine.oracle.tries > 1 {
            (engine.listener)(Event::Flaky { tries: engine.oracle.tries });
        }
        let reason = match engine.run() {
            Ok(()) => StopReason::Finished,
            Err(Error::Cancelled) if !cancel.is_cancelled() => StopReason::TimeLimit,
            Err(error) => return Err(error),
        };
        let was_repeating = engine.oracle.tries > 1;
        engine.confirm(cancel)?;
        *rate = measure_best(engine, cancel)?;
        if was_repeating || !rate.is_flaky() && engine.oracle.tries == 1 || engine.cancel.is_cancelled() {
            return Ok(reason);
        }
        engine.oracle.tries = rate.tries();
        engine.start_again();
    }
}

/// Measures the best case, and goes back through earlier ones until one reproduces.
fn measure_best(engine: &mut Engine, cancel: &Cancel) -> Result<Rate> {
    loop {
        let best = engine.record.best.clone();
        let reread = best.case.with_module(crate::ptx::Module::parse(best.case.to_bytes()));
        let measure = |runs, time| engine.oracle.measure(&reread, Some(&best), runs, time, engine.pool, cancel);
        let elapsed = engine.started.elapsed();
        let mut rate = if engine.oracle.tries == 1 {
            measure(FINAL_RUNS, (elapsed / 20).max(Duration::from_millis(200)))?
        } else {
            Rate::default()
        };
        if rate.is_flaky() || rate.runs == 0 {
            let more = measure(FLAKY_RUNS.max(3 * engine.oracle.tries), elapsed.max(Duration::from_secs(5)))?;
            rate = Rate { shown: rate.shown + more.shown, runs: rate.runs + more.runs };
        }
        // A result that shows the symptom this seldom was accepted by chance, unless the input is no better.
        if rate.shown * 3 * engine.oracle.tries.max(2) >= rate.runs && rate.shown > 0 {
            return Ok(rate);
        }
        if !engine.go_back(cancel)? {
            return if rate.shown > 0 {
                Ok(rate)
            } else {
                Err(Error::NoSymptom(format!(
                    "the input showed the symptom at first, but not in {} later runs",
                    rate.runs
                )))
            };
        }
        engine.oracle.tries = engine.oracle.tries.max(2);
    }
}

/// Turns a panic into [`Error::Panicked`].
pub(crate) fn unwound<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let message = |payload: Box<dyn Any + Send>| {
        payload
            .downcast_ref::<&str>()
            .map(|text| text.to_string())
            .or_else(|| payload.downcast_ref::<String>().cloned())
    };
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|payload| Err(Error::Panicked(message(payload).unwrap_or_default())))
}

/// The process's pool of this many workers.
fn workers(jobs: usize) -> Result<Arc<rayon::ThreadPool>> {
    static POOLS: Mutex<Vec<Arc<rayon::ThreadPool>>> = Mutex::new(Vec::new());
    let mut pools = POOLS.lock();
    if let Some(pool) = pools.iter().find(|pool| pool.current_num_threads() == jobs) {
        return Ok(pool.clone());
    }
    let pool = Arc::new(
        rayon::ThreadPoolBuilder::new().num_threads(jobs).build().map_err(Error::cannot("start worker threads"))?,
    );
    pools.push(pool.clone());
    Ok(pool)
}
