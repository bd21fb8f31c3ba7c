//! Drops parameters and results, with their arguments.
//!
//! ```text
//! .func f(.param .b32 a, .param .b32 b)  ->  .func f(.param .b32 a)
//! call f, (x, y);                            call f, (x);
//! ```

use super::support::{by_rank, change_header, change_instruction, headers, recorded::drop_orphans, retain_positions};
use crate::{
    Edit, Pass, Subject,
    ptx::{Call, Function, SymbolKind},
};
use itertools::Itertools;
use rustc_hash::FxHashSet;

pub fn pass() -> Pass {
    Pass::new("drop-parameters", "Drops parameters and results, with their arguments", edits).sweeping_code()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let (module, symbols) = (subject.module(), subject.module().symbols());
    let calls = module
        .instructions()
        .filter_map(|(index, _)| module.call(index).map(|call| (call.callee.clone(), (index, call))))
        .into_group_map();
    let all_headers = headers(module).map(|(index, header)| (&header.signature.name, index)).into_group_map();
    let variables = symbols
        .all()
        .iter()
        .enumerate()
        .filter(|(id, symbol)| symbols.uses(*id) > 0 && matches!(symbol.kind, SymbolKind::Variable { .. }));
    let used: FxHashSet<(usize, usize)> = variables.map(|(_, symbol)| (symbol.declared_at, symbol.position)).collect();
    by_rank(module.functions().iter().map(|function| {
        let signature = &module.header(function).signature;
        let calls = calls.get(&signature.name).map_or(&[][..], Vec::as_slice);
        let positions = 0..signature.results.len() + signature.parameters.len();
        let unused = positions.clone().filter(|position| !used.contains(&(function.header, *position))).collect_vec();
        // Without its load, a kernel's used parameter is just an unwritten register.
        let singles = positions
            .filter(|position| unused.contains(position) || !module.header(function).is_kernel)
            .map(|position| vec![position]);
        let sets = [unused.clone()].into_iter().chain(singles).filter(|set| !set.is_empty()).unique();
        sets.map(|dropped| without(subject, function, &all_headers[&signature.name], calls, &dropped)).collect()
    }))
}

/// `dropped` counts results first, then parameters.
fn without(
    subject: &Subject,
    function: &Function,
    headers: &[usize],
    calls: &[(usize, Call)],
    dropped: &[usize],
) -> Edit {
    fn keep<T>(list: &mut Vec<T>, first: usize, dropped: &[usize]) {
        retain_positions(list, |position| !dropped.contains(&(first + position)));
    }
    let (module, signature) = (subject.module(), &subject.module().header(function).signature);
    let results = signature.results.len();
    let mut edit = Edit::new();
    for &header in headers {
        edit = change_header(edit, module, header, |changed| {
            keep(&mut changed.signature.results, 0, dropped);
            keep(&mut changed.signature.parameters, results, dropped);
        });
    }
    for (index, call) in calls {
        let mut call = call.clone();
        keep(&mut call.results, 0, dropped);
        keep(&mut call.arguments, results, dropped);
        edit = edit.and(change_instruction(module, *index, |changed| changed.operands = call.into_operands()));
    }
    let Some(mut launch) = subject.case.launch().filter(|launch| launch.kernel == signature.name).cloned() else {
        return edit;
    };
    keep(&mut launch.arguments, 0, dropped);
    drop_orphans(&mut launch);
    edit.relaunch(&subject.case, launch)
}
