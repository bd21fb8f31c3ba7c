//! Cutting a thread's history into short stretches, each of which becomes a kernel that stores all of its results.
//!
//! At first a value is computed only where the compiler could see how, and is loaded otherwise, so that the compiler
//! folds what it folded before and no more. Then nearby values are computed too.

use std::collections::BTreeSet;

use rayon::prelude::*;

use super::replay::{History, Replay, Source};
use crate::{
    Edit, Subject,
    cpu::Path,
    ptx::{Effect, Space, SymbolKind},
};

/// How many results one stretch stores, and how many stretches are taken from one thread's path.
const RESULTS: usize = 96;
const STRETCHES: usize = 32;
/// How many steps back a value is followed where the compiler could not see its source.
const NEAR: usize = 60;

/// An edit for each stretch of some paths.
pub fn edits(subject: &Subject, paths: &[Path]) -> Vec<Edit> {
    let histories: Vec<History> = paths.iter().map(|path| History::new(subject.module(), path)).collect();
    [0, NEAR]
        .into_par_iter()
        .flat_map(|reach| histories.par_iter().flat_map(move |history| stretches(subject, history, reach)))
        .collect()
}

fn stretches(subject: &Subject, history: &History, reach: usize) -> Vec<Edit> {
    let follow = |reader: usize, writer: usize, is_seen: bool| is_seen || reader - writer <= reach;
    let is_cut = |reader: usize, source: Source| {
        history.operands(reader).any(|(read, is_seen)| read == source && !follow(reader, source.0, is_seen))
    };
    let results = Vec::from_iter(results(history, &is_cut));
    let replay = |results: &[Source]| {
        let slice = history.slice(results.iter().map(|(step, _)| *step), follow);
        let mut replay = Replay::new(history);
        for &step in slice.iter().take_while(|_| slice.len() < subject.case.size().instructions) {
            replay.repeat(step, &is_cut)?;
            results.iter().filter(|(writer, _)| *writer == step).for_each(|&result| _ = replay.expose(result));
        }
        replay.into_edit(subject)
    };
    let per_stretch = RESULTS.min(subject.case.size().instructions / 12).max(1);
    results
        .chunks(per_stretch)
        .step_by(results.len().div_ceil(per_stretch * STRETCHES).max(1))
        .filter_map(replay)
        .collect()
}

/// The computed values that the wrong output depends on, by data, address or control, at the points where they leave
/// the computation that made them.
fn results(history: &History, is_cut: &dyn Fn(usize, Source) -> bool) -> BTreeSet<Source> {
    let mut matters = vec![false; history.steps.len()];
    let mut results = BTreeSet::new();
    for step in (0..history.steps.len()).rev() {
        let decides = history
            .instruction(step)
            .is_some_and(|found| matches!(found.effect(), Effect::Branch | Effect::Call) || found.guard.is_some());
        let supplies =
            history.steps[step].memory.as_ref().is_some_and(|memory| memory.is_store && memory.space == Space::Shared);
        if !matters[step] && !decides && !supplies && step + 1 != history.steps.len() {
            continue;
        }
        history.steps[step].memory.iter().flat_map(|memory| &memory.writers).for_each(|&writer| matters[writer] = true);
        for &source in history.sources(step) {
            matters[source.0] = true;
            let stays_inside = history.is_computed(step)
                && history.operands(step).any(|(read, _)| read == source)
                && !is_cut(step, source);
            let is_work = history.is_computed(source.0)
                && history
                    .instruction(source.0)
                    .is_some_and(|found| found.opcode.name() != "mov" || !history.sources(source.0).is_empty());
            if !stays_inside && is_work && history.module.symbols()[source.1].kind != SymbolKind::Carry {
                results.insert(source);
            }
        }
    }
    results
}
