//! `ptx-reduce run`

use std::{fs, path::PathBuf, time::Duration};

use ptx_reduce::{Cancel, Case, Error, Result, launch::Launch, oracle, save, toolchain::Build};

use super::{count, note, print};

#[derive(clap::Args)]
pub struct Arguments {
    file: PathBuf,
    /// The launch file
    #[arg(long, value_name = "FILE")]
    launch: PathBuf,
    /// The build to run: `bundled` for the CPU, or any other for the GPU
    #[arg(long, value_name = "BUILD", default_value = "bundled", allow_hyphen_values = true)]
    compiler: String,
    /// Write each buffer to DIR/arg.N.bin
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// How long the kernel may run
    #[arg(long, value_name = "TIME", value_parser = oracle::parse_time)]
    timeout: Option<Duration>,
}

pub fn run(arguments: Arguments, cancel: &Cancel) -> Result<()> {
    let (case, launch) = (Case::from_file(&arguments.file)?, Launch::load(&arguments.launch)?);
    let build = Build::parse(&arguments.compiler, &|line| note(line), cancel)?;
    let outputs = oracle::run(case.module(), &launch, &build, arguments.timeout, cancel)?;
    print(&outputs.printed)?;
    note(format_args!("{build} ran `{}` to its end", launch.kernel));
    for (index, (before, after)) in launch.buffers.iter().zip(&outputs.buffers).enumerate() {
        let (name, size) = (launch.buffer_name(index), before.element.bytes());
        let changed = before.data.chunks(size).zip(after.chunks(size)).filter(|(old, new)| old != new).count();
        note(format_args!(
            "  {name}: {changed} of {} changed",
            count(after.len() / size, &format!("{} element", before.element))
        ));
        if let Some(folder) = &arguments.save {
            fs::create_dir_all(folder).map_err(Error::writing(folder))?;
            save::write_atomically(&folder.join(format!("{name}.bin")), after)?;
        }
    }
    Ok(())
}
