//! Finds the PTX of the kernel that a program launches.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::program::Program;
use crate::{Error, Result, input, ptx::Module};

pub struct Source {
    pub module: Module,
    /// The PTX's own file, which may have Triton's files beside it.
    pub path: Option<PathBuf>,
}

/// `given` is the user's own file, in any form that [`input::read`] takes.
pub fn find(program: &mut Program, kernel: &str, given: Option<&Path>) -> Result<Source> {
    let not_found = |reason: &str| Error::Input(format!("cannot find the PTX of `{kernel}`: {reason}"));
    let advice = "Build it with PTX (nvcc -arch=sm_90 keeps it), or name the PTX with --ptx FILE";
    let (input, path) = match given {
        Some(path) => (input::read(path)?, Some(path.into())),
        None => match program.image()? {
            None => return Err(not_found(&format!("its module was not seen being loaded. {advice}"))),
            Some(image) => match in_triton_cache(program, kernel, &image)? {
                Some(path) => (input::read(&path)?, Some(path)),
                None => match input::from_bytes("the program's module", image) {
                    Err(Error::Input(_)) => return Err(not_found(&format!("it is machine code alone. {advice}"))),
                    read => (read?, None),
                },
            },
        },
    };
    let modules = input.modules.iter().map(|source| Module::parse(&source.text));
    let target = |module: &Module| {
        let words = module.directive_words(".target");
        words.iter().find_map(|word| word.trim_matches(|c: char| !c.is_ascii_digit()).parse::<u32>().ok())
    };
    // A fatbin may hold the module for several targets, and the driver takes the newest that its GPU has.
    let gpu = program.architecture()?;
    let with_kernel = modules.filter(|module| module.function_named(kernel).is_some());
    let module = with_kernel.max_by_key(|module| target(module).filter(|&target| target <= gpu));
    let reason =
        given.map_or(format!("its module has none. {advice}"), |path| format!("it is not in {}", path.display()));
    Ok(Source { module: module.ok_or_else(|| not_found(&reason))?, path })
}

/// Triton loads a cubin, and keeps the PTX beside its copy of that cubin.
fn in_triton_cache(program: &mut Program, kernel: &str, image: &[u8]) -> Result<Option<PathBuf>> {
    let home = program.environment("TRITON_HOME")?.or(program.environment("HOME")?).unwrap_or_default();
    let cache = program.environment("TRITON_CACHE_DIR")?.map_or(Path::new(&home).join(".triton/cache"), PathBuf::from);
    let folders = fs::read_dir(cache).into_iter().flatten().flatten();
    let mut cubins = folders.map(|folder| folder.path().join(format!("{kernel}.cubin")));
    let same = cubins.find(|cubin| !image.is_empty() && fs::read(cubin).is_ok_and(|bytes| bytes.starts_with(image)));
    Ok(same.map(|cubin| cubin.with_extension("ptx")))
}
