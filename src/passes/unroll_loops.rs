//! Has each trip of a loop do the work of two.
//!
//! ```text
//! A: body;    ->  A: body; @!%p bra C;
//! @%p bra A;      body; @%p bra A; C:
//! ```

use super::support::{fresh::Fresh, loops::loops};
use crate::{Edit, Pass, Subject};

pub fn pass() -> Pass {
    Pass::new("unroll-loops", "Has each trip of a loop do the work of two", edits).keeping_behaviour().growing()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let mut fresh = Fresh::new(subject.module());
    loops(subject.module()).filter_map(|found| found.duplicate(subject.module(), &mut fresh, true)).collect()
}
