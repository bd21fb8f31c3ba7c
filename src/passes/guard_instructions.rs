//! Turns a branch over a few instructions into guards on them.
//!
//! ```text
//! @%p bra A;          ->  @!%p add.u32 %a, %a, 1;
//! add.u32 %a, %a, 1;
//! A:
//! ```

use super::support::jumps;
use crate::{
    Edit, Pass, Subject,
    ptx::{Effect, Instruction, Kind},
};

pub fn pass() -> Pass {
    Pass::new("guard-instructions", "Turns a branch over a few instructions into guards on them", edits)
        .keeping_behaviour()
}

const MOST_GUARDED: usize = 8;

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let convert = |(index, jump, label): (usize, &Instruction, usize)| {
        let guard = jump.guard.as_ref().filter(|_| (index + 1..=index + 1 + MOST_GUARDED).contains(&label))?;
        let predicate = module.symbols().lookup(index, &guard.predicate)?;
        (index + 1..label).try_fold(Edit::removing(module, [index]), |edit, at| match module[at].kind() {
            Kind::Comment => Some(edit),
            Kind::Instruction(skipped)
                if skipped.guard.is_none()
                    && skipped.effect() != Effect::Call
                    && skipped.opcode.space() != Some(crate::ptx::Space::Param) =>
            {
                let keeps_predicate =
                    !module.symbols().references(at).iter().any(|used| used.writes() && used.symbol() == predicate);
                keeps_predicate
                    .then(|| edit.change_instruction(&module[at], skipped.clone().guarded(Some(guard.inverted()))))
            }
            _ => None,
        })
    };
    jumps(module).filter_map(convert).collect()
}
