//! The verifier, every pass and the repairs cope with any module, valid or not.

#![no_main]

use ptx_reduce::{Case, Subject, ptx};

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
    ptx_reduce_fuzz::apply_every_pass(&subject, bytes.len());
});
