//! `ptx-reduce init`

use std::{
    fs::File,
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use ptx_reduce::{Error, Result, input, launch, ptx::Module};

use super::{note, print};

#[derive(clap::Args)]
pub struct Arguments {
    file: PathBuf,
    /// The kernel, or a part of its name, if there are several
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// The file to write, which must be new; `-` prints it
    #[arg(short, long, value_name = "FILE", default_value = "launch.toml")]
    output: PathBuf,
}

pub fn run(Arguments { file, kernel, output }: Arguments) -> Result<()> {
    let input = input::read(&file)?;
    let ptx = if file.is_dir() { file.join(format!("{}.ptx", input.stem)) } else { file };
    let start = |source: &input::Source| launch::starter(&Module::parse(&source.text), kernel.as_deref(), &ptx);
    let mut results = input.modules.iter().map(start);
    let first = results.next().expect("an input has a module");
    let text = first.or_else(|error| results.find_map(Result::ok).ok_or(error))?;
    if output == Path::new("-") {
        return print(text);
    }
    match File::create_new(&output).and_then(|mut file| file.write_all(text.as_bytes())) {
        Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
            return Err(Error::Input(format!("{} already exists; name another file with -o", output.display())));
        }
        written => written.map_err(Error::writing(&output))?,
    }
    note(format_args!("wrote {}; its grid, types, sizes and values are guesses to correct", output.display()));
    Ok(())
}
