//! Removes basic blocks, with the branches to them.
//!
//! ```text
//! @%p bra A;             ->  ret;
//! A: add.u32 %a, %a, 1;
//! B: ret;
//! ```

use crate::{Edit, Pass, Subject, ptx::Kind};

pub fn pass() -> Pass {
    Pass::new("remove-blocks", "Removes basic blocks, with the branches to them", edits)
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let is_code = |&index: &usize| matches!(module[index].kind(), Kind::Instruction(_) | Kind::Label(_));
    let blocks =
        module.flow().blocks().iter().filter(|block| module.instructions_in(block.statements.clone()).nth(1).is_some());
    blocks.map(|block| Edit::removing(module, block.statements.clone().filter(is_code))).collect()
}
