//! Triton's error log and its cache, with the ptxas build that each implies.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use bstr::ByteSlice;
use regex::bytes::Regex;
use serde::Deserialize;

use super::{BuildHint, Form, Input, Source, flags, no_ptx, read_file, text};
use crate::{Error, Result};

pub const WHERE_PTX_IS: &str = "When ptxas fails, Triton prints the PTX on standard output, so save both streams \
    (`python PROGRAM.py > triton.log 2>&1`). It also keeps each kernel's PTX under ~/.triton/cache";

const COMMAND: &str = "Repro command: ";

/// Triton sets `.version` to the newest ISA of its ptxas, and records that ptxas nowhere else. Each release is
/// represented by one of its builds. ISA 8.5 is the newest in both 12.5 and 12.6.
const PTXAS_OF_ISA: &[(&str, &str)] = &[
    ("7.8", "11.8.89"),
    ("8.0", "12.0.140"),
    ("8.1", "12.1.105"),
    ("8.2", "12.2.140"),
    ("8.3", "12.3.107"),
    ("8.4", "12.4.99"),
    ("8.5", "12.6.85"),
    ("8.7", "12.8.93"),
    ("8.8", "12.9.86"),
    ("9.0", "13.0.88"),
    ("9.1", "13.1.80"),
    ("9.2", "13.2.78"),
    ("9.3", "13.3.73"),
    ("9.4", "13.4.59"),
    ("9.5", "13.5.37"),
];

/// The part of `NAME.json` that reaches ptxas.
#[derive(Deserialize)]
struct Metadata {
    target: Target,
    arch: Option<String>,
    enable_fp_fusion: Option<bool>,
    ptx_options: Option<String>,
    ptx_version: Option<u32>,
    instrumentation_mode: Option<String>,
    triton_version: Option<String>,
}

#[derive(Deserialize)]
struct Target {
    arch: u32,
}

pub fn is_log(log: &[u8]) -> bool {
    log.contains_str(COMMAND) && log.contains_str("`ptxas`")
}

/// Each failure is a command line, the module, and a rule of `=`. The traceback repeats the command alone.
pub fn log(name: &Path, log: &[u8]) -> Result<Input> {
    static END: LazyLock<Regex> = LazyLock::new(|| text::pattern(&format!("(?m)^={{16}}|{COMMAND}")));
    let mut lines = text::LineCounter::new(log);
    let failure = |part: std::ops::Range<usize>| {
        let command = log[part.clone()].lines().next().filter(|_| log[..part.start].ends_with_str(COMMAND))?;
        let module = text::module_in(log, part)?;
        let (line, module) = (lines.line_at(module.start), &log[module]);
        let build = BuildHint { version: ptxas_version(module), flags: flags::known(&command.to_str_lossy()) };
        Some(Source { build: Some(build), ..Source::new(format!("{}, line {line}", name.display()), module, line) })
    };
    let mut modules: Vec<Source> = text::between(&END, log).filter_map(failure).collect();
    if modules.is_empty() {
        // A report may quote the error and the module apart.
        let command = log.split_str(COMMAND).nth(1).and_then(|rest| rest.lines().next()).unwrap_or_default();
        let flags = flags::known(&command.to_str_lossy());
        modules = text::quoted_modules(name, log);
        for module in &mut modules {
            module.build = Some(BuildHint { version: ptxas_version(&module.text), flags: flags.clone() });
        }
    }
    if modules.is_empty() {
        return Err(no_ptx(name, "has Triton's error message", WHERE_PTX_IS));
    }
    Ok(Input::new(Form::TritonLog, name, modules))
}

/// One kernel's folder, or the cache that holds such folders.
pub fn cache_folder(folder: &Path) -> Result<Input> {
    let walk = walkdir::WalkDir::new(folder).max_depth(2).sort_by_file_name().into_iter();
    let is_ptx = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "ptx") && path.is_file();
    let files: Vec<PathBuf> = walk.filter_map(|entry| Some(entry.ok()?.into_path())).filter(is_ptx).collect();
    let Some(first) = files.first() else {
        return Err(no_ptx(folder, "is a folder", "Name a PTX file, or a kernel's folder in Triton's cache"));
    };
    super::check_size(folder, files.iter().filter_map(|file| Some(file.metadata().ok()?.len())).sum())?;
    let inputs: Vec<Input> = files.iter().map(|file| super::read(file)).collect::<Result<_>>()?;
    let is_cache = inputs.iter().any(|input| input.form == Form::TritonCache);
    if inputs.len() > 1 && !is_cache {
        let (folder, count) = (folder.display(), files.len());
        return Err(Error::Input(format!(
            "{folder} holds {count} PTX files: name one, or reduce them all with `batch`"
        )));
    }
    let form = if is_cache { Form::TritonCache } else { inputs[0].form };
    let name = if files.len() == 1 { first } else { folder };
    Ok(Input::new(form, name, inputs.into_iter().flat_map(|input| input.modules).collect()))
}

/// Adds the build that `NAME.json` describes, if that lies beside `NAME.ptx` and is Triton's.
pub fn with_metadata(mut input: Input, path: &Path) -> Input {
    let beside = path.with_extension("json");
    if input.form == Form::Ptx
        && beside.is_file()
        && let Ok(json) = read_file(&beside)
        && let Ok(metadata) = serde_json::from_slice::<Metadata>(&text::decode(&json))
    {
        input.form = Form::TritonCache;
        input.build = Some(metadata.build(&input.modules[0].text));
        input.modules[0].build.clone_from(&input.build);
    }
    input
}

fn ptxas_version(module: &[u8]) -> Option<String> {
    let isa = text::isa_version(module)?;
    PTXAS_OF_ISA.iter().find(|(known, _)| *known == isa).map(|(_, version)| version.to_string())
}

impl Metadata {
    /// The flags in the order that Triton's `make_cubin` gives them, when no environment variable changes them.
    fn build(&self, module: &[u8]) -> BuildHint {
        let release =
            self.triton_version.iter().flat_map(|version| version.split('.')).map_while(|n| n.parse::<u32>().ok());
        let mut modes = self.instrumentation_mode.iter().flat_map(|modes| modes.split(','));
        let overridden = self.arch.as_ref().and_then(|arch| arch.strip_prefix("sm")?.parse().ok());
        let capability: u32 = overridden.unwrap_or(self.target.arch);
        let command = [
            "-lineinfo",
            if self.enable_fp_fusion == Some(false) { "--fmad=false" } else { "" },
            if release.ge([3, 7]) { "--regAllocOptLevel=2" } else { "" },
            self.ptx_options.as_deref().unwrap_or_default(),
            if modes.any(|mode| matches!(mode, "consan" | "fpsan")) { "-O1" } else { "" },
            &format!("--gpu-name=sm_{capability}{}", if capability >= 90 { "a" } else { "" }),
        ];
        // A `.version` that the user chose says nothing about ptxas.
        let version = ptxas_version(module).filter(|_| self.ptx_version.is_none());
        BuildHint { version, flags: flags::known(&command.join(" ")) }
    }
}
