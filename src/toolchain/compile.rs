//! Running a build on some PTX, and disassembling what comes out.

use std::{
    fs,
    process::{Command, Stdio},
    time::Duration,
};

use super::{Build, Compiler, Installed};
use crate::{
    Cancel, Error, Result,
    gpu::{self, Library},
    process::{self, End, Finished, Limits},
};

#[derive(Clone, Debug)]
pub struct Compiled {
    pub finished: Finished,
    /// Absent after a failure, and for a module that the driver loaded.
    pub cubin: Option<Vec<u8>>,
}

impl Build {
    /// A crash, a diagnostic or a passed limit is in the result. A compiler that could not do its job is an error.
    pub fn compile(&self, ptx: &[u8], limits: Limits, cancel: &Cancel) -> Result<Compiled> {
        let library = match &self.compiler {
            Compiler::Ptxas(ptxas) => return self.run_ptxas(ptxas, ptx, limits, cancel),
            Compiler::Bundled => return Err(Error::Input("`bundled` only runs kernels, so it needs --launch".into())),
            Compiler::Jit => Library::JitLoad,
            Compiler::JitLink => Library::JitLink,
            Compiler::NvJitLink(library) => Library::NvJitLink(library.path.clone()),
        };
        gpu::compile(library, ptx, &self.flags, self.architecture.as_deref().unwrap_or_default(), limits, cancel)
    }

    fn run_ptxas(&self, ptxas: &Installed, ptx: &[u8], limits: Limits, cancel: &Cancel) -> Result<Compiled> {
        let folder = process::scratch_folder()?;
        let source = folder.path().join("input.ptx");
        fs::write(&source, ptx).map_err(Error::writing(&source))?;
        let prepare = || {
            let mut command = Command::new(&ptxas.path);
            command.args(self.arguments()).args(["input.ptx", "-o", "output.cubin"]);
            command.current_dir(folder.path()).env("TMPDIR", folder.path()).stdin(Stdio::null());
            Ok(command)
        };
        let finished = process::run(prepare, limits, cancel)?;
        if finished.end.is_from_outside() {
            return Err(Error::Environment(format!("{self} was killed from outside, by {}", finished.end)));
        }
        if !finished.end.is_success() && finished.output.contains("No space left on device") {
            return Err(Error::Environment(format!("{self} found the disk full: {}", finished.output.trim())));
        }
        let cubin = finished.end.is_success().then(|| fs::read(folder.path().join("output.cubin")).ok()).flatten();
        Ok(Compiled { finished, cubin })
    }
}

/// A cubin's SASS.
pub fn disassemble(nvdisasm: &Installed, cubin: &[u8], cancel: &Cancel) -> Result<String> {
    let folder = process::scratch_folder()?;
    let (input, listing) = (folder.path().join("input.cubin"), folder.path().join("listing"));
    fs::write(&input, cubin).map_err(Error::writing(&input))?;
    let prepare = || {
        // A listing can be far longer than the output that is kept of a child.
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", r#"exec "$0" --print-code "$1" >"$2""#])
            .args([&nvdisasm.path, &input, &listing])
            .stdin(Stdio::null());
        Ok(command)
    };
    let finished =
        process::run(prepare, Limits { timeout: Some(Duration::from_secs(600)), ..Limits::default() }, cancel)?;
    match finished.end {
        End::Exited(0) => fs::read_to_string(&listing).map_err(Error::cannot("read nvdisasm's listing")),
        end => Err(Error::Environment(format!("nvdisasm ended with {end}: {}", finished.output.trim()))),
    }
}
