//! ptxas's flags, for the compilers that are libraries.

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Options {
    pub level: Option<u32>,
    pub max_registers: Option<u32>,
    /// `ca` or `cg`.
    pub load_cache: Option<String>,
    pub debug: bool,
    pub line_info: bool,
    pub verbose: bool,
}

impl Options {
    pub fn parse(flags: &[String]) -> Result<Options> {
        let (mut options, mut flags) = (Options::default(), flags.iter());
        while let Some(flag) = flags.next() {
            let unknown = || {
                Error::Input(format!(
                    "a compiler library cannot take `{flag}`; it takes -O0 to -O4, -g, -lineinfo, -v, \
                     -maxrregcount=N and -dlcm=ca or cg"
                ))
            };
            let (name, attached) = match flag.split_once('=') {
                Some((name, value)) => (name, Some(value)),
                None if flag.len() > 2 && flag.starts_with("-O") => ("-O", Some(&flag[2..])),
                None => (flag.as_str(), None),
            };
            let mut value = || attached.or_else(|| Some(flags.next()?));
            match name {
                "-O" | "--opt-level" => {
                    let level = value().and_then(|level| level.parse().ok()).filter(|&level| level <= 4);
                    options.level = Some(level.ok_or_else(unknown)?);
                }
                "-maxrregcount" | "--maxrregcount" => {
                    options.max_registers = Some(value().and_then(|count| count.parse().ok()).ok_or_else(unknown)?);
                }
                "-dlcm" | "--def-load-cache" => {
                    let mode = value().filter(|mode| ["ca", "cg"].contains(mode));
                    options.load_cache = Some(mode.ok_or_else(unknown)?.into());
                }
                _ if attached.is_some() => return Err(unknown()),
                "-g" | "--device-debug" => options.debug = true,
                "-lineinfo" | "--generate-line-info" => options.line_info = true,
                "-v" | "--verbose" => options.verbose = true,
                "-m64" => {}
                _ => return Err(unknown()),
            }
        }
        Ok(options)
    }

    /// nvJitLink's spelling. It hands any flag to its ptxas, so `-Xptxas=FLAG` is taken as well.
    pub fn for_nvjitlink(flags: &[String], architecture: &str) -> Result<Vec<String>> {
        let (mut spelled, others): (Vec<_>, Vec<_>) =
            flags.iter().cloned().partition(|flag| flag.starts_with("-Xptxas="));
        let options = Options::parse(&others)?;
        spelled.push(format!("-arch={architecture}"));
        spelled.extend(options.level.map(|level| format!("-Xptxas=-O{level}")));
        spelled.extend(options.max_registers.map(|count| format!("-maxrregcount={count}")));
        spelled.extend(options.load_cache.map(|mode| format!("-Xptxas=-dlcm={mode}")));
        let switches = [(options.debug, "-g"), (options.line_info, "-lineinfo"), (options.verbose, "-Xptxas=-v")];
        spelled.extend(switches.into_iter().filter(|(given, _)| *given).map(|(_, switch)| switch.into()));
        Ok(spelled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(flags: &str) -> Result<Options> {
        Options::parse(&shlex::split(flags).unwrap())
    }

    #[test]
    fn short_and_long_spellings_agree() {
        let expected = Options { level: Some(2), max_registers: Some(32), line_info: true, ..Options::default() };
        assert_eq!(parse("-O2 -maxrregcount=32 -lineinfo").unwrap(), expected);
        assert_eq!(parse("--opt-level 2 --maxrregcount 32 --generate-line-info -m64").unwrap(), expected);
    }

    #[test]
    fn other_flags_are_refused() {
        for flag in ["-O5", "-O", "-Ofc=max", "--fmad=false", "-g=0", "-dlcm=cv", "-maxrregcount=many"] {
            assert!(matches!(parse(flag), Err(Error::Input(text)) if text.contains(flag)), "{flag}");
        }
    }
}
