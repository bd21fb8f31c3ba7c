//! Has loads and stores go straight to where the thread with a wrong output went.
//!
//! ```text
//! add.s64 %q, %p, %offset;  ->  ld.global.u32 %a, [%p+148];
//! ld.global.u32 %a, [%q];
//! ```

use super::support::recorded::{Bases, fixed_accesses};
use crate::{Edit, Pass, Subject};

pub fn pass() -> Pass {
    Pass::new(
        "simplify-addresses",
        "Has loads and stores go straight to where the thread with a wrong output went",
        edits,
    )
    .sweeping_code()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let mut bases = Bases::new(&subject.case);
    let accesses = subject.path().map(|path| fixed_accesses(&subject.case, path)).unwrap_or_default();
    accesses.into_iter().filter_map(|(index, place)| bases.redirect(index, place)).collect()
}
