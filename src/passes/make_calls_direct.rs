//! Makes an indirect call go to one function.
//!
//! ```text
//! call (r), %target, (a), list;  ->  call (r), f, (a);
//! ```

use super::support::{by_rank, change_instruction};
use crate::{
    Edit, Pass, Subject,
    ptx::{Call, Signature},
};
use itertools::Itertools;

pub fn pass() -> Pass {
    Pass::new("make-calls-direct", "Makes an indirect call go to one function", edits).sweeping_code()
}

const CHOICES: usize = 4;

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let shape = |signature: &Signature| {
        signature
            .results
            .iter()
            .chain(&signature.parameters)
            .map(|parameter| parameter.bytes(&parameter.declarators[0]))
            .collect_vec()
    };
    let choices = |index: usize| {
        let call = module.call(index).filter(|call| call.targets.is_some())?;
        let reached = subject.trace().map(|trace| trace.coverage[index].targets.clone()).unwrap_or_default();
        let listed = module.callees(index).into_iter().map(|callee| module.symbols()[callee].declared_at).collect_vec();
        let wanted = module.signatures(index).first().map(|signature| shape(signature));
        let fitting = module.functions().iter().filter(|function| {
            listed.is_empty()
                && !module.header(function).is_kernel
                && Some(shape(&module.header(function).signature)) == wanted
        });
        // A function must be declared before a call names it.
        let callees = reached
            .into_iter()
            .chain(listed.clone())
            .chain(fitting.map(|function| function.header).filter(|&header| header < index));
        let direct = |header: usize| {
            let call = Call { callee: module[header].header()?.signature.name.clone(), targets: None, ..call.clone() };
            Some(change_instruction(module, index, |changed| changed.operands = call.into_operands()))
        };
        Some(callees.unique().take(CHOICES).filter_map(direct).collect())
    };
    by_rank(module.instructions().filter_map(|(index, _)| choices(index)))
}
