//! Shortens `.calltargets` and `.branchtargets` lists, and tables of functions.
//!
//! ```text
//! list: .calltargets f, g, h;  ->  list: .calltargets f;
//! ```

use super::support::{by_rank, change_declaration};
use crate::{
    Edit, Pass, Subject,
    ptx::{Kind, Operand, SymbolKind, Targets},
};
use itertools::Itertools;

pub fn pass() -> Pass {
    Pass::new(
        "shrink-target-lists",
        "Shortens `.calltargets` and `.branchtargets` lists, and tables of functions",
        edits,
    )
    .sweeping_code()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let (module, symbols) = (subject.module(), subject.module().symbols());
    let choices = |index: usize| match module[index].kind() {
        Kind::Targets(list) => {
            let with = |targets: Vec<_>| {
                Edit::new().change(&module[index], Kind::Targets(Box::new(Targets { targets, ..(**list).clone() })))
            };
            // A list of the same length keeps every index in range.
            let alike = (!list.are_functions).then(|| with(vec![list.targets[0].clone(); list.targets.len()]));
            shorter(&list.targets).into_iter().map(with).chain(alike).collect()
        }
        Kind::Declaration(table)
            if symbols.references(index).iter().any(|used| symbols[used.symbol()].kind == SymbolKind::Function) =>
        {
            let entries = table.declarators[0].value.as_ref().map_or(&[][..], Operand::children);
            let same_length = entries.iter().take(4).map(|entry| vec![entry.clone(); entries.len()]);
            let with = |entries: Vec<Operand>| {
                change_declaration(module, index, |changed| {
                    changed.declarators[0].dimensions = vec![Some(entries.len() as u64)];
                    changed.declarators[0].value = Some(Operand::Vector(entries));
                })
            };
            shorter(entries).into_iter().chain(same_length).map(with).collect()
        }
        _ => Vec::new(),
    };
    by_rank((0..module.statements().len()).map(choices))
}

/// The halves of a list, and for a short one, the list without each entry.
fn shorter<T: Clone>(list: &[T]) -> Vec<Vec<T>> {
    let (front, back) = list.split_at(list.len() / 2);
    let less_one = (0..list.len())
        .filter(|_| (3..=8).contains(&list.len()))
        .map(|dropped| [&list[..dropped], &list[dropped + 1..]].concat());
    [front.to_vec(), back.to_vec()]
        .into_iter()
        .chain(less_one)
        .filter(|part| (1..list.len()).contains(&part.len()))
        .collect_vec()
}
