//! Removes functions, with their prototypes and the calls to them.
//!
//! ```text
//! .func f() { ... }       ->  .entry k() { }
//! .entry k() { call f; }
//! ```

use super::support::headers;
use crate::{Edit, Pass, Subject};
use itertools::Itertools;

pub fn pass() -> Pass {
    Pass::new("remove-functions", "Removes functions, with their prototypes and the calls to them", edits)
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let by_name = headers(module).map(|(index, header)| (&header.signature.name, index)).into_group_map();
    let extent = |&index: &usize| {
        module
            .function_at(index)
            .filter(|function| function.header == index)
            .map_or(index..index + 1, |function| module.extent(function))
    };
    // A kernel goes only to leave functions that fail by themselves, so it is tried last.
    let has_functions = module.counts().functions > 0 && subject.case.launch().is_none();
    let chosen = headers(module).filter(|(index, header)| {
        by_name[&header.signature.name][0] == *index
            && (!header.is_kernel || has_functions && subject.case.size().instructions < 100)
    });
    chosen
        .sorted_by_key(|(_, header)| header.is_kernel)
        .map(|(_, header)| Edit::removing(module, by_name[&header.signature.name].iter().flat_map(extent)))
        .collect()
}
