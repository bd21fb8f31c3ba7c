//! Builds the library that `capture` has the CUDA driver load into the user's program.

use std::{env, process::Command};

fn main() {
    let variable = |name| env::var(name).expect("cargo sets it");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["src/capture/probe/mod.rs", "--crate-name=probe", "--crate-type=cdylib", "--edition=2024"]);
    rustc.args(["-Copt-level=1", "-Cpanic=abort", "-Cstrip=symbols", "--target", &variable("TARGET")]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(["--out-dir", &variable("OUT_DIR")]);
    assert!(rustc.status().expect("rustc runs").success(), "the capture probe does not build");
    println!("cargo::rerun-if-changed=src/capture/probe");
}
