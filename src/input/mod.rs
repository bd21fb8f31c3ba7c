//! PTX out of whatever file the user holds: a log, a dump, a library, a C source, or PTX saved by any editor.

mod binary;
mod cuobjdump;
mod flags;
mod literal;
mod text;
mod triton;

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use bstr::ByteSlice;
use itertools::Itertools;

use crate::{Error, Result};

/// The largest input that is read.
pub const MAX_BYTES: u64 = 1 << 30;

#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    pub form: Form,
    /// The `NAME` of `NAME.reduced.ptx`.
    pub stem: String,
    /// Never empty.
    pub modules: Vec<Source>,
    /// The build that the input names, if it is the same for every module.
    pub build: Option<BuildHint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Form {
    #[strum(to_string = "PTX")]
    Ptx,
    #[strum(to_string = "PTX among other text")]
    Quoted,
    #[strum(to_string = "Triton's error log")]
    TritonLog,
    #[strum(to_string = "Triton's cache")]
    TritonCache,
    #[strum(to_string = "cuobjdump's output")]
    Cuobjdump,
    #[strum(to_string = "a binary with PTX inside")]
    Binary,
    #[strum(to_string = "C or C++ string literals")]
    StringLiteral,
}

/// One module of an input.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    /// How messages name the module: the file, and which part of it.
    pub label: String,
    /// Without a byte order mark, carriage returns, a trailing NUL or surrounding text.
    pub text: Vec<u8>,
    /// The file as it was saved, if that differs: what was tidied away may be the trigger.
    pub raw: Option<Vec<u8>>,
    /// The line of the file where `text` starts.
    pub first_line: usize,
    /// The build that the input names for this module.
    pub build: Option<BuildHint>,
}

/// What an input says about its compiler. Nothing in it is a path or names an output.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct BuildHint {
    /// A ptxas version, such as `13.2.78`.
    pub version: Option<String>,
    /// Known ptxas flags, one word each.
    pub flags: Vec<String>,
}

impl Source {
    fn new(label: String, text: impl Into<Vec<u8>>, first_line: usize) -> Source {
        Source { label, text: text.into(), raw: None, first_line, build: None }
    }
}

impl Input {
    /// `modules` must not be empty. Repeats are dropped, as a log often reports one failure many times.
    fn new(form: Form, name: &Path, mut modules: Vec<Source>) -> Input {
        if modules.len() > 1 {
            modules = modules.into_iter().unique_by(|found| (blake3::hash(&found.text), found.build.clone())).collect();
        }
        let build = modules.iter().map(|module| &module.build).all_equal_value().ok().cloned().flatten();
        let stem = name.file_stem().map_or("kernel".into(), |stem| stem.to_string_lossy().into_owned());
        Input { form, stem, modules, build }
    }
}

/// Reads a file, a folder of Triton's cache, or standard input if the path is `-`.
pub fn read(path: &Path) -> Result<Input> {
    if path == Path::new("-") {
        let name = Path::new("stdin");
        return from_bytes(name, read_limited(name, io::stdin().lock(), 0)?);
    }
    if path.is_dir() {
        return triton::cache_folder(path);
    }
    let bytes = read_file(path)?;
    if binary::is_container(&bytes) && path.is_file() {
        return binary::extract(path, Some(path), &bytes);
    }
    from_bytes(path, bytes).map(|input| triton::with_metadata(input, path))
}

/// Reads a file's contents. The name serves for messages and for [`Input::stem`]; no such file need exist.
pub fn from_bytes(name: impl AsRef<Path>, bytes: impl Into<Vec<u8>>) -> Result<Input> {
    let (name, bytes) = (name.as_ref(), bytes.into());
    check_size(name, bytes.len() as u64)?;
    if binary::is_container(&bytes) {
        return binary::extract(name, None, &bytes);
    }
    let decoded = text::decode(&bytes);
    if decoded.trim_ascii().is_empty() {
        return Err(no_ptx(name, "is empty", FROM_SOURCE));
    }
    if cuobjdump::is_dump(&decoded) {
        return cuobjdump::input(Form::Cuobjdump, name, &decoded);
    }
    if !text::starts_as_ptx(&decoded)
        && let Some(mut input) = embedded(name, &decoded)?
    {
        if let (Form::Quoted, [only]) = (input.form, input.modules.as_mut_slice()) {
            only.raw = Some(bytes);
        }
        return Ok(input);
    }
    let label = name.display().to_string();
    let source = match (*decoded != *bytes).then(|| decoded.into_owned()) {
        Some(tidied) => Source { raw: Some(bytes), ..Source::new(label, tidied, 1) },
        None => Source::new(label, bytes, 1),
    };
    Ok(Input::new(Form::Ptx, name, vec![source]))
}

