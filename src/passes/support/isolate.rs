//! Edits that keep a few instructions and remove all other code.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    Case, Edit,
    ptx::{Access, Effect, Function, Module, Operand, Slice, is_special_register},
};

pub struct Isolator<'a> {
    case: &'a Case,
    /// For each statement, whether it computes a value that is known at compile time.
    is_constant: Vec<bool>,
    /// For each function that a kernel can reach, by its header, an instruction on a shortest way to it.
    callers: FxHashMap<usize, usize>,
}

fn callers(module: &Module) -> FxHashMap<usize, usize> {
    let (symbols, mut callers) = (module.symbols(), FxHashMap::default());
    let is_kernel = |function: &&Function| module.header(function).is_kernel;
    let mut work: VecDeque<&Function> = module.functions().iter().filter(is_kernel).collect();
    while let Some(function) = work.pop_front() {
        for (call, _) in
            module.instructions_in(function.body.clone()).filter(|(_, found)| found.effect() == Effect::Call)
        {
            let callees =
                module.callees(call).into_iter().filter_map(|callee| module.function_at(symbols[callee].declared_at));
            for callee in callees.filter(|callee| !is_kernel(callee)) {
                callers.entry(callee.header).or_insert_with(|| {
                    work.push_back(callee);
                    call
                });
            }
        }
    }
    callers
}

impl<'a> Isolator<'a> {
    pub fn new(case: &'a Case) -> Isolator<'a> {
        let module = case.module();
        let mut is_constant = vec![false; module.statements().len()];
        for (index, instruction) in module.instructions().filter(|(_, found)| found.effect() == Effect::Pure) {
            let references = module.symbols().references(index).iter().enumerate();
            let mut reads = references.filter(|(_, used)| !matches!(used.access, Access::Write | Access::Mention));
            is_constant[index] = reads
                .all(|(nth, _)| module.definition(index, nth).is_some_and(|source| is_constant[source]))
                && !instruction.operands.iter().filter_map(Operand::own_name).any(|name| is_special_register(name));
        }
        Isolator { case, is_constant, callers: callers(module) }
    }

    pub fn is_constant(&self, statement: usize) -> bool {
        self.is_constant[statement]
    }

    /// The constants that the instructions use stay too, however far away: a compiler treats those specially.
    /// So do calls that lead to them from a kernel, as it may skip a function that nothing calls.
    /// A function that is still named is emptied, and the others go.
    pub fn keep_only(&self, instructions: impl IntoIterator<Item = usize>) -> Edit {
        let (module, symbols) = (self.case.module(), self.case.module().symbols());
        let (mut kept, mut work) = (FxHashSet::default(), Vec::from_iter(instructions));
        while let Some(index) = work.pop() {
            let function = module.function_at(index).filter(|_| kept.insert(index));
            work.extend(function.and_then(|function| self.callers.get(&function.header)));
        }
        let (mut constants, mut needed) = (Slice::new(module), FxHashSet::default());
        for &index in &kept {
            needed.extend(module.function_at(index).map(|function| function.header));
            let sources = (0..symbols.references(index).len()).filter_map(|nth| module.definition(index, nth));
            sources.filter(|&source| self.is_constant[source]).for_each(|source| constants.add(source));
        }
        // A result reads best with a kernel, even an empty one.
        let kernels = module.functions().iter().filter(|function| module.header(function).is_kernel);
        needed.extend(kernels.map(|kernel| kernel.header).min_by_key(|header| !needed.contains(header)));
        needed.extend(kept.iter().flat_map(|&index| module.named_by(index)).map(|symbol| symbols[symbol].declared_at));

        let is_protected = |index: usize| self.case.protected().contains(&module[index]);
        let goes = |&index: &usize| !kept.contains(&index) && !constants.contains(index) && !is_protected(index);
        let removed = |function: &Function| -> Vec<usize> {
            match needed.contains(&function.header) || module.extent(function).any(is_protected) {
                true => module.instructions_in(function.body.clone()).map(|(index, _)| index).filter(goes).collect(),
                false => module.extent(function).collect(),
            }
        };
        Edit::cutting(self.case, module.functions().iter().flat_map(removed))
    }
}
