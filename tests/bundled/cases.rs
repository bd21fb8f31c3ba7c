//! Real kernels with what a GPU made of them, and generated ones.

use std::{fs, path::PathBuf};

use itertools::Itertools;
use ptx_reduce::{
    cpu::{self, Options, Stop},
    generate,
    launch::{Launch, compare},
    ptx::Module,
};

fn cases(kind: &str) -> Vec<(PathBuf, Module, Launch)> {
    let folders = fs::read_dir(format!("../shared/cases/{kind}")).unwrap().map(|entry| entry.unwrap().path());
    let load = |folder: PathBuf| {
        let (text, launch) = (fs::read(folder.join("kernel.ptx")), Launch::load(&folder.join("launch.toml")));
        (folder, Module::parse(text.unwrap()), launch.unwrap())
    };
    folders.map(load).collect()
}

#[test]
#[ignore = "needs ../shared"]
fn recorded_outputs_are_reproduced() {
    for (folder, module, launch) in cases("run").into_iter().chain(cases("wrong-code")) {
        let run = cpu::run(&module, &launch, &Options::default());
        let run = run.unwrap_or_else(|stop| panic!("{}: {}", folder.display(), stop.describe(&module)));
        let mut recorded = run.outputs.clone();
        for (index, bytes) in recorded.buffers.iter_mut().enumerate() {
            *bytes = fs::read(folder.join(format!("expected.{index}.bin"))).unwrap_or(bytes.clone());
        }
        let (inexact, unspecified) = run.certainty.doubtful_bytes();
        println!(
            "{}: {} steps, {inexact} inexact bytes, identical: {}",
            folder.display(),
            run.steps,
            recorded == run.outputs
        );
        assert_eq!(compare(&launch, &run.outputs, Some(&run.certainty), &recorded), None, "{}", folder.display());
        assert_eq!(unspecified, 0, "{}", folder.display());
    }
}

#[test]
#[ignore = "needs ../shared"]
fn undefined_cases_have_their_cause_and_line() {
    let found = cases("undefined").into_iter().map(|(folder, module, launch)| {
        let Err(Stop::Fault(fault)) = cpu::run(&module, &launch, &Options::default()) else {
            panic!("{}", folder.display())
        };
        format!("{} {} {}", folder.file_name().unwrap().display(), fault.kind, module.position(fault.statement).line)
    });
    let expected = [
        "endless-loop endless-loop 21",
        "local-overrun out-of-bounds 22",
        "negative-offset out-of-bounds 20",
        "shared-race data-race 21",
        "unwritten-register unwritten-value 21",
    ];
    assert_eq!(found.sorted().collect_vec(), expected);
}

#[test]
#[ignore = "needs ../shared"]
fn mangled_cases_get_a_verdict() {
    crate::mangled::survives(cases("run").into_iter().map(|(_, module, launch)| (module, launch)));
}

#[test]
fn generated_kernels_are_defined_and_exact() {
    for seed in 0..40 {
        let (module, launch) = generate::kernel(seed, 50 + 10 * seed as usize);
        let run = cpu::run(&module, &launch, &Options::default());
        let run = run.unwrap_or_else(|stop| panic!("seed {seed}: {}", stop.describe(&module)));
        assert_eq!(run.certainty.doubtful_bytes(), (0, 0), "seed {seed}");
    }
}
