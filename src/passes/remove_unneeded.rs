//! Removes stretches of a kernel that `bundled` cannot run, but for what the static guard needs.
//!
//! Nearly every long run of instructions holds one that the guard needs, so plain removal would only nibble.
//!
//! ```text
//! add.u32 %a, %a, 1;       ->  add.u64 %p, %p, 4;
//! add.u64 %p, %p, 4;           st.global.u32 [%p], %a;
//! st.global.u32 [%p], %a;
//! ```

use crate::{
    Edit, Pass, Subject,
    case::needs::{Risks, is_risky},
    ptx::{Effect, Instruction, Space},
};
use itertools::Itertools;
use rayon::prelude::*;

pub fn pass() -> Pass {
    Pass::new(
        "remove-unneeded",
        "Removes stretches of a kernel that `bundled` cannot run, but for what the static guard needs",
        edits,
    )
    .sweeping_code()
}

/// Each list is cut into 1, 2, 4, ... parts, up to this many.
const MOST_PARTS: usize = 16;

fn edits(subject: &Subject) -> Vec<Edit> {
    if subject.observation.is_defined != Some(false) {
        return Vec::new();
    }
    let (module, risks) = (subject.module(), Risks::of(&subject.case));
    let is_output = |found: &Instruction| {
        found.effect() == Effect::Store && matches!(found.opcode.space(), None | Some(Space::Global))
    };
    let is_input = |found: &Instruction| found.effect() == Effect::Load && found.opcode.space() == Some(Space::Global);
    let list = |wanted: &dyn Fn(&Instruction) -> bool| {
        module.instructions().filter(|(_, found)| wanted(found)).map(|(index, _)| index).collect_vec()
    };
    // An access holds all that its address came from, so those are worth removing by themselves.
    let lists = [
        list(&is_output),
        list(&|found| is_risky(found) && !is_output(found) && !is_input(found)),
        list(&|found| !is_output(found)),
    ];
    let parts = (0..=MOST_PARTS.ilog2())
        .flat_map(|level| lists.iter().flat_map(move |list| list.chunks(list.len().div_ceil(1 << level).max(1)).rev()));
    let unneeded = |part: &[usize]| {
        let needs = risks.needs(|index| part.binary_search(&index).is_err());
        part.iter().copied().filter(|&index| !needs.contains(index)).collect_vec()
    };
    let removals: Vec<Vec<usize>> = parts.unique().collect_vec().into_par_iter().map(unneeded).collect();
    removals.into_iter().unique().map(|indices| Edit::removing(module, indices)).collect()
}
