//! Removes stores, calls and barriers, with all that only they need.
//!
//! ```text
//! mul.lo.u32 %b, %a, 3;    ->  st.global.u32 [%q], %a;
//! st.global.u32 [%p], %b;
//! st.global.u32 [%q], %a;
//! ```

use crate::{
    Edit, Pass, Subject,
    ptx::{Effect, Space},
};

pub fn pass() -> Pass {
    Pass::new("remove-effects", "Removes stores, calls and barriers, with all that only they need", edits)
        .sweeping_code()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let effects = subject.module().instructions().filter(|(_, instruction)| match instruction.effect() {
        Effect::Branch | Effect::Exit => false,
        effect => !effect.is_removable() && instruction.opcode.space() != Some(Space::Param),
    });
    effects.map(|(index, _)| Edit::removing(subject.module(), [index])).collect()
}
