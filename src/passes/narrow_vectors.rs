//! Makes a vector load or store a scalar one.
//!
//! ```text
//! st.global.v2.u32 [%p], {%a, %b};  ->  st.global.u32 [%p+4], %b;
//! ```

use super::support::{by_rank, change_instruction};
use crate::{
    Edit, Pass, Subject,
    ptx::{Instruction, Operand},
};

pub fn pass() -> Pass {
    Pass::new("narrow-vectors", "Makes a vector load or store a scalar one", edits).sweeping_code()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let choices = |(index, access): (usize, &Instruction)| {
        let data = usize::from(access.opcode.name() == "st");
        let (base, offset) = access.operands.get(1 - data)?.address()?;
        let (size, vector) = (access.opcode.ty()?.bytes() as i64, format!("v{}", access.opcode.vector()));
        let elements = access
            .operands
            .get(data)
            .filter(|data| matches!(data, Operand::Vector(_)))?
            .children()
            .iter()
            .zip(0..)
            .filter(|(element, _)| element.name().is_none_or(|name| name != "_"));
        let keep = |(element, position): (&Operand, i64)| {
            change_instruction(module, index, |scalar| {
                scalar.opcode = access.opcode.map_modifiers(|modifier| (*modifier != vector).then(|| modifier.clone()));
                scalar.operands[data] = element.clone();
                scalar.operands[1 - data] = Operand::at(base.clone(), offset.wrapping_add(position * size));
            })
        };
        Some(elements.map(keep).collect())
    };
    by_rank(module.instructions().filter(|(_, access)| matches!(access.opcode.name(), "ld" | "st")).filter_map(choices))
}
