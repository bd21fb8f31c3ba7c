//! Removes two instructions at once, where neither can go alone.
//!
//! ```text
//! add.u32 %a, %a, 4;       ->  st.global.u32 [%p], %a;
//! sub.u32 %a, %a, 4;
//! st.global.u32 [%p], %a;
//! ```

use crate::{Edit, Pass, Subject};

pub fn pass() -> Pass {
    Pass::new("remove-pairs", "Removes two instructions at once, where neither can go alone", edits)
}

/// How many instructions apart the two may be, which keeps the number of pairs linear.
const REACH: usize = 12;

fn edits(subject: &Subject) -> Vec<Edit> {
    let indices: Vec<usize> = subject.module().instructions().map(|(index, _)| index).collect();
    let pairs = (1..=REACH).flat_map(|gap| indices.iter().zip(indices.iter().skip(gap)));
    pairs.map(|(&first, &second)| Edit::removing(subject.module(), [first, second])).collect()
}
