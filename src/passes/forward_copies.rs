//! Uses the source of a copy, a constant or an address in place of its register.
//!
//! ```text
//! mov.u32 %a, 7;           ->  st.global.u32 [%p+16], 7;
//! add.s64 %q, %p, 16;
//! st.global.u32 [%q], %a;
//! ```

use super::support::values::{Value, Values, can_stand_for, literal_moved};
use crate::{
    Edit, Pass, Subject,
    ptx::{Module, Operand, Space, Type},
};

pub fn pass() -> Pass {
    Pass::new("forward-copies", "Uses the source of a copy, a constant or an address in place of its register", edits)
        .keeping_behaviour()
        .sweeping_code()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let values = Values::of(subject.module());
    // From the last, so that a chain of copies is followed to its start in one step.
    values
        .all()
        .rev()
        .filter(|value| value.instruction.guard.is_none())
        .filter_map(|value| forward(subject.module(), &values, value))
        .collect()
}

fn forward(module: &Module, values: &Values, value: Value) -> Option<Edit> {
    let opcode = &value.instruction.opcode;
    if let Some(bits) = literal_moved(value.instruction) {
        return Some(values.forward(Edit::new(), value, &Operand::Integer(bits as i64), None));
    }
    let source = value.instruction.operands.get(1)?;
    let symbol = module.symbols().lookup(value.index, source.name()?)?;
    let offset = |offset: i64| source.name().map(|name| Operand::Offset(name.clone(), offset));
    match (opcode.name(), module.symbols()[symbol].space()?) {
        ("mov", Space::Reg) if can_stand_for(module, symbol, value.symbol) => {
            Some(values.forward(Edit::new(), value, source, Some(symbol)))
        }
        ("add", Space::Reg) if opcode.modifiers().len() == 1 && matches!(opcode.ty()?, Type::U64 | Type::S64) => Some(
            values.forward(Edit::new(), value, &offset(value.instruction.operands.get(2)?.integer()?)?, Some(symbol)),
        ),
        ("mov", space @ (Space::Shared | Space::Local | Space::Global | Space::Const)) => {
            let in_space = |&&reader: &&usize| {
                module[reader].instruction().is_some_and(|access| access.opcode.space() == Some(space))
            };
            let address = offset(0)?;
            Some(values.readers(value).iter().filter(in_space).fold(Edit::new(), |edit, &reader| {
                edit.substitute(&module[reader], value.name.clone(), address.clone())
            }))
        }
        _ => None,
    }
}
