//! Drops compiler flags that do not matter.
//!
//! The optimisation level stays, since the control is told apart by it.
//!
//! ```text
//! -O3 -lineinfo -maxrregcount=32  ->  -O3 -maxrregcount=32
//! ```

use crate::{Edit, Pass, Subject};

pub fn pass() -> Pass {
    Pass::new("drop-flags", "Drops compiler flags that do not matter", edits)
}

fn edits(subject: &Subject) -> Vec<Edit> {
    subject.case.flags().iter().filter(|flag| !flag.starts_with("-O")).map(|flag| Edit::new().drop_flag(flag)).collect()
}
