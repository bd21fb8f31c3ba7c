//! Whatever is done to a kernel, a run ends with a verdict.

#[path = "../conformance/form.rs"]
mod form;
#[path = "../conformance/values.rs"]
mod values;

use std::{collections::HashSet, env, mem::discriminant};

use ptx_reduce::{
    cpu::{self, Options},
    generate,
    launch::{Launch, Pointer},
    ptx::Module,
};
use regex::Regex;

use crate::{fixtures, kernel};

/// Drops words, and replaces them with others from the same text or with awkward ones.
fn mangle(text: &str, random: &mut oorandom::Rand32) -> String {
    const AWKWARD: [&str; 16] = [
        "0",
        "-1",
        "1",
        "3",
        "64",
        "0x7fffffffffffffff",
        "4294967296",
        "u8",
        "s64",
        "b128",
        "pred",
        "f16x2",
        "f64",
        "v4",
        "_",
        "",
    ];
    static WORD: std::sync::LazyLock<Regex> = std::sync::LazyLock::new(|| Regex::new(r"[%$\w]+|[^%$\w]+").unwrap());
    let mut words: Vec<&str> = WORD.find_iter(text).map(|word| word.as_str()).collect();
    let mut below = |bound: usize| random.rand_range(0..bound as u32) as usize;
    for _ in 0..=below(3) {
        let (at, other) = (below(words.len()), below(words.len() / 2));
        words[at] = if below(3) == 0 { AWKWARD[below(AWKWARD.len())] } else { words[2 * other + at % 2] };
    }
    let mut statements: Vec<String> = words.concat().split_inclusive(';').map(String::from).collect();
    if below(2) == 0 {
        statements.remove(below(statements.len()));
    }
    statements.concat()
}

/// `MANGLINGS` sets how many times each kernel is mangled.
pub fn survives(kernels: impl Iterator<Item = (Module, Launch)>) {
    let (mut random, mut verdicts) = (oorandom::Rand32::new(1), HashSet::new());
    let options = Options { step_budget: Some(10_000), ..Options::default() };
    for (module, launch) in kernels {
        for _ in 0..env::var("MANGLINGS").map_or(12, |count| count.parse().unwrap()) {
            let module = Module::parse(mangle(&module.to_string(), &mut random));
            let verdict = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                let run = cpu::run(&module, &launch, &options).map(drop);
                assert_eq!(
                    cpu::trace(&module, &launch, Some(Pointer { buffer: 1, offset: 0 }), &options).map(drop),
                    run
                );
                _ = cpu::run_one_way(&module, &launch, &options);
                run.map_err(|stop| (discriminant(&stop), stop.describe(&module).is_empty()))
            }));
            verdicts.insert(verdict.unwrap_or_else(|_| panic!("on this kernel:\n{module}")));
        }
    }
    assert_eq!(verdicts.len(), 4, "some must finish, and some be at fault, unsupported and invalid");
}

#[test]
fn mangled_fixtures_get_a_verdict() {
    let texts = [include_str!("fixtures/stopped.txt"), include_str!("fixtures/correct.txt")];
    let generated = (0..10).map(|seed| generate::kernel(seed, 150));
    survives(texts.into_iter().flat_map(fixtures).map(|(_, _, text)| kernel(text)).chain(generated));
}

#[test]
fn mangled_instructions_get_a_verdict() {
    let forms = form::all();
    let sample = forms.iter().rev().enumerate().filter(|(index, _)| index % if *index < 120 { 4 } else { 60 } == 0);
    survives(sample.map(|(_, form)| (Module::parse(form.kernel()), form.launch())));
}
