//! The C++ programs of a bundle: one that runs the kernel through the driver API, and one that calls nvJitLink.

use askama::Template;
use itertools::Itertools;

use super::{folder::Files, probe::Probe, render};
use crate::{
    Result, cpu,
    gpu::Options,
    launch::{
        Argument, Certainty, Launch, Outputs, Pointer,
        compare::{Printed, allowances},
    },
    oracle,
    toolchain::{Build, Compiler},
};

/// Longer contents go to a file.
const MOST_INLINE_BYTES: usize = 256;
const LEAST_SECONDS: f64 = 10.0;

#[derive(Template)]
#[template(path = "repro.cpp", escape = "none")]
struct Harness<'a> {
    /// The builds that use the driver's compiler: each one's role, its options, and whether it links.
    jits: Vec<(&'static str, String, bool)>,
    run: Option<Run<'a>>,
    tells_architecture: bool,
}

/// Each string is a C++ expression.
struct Run<'a> {
    launch: &'a Launch,
    /// For each buffer, its contents before the run and, if it is compared, after it.
    buffers: Vec<(String, Option<String>)>,
    has_allowances: bool,
    /// What the kernel should print, and whether only its letters can be compared.
    printed: Option<(String, bool)>,
    seconds: f64,
}

/// A string literal. Octal escapes have a fixed length, so no letter can join one.
fn literal(text: &str) -> String {
    let escaped = |byte: u8| match byte {
        b' '..=b'~' if !br#""\?"#.contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", text.bytes().map(escaped).join(""))
}

fn listed(bytes: &[u8]) -> String {
    let lines = bytes.chunks(16).map(|line| line.iter().map(|byte| format!("{byte:#04x}")).join(", "));
    format!("Bytes{{{}}}", lines.format(",\n            "))
}

fn contents(bytes: &[u8], name: String, files: &mut Files) -> String {
    if bytes.iter().all(|&byte| byte == 0) {
        return format!("Bytes({})", bytes.len());
    } else if bytes.len() <= MOST_INLINE_BYTES {
        return listed(bytes);
    }
    let known = files.iter().find(|(_, known)| *known == bytes).map(|(name, _)| name.to_owned());
    let name = known.unwrap_or_else(|| {
        files.add(&name, bytes);
        name
    });
    format!("read_file(folder + {})", literal(&name))
}

fn address(pointer: &Pointer) -> String {
    format!("buffers[{}].address + {}", pointer.buffer, pointer.offset)
}

fn jit_options(build: &Build, is_verbose: bool) -> Result<String> {
    let options = Options::parse(&build.flags)?;
    let settings = [
        ("OPTIMIZATION_LEVEL", options.level.map(|level| level.to_string())),
        ("MAX_REGISTERS", options.max_registers.map(|count| count.to_string())),
        ("CACHE_MODE", options.load_cache.map(|mode| format!("CU_JIT_CACHE_OPTION_{}", mode.to_uppercase()))),
        ("GENERATE_DEBUG_INFO", options.debug.then(|| "1".into())),
        ("GENERATE_LINE_INFO", options.line_info.then(|| "1".into())),
        ("LOG_VERBOSE", (options.verbose || is_verbose).then(|| "1".into())),
    ];
    Ok(settings.into_iter().filter_map(|(key, value)| Some(format!("{{CU_JIT_{key}, {}}}", value?))).join(", "))
}

/// The right outputs: those of `bundled`, else the control's. A sanitizer's report needs none.
fn expected(probe: &Probe, launch: &Launch) -> Result<Option<(Outputs, Option<Certainty>)>> {
    if probe.bug.symptoms().sanitizer.is_some() {
        return Ok(None);
    }
    let (module, cancel) = (probe.case().module(), &probe.cancel);
    match cpu::run(module, launch, &cpu::Options { step_budget: None, cancel: cancel.clone() }) {
        Ok(execution) => Ok(Some((execution.outputs, Some(execution.certainty)))),
        Err(_) => {
            probe.bug.control().map(|build| Ok((oracle::run(module, launch, build, None, cancel)?, None))).transpose()
        }
    }
}

fn describe_run<'a>(probe: &Probe, launch: &'a Launch, files: &mut Files) -> Result<Run<'a>> {
    let expected = expected(probe, launch)?;
    let (mut buffers, mut allowed) = (Vec::new(), String::new());
    for (index, buffer) in launch.buffers.iter().enumerate() {
        let before = contents(&buffer.data, format!("input.{index}.bin"), files);
        let after = expected.as_ref().filter(|_| !buffer.ignored).map(|(outputs, certainty)| {
            for doubt in allowances(launch, outputs, certainty.as_ref(), index) {
                let (ty, error) = doubt.inexact.map_or(("any".to_owned(), 0.0), |(ty, error)| (ty.to_string(), error));
                allowed += &format!("{index} {} {} {ty} {error:e}\n", doubt.offset, doubt.bytes);
            }
            contents(&outputs.buffers[index], format!("expected.{index}.bin"), files)
        });
        buffers.push((before, after));
    }
    let has_allowances = !allowed.is_empty();
    if has_allowances {
        files.add("allowances.txt", allowed);
    }
    let may_print = probe.case().module().symbols().all().iter().any(|symbol| symbol.name == "vprintf");
    let printed = expected.filter(|_| may_print).and_then(|(outputs, certainty)| {
        let rule = certainty.map_or(Printed::Letters, |certainty| certainty.printed);
        (rule != Printed::Nothing).then(|| (listed(outputs.printed.as_bytes()), rule == Printed::Letters))
    });
    let seconds = probe
        .bug
        .symptoms()
        .timeout
        .map_or(probe.bug.timeout().as_secs_f64().max(LEAST_SECONDS).ceil(), |own| own.as_secs_f64());
    Ok(Run { launch, buffers, has_allowances, printed, seconds })
}

/// Adds the launch, its data and the programs that the bug's builds need.
pub fn add(probe: &Probe, files: &mut Files) -> Result<()> {
    if let Some((text, data)) = probe.case().launch().map(Launch::to_files) {
        files.add("launch.toml", text);
        data.into_iter().for_each(|(name, bytes)| files.add(name, &*bytes));
    }
    let (suspect, mut jits) = (probe.suspect(), Vec::new());
    for (role, build) in [("suspect", &suspect)].into_iter().chain(probe.bug.control().map(|build| ("control", build)))
    {
        match build.compiler {
            Compiler::Jit | Compiler::JitLink => {
                let options = jit_options(build, !probe.bug.symptoms().resources.is_empty())?;
                jits.push((role, options, build.compiler == Compiler::JitLink));
            }
            Compiler::NvJitLink(_) => files.add("nvjitlink.cpp", include_str!("templates/nvjitlink.cpp")),
            Compiler::Ptxas(_) | Compiler::Bundled => {}
        }
    }
    let launch = probe.case().launch().filter(|_| probe.bug.misbehaviour().is_some());
    let run = launch.map(|launch| describe_run(probe, launch, files)).transpose()?;
    if run.is_some() || !jits.is_empty() {
        files.add("repro.cpp", render(&Harness { jits, run, tells_architecture: !probe.has_real_suspect() })?);
    }
    Ok(())
}

#[test]
fn a_literal_holds_no_quote_escape_or_trigraph() {
    assert_eq!(literal("$k\"); \\\n??/é1"), r#""$k\042); \134\012\077\077/\303\2511""#);
}
