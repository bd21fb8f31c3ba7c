//! A build: a compiler and its flags, written as one string.

use std::{fmt, path::Path};

use itertools::Itertools;

use super::{Installed, Tool, locate, store::numbers};
use crate::{Cancel, Error, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Build {
    pub compiler: Compiler,
    /// One word each, as in `-maxrregcount=32`, and without the architecture.
    pub flags: Vec<String>,
    pub architecture: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Compiler {
    Ptxas(Installed),
    /// The driver's compiler, reached by loading a module.
    Jit,
    /// The driver's compiler, reached through `cuLink*`.
    JitLink,
    NvJitLink(Installed),
    /// Ours, for the CPU.
    Bundled,
}

impl Build {
    pub const BUNDLED: Build = Build { compiler: Compiler::Bundled, flags: Vec::new(), architecture: None };

    /// Reads `13.0.88 -O3`, `/opt/cuda/bin/ptxas -O2`, `ptxas`, `jit -O4`, `jit-link`, `nvjitlink@13.0.88` or `bundled`.
    /// Flags alone, or nothing, mean the default ptxas. A missing version is fetched, after a line to `notify`.
    pub fn parse(text: &str, notify: &dyn Fn(&str), cancel: &Cancel) -> Result<Build> {
        let words =
            shlex::split(text).ok_or_else(|| Error::Input(format!("the build `{text}` has an unclosed quote")))?;
        let mut words = words.into_iter().peekable();
        let name = words.next_if(|first| !first.starts_with('-')).unwrap_or("ptxas".into());
        let compiler = match name.split_once('@').map_or((name.as_str(), None), |(name, version)| (name, Some(version)))
        {
            ("bundled", None) => Compiler::Bundled,
            ("jit", None) => Compiler::Jit,
            ("jit-link", None) => Compiler::JitLink,
            ("nvjitlink", version) => Compiler::NvJitLink(locate(Tool::NvJitLink, version, notify, cancel)?),
            ("ptxas", version) => Compiler::Ptxas(locate(Tool::Ptxas, version, notify, cancel)?),
            _ if numbers(&name).is_some() => Compiler::Ptxas(locate(Tool::Ptxas, Some(&name), notify, cancel)?),
            _ => Compiler::Ptxas(Installed::at(Path::new(&name), cancel)?),
        };
        let mut build = Build { compiler, flags: Vec::new(), architecture: None };
        while let Some(mut flag) = words.next() {
            if !flag.starts_with('-') {
                return Err(Error::Input(format!(
                    "`{flag}` in the build `{text}` is not a flag; a build names no files"
                )));
            }
            if let Some(value) = words.next_if(|next| !next.starts_with('-') && !flag.contains('=')) {
                flag = format!("{flag}={value}");
            }
            match flag.split_once('=') {
                Some(("-arch" | "--gpu-name", architecture)) => build.architecture = Some(architecture.to_owned()),
                Some(("-O" | "--opt-level", level)) => build.flags.push(format!("-O{level}")),
                // Each compile writes to a folder of its own.
                Some(("-o" | "--output-file", _)) => {}
                _ => build.flags.push(flag),
            }
        }
        Ok(build)
    }

    pub fn with_flags(&self, flags: &[String]) -> Build {
        Build { flags: flags.to_vec(), ..self.clone() }
    }

    /// The optimisation level that the flags name.
    pub fn level(&self) -> Option<u32> {
        self.flags.iter().rev().find_map(|flag| flag.strip_prefix("-O")?.parse().ok())
    }

    pub fn at_level(&self, level: u32) -> Build {
        let others = self.flags.iter().filter(|flag| !flag.starts_with("-O")).cloned();
        Build { flags: std::iter::once(format!("-O{level}")).chain(others).collect(), ..self.clone() }
    }

    /// The flags with the architecture.
    pub fn arguments(&self) -> Vec<String> {
        self.architecture
            .iter()
            .map(|architecture| format!("-arch={architecture}"))
            .chain(self.flags.iter().cloned())
            .collect()
    }
}

impl fmt::Display for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Compiler::Ptxas(Installed { version: Some(version), .. }) => write!(f, "ptxas {version}"),
            Compiler::Ptxas(Installed { path, .. }) => path.display().fmt(f),
            Compiler::NvJitLink(library) => write!(f, "nvjitlink@{}", library.version.iter().format("")),
            Compiler::Jit => f.write_str("jit"),
            Compiler::JitLink => f.write_str("jit-link"),
            Compiler::Bundled => f.write_str("bundled"),
        }
    }
}

impl fmt::Display for Build {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.compiler.fmt(f)?;
        self.arguments().iter().try_for_each(|argument| write!(f, " {argument}"))
    }
}
