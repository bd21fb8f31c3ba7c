//! Replaces a call by the callee's body.
//!
//! Parameters become registers, or local memory where they are not accessed as whole scalars.
//!
//! ```text
//! st.param.b32 [a], %x;   ->  mov.b32 %t, %x;
//! call (r), negate, (a);      neg.s32 %u, %t;
//! ld.param.b32 %y, [r];       mov.b32 %y, %u;
//! ```

use super::support::{
    copy::{self, Names},
    fresh::{Fresh, declare, in_body, prepend},
    values::width_of,
};
use crate::{
    Edit, Pass, Subject,
    ptx::{
        Declaration, Declarator, Effect, Instruction, Kind, Module, Name, Operand, Space, Statement, SymbolId,
        SymbolKind, Type,
    },
};
use itertools::Itertools;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

pub fn pass() -> Pass {
    Pass::new("inline-calls", "Replaces a call by the callee's body", edits).keeping_behaviour().sweeping_code()
}

/// Bounds the statements that one listing copies.
const MOST_COPIED: usize = 200_000;

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let users = module
        .instructions()
        .flat_map(|(index, _)| module.symbols().references(index).iter().map(move |used| (used.symbol(), index)))
        .into_group_map();
    let mut inliner = Inliner { module, users: users.into_iter().collect(), fresh: Fresh::new(module), copied: 0 };
    module.instructions().filter_map(|(index, instruction)| inliner.inline(index, instruction)).collect()
}

struct Inliner<'a> {
    module: &'a Module,
    users: FxHashMap<SymbolId, Vec<usize>>,
    fresh: Fresh,
    copied: usize,
}

/// What one call's parameters become.
#[derive(Default)]
struct Passing {
    declarations: Vec<Statement>,
    names: Names,
    /// The new form of each access to a `.param` variable, in the caller and in the callee.
    accesses: FxHashMap<usize, Instruction>,
    before: Vec<Statement>,
    after: Vec<Statement>,
}

