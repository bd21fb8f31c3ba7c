//! The command line, used as people use it. The tests run real versions of ptxas, which are fetched on first use.

mod commands;
mod compile;
mod docs;
mod files;
mod gpu;
mod limits;
mod scripts;
mod wrong_code;

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use ptx_reduce::{
    Cancel,
    ptx::Module,
    toolchain::{self, Tool},
};
use serde_json::Value;
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_ptx-reduce");

fn project(path: &str) -> String {
    format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))
}

fn ptxas(version: &str) -> PathBuf {
    toolchain::locate(Tool::Ptxas, Some(version), &|_| {}, &Cancel::new()).unwrap().path
}

/// A kernel around some statements, with registers `%p0`, `%r0` to `%r7`, and `%rd0` holding its one pointer.
fn kernel(body: &str) -> String {
    format!(
        ".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry secret(.param .u64 out)\n{{\n.reg .pred %p<1>;\n\
         .reg .b32 %r<8>;\n.reg .b64 %rd<2>;\nld.param.u64 %rd0, [out];\n{body}\nret;\n}}\n"
    )
}

/// A kernel with one `popc` among other work.
fn needle() -> String {
    kernel(
        "ld.global.u32 %r0, [%rd0];\nadd.u32 %r1, %r0, 5;\npopc.b32 %r2, %r1;\nxor.b32 %r3, %r2, %r0;\nst.global.u32 [%rd0], %r3;",
    )
}

/// A folder to work in, with a temporary folder of its own.
struct Folder(TempDir);

struct Ran {
    status: i32,
    /// Standard output, then standard error.
    said: String,
}

impl Folder {
    fn new() -> Folder {
        let folder = Folder(TempDir::new().unwrap());
        fs::create_dir(folder.path("tmp")).unwrap();
        folder
    }

    fn with(name: &str, text: impl AsRef<[u8]>) -> Folder {
        let folder = Folder::new();
        folder.write(name, text);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path(name), text).unwrap();
    }

    /// Another thread's child could inherit a handle that we wrote through, and make the script busy.
    fn script(&self, name: &str, text: &str) {
        self.write("script.txt", format!("#!/bin/sh\n{text}\n"));
        assert!(Command::new("cp").args([self.path("script.txt"), self.path(name)]).status().unwrap().success());
        fs::remove_file(self.path("script.txt")).unwrap();
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|cause| panic!("{name}: {cause}"))
    }

    fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    fn instructions(&self, name: &str) -> Vec<String> {
        Module::parse(self.read(name)).instructions().map(|(_, instruction)| instruction.opcode.to_string()).collect()
    }

    /// A shell command line, in which `ptx-reduce` is the binary under test.
    fn command(&self, line: &str) -> Command {
        let path = format!("{}:{}", Path::new(BINARY).parent().unwrap().display(), std::env::var("PATH").unwrap());
        let mut shell = Command::new("sh");
        shell.args(["-c", line]).current_dir(self.0.path()).stdin(Stdio::null());
        shell.env("PATH", path).env("TMPDIR", self.path("tmp")).env("PROJECT", project("."));
        shell
    }

    fn run(&self, line: &str) -> Ran {
        let output = self.command(line).output().unwrap();
        Ran {
            status: output.status.code().unwrap_or(-1),
            said: String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned(),
        }
    }
}

impl Ran {
    #[track_caller]
    fn exits(self, status: i32) -> Ran {
        assert_eq!(self.status, status, "{}", self.said);
        self
    }

    #[track_caller]
    fn says(self, text: &str) -> Ran {
        assert!(self.said.contains(text), "no `{text}` in:\n{}", self.said);
        self
    }
}

#[track_caller]
fn eventually(what: &str, holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(30), "never saw that {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
