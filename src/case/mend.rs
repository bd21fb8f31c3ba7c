//! Repairs that follow every edit, so that no pass has to make them.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Case, Edit, edit::splice};
use crate::ptx::{self, Access, Effect, Instruction, Kind, Module, Name, Operand, Place, Space, Statement, Type};

/// Removes each use of a name whose declaration the edit removed. That may remove more names, such as a list of targets.
pub(super) fn drop_dangling_uses(before: &Case, mut case: Case) -> Case {
    let never_declared: FxHashSet<&Name> = before.module.symbols().undeclared().iter().map(|(_, name)| name).collect();
    let is_new = |name: &Name| !never_declared.contains(name);
    loop {
        let module = &case.module;
        let dangling =
            module.symbols().undeclared().iter().filter(|(_, name)| is_new(name)).chunk_by(|(user, _)| *user);
        let mend = |(user, names): (usize, _)| {
            let names: FxHashSet<&Name> = Iterator::map(names, |(_, name): &(usize, Name)| name).collect();
            match without(module[user].kind().clone(), &names) {
                Some(kind) => Edit::new().change(&module[user], kind),
                None => Edit::removing(module, [user]),
            }
        };
        let edits: Vec<Edit> = dangling.into_iter().map(mend).collect();
        drop(dangling);
        match (!edits.is_empty()).then(|| splice(&case, &edits)).flatten() {
            Some(mended) => case = mended,
            None => return case,
        }
    }
}

/// Removes the `st.param` and `ld.param` of a call that the edit removed. ptxas crashes on them, whatever the bug.
pub(super) fn drop_orphaned_arguments(before: &Case, case: Case) -> Case {
    let calls = |module: &Module| {
        module
            .instructions()
            .filter(|(_, found)| found.effect() == Effect::Call)
            .map(|(_, call)| call.operands.iter().flat_map(Operand::children).count())
            .sum::<usize>()
    };
    if calls(&case.module) >= calls(&before.module) {
        return case;
    }
    let (module, symbols) = (&case.module, case.module.symbols());
    let variables = |index: usize| {
        let used = symbols.references(index).iter().map(|used| used.symbol());
        used.filter(|&symbol| {
            symbols[symbol].space() == Some(Space::Param) && module[symbols[symbol].declared_at].declaration().is_some()
        })
    };
    let passed: FxHashSet<usize> = module
        .instructions()
        .filter(|(_, found)| found.effect() == Effect::Call)
        .flat_map(|(index, _)| variables(index))
        .collect();
    let orphans = module
        .instructions()
        .map(|(index, _)| index)
        .filter(|&index| variables(index).any(|variable| !passed.contains(&variable)));
    splice(&case, [&Edit::removing(module, orphans)]).unwrap_or(case.clone())
}

fn without(mut kind: Kind, gone: &FxHashSet<&Name>) -> Option<Kind> {
    fn zero(operand: &mut Operand, gone: &FxHashSet<&Name>) {
        let mut names_gone = false;
        operand.walk(&mut |part| names_gone |= part.own_name().is_some_and(|name| gone.contains(name)));
        match operand {
            Operand::Vector(elements) => elements.iter_mut().for_each(|element| zero(element, gone)),
            _ if names_gone => *operand = Operand::Integer(0),
            _ => {}
        }
    }
    match &mut kind {
        Kind::Targets(list) if list.are_functions => {
            list.targets.retain(|target| !gone.contains(target));
            list.targets.first()?;
        }
        // An index into the list must stay in range.
        Kind::Targets(list) => {
            let left = list.targets.iter().find(|target| !gone.contains(target))?.clone();
            list.targets.iter_mut().filter(|target| gone.contains(&**target)).for_each(|target| *target = left.clone());
        }
        Kind::Declaration(declaration) => {
            declaration
                .declarators
                .iter_mut()
                .filter_map(|declarator| declarator.value.as_mut())
                .for_each(|value| zero(value, gone));
        }
        _ => return None,
    }
    Some(kind)
}

/// In a case that is run, gives a value to each register that the edit left to be read unwritten: a literal in its
/// place where the instruction takes one, and otherwise a `mov` after its declaration.
pub(super) fn define_new_reads(before: &Case, case: Case) -> Case {
    if case.size().unwritten == 0 {
        return case;
    }
    let reads = |module: &Module| -> FxHashSet<(u64, Name)> {
        let name = |problem: ptx::Problem| match problem.kind {
            ptx::ProblemKind::Unwritten(name) => Some((module[problem.statement].origin(), name)),
            _ => None,
        };
        ptx::unwritten_reads(module).into_iter().filter_map(name).collect()
    };
    let known = if before.size().unwritten == 0 { FxHashSet::default() } else { reads(&before.module) };
    let (module, symbols) = (&case.module, case.module.symbols());
    let mut edit = Edit::new();
    let mut moves: FxHashMap<usize, Vec<Statement>> = FxHashMap::default();
    let mut defined = FxHashSet::default();
    for (index, instruction) in module.instructions() {
        let mut changed = None;
        for (nth, reference) in symbols.references(index).iter().enumerate() {
            let symbol = &symbols[reference.symbol()];
            let is_new = reference.access == Access::Read
                && module.may_be_unwritten(index, nth)
                && !known.contains(&(module[index].origin(), symbol.name.clone()));
            let Some(ty) = symbol.register_type().filter(|_| is_new) else { continue };
            if let Place::Operand(operand) = reference.place
                && let Some(literal) = instruction.literal_type(operand.into())
                && instruction.operands[usize::from(operand)].name().is_some()
                && module.definitions(index, nth).is_empty()
            {
                changed.get_or_insert_with(|| instruction.clone()).operands[usize::from(operand)] =
                    Operand::one(literal);
            } else if ty.bits() != 8 && ty != Type::B128 && defined.insert(reference.symbol()) {
                let after = (symbol.declared_at + 1..=index)
                    .find(|&at| !matches!(module[at].kind(), Kind::Declaration(_) | Kind::Open | Kind::Comment));
                let definition = Instruction::mov(ty.untyped(), symbol.name.clone(), Operand::one(ty.untyped()));
                moves.entry(after.unwrap_or(index)).or_default().push(definition.into());
            }
        }
        if let Some(changed) = changed {
            edit = edit.change_instruction(&module[index], changed);
        }
    }
    let edit = moves.into_iter().fold(edit, |edit, (anchor, moves)| edit.insert(&module[anchor], moves));
    splice(&case, [&edit]).unwrap_or(case.clone())
}
