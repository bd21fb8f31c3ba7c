//! The verifier, every pass and the repairs cope with any module, valid or not.

#![no_main]

use ptx_reduce::{Case, Subject, passes, ptx};

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    ptx_reduce_fuzz::mutate(data, size, max_size, seed)
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let subject = Subject::new(Case::from_text(bytes));
    let (case, module) = (&subject.case, subject.module());
    for problem in ptx::verify(module).into_iter().chain(ptx::unwritten_reads(module)) {
        problem.position(module);
    }
    case.size();
    for pass in passes::all() {
        let edits = pass.edits(&subject);
        // The input's length chooses the edit that is tried alone.
        let Some(alone) = edits.chunks(1).nth(bytes.len() % edits.len().max(1)) else { continue };
        for edited in [alone, &edits].into_iter().filter_map(|edits| case.apply(edits, pass.sweep())) {
            edited.size();
        }
    }
});
