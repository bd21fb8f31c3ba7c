//! Rewrites the module as a stretch of one thread's work, with every result of it stored.
//!
//! A wrong output may come from a wrong branch or address, which no slice of its data holds. Each stretch is small, so many
//! compile in the time that the input does. A value is computed only where the compiler could see how, and is loaded
//! otherwise, so that the compiler folds what it folded before and no more.
//!
//! ```text
//! setp.lt.u32 %p, %a, 7;   ->  ld.global.b32 %a, [%base];
//! @%p bra A;                   setp.lt.u32 %p, %a, 7;
//! ...                          selp.b32 %b, 1, 0, %p;
//! st.global.u32 [%q], %c;      st.global.b32 [%base+4], %b;
//! ```

use std::collections::BTreeSet;
use rayon::prelude::*;
use super::support::{by_rank, replay::{History, Replay, Source}};
use crate::{Edit, Pass, Subject, cpu::Path, ptx::{Effect, SymbolKind}};

pub fn pass() -> Pass {
    Pass::new("replay-fragments", "Rewrites the module as a stretch of one thread's work, with every result of it stored", edits)
}

/// How many results one stretch stores, and how many stretches are taken from one thread's path.
const RESULTS: usize = 96;
const STRETCHES: usize = 32;
/// How many steps back a value is followed where the compiler could not see its source.
const NEAR: usize = 60;

fn edits(subject: &Subject) -> Vec<Edit> {
    let of_path = |path: &Path| {
        let history = History::new(subject.module(), path);
        [0, NEAR].map(|reach| stretches(subject, &history, reach))
    };
    let all: Vec<[Vec<Edit>; 2]> = subject.paths().par_iter().take(2).map(of_path).collect();
    let (seen, near): (Vec<_>, Vec<_>) = all.into_iter().map(|[seen, near]| (seen, near)).unzip();
    [by_rank(seen), by_rank(near)].concat()
}

fn stretches(subject: &Subject, history: &History, reach: usize) -> Vec<Edit> {
    let follow = |reader: usize, writer: usize, is_seen: bool| is_seen || reader - writer <= reach;
    let is_cut = |reader: usize, source: Source| history.operands(reader).any(|(read, is_seen)| read == source && !follow(reader, source.0, is_seen));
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
    results.chunks(per_stretch).step_by(results.len().div_ceil(per_stretch * STRETCHES).max(1)).filter_map(replay).collect()
}

/// The computed values that the wrong output depends on, by data, address or control, at the points where they leave
/// the computation that made them.
fn results(history: &History, is_cut: &dyn Fn(usize, Source) -> bool) -> BTreeSet<Source> {
    let mut matters = vec![false; history.steps.len()];
    let mut results = BTreeSet::new();
    for step in (0..history.steps.len()).rev() {
        let decides = history.instruction(step).is_some_and(|found| matches!(found.effect(), Effect::Branch | Effect::Call) || found.guard.is_some());
        if !matters[step] && !decides && step + 1 != history.steps.len() {
            continue;
        }
        history.steps[step].memory.iter().flat_map(|memory| &memory.writers).for_each(|&writer| matters[writer] = true);
        for &source in history.sources(step) {
            matters[source.0] = true;
            let stays_inside = history.is_computed(step) && history.operands(step).any(|(read, _)| read == source) && !is_cut(step, source);
            let is_work = history.is_computed(source.0) && history.instruction(source.0).is_some_and(|found| found.opcode.name() != "mov" || !history.sources(source.0).is_empty());
            if !stays_inside && is_work && history.module.symbols()[source.1].kind != SymbolKind::Carry {
                results.insert(source);
            }
        }
    }
    results
}