/// Whether a file is PTX rather than a script or a program, judged by how it starts.
pub fn looks_like_ptx(path: &Path) -> bool {
    let mut start = Vec::new();
    if !path.is_file() || File::open(path).and_then(|file| file.take(1 << 20).read_to_end(&mut start)).is_err() {
        return false;
    }
    let is_program = start.starts_with(b"#!") || binary::is_container(&start);
    !is_program
        && (path.extension().is_some_and(|ending| ending == "ptx") || text::starts_as_ptx(&text::decode(&start)))
}

/// The modules in text that is not itself PTX, or `None` if it may be PTX that is malformed.
fn embedded(name: &Path, decoded: &[u8]) -> Result<Option<Input>> {
    let unprefixed = text::strip_margin(decoded);
    if triton::is_log(&unprefixed) {
        return triton::log(name, &unprefixed).map(Some);
    }
    let literals = literal::modules(name, decoded)?;
    if !literals.is_empty() {
        return Ok(Some(Input::new(Form::StringLiteral, name, literals)));
    }
    let quoted = text::quoted_modules(name, &unprefixed);
    if !quoted.is_empty() {
        return Ok(Some(Input::new(Form::Quoted, name, quoted)));
    }
    if decoded.contains(&0) {
        return Err(no_ptx(name, "is a binary file of no known kind", FROM_SOURCE));
    }
    let extension = name.extension().and_then(|extension| extension.to_str()).unwrap_or_default();
    match extension {
        "ptx" | "s" => Ok(None),
        "ll" => Err(no_ptx(name, "is LLVM IR", "Compile it with `llc -march=nvptx64 -mcpu=sm_90 FILE.ll -o FILE.ptx`")),
        "py" | "ttir" | "ttgir" | "llir" => Err(no_ptx(name, "is source code", triton::WHERE_PTX_IS)),
        "cu" | "cuh" | "c" | "cc" | "cpp" | "cxx" | "h" | "hpp" => Err(no_ptx(name, "is source code", FROM_SOURCE)),
        _ if decoded.contains_str("__global__") => Err(no_ptx(name, "is CUDA source", FROM_SOURCE)),
        _ => Ok(None),
    }
}

const FROM_SOURCE: &str =
    "To get PTX, add `--keep` to the nvcc command that fails, or run `nvcc -ptx -arch=sm_90 FILE.cu`";

fn no_ptx(name: &Path, what: &str, advice: &str) -> Error {
    Error::Input(format!("{} {what} and holds no PTX. {advice}.", name.display()))
}

fn check_size(name: &Path, bytes: u64) -> Result<()> {
    if bytes > MAX_BYTES {
        let advice = "`cuobjdump -xptx all FILE` splits a library into its modules";
        return Err(Error::Input(format!("{} is larger than the limit of 1 GiB; {advice}", name.display())));
    }
    Ok(())
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    let file = File::open(path).map_err(Error::reading(path))?;
    let size = file.metadata().map_err(Error::reading(path))?.len();
    read_limited(path, file, size)
}

/// A pipe or a device states no size, so the limit also holds while reading.
fn read_limited(name: &Path, reader: impl Read, stated_size: u64) -> Result<Vec<u8>> {
    check_size(name, stated_size)?;
    let mut bytes = Vec::with_capacity(stated_size as usize);
    reader.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(Error::reading(name))?;
    check_size(name, bytes.len() as u64)?;
    Ok(bytes)
}
