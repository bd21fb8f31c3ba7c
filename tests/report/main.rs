//! Bug-report bundles, made with the command line and used as their reader would.

mod gpu;
mod privacy;
mod symptoms;
mod wrong_code;

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Output},
};

use ptx_reduce::{
    Cancel,
    toolchain::{self, Tool},
};
use serde_json::Value;

const PROGRAM: &str = env!("CARGO_BIN_EXE_ptx-reduce");
const PREAMBLE: &str = ".version 8.0\n.target sm_90\n.address_size 64\n";

/// Crashes ptxas from 12.4 on, above `-O0`.
const CRASH: &str = ".visible .entry k() {\n.reg .pred %p;\n.reg .b32 %r;\n\
                     lop3.b32 %r, 0, 0, 0, 184;\nsetp.eq.u32 %p, 0, %r;\n@%p trap;\n}\n";

fn ptxas(version: &str) -> PathBuf {
    toolchain::locate(Tool::Ptxas, Some(version), &|_| {}, &Cancel::new()).unwrap().path
}

/// A folder with `k.ptx`, in which `bundle` is written.
struct Desk(tempfile::TempDir);

impl Desk {
    fn new(code: &str) -> Desk {
        let desk = Desk(tempfile::Builder::new().prefix("desk of 'mine'").tempdir().unwrap());
        desk.write("k.ptx", &format!("{PREAMBLE}{code}"));
        desk
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn script(&self, name: &str, text: &str) -> PathBuf {
        self.write(name, &format!("#!/bin/sh\n[ \"$1\" = --version ] && exit\n{text}\n"));
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
        self.path(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Runs the program, checks its exit status, and gives what it told the user.
    #[track_caller]
    fn run(&self, arguments: &[&str], status: i32) -> String {
        let output = Command::new(PROGRAM).args(arguments).env("USER", "secretuser").current_dir(&self.0).output();
        let Output { status: ended, stderr, .. } = output.unwrap();
        let said = String::from_utf8_lossy(&stderr).into_owned();
        assert_eq!(ended.code(), Some(status), "{said}");
        said
    }

    #[track_caller]
    fn report(&self, arguments: &[&str]) -> String {
        self.run(&[&["report", "k.ptx", "-o", "bundle"], arguments].concat(), 0)
    }

    fn manifest(&self) -> Value {
        serde_json::from_str(&self.read("bundle/manifest.json")).unwrap()
    }

    /// The exit status of `repro.sh`, and what it printed.
    fn repro_with(&self, arguments: &[&str], variables: &[(&str, &Path)]) -> (i32, String) {
        let mut command = Command::new(self.path("bundle/repro.sh"));
        let output = command.args(arguments).envs(variables.iter().copied()).current_dir("/").output().unwrap();
        (output.status.code().unwrap(), String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn repro(&self, ptxas: &Path) -> i32 {
        self.repro_with(&[], &[("PTXAS", ptxas)]).0
    }

    /// The names of the bundle's files that hold some text.
    fn files_with(&self, text: &str) -> Vec<String> {
        let files = fs::read_dir(self.path("bundle")).unwrap().map(Result::unwrap);
        let holds = |file: &fs::DirEntry| String::from_utf8_lossy(&fs::read(file.path()).unwrap()).contains(text);
        files.filter(holds).map(|file| file.file_name().into_string().unwrap()).collect()
    }
}
