//! Keeps the store of one wrong output, and drops the other stores to global memory.
//!
//! ```text
//! st.global.u32 [%p], %right;    ->  st.global.u32 [%p+4], %wrong;
//! st.global.u32 [%p+4], %wrong;
//! ```

use crate::{
    Edit, Pass, Subject,
    ptx::{Effect, Space},
};
use itertools::Itertools;

pub fn pass() -> Pass {
    Pass::new(
        "keep-one-output",
        "Keeps the store of one wrong output, and drops the other stores to global memory",
        edits,
    )
    .sweeping_code()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let stores = module
        .instructions()
        .filter(|(_, found)| {
            found.effect() == Effect::Store && matches!(found.opcode.space(), None | Some(Space::Global))
        })
        .map(|(index, _)| index)
        .collect_vec();
    let keep = |path: &crate::cpu::Path| {
        let store = path.steps[path.store].statement;
        // Touching the kept store makes these choices exclude one another.
        let others = Edit::removing(module, stores.iter().copied().filter(|&other| other != store));
        others.replace(&module[store], [module[store].with_kind(module[store].kind().clone())])
    };
    subject
        .paths()
        .iter()
        .filter(|_| stores.len() > 1)
        .unique_by(|path| path.steps[path.store].statement)
        .map(keep)
        .collect()
}
