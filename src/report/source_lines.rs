//! Which lines of the user's source a reproducer came from, by the input's `.loc` directives.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    Case,
    ptx::{Directive, Statement},
};

/// One entry for each file: `kernel.cu: 12, 40`. The result must have been edited from the input.
pub fn surviving(input: &Case, result: &Case) -> Vec<String> {
    let origins: FxHashSet<u64> = result.module().statements().iter().map(Statement::origin).collect();
    let statements = input.module().statements();
    let name = |file: &Directive| {
        Some((file.integers().next()?, file.tokens.get(1)?.to_string().trim_matches('"').to_owned()))
    };
    let files = statements.iter().filter_map(Statement::directive).filter(|found| found.name == ".file");
    let names: FxHashMap<i64, String> = files.filter_map(name).collect();
    let (mut lines, mut place) = (BTreeMap::<i64, BTreeSet<i64>>::new(), None);
    for statement in statements {
        if let Some(location) = statement.directive().filter(|found| found.name == ".loc") {
            // Line 0 marks code that belongs to no line.
            place = location.integers().next_tuple().filter(|&(_, line)| line > 0);
        } else if statement.header().is_some() {
            place = None;
        } else if let Some((file, line)) =
            place.filter(|_| statement.instruction().is_some() && origins.contains(&statement.origin()))
        {
            lines.entry(file).or_default().insert(line);
        }
    }
    let name = |file: i64| names.get(&file).cloned().unwrap_or(format!("file {file}"));
    lines.into_iter().map(|(file, lines)| format!("{}: {}", name(file), lines.iter().join(", "))).collect()
}