impl Inliner<'_> {
    fn inline(&mut self, index: usize, instruction: &Instruction) -> Option<Edit> {
        let (module, symbols) = (self.module, self.module.symbols());
        let call = module.call(index).filter(|call| call.targets.is_none())?;
        let header = symbols[symbols.lookup(index, &call.callee)?].declared_at;
        let (caller, callee) =
            (module.function_at(index)?, module.function_at(header).filter(|callee| callee.header == header)?);
        self.copied += callee.body.len();
        // A copy would have a static variable or a stack frame of its own.
        let is_unique = |statement: &Statement| {
            statement
                .declaration()
                .is_some_and(|found| matches!(found.space, Space::Shared | Space::Global | Space::Const))
                || statement.instruction().is_some_and(|found| found.opcode.name() == "alloca")
        };
        if caller == callee
            || self.copied > MOST_COPIED
            || module.statements()[callee.body.clone()].iter().any(is_unique)
        {
            return None;
        }
        let mut passing = Passing::default();
        let formals = callee
            .body
            .clone()
            .chain([callee.body.end])
            .flat_map(|at| symbols.references(at.min(module.statements().len() - 1)))
            .map(|used| used.symbol());
        let formals: FxHashMap<usize, SymbolId> = formals
            .filter(|&symbol| symbols[symbol].declared_at == header && symbols[symbol].kind != SymbolKind::Function)
            .map(|symbol| (symbols[symbol].position, symbol))
            .collect();
        for (position, actual) in call.results.iter().chain(&call.arguments).enumerate() {
            self.pass(&mut passing, index, actual, formals.get(&position).copied(), position < call.results.len())?;
        }

        let end = self.fresh.name();
        let last = module.instructions_in(callee.body.clone()).next_back().map(|(at, _)| at);
        let mut body: Vec<Statement> = instruction
            .guard
            .iter()
            .map(|guard| Instruction::jump(end.clone()).guarded(Some(guard.inverted())).into())
            .collect();
        body.append(&mut passing.before);
        for (at, kind) in copy::copy(module, callee.body.clone(), &mut passing.names, &mut self.fresh, |_| false) {
            body.extend(match (kind, passing.accesses.get(&at).cloned()) {
                (_, Some(mut access)) => {
                    let own = |name: &mut Name| {
                        *name = symbols
                            .lookup(at, name)
                            .and_then(|symbol| passing.names.get(&symbol))
                            .unwrap_or(name)
                            .clone()
                    };
                    access.guard.iter_mut().for_each(|guard| own(&mut guard.predicate));
                    access.operands.iter_mut().for_each(|operand| operand.rename(&mut { own }));
                    Some(access.into())
                }
                (Kind::Instruction(ret), _) if ret.opcode.name() == "ret" => {
                    (Some(at) != last).then(|| Instruction::jump(end.clone()).guarded(ret.guard).into())
                }
                (kind, _) => Some(in_body(kind)),
            });
        }
        if instruction.guard.is_some() && !passing.after.is_empty() {
            return None;
        }
        body.push(in_body(Kind::Label(end)));
        body.append(&mut passing.after);
        let in_caller = passing.accesses.into_iter().filter(|(at, _)| caller.body.contains(at));
        let edit = in_caller.fold(Edit::new().replace(&module[index], body), |edit, (at, access)| {
            edit.change_instruction(&module[at], access)
        });
        Some(if passing.declarations.is_empty() { edit } else { prepend(edit, module, caller, passing.declarations) })
    }

    /// Joins an argument or a result to the callee's parameter, which is `None` if the callee does not use it.
    fn pass(
        &mut self,
        passing: &mut Passing,
        call: usize,
        actual: &Operand,
        formal: Option<SymbolId>,
        is_result: bool,
    ) -> Option<()> {
        let (module, symbols) = (self.module, self.module.symbols());
        let variable = actual
            .name()
            .and_then(|name| symbols.lookup(call, name))
            .filter(|&symbol| symbols[symbol].space() == Some(Space::Param));
        let sides = variable
            .into_iter()
            .chain(formal.filter(|&formal| symbols[formal].space() == Some(Space::Param)))
            .collect_vec();
        let accesses = sides
            .iter()
            .filter_map(|side| self.users.get(side))
            .flatten()
            .copied()
            .filter(|&at| at != call && module[at].effect() != Some(Effect::Exit))
            .collect_vec();
        if accesses.iter().any(|&at| module[at].effect() == Some(Effect::Call))
            || variable.is_some_and(|variable| module[symbols[variable].declared_at].header().is_some())
        {
            return None;
        }
        let mut slots: BTreeMap<i64, (Type, Name)> = BTreeMap::new();
        let scalars: Option<Vec<(i64, Type)>> = accesses.iter().map(|&at| scalar_access(module, at)).collect();
        let is_tiled = |scalars: &Vec<(i64, Type)>| {
            scalars.iter().sorted().dedup().tuple_windows().all(|(low, high)| low.0 + low.1.bytes() as i64 <= high.0)
        };
        let Some(scalars) = scalars.filter(is_tiled) else {
            return self
                .pass_in_memory(passing, &sides, &accesses)
                .filter(|()| variable.is_some() && sides.len() == 1 + formal.iter().len());
        };
        let mut slot = |offset: i64, ty: Type| {
            let (known, name) = slots.entry(offset).or_insert_with(|| {
                let (name, declaration) = self.fresh.register(ty);
                passing.declarations.push(declaration);
                (ty, name)
            });
            (*known == ty).then(|| name.clone())
        };
        for (&at, (offset, ty)) in accesses.iter().zip(scalars) {
            let (access, slot) = (module[at].instruction()?, slot(offset, ty)?);
            let copy = match access.effect() {
                Effect::Store => Instruction::mov(
                    access.operands[1].name().map_or(access.opcode.ty()?, |_| ty),
                    slot,
                    access.operands[1].clone(),
                ),
                _ => Instruction::mov(ty, access.operands[0].name()?.clone(), Operand::Name(slot)),
            };
            passing.accesses.insert(at, copy.guarded(access.guard.clone()));
        }
        let Some(formal) = formal else { return Some(()) };
        let (parameter, _) = symbols[formal].declaration(module)?;
        if parameter.space == Space::Reg || variable.is_none() {
            let ty = parameter.ty.filter(|ty| parameter.vector == 1 && ty.bits() != 8)?;
            let whole = slot(0, ty.untyped())?;
            passing.names.insert(formal, whole.clone());
            match (variable, is_result) {
                (Some(_), _) => {}
                (None, true) => passing
                    .after
                    .push(Instruction::mov(ty.untyped(), actual.name()?.clone(), Operand::Name(whole)).into()),
                (None, false) => passing.before.push(
                    Instruction::mov(if actual.is_literal() { ty } else { ty.untyped() }, whole, actual.clone()).into(),
                ),
            }
        }
        Some(())
    }

    fn pass_in_memory(&mut self, passing: &mut Passing, sides: &[SymbolId], accesses: &[usize]) -> Option<()> {
        let (module, name) = (self.module, self.fresh.name());
        let (declaration, declarator) = module.symbols()[*sides.first()?].declaration(module)?;
        let declarators = vec![Declarator { name: name.clone(), count: None, ..declarator.clone() }];
        passing.declarations.push(declare(Declaration { space: Space::Local, declarators, ..declaration.clone() }));
        let names: Names = sides.iter().map(|&side| (side, name.clone())).collect();
        for &at in accesses {
            let Kind::Instruction(access) = copy::with_uses_renamed(module, at, &names) else { return None };
            passing.accesses.insert(at, Instruction { opcode: access.opcode.in_space(Space::Local), ..access });
        }
        Some(())
    }
}

/// The offset and the type of a load or store whose register is exactly as wide.
fn scalar_access(module: &Module, at: usize) -> Option<(i64, Type)> {
    let access = module[at]
        .instruction()
        .filter(|access| matches!(access.opcode.name(), "ld" | "st") && access.operands.len() == 2)?;
    let data = usize::from(access.effect() == Effect::Store);
    let ty = access.opcode.ty()?.untyped();
    let width = access.operands[data].name().and_then(|name| width_of(module, module.symbols().lookup(at, name)?));
    let fits = (16..=64).contains(&ty.bits()) && (width == Some(ty) || access.operands[data].is_literal());
    access.operands[1 - data]
        .address()
        .filter(|(_, offset)| fits && i32::try_from(*offset).is_ok())
        .map(|(_, offset)| (offset, ty))
}
