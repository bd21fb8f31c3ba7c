//! Generated kernels are valid, repeatable, varied and of the size asked for.

use ptx_reduce::{
    Cancel, cpu, generate,
    ptx::{unwritten_reads, verify},
    toolchain::{self, Tool},
};

#[test]
fn kernels_verify_and_have_about_the_size_asked_for() {
    for seed in 0..200 {
        let size = [0, 40, 150, 600][seed as usize % 4];
        let (module, _) = generate::kernel(seed, size);
        assert_eq!((verify(&module), unwritten_reads(&module)), (vec![], vec![]), "seed {seed}");
        assert!((size..size + size / 4 + 40).contains(&module.counts().instructions), "seed {seed}");
    }
}

#[test]
fn a_seed_always_gives_the_same_kernel() {
    let written = |seed| {
        let (module, launch) = generate::kernel(seed, 200);
        (module.to_string(), launch)
    };
    assert_eq!(written(1), written(1));
    assert_ne!(written(1), written(2));
}

#[test]
fn a_few_kernels_hold_every_construct_and_compile() {
    let ptxas = toolchain::locate(Tool::Ptxas, Some("13.0.88"), &|_| {}, &Cancel::new()).unwrap().path;
    let folder = tempfile::tempdir().unwrap();
    let kernels: Vec<String> = (0..20).map(|seed| generate::kernel(seed, 500).0.to_string()).collect();
    for kernel in &kernels {
        std::fs::write(folder.path().join("k.ptx"), kernel).unwrap();
        let mut command = std::process::Command::new(&ptxas);
        let compiled = command.args(["-O0", "-arch=sm_90", "k.ptx"]).current_dir(&folder).output().unwrap();
        assert!(compiled.status.success(), "{}", String::from_utf8_lossy(&compiled.stderr));
    }
    let constructs = [
        "brx.idx",
        ".calltargets",
        ".callprototype",
        "), table;",
        "bar.sync",
        "ld.local",
        "addc",
        "16x2",
        ".f64",
        "@!",
    ];
    for construct in constructs {
        assert!(kernels.iter().any(|kernel| kernel.contains(construct)), "{construct}");
    }
}

#[test]
fn kernels_are_defined_and_every_output_is_exact() {
    for seed in 0..100 {
        let (module, launch) = generate::kernel(seed, [60, 200, 600][seed as usize % 3]);
        let run =
            cpu::run(&module, &launch, &cpu::Options::default()).unwrap_or_else(|stop| panic!("{seed}: {stop:?}"));
        assert_eq!(run.certainty.doubtful_bytes(), (0, 0), "seed {seed}");
        assert_ne!(run.outputs.buffers[1], *launch.buffers[1].data, "seed {seed}");
    }
}
