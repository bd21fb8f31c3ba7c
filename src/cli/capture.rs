//! `ptx-reduce capture`

use std::{ffi::OsString, num::NonZeroUsize, path::PathBuf, process::Command};

use ptx_reduce::{
    Cancel, Result,
    capture::{Captured, Options, capture},
};

use super::{count, note};

#[derive(clap::Args)]
pub struct Arguments {
    /// A new or empty folder for kernel.ptx, launch.toml and the expected outputs
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Count only launches of kernels whose name contains this
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// Which launch to record, counting from 1
    #[arg(long, value_name = "N")]
    nth: Option<NonZeroUsize>,
    /// The kernel's PTX, if the program loads machine code alone
    #[arg(long, value_name = "FILE")]
    ptx: Option<PathBuf>,
    /// libcupti.so, if it is not in a usual place
    #[arg(long, value_name = "FILE")]
    cupti: Option<PathBuf>,
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "PROGRAM")]
    program: Vec<OsString>,
}

pub fn run(Arguments { output, kernel, nth, ptx, cupti, program }: Arguments, cancel: &Cancel) -> Result<()> {
    let mut command = Command::new(&program[0]);
    command.args(&program[1..]);
    let Captured { launch, warnings, status } =
        capture(command, &Options { kernel, nth, ptx, cupti }, &output, cancel)?;
    if !status.success() {
        note(format_args!("warning: the program ended with {status}"));
    }
    warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
    let bytes = launch.buffers.iter().map(|buffer| buffer.data.len()).sum();
    note(format_args!(
        "recorded `{}` in {}: {} in {}",
        launch.kernel,
        output.display(),
        count(bytes, "byte"),
        count(launch.buffers.len(), "buffer")
    ));
    Ok(())
}
