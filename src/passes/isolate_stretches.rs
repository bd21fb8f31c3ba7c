//! Keeps one stretch of the code, which loads what came before it and stores what the rest would have read.
//!
//! Most compile failures come from a few neighbouring instructions. A stretch compiles far sooner than the half that
//! plain removal would leave, and the loads and stores keep the compiler from dropping it as undefined or dead.
//!
//! ```text
//! mov.b32 %k, 7;       ->  mov.b32 %k, 7;
//! ...                      ld.volatile.global.b32 %a, [v];
//! min.u32 %b, %a, %k;      min.u32 %b, %a, %k;
//! ...                      st.volatile.global.b32 [v], %b;
//! ```

use std::ops::Range;

use itertools::Itertools;
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::support::{
    ends_flow,
    fresh::{Fresh, declare_in_module},
    isolate::Isolator,
    values::width_of,
};
use crate::{
    Edit, Pass, Subject,
    ptx::{
        Access, Declaration, Function, Guard, Instruction, Kind, Module, Name, Operand, Space, Statement, SymbolId,
        Type,
    },
};

pub fn pass() -> Pass {
    Pass::new("isolate-stretches", "Keeps one stretch of the code, with loads and stores in place of the rest", edits)
}

/// With about this many instructions, a stretch takes ptxas a few times as long as starting up does.
const LENGTH: usize = 500;
const FEWEST: usize = 4;
const MOST: usize = 16;
/// Neighbours share up to this many instructions, so that a cut parts no short chain.
const OVERLAP: usize = 24;

fn edits(subject: &Subject) -> Vec<Edit> {
    if subject.case.launch().is_some() {
        return Vec::new();
    }
    let module = subject.module();
    let (isolator, fresh) = (Isolator::new(&subject.case), Fresh::new(module));
    stretches(module).into_par_iter().map(|stretch| isolate(&isolator, module, &stretch, fresh.clone())).collect()
}

/// Ranges of statements with about equally many instructions. A cut moves to the start of a function if one is near.
fn stretches(module: &Module) -> Vec<Range<usize>> {
    let places = module
        .functions()
        .iter()
        .flat_map(|function| module.instructions_in(function.body.clone()))
        .map(|(index, _)| index)
        .collect_vec();
    let starts = module
        .functions()
        .iter()
        .map(|function| places.partition_point(|&index| index < function.header))
        .collect_vec();
    let count = (places.len() / LENGTH).clamp(FEWEST, MOST);
    let length = places.len() / count;
    let cut = |nth: usize| {
        let even = places.len() * nth / count;
        let nearest = starts.iter().copied().min_by_key(|start| start.abs_diff(even));
        nearest
            .filter(|start| start.abs_diff(even) < length / 2)
            .map_or((even, OVERLAP.min(length / 2)), |start| (start, 0))
    };
    let cuts = (0..count).map(cut).chain([(places.len(), 0)]).tuple_windows();
    cuts.filter(|((start, _), (end, _))| start < end)
        .map(|((start, overlap), (end, _))| places[start.saturating_sub(overlap)]..places[end - 1] + 1)
        .collect()
}

fn isolate(isolator: &Isolator, module: &Module, stretch: &Range<usize>, mut fresh: Fresh) -> Edit {
    let name = |register: SymbolId| module.symbols()[register].name.clone();
    let (variable, types) = (fresh.name(), |register| Some((name(register), width_of(module, register)?)));
    let can_move = |(_, ty): &(Name, Type)| *ty != Type::B128;
    let inputs = inputs(isolator, module, stretch).into_iter().filter_map(types).filter(can_move);
    let loads = inputs.flat_map(|(register, ty)| load(register, ty, &variable, &mut fresh)).collect_vec();
    let results = results(module, stretch).into_iter().filter_map(types).filter(can_move);
    let stores = results.map(|(register, ty)| store(register, ty, &variable)).collect_vec();

    let kept = module.instructions_in(stretch.clone()).map(|(index, _)| index);
    let edit = isolator.keep_only(kept.filter(|&index| !leads_away(module, index, stretch)));
    let first = module.function_at(stretch.start).expect("a stretch starts in a function");
    let variable = declare_in_module(Declaration::scalar(Space::Global, Type::B64, variable));
    [(first.header, vec![variable]), (stretch.start, loads), (stretch.end, stores)]
        .into_iter()
        .filter(|(_, added)| !added.is_empty())
        .fold(edit, |edit, (before, added)| edit.insert(&module[before], added))
}

