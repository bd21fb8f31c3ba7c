//! Branches, calls and exits.

use super::{Lowered, Lowering, invalid, supported};
use crate::{
    cpu::{
        code::{Action, Call, Holder, Interface, Source},
        machine::LIBRARY,
    },
    ptx::{Kind, Operand, SymbolKind, Type},
};

impl Lowering<'_, '_> {
    pub(super) fn control(&mut self) -> Lowered<Action> {
        let uniform = self.modifiers.take("uni");
        Ok(match self.name() {
            "bra" => match self.labels()?[..] {
                [(target, _)] => Action::Branch { target, uniform },
                _ => return invalid("a branch needs one label"),
            },
            "brx" if self.modifiers.take("idx") => {
                Action::Switch { index: self.input(0)?, targets: self.labels()?, uniform }
            }
            "call" => self.call(uniform)?,
            "ret" => Action::Return,
            "exit" => Action::Exit,
            "trap" => Action::Trap,
            _ => return supported(None),
        })
    }

    fn labels(&self) -> Lowered<Vec<(usize, usize)>> {
        let (module, symbols) = (self.builder.program.module, self.builder.program.symbols);
        let named = supported(self.instruction.operands.last().and_then(Operand::name))?;
        let labels = module.branch_targets(self.statement);
        let expected = match module[symbols[self.symbol(named)?].declared_at].kind() {
            Kind::Targets(list) => list.targets.len(),
            _ => 1,
        };
        let found = labels.iter().filter_map(|&label| Some((*self.builder.labels.get(&label)?, label)));
        let found: Vec<_> = found.collect();
        if found.len() == expected { Ok(found) } else { invalid("a target is not a label of this function") }
    }

    fn holders(&mut self, operands: &[Operand]) -> Lowered<Vec<Holder>> {
        let holder = |operand: &Operand| match operand {
            Operand::Name(name) => self.builder.holder(self.symbol(name)?),
            Operand::F32(bits) => Ok(Holder::Value { source: Source::Constant((*bits).into()), bytes: 4 }),
            Operand::F64(bits) => Ok(Holder::Value { source: Source::Constant(*bits), bytes: 8 }),
            _ => Ok(Holder::Value { source: Source::Constant(supported(operand.integer())? as u64), bytes: 0 }),
        };
        operands.iter().map(holder).collect()
    }

    fn call(&mut self, uniform: bool) -> Lowered<Action> {
        let (module, symbols) = (self.builder.program.module, self.builder.program.symbols);
        let call = supported(module.call(self.statement))?;
        let callee = &symbols[self.symbol(&call.callee)?];
        let is_external = module[callee.declared_at].header().is_some_and(|header| !header.has_body);
        if callee.kind == SymbolKind::Function && is_external && !LIBRARY.contains(&callee.name.as_str()) {
            return Ok(Action::Unsupported(format!("the external function `{}`", callee.name)));
        }
        let list = call.targets.as_ref().map(|name| self.symbol(name)).transpose()?;
        let is_listed =
            list.is_some_and(|list| !matches!(module[symbols[list].declared_at].kind(), Kind::Prototype(_)));
        if call.results.iter().any(Operand::is_literal) {
            return invalid("a call's result needs a variable");
        }
        Ok(Action::Call(Box::new(Call {
            callee: self.source(&Operand::Name(call.callee), Type::U64)?,
            allowed: is_listed.then(|| module.callees(self.statement)),
            interface: Interface { results: self.holders(&call.results)?, parameters: self.holders(&call.arguments)? },
            uniform,
        })))
    }
}
