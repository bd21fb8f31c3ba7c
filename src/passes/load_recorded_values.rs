//! Replaces a value by a load of what the thread with a wrong output had.
//!
//! Unlike a literal, a load leaves the compiler nothing to fold. The values go at the end of the output's buffer.
//!
//! ```text
//! mul.lo.u32 %b, %a, %a;  ->  ld.global.b32 %b, [%p+4];
//! min.u32 %c, %b, %d;         min.u32 %c, %b, %d;
//! ```

use super::support::{
    recorded::{self, Bases},
    values::literal_moved,
};
use crate::{
    Edit, Pass, Subject,
    launch::Pointer,
    ptx::{Effect, Instruction, Operand, Type},
};

pub fn pass() -> Pass {
    Pass::new("load-recorded-values", "Replaces a value by a load of what the thread with a wrong output had", edits)
        .sweeping_code()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    loads(subject).unwrap_or_default()
}

fn loads(subject: &Subject) -> Option<Vec<Edit>> {
    let (case, module, path) = (&subject.case, subject.module(), subject.path()?);
    let (mut launch, buffer) = (case.launch()?.clone(), path.steps[path.store].memory.as_ref()?.pointer?.buffer);
    let mut bytes = launch.buffers[buffer].data.to_vec();
    let mut values = recorded::values(module, path);
    values.retain(|(value, _)| value.ty != Type::Pred && literal_moved(value.instruction).is_none());
    let offsets: Vec<usize> =
        values.iter().map(|(value, bits)| recorded::append(&mut bytes, value.ty, *bits)).collect();
    recorded::refill(&mut launch, buffer, bytes);

    let (shared, mut bases) = (Edit::new().relaunch(case, launch), Bases::new(case));
    let (mut edits, mut all_loads) = (Vec::new(), shared.clone());
    for ((value, _), offset) in values.into_iter().zip(offsets) {
        let Some((edit, address)) = bases.address(shared.clone(), Pointer { buffer, offset }, value.index) else {
            continue;
        };
        let load = Instruction::new(&format!("ld.global.{}", value.ty), [Operand::Name(value.name.clone()), address]);
        let edit = edit.change_instruction(&module[value.index], load);
        if value.instruction.effect() == Effect::Load {
            all_loads = all_loads.and(edit.clone());
        }
        edits.push(edit);
    }
    // Another buffer's pointer goes only with the last load from it.
    edits.push(all_loads);
    Some(edits)
}
