//! Real kernels with what a GPU made of them, and generated ones.

use std::{fs, path::PathBuf};

use ptx_reduce::{
    cpu::{self, Options},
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
fn generated_kernels_are_defined_and_exact() {
    for seed in 0..40 {
        let (module, launch) = generate::kernel(seed, 50 + 10 * seed as usize);
        let run = cpu::run(&module, &launch, &Options::default());
        let run = run.unwrap_or_else(|stop| panic!("seed {seed}: {}", stop.describe(&module)));
        assert_eq!(run.certainty.doubtful_bytes(), (0, 0), "seed {seed}");
    }
}
