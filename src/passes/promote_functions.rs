//! Makes a function the only kernel.
//!
//! Its result becomes a global variable, which keeps its work alive.
//!
//! ```text
//! .func (.param .b32 r) f() { ... }  ->  .global .b32 r;
//! .entry k() { call (x), f; }            .entry f() { ... }
//! ```

use super::support::{
    change_instruction,
    fresh::{declare, declare_in_module},
    headers,
};
use crate::{
    Edit, Pass, Subject,
    ptx::{Declaration, Function, Header, Kind, Space},
};

pub fn pass() -> Pass {
    Pass::new("promote-functions", "Makes a function the only kernel", edits).sweeping_code()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let (module, symbols) = (subject.module(), subject.module().symbols());
    let promote = |function: &Function| {
        let old = module.header(function);
        let mut header =
            Header { is_kernel: true, linkage: Some(".visible".into()), attributes: Vec::new(), ..old.clone() };
        let results = std::mem::take(&mut header.signature.results);
        let (registers, in_memory): (Vec<_>, Vec<_>) =
            results.into_iter().partition(|result| result.space == Space::Reg);
        let registers: Vec<Declaration> = registers
            .into_iter()
            .chain(header.signature.parameters.extract_if(.., |parameter| parameter.space == Space::Reg))
            .collect();
        header.signature.tuning.clear();

        let globals =
            in_memory.into_iter().map(|result| declare_in_module(Declaration { space: Space::Global, ..result }));
        let mut edit = Edit::new().replace(
            &module[function.header],
            globals.chain([module[function.header].with_kind(Kind::Header(Box::new(header)))]),
        );
        if !registers.is_empty() {
            edit = super::support::fresh::prepend(edit, module, function, registers.into_iter().map(declare));
        }
        let stores_result = |&index: &usize| {
            symbols.references(index).iter().any(|used| {
                used.writes()
                    && symbols[used.symbol()].declared_at == function.header
                    && symbols[used.symbol()].space() == Some(Space::Param)
            })
        };
        for index in function.body.clone().filter(stores_result) {
            edit = edit
                .and(change_instruction(module, index, |store| store.opcode = store.opcode.in_space(Space::Global)));
        }
        let kernels = module
            .functions()
            .iter()
            .filter(|other| module.header(other).is_kernel)
            .flat_map(|kernel| module.extent(kernel));
        let prototypes = headers(module)
            .filter(|(_, other)| !other.has_body && other.signature.name == old.signature.name)
            .map(|(index, _)| index);
        edit.remove(module, kernels.chain(prototypes))
    };
    let functions = module
        .functions()
        .iter()
        .filter(|function| !module.header(function).is_kernel && subject.case.launch().is_none());
    // Each edit lists every kernel, so their number is bounded.
    functions.take(32).map(promote).collect()
}