/// The registers that may bring a value other than a constant into a stretch.
fn inputs(isolator: &Isolator, module: &Module, stretch: &Range<usize>) -> Vec<SymbolId> {
    let (symbols, mut unknown, mut known) = (module.symbols(), Vec::new(), FxHashSet::default());
    let is_cut_off = |function: &&Function| module.instructions_in(function.body.start..stretch.start).next().is_some();
    let Some(function) = module.function_at(stretch.start).filter(is_cut_off) else { return unknown };
    for index in stretch.start..stretch.end.min(function.body.end) {
        for (nth, used) in symbols.references(index).iter().enumerate().filter(|(_, used)| used.access == Access::Read)
        {
            match module.definition(index, nth) {
                Some(source) if stretch.contains(&source) => {}
                Some(source) if isolator.is_constant(source) => _ = known.insert(used.symbol()),
                _ => unknown.push(used.symbol()),
            }
        }
    }
    let is_input = |register: &SymbolId| !known.contains(register) && symbols[*register].declared_at < stretch.start;
    unknown.into_iter().unique().filter(is_input).collect()
}

/// Whether an instruction always leaves a stretch, or skips code that nothing else in the stretch leads to.
fn leads_away(module: &Module, index: usize, stretch: &Range<usize>) -> bool {
    let flow = module.flow();
    let comes_from_inside = |&block: &usize| stretch.contains(&(flow.blocks()[block].statements.end - 1));
    let next_is_entered =
        || flow.block_at(index + 1).is_none_or(|next| flow.blocks()[next].predecessors.iter().any(comes_from_inside));
    let stays_inside = || module.branch_targets(index).iter().all(|target| stretch.contains(target));
    module[index].instruction().is_some_and(ends_flow) && !(stays_inside() && next_is_entered())
}

/// The registers that a stretch writes, that the rest of its function reads, and that are still in scope at its end.
fn results(module: &Module, stretch: &Range<usize>) -> Vec<SymbolId> {
    let goes_on = |function: &&Function| module.instructions_in(stretch.end..function.body.end).next().is_some();
    let Some(function) = module.function_at(stretch.end - 1).filter(goes_on) else { return Vec::new() };
    let symbols = module.symbols();
    let rest = function.body.clone().filter(|index| !stretch.contains(index));
    let reads = rest.flat_map(|index| symbols.references(index)).filter(|used| used.access == Access::Read);
    let read: FxHashSet<SymbolId> = reads.map(|used| used.symbol()).collect();
    let mut visible = vec![function.header];
    for index in function.body.start..stretch.end {
        match module[index].kind() {
            Kind::Open | Kind::Declaration(_) => visible.push(index),
            Kind::Close => {
                visible.truncate(visible.iter().rposition(|&at| *module[at].kind() == Kind::Open).unwrap_or(1))
            }
            _ => {}
        }
    }
    let written = stretch
        .clone()
        .flat_map(|index| symbols.references(index))
        .filter(|used| used.writes())
        .map(|used| used.symbol());
    written
        .unique()
        .filter(|symbol| read.contains(symbol) && visible.binary_search(&symbols[*symbol].declared_at).is_ok())
        .collect()
}

fn load(register: Name, ty: Type, variable: &Name, fresh: &mut Fresh) -> Vec<Statement> {
    let load = |ty: Type, register| {
        Instruction::new(
            &format!("ld.volatile.global.{ty}"),
            [Operand::Name(register), Operand::at(variable.clone(), 0)],
        )
        .into()
    };
    if ty != Type::Pred {
        return vec![load(ty, register)];
    }
    let (number, declaration) = fresh.register(Type::B32);
    let compare =
        Instruction::new("setp.eq.b32", [Operand::Name(register), Operand::Name(number.clone()), Operand::Integer(0)]);
    vec![declaration, load(Type::B32, number), compare.into()]
}

fn store(register: Name, ty: Type, variable: &Name) -> Statement {
    let store = |ty: Type, value| {
        Instruction::new(&format!("st.volatile.global.{ty}"), [Operand::at(variable.clone(), 0), value])
    };
    Statement::from(match ty {
        Type::Pred => {
            store(Type::B32, Operand::Integer(0)).guarded(Some(Guard { negated: false, predicate: register }))
        }
        _ => store(ty, Operand::Name(register)),
    })
}
