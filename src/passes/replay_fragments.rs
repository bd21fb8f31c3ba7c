//! Rewrites the module as a stretch of one thread's work, with every result of it stored.
//!
//! A wrong output may come from a wrong branch or address, which no slice of its data holds. Each stretch is small, so
//! many compile in the time that the input does.
//!
//! ```text
//! setp.lt.u32 %p, %a, 7;   ->  ld.global.b32 %a, [%base];
//! @%p bra A;                   setp.lt.u32 %p, %a, 7;
//! ...                          selp.b32 %b, 1, 0, %p;
//! st.global.u32 [%q], %c;      st.global.b32 [%base+4], %b;
//! ```

use super::support::stretches;
use crate::{Edit, Pass, Subject};

pub fn pass() -> Pass {
    Pass::new(
        "replay-fragments",
        "Rewrites the module as a stretch of one thread's work, with every result of it stored",
        edits,
    )
}

const THREADS: usize = 2;

fn edits(subject: &Subject) -> Vec<Edit> {
    stretches::edits(subject, &subject.paths()[..subject.paths().len().min(THREADS)])
}
