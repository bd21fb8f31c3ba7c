//! Makes one loop of two nested ones.
//!
//! ```text
//! A: first;   ->  A: first;
//! B: second;      second;
//! @%p bra B;      @%p bra A;
//! @%q bra A;
//! ```

use super::support::{
    change_instruction,
    loops::{Loop, loops},
};
use crate::{Edit, Pass, Subject};
use itertools::Itertools;

pub fn pass() -> Pass {
    Pass::new("merge-loops", "Makes one loop of two nested ones", edits).sweeping_code()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let all = loops(module).collect_vec();
    let merge = |(position, inner): (usize, &Loop)| {
        let end = module.function_at(inner.latch)?.body.end;
        let outer =
            all[position + 1..].iter().take_while(|later| later.latch < end).find(|later| later.head < inner.head)?;
        Some(
            change_instruction(module, inner.latch, |jump| jump.operands = outer.jump.operands.clone())
                .remove(module, [outer.latch]),
        )
    };
    all.iter().enumerate().filter_map(merge).collect()
}
