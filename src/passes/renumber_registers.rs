//! Numbers each function's registers in order of use, with one tight declaration for each type.
//!
//! ```text
//! .reg .b32 %r<900>, sum;  ->  .reg .b32 %r<2>;
//! add.u32 sum, %r871, 1;       add.u32 %r0, %r1, 1;
//! ```

use super::support::{
    copy::{Names, with_uses_renamed},
    fresh::{declare, prepend},
};
use crate::{
    Edit, Pass, Subject,
    ptx::{Declaration, Function, Name, Space, SymbolId, Type},
};
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

pub fn pass() -> Pass {
    Pass::new(
        "renumber-registers",
        "Numbers each function's registers in order of use, with one tight declaration for each type",
        edits,
    )
    .keeping_behaviour()
    .tidying()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    subject.module().functions().iter().map(|function| renumber(subject, function)).collect()
}

/// The type that a register is declared with, and the prefix of its name.
fn class(ty: Type) -> (Type, &'static str) {
    match (ty, ty.bits()) {
        (Type::F32, _) => (ty, "%f"),
        (Type::F64, _) => (ty, "%fd"),
        (_, bits) => (
            ty.untyped(),
            [(1, "%p"), (8, "%rc"), (16, "%rs"), (32, "%r"), (64, "%rd")]
                .into_iter()
                .find(|(width, _)| *width == bits)
                .map_or("%rq", |(_, prefix)| prefix),
        ),
    }
}

fn renumber(subject: &Subject, function: &Function) -> Edit {
    let (module, symbols) = (subject.module(), subject.module().symbols());
    let used = |index: usize| symbols.references(index).iter().map(|used| used.symbol());
    let protected = function.body.clone().filter(|&index| subject.case.protected().contains(&module[index]));
    let pinned: FxHashSet<usize> =
        protected.flat_map(|index| used(index).map(|symbol| symbols[symbol].declared_at).chain([index])).collect();
    let is_replaced = |index: usize| {
        let is_plain = |found: &Declaration| {
            found.space == Space::Reg
                && found.vector == 1
                && found.ty.is_some()
                && found.declarators.iter().all(|one| one.dimensions.is_empty())
        };
        function.body.contains(&index) && !pinned.contains(&index) && module[index].declaration().is_some_and(is_plain)
    };
    let replaced: FxHashSet<usize> = function.body.clone().filter(|&index| is_replaced(index)).collect();
    // A prefix that a register keeps is of no use for the new ones.
    let stem = |name: &Name| name.trim_end_matches(|letter: char| letter.is_ascii_digit()).to_owned();
    let taken: FxHashSet<String> = function
        .body
        .clone()
        .flat_map(used)
        .filter(|&symbol| !replaced.contains(&symbols[symbol].declared_at))
        .map(|symbol| stem(&symbols[symbol].name))
        .collect();
    let free = |prefix: &str| {
        (0..)
            .map(|extra| format!("{prefix}{}", "_".repeat(extra)))
            .find(|prefix| !taken.contains(prefix))
            .unwrap_or_default()
    };

    let (mut names, mut counts) = (Names::default(), BTreeMap::new());
    let mut number = |symbol: SymbolId| {
        let ty = symbols[symbol]
            .register_type()
            .filter(|_| replaced.contains(&symbols[symbol].declared_at) && !names.contains_key(&symbol))?;
        let (ty, prefix) = class(ty);
        let (prefix, count) = counts.entry(ty).or_insert_with(|| (free(prefix), 0));
        *count += 1;
        names.insert(symbol, format!("{prefix}{}", *count - 1).into())
    };
    for index in function.body.clone() {
        module[index].kind().clone().rename_uses(&mut |name| drop(symbols.lookup(index, name).and_then(&mut number)));
    }
    let family = |(ty, (prefix, count)): (Type, (String, u64))| {
        let mut declaration = Declaration::scalar(Space::Reg, ty, prefix.into());
        declaration.declarators[0].count = Some(count);
        declare(declaration)
    };
    let edit = Edit::removing(module, replaced.iter().copied());
    let edit = if counts.is_empty() { edit } else { prepend(edit, module, function, counts.into_iter().map(family)) };
    let users = function.body.clone().filter(|index| !replaced.contains(index));
    users.fold(edit, |edit, index| edit.change(&module[index], with_uses_renamed(module, index, &names)))
}
