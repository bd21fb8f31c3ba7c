//! Stores a value that the wrong output was computed from, in its place.
//!
//! The values with the least behind them come first, so the first to succeed is the earliest wrong one.
//!
//! ```text
//! min.u32 %b, %a, 7;       ->  min.u32 %b, %a, 7;
//! xor.b32 %c, %b, %d;          st.global.b32 [%p], %b;
//! st.global.u32 [%p], %c;
//! ```

use super::support::{
    fresh::{Fresh, prepend},
    recorded,
    values::Value,
};
use crate::{
    Edit, Pass, Subject,
    ptx::{Effect, Instruction, Operand, Slice, Space, Type},
};

pub fn pass() -> Pass {
    Pass::new("store-earlier-value", "Stores a value that the wrong output was computed from, in its place", edits)
        .sweeping_code()
}

const MOST_TRIED: usize = 96;

fn edits(subject: &Subject) -> Vec<Edit> {
    choices(subject).unwrap_or_default()
}

fn choices(subject: &Subject) -> Option<Vec<Edit>> {
    let (module, path) = (subject.module(), subject.path()?);
    let at = path.steps[path.store].statement;
    let store = module[at].instruction().filter(|store| store.opcode.name() == "st")?;
    let (address, function) = (store.operands.first()?, module.function_at(at)?);
    let room = store.opcode.ty()?.bits() * store.opcode.vector() as u32;
    let mut feeding = Slice::new(module);
    feeding.add_inputs(at, |_| true);
    let mut values: Vec<Value> = recorded::values(module, path).into_iter().map(|(value, _)| value).collect();
    values.retain(|value| {
        function.body.contains(&value.index)
            && value.instruction.effect() != Effect::Load
            && value.instruction.opcode.name() != "mov"
    });
    // What decides a branch can be wrong too, and is in no slice of data.
    values.retain(|value| {
        feeding.contains(value.index) || value.ty == Type::Pred || subject.case.size().instructions <= MOST_TRIED
    });

    let mut fresh = Fresh::new(module);
    let mut store_instead = |value: &Value| {
        // A copy keeps the value from here to the store.
        let ty = match value.ty {
            Type::Pred => Type::B32,
            wide if wide.bits() > room => Type::of_bits(room)?,
            ty => ty,
        };
        let (kept, declaration) = fresh.register(if value.ty == Type::Pred { ty } else { value.ty });
        let (source, target) = (Operand::Name(value.name.clone()), Operand::Name(kept.clone()));
        let copy = match value.ty {
            Type::Pred => {
                Instruction::new("selp.b32", [target.clone(), Operand::Integer(1), Operand::Integer(0), source])
            }
            _ => Instruction::mov(value.ty, kept, source),
        };
        let space = store
            .opcode
            .space()
            .filter(|space| *space == Space::Global)
            .map_or(String::new(), |space| format!(".{space}"));
        let new_store =
            |data| Instruction::new(&format!("st{space}.{ty}"), [address.clone(), data]).guarded(store.guard.clone());
        if value.ty != Type::Pred && super::support::values::is_unchanged(module, value.symbol, value.index + 1, at) {
            return Some(Edit::rewriting(module, at, new_store(Operand::Name(value.name.clone()))));
        }
        let edit = Edit::rewriting(module, at, new_store(target))
            .insert(module.statements().get(value.index + 1)?, [copy.into()]);
        (ty.bits() <= room).then(|| prepend(edit, module, function, [declaration]))
    };
    Some(values.iter().step_by(values.len().div_ceil(MOST_TRIED).max(1)).filter_map(&mut store_instead).collect())
}
