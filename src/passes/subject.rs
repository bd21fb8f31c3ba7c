//! What a pass is given: a case, what it showed, and a record of its run on `bundled`.

use std::sync::OnceLock;

use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use crate::{
    Cancel, Case, Finding, Observation,
    cpu::{self, Path, Trace},
    launch::Pointer,
    ptx::Module,
};

/// How many wrong outputs are followed, where a pass can choose among them.
const PATHS: usize = 6;
const SUPPLIERS: usize = 16;

/// Runs are traced only when a pass asks.
pub struct Subject {
    pub case: Case,
    pub observation: Observation,
    cancel: Cancel,
    trace: OnceLock<Option<Trace>>,
    paths: OnceLock<Vec<Path>>,
}

impl Subject {
    /// A case that no oracle has seen.
    pub fn new(case: Case) -> Subject {
        Subject::of(&Finding { case, observation: Observation::default() }, &Cancel::new())
    }

    pub fn of(finding: &Finding, cancel: &Cancel) -> Subject {
        Subject {
            case: finding.case.clone(),
            observation: finding.observation.clone(),
            cancel: cancel.clone(),
            trace: OnceLock::new(),
            paths: OnceLock::new(),
        }
    }

    pub fn module(&self) -> &Module {
        self.case.module()
    }

    fn wrong_outputs(&self) -> Vec<Pointer> {
        let elements = self.observation.difference.iter().flat_map(|difference| &difference.elements);
        let place = |wrong: &crate::launch::WrongElement| {
            let first_wrong_byte = (wrong.expected ^ wrong.actual).trailing_zeros() as usize / 8 % 8;
            Some(Pointer {
                buffer: wrong.buffer,
                offset: wrong.index * self.case.launch()?.buffers.get(wrong.buffer)?.element.bytes() + first_wrong_byte,
            })
        };
        elements.filter_map(place).collect()
    }

    fn follow(&self, output: Option<Pointer>) -> Option<Trace> {
        let launch = self.case.launch().filter(|_| self.observation.is_defined != Some(false))?;
        cpu::trace(self.module(), launch, output, &cpu::Options { step_budget: None, cancel: self.cancel.clone() }).ok()
    }

    /// What ran. `None` without a launch, or where `bundled` cannot run it.
    pub fn trace(&self) -> Option<&Trace> {
        self.trace.get_or_init(|| self.follow(self.wrong_outputs().first().copied())).as_ref()
    }

    /// The history of the thread that wrote the first wrong output.
    pub fn path(&self) -> Option<&Path> {
        self.trace()?.path.as_ref()
    }

    /// The histories of the threads that the first wrong output's thread read from, then of those that they read from.
    pub fn suppliers(&self) -> Vec<Path> {
        let Some((launch, first)) = self.case.launch().zip(self.paths().first()) else { return Vec::new() };
        let options = cpu::Options { step_budget: None, cancel: self.cancel.clone() };
        let (mut found, mut seen, mut latest) = (Vec::new(), FxHashSet::default(), vec![first.clone()]);
        while !latest.is_empty() {
            let read_from = latest
                .iter()
                .flat_map(|path| &path.steps[..=path.store])
                .filter_map(|step| step.memory.as_ref()?.supplier);
            let new = read_from.filter(|supplier| seen.insert(*supplier)).take(SUPPLIERS - found.len()).collect_vec();
            latest = new
                .into_par_iter()
                .filter_map(|supplier| cpu::trace_supplier(self.module(), launch, supplier, &options).ok()?)
                .collect();
            found.extend(latest.iter().cloned());
        }
        found
    }

    /// The histories of a few wrong outputs, the shortest first.
    pub fn paths(&self) -> &[Path] {
        self.paths.get_or_init(|| {
            let outputs = self.wrong_outputs();
            // Neighbours tend to come from different stores of one thread, and distant ones from other threads.
            let spread = outputs.iter().step_by(outputs.len().div_ceil(PATHS / 2).max(1));
            let chosen = outputs.iter().take(PATHS / 2 + 1).chain(spread).unique().collect_vec();
            let paths: Vec<Path> =
                chosen.into_par_iter().filter_map(|output| self.follow(Some(*output))?.path).collect();
            paths.into_iter().sorted_by_key(|path| path.store).collect()
        })
    }
}
