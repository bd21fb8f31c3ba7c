//! Drops linkage, launch bounds and pointer attributes.
//!
//! ```text
//! .entry k(.param .u64 .ptr .global p)  ->  .entry k(.param .u64 p)
//! .maxntid 128
//! ```

use super::support::{by_rank, change_declaration, change_header, declarations, headers, retain_positions};
use crate::{
    Edit, Pass, Subject,
    ptx::{Declaration, Header},
};
use itertools::Itertools;

pub fn pass() -> Pass {
    Pass::new("simplify-declarations", "Drops linkage, launch bounds and pointer attributes", edits)
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let plain = |parameter: &mut Declaration| parameter.qualifiers.retain(|_| parameter.ty.is_none());
    let counts = headers(module).counts_by(|(_, header)| &header.signature.name);
    let of_header = |(index, header): (usize, &Header)| {
        // A function's prototypes would have to follow, and kernels read best as they are usually written.
        let is_alone = header.has_body && counts[&header.signature.name] == 1;
        let simplify = |kept_tuning: &dyn Fn(usize) -> bool| {
            change_header(Edit::new(), module, index, |changed| {
                changed.linkage.take_if(|linkage| !header.is_kernel || linkage != ".visible");
                changed.attributes.clear();
                changed.signature.parameters.iter_mut().for_each(plain);
                retain_positions(&mut changed.signature.tuning, kept_tuning);
            })
        };
        let one_less = (0..header.signature.tuning.len()).map(|dropped| simplify(&|position| position != dropped));
        if is_alone {
            [simplify(&|_| false), simplify(&|_| true)].into_iter().chain(one_less).collect()
        } else {
            Vec::new()
        }
    };
    let of_variable = |(index, _)| {
        vec![change_declaration(module, index, |changed| drop(changed.linkage.take_if(|linkage| linkage != ".extern")))]
    };
    by_rank(headers(module).map(of_header).chain(declarations(module).map(of_variable)))
}
