//! Replaces a value by the literal that the thread with a wrong output had.
//!
//! ```text
//! mul.lo.u32 %b, %a, %a;  ->  min.u32 %c, 49, %d;
//! min.u32 %c, %b, %d;
//! ```

use super::support::{
    recorded,
    values::{Values, literal_moved},
};
use crate::{Edit, Pass, Subject};

pub fn pass() -> Pass {
    Pass::new("use-recorded-values", "Replaces a value by the literal that the thread with a wrong output had", edits)
        .sweeping_code()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let Some(path) = subject.path() else { return Vec::new() };
    let values = Values::of(subject.module());
    let computed = recorded::values(subject.module(), path)
        .into_iter()
        .filter(|(value, _)| literal_moved(value.instruction).is_none());
    computed.map(|(value, bits)| values.make_constant(value, bits)).collect()
}
