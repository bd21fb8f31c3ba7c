//! Copies a loop's first trip out in front of it.
//!
//! ```text
//! A: body;    ->  body; @!%p bra C;
//! @%p bra A;      B: body; @%p bra B; C:
//! ```

use super::support::{fresh::Fresh, loops::loops};
use crate::{Edit, Pass, Subject};

pub fn pass() -> Pass {
    Pass::new("peel-loops", "Copies a loop's first trip out in front of it", edits).keeping_behaviour().growing()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let mut fresh = Fresh::new(subject.module());
    loops(subject.module()).filter_map(|found| found.duplicate(subject.module(), &mut fresh, false)).collect()
}
