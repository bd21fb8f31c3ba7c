//! Rewrites the module as the straight line of instructions that made one wrong output.
//!
//! Calls are followed, stores are forwarded to their loads, and what came from outside the thread is loaded from one buffer.
//!
//! ```text
//! @%p bra A;               ->  ld.global.b32 %a, [%base];
//! A: call (r), f, (a);         min.u32 %b, %a, 7;
//! st.global.u32 [%q], %b;      st.global.u32 [%base+4], %b;
//! ```

use super::support::replay::{History, Replay};
use crate::{Edit, Pass, Subject, cpu::Path};

pub fn pass() -> Pass {
    Pass::new(
        "straighten-path",
        "Rewrites the module as the straight line of instructions that made one wrong output",
        edits,
    )
}

fn edits(subject: &Subject) -> Vec<Edit> {
    subject.paths().iter().filter_map(|path| straighten(subject, path)).collect()
}

fn straighten(subject: &Subject, path: &Path) -> Option<Edit> {
    let history = History::new(subject.module(), path);
    let store = history.instruction(path.store).filter(|store| store.opcode.name() == "st")?;
    let slice = history.slice(history.operands(path.store).map(|((writer, _), _)| writer), |_, _, _| true);
    if slice.len() > subject.case.size().instructions {
        return None;
    }
    let mut replay = Replay::new(&history);
    slice.into_iter().try_for_each(|step| replay.repeat(step, &|_, _| false))?;
    let value = replay.operand(path.store, store.operands.get(1)?, &|_, _| false)?;
    replay.store(store.opcode.ty()?, store.opcode.vector(), value);
    replay.into_edit(subject)
}
