//! PTX inside objects, libraries, executables and fatbins.

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use bstr::ByteSlice;

use super::{Form, Input, Source, cuobjdump, no_ptx, read_file, text};
use crate::{
    Cancel, Error, Result,
    process::{self, Limits},
    toolchain::{self, Tool},
};

const ELF: &[u8] = b"\x7fELF";
const FATBIN: &[u8] = b"\x50\xed\x55\xba";

/// ELF's `e_machine` for CUDA, and where it lies.
const CUBIN: (&[u8], usize) = (b"\xbe\0", 18);

pub fn is_container(bytes: &[u8]) -> bool {
    [ELF, FATBIN, b"!<arch>\n"].iter().any(|magic| bytes.starts_with(magic))
}

/// `file` is where the bytes already lie on disk, if they do.
pub fn extract(name: &Path, file: Option<&Path>, bytes: &[u8]) -> Result<Input> {
    if bytes.starts_with(ELF) && bytes.get(CUBIN.1..).is_some_and(|rest| rest.starts_with(CUBIN.0)) {
        return Err(no_ptx(name, "is a cubin", cuobjdump::HOW_TO_EMBED));
    }
    // A program that calls the driver itself keeps its PTX as a plain string.
    let strings = || {
        let modules = bytes.split_str("\0").filter(|string| text::is_module(string)).enumerate();
        let source = |(index, module)| Source::new(format!("{}, string {}", name.display(), index + 1), module, 1);
        Some(modules.map(source).collect::<Vec<_>>()).filter(|modules| !modules.is_empty())
    };
    let dumped = match bytes.contains_str(FATBIN) {
        true => dump(name, file, bytes).and_then(|dump| cuobjdump::input(Form::Binary, name, &dump)),
        false => Err(no_ptx(name, "has no device code", cuobjdump::HOW_TO_EMBED)),
    };
    dumped.or_else(|error| strings().map(|modules| Input::new(Form::Binary, name, modules)).ok_or(error))
}

fn dump(name: &Path, file: Option<&Path>, bytes: &[u8]) -> Result<Vec<u8>> {
    let cancel = Cancel::new();
    let tool = toolchain::locate(Tool::Cuobjdump, None, &|_| {}, &cancel)?;
    let folder = process::scratch_folder()?;
    let (copy, listing) = (folder.path().join("input"), folder.path().join("listing"));
    let file = match file {
        Some(file) => std::path::absolute(file).map_err(Error::reading(file))?,
        None => fs::write(&copy, bytes).map_err(Error::writing(&copy)).map(|()| copy)?,
    };
    // The listing is longer than the output that `process::run` keeps.
    let prepare = || {
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "$0" -ptx "$1" > "$2""#]).args([&tool.path, &file, &listing]).stdin(Stdio::null());
        Ok(command)
    };
    let finished =
        process::run(prepare, Limits { timeout: Some(Duration::from_secs(600)), ..Limits::default() }, &cancel)?;
    if !finished.end.is_success() {
        let said = finished.output.trim_end();
        return Err(Error::Input(format!("cuobjdump cannot read {} ({}): {said}", name.display(), finished.end)));
    }
    read_file(&listing)
}
