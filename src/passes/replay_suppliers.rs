//! Rewrites the module as a stretch of the work of a thread that the wrong one read from.
//!
//! ```text
//! popc.b32 %b, %a;             ->  ld.global.b32 %a, [%base];
//! st.shared.u32 [%own], %b;        popc.b32 %b, %a;
//! ld.shared.u32 %c, [%other];      st.global.b32 [%base+4], %b;
//! st.global.u32 [%q], %c;
//! ```

use super::support::stretches;
use crate::{Edit, Pass, Subject};

pub fn pass() -> Pass {
    Pass::new(
        "replay-suppliers",
        "Rewrites the module as a stretch of the work of a thread that the wrong one read from",
        edits,
    )
}

fn edits(subject: &Subject) -> Vec<Edit> {
    stretches::edits(subject, &subject.suppliers())
}
