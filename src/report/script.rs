//! `repro.sh`: the symptoms as a shell script that stands alone.

use std::fs;

use askama::Template;
use itertools::Itertools;

use super::{folder::Files, probe::Probe, render};
use crate::{
    Error, Result, Symptoms,
    gpu::Options,
    oracle::{Bound, Failure, Resource, Script},
    toolchain::{Build, Compiler},
};

#[derive(Template)]
#[template(path = "repro.sh", escape = "none")]
struct Repro<'a> {
    symptoms: &'a Symptoms,
    failure: Option<&'a Failure>,
    files: &'a Files,
    suspect: Build,
    control: Option<&'a Build>,
    is_run: bool,
    /// Whether there is a real compile to look at.
    compiles: bool,
    /// Whether a bound mentions the control's figure.
    is_relative: bool,
    /// A command that stops a compile which would not end.
    limit: Option<String>,
    tries: usize,
    /// For a crash, a module with nothing in it that the suspect compiles.
    empty: Option<String>,
    /// The name under which a test finds the PTX, and its shell command.
    test: Option<(String, String)>,
}

/// One word of shell text.
fn quote(text: impl AsRef<str>) -> String {
    let text = text.as_ref();
    let is_plain =
        !text.is_empty() && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_=./".contains(letter));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// The words of a masked message that every case of the bug shares.
fn fixed_parts(message: &str) -> impl Iterator<Item = String> {
    message.split('_').map(str::trim).filter(|part| part.len() > 2 && super::privacy::scrub(part) == *part).map(quote)
}

fn unit(resource: &Resource) -> &'static str {
    Resource::FIGURES.iter().find(|(name, _)| *name == resource.name).map_or("", |(_, words)| words)
}

/// The command with which a build makes a cubin. `role` is `suspect` or `control`.
fn compile_command(build: &Build, role: &str, [ptxas, source, cubin]: [&str; 3]) -> String {
    let words = |words: Vec<String>| words.iter().map(|word| quote(word) + " ").join("");
    match build.compiler {
        Compiler::Ptxas(_) | Compiler::Bundled => format!("{ptxas} {}{source} -o {cubin}", words(build.arguments())),
        Compiler::Jit | Compiler::JitLink => format!("./repro --{role} {source} {cubin}"),
        Compiler::NvJitLink(_) => {
            let options = Options::for_nvjitlink(&build.flags, build.architecture.as_deref().unwrap_or_default());
            format!("./nvjitlink {source} {cubin} {}", words(options.unwrap_or_default())).trim_end().to_owned()
        }
    }
}

impl Repro<'_> {
    fn command(&self, build: &Build, role: &str) -> String {
        let mut build = build.clone();
        build.flags.extend((!self.symptoms.resources.is_empty()).then(|| "-v".to_owned()));
        let is_own = role == "control" && self.control_has_own_ptxas();
        let ptxas = if is_own { r#""$CONTROL_PTXAS""# } else { r#""$PTXAS""# };
        compile_command(&build, role, [ptxas, "input.ptx", &format!("{role}.cubin")])
    }

    fn control_has_own_ptxas(&self) -> bool {
        is_ptxas(&self.suspect)
            && self.control.is_some_and(|control| is_ptxas(control) && control.compiler != self.suspect.compiler)
    }

    fn needed_files(&self) -> String {
        self.files.iter().map(|(name, _)| name).join(" ")
    }

    /// The harness's arguments for running what a build made.
    fn image(&self, build: &Build, role: &str) -> String {
        if build.compiler == Compiler::Jit { format!("--{role} input.ptx") } else { format!("{role}.cubin") }
    }

    /// A bound as an expression for awk, where `control` is a command that prints the control's figure.
    fn bound(&self, bound: &Bound, control: &str) -> String {
        if bound.is_relative() {
            format!("{} * $({control}) + {}", bound.factor, bound.offset)
        } else {
            bound.offset.to_string()
        }
    }
}

fn is_ptxas(build: &Build) -> bool {
    matches!(build.compiler, Compiler::Ptxas(_))
}

fn is_bundled(build: &Build) -> bool {
    build.compiler == Compiler::Bundled
}

/// The input's name, if a test spells it out and so needs it.
pub fn candidate_name(script: &Script) -> Option<String> {
    use bstr::ByteSlice;
    let name = script.file_name.to_str()?;
    let text = script.executable().map_or(Some(script.command().into()), |path| fs::read(path).ok())?;
    text.contains_str(name).then(|| name.to_owned())
}

fn limit(probe: &Probe) -> Option<String> {
    let (symptoms, case) = (probe.bug.symptoms(), probe.case());
    let absolute = |bound: Option<Bound>| bound.filter(|bound| !bound.is_relative()).map(|bound| bound.offset);
    let cpu = |seconds: f64| format!("ulimit -t {}", seconds.ceil());
    // The limit is on address space, of which a compiler holds more than it uses.
    let memory = |bytes: f64| format!("ulimit -v {}", (bytes as u64 >> 10) + (256 << 10));
    let is_library = !is_ptxas(&probe.suspect());
    let stops_early = symptoms.message.is_none()
        && symptoms.sass.is_none()
        && symptoms.resources.is_empty()
        && case.launch().is_none();
    match (probe.bug.failure(), absolute(symptoms.slower_than), absolute(symptoms.memory_over)) {
        (Some(Failure::Hang), ..) => Some(format!(
            "set -- timeout {} \"$@\"",
            symptoms.timeout.unwrap_or(Failure::hang_after(case)).as_secs_f64()
        )),
        // The driver reserves far more than any such limit.
        (Some(Failure::Memory), ..) if is_library => Some("set -- timeout 10 \"$@\"".into()),
        (Some(Failure::Memory), ..) => Some(memory(Failure::runaway_above(case) as f64)),
        (_, Some(seconds), None) if stops_early => Some(cpu(seconds * 1.1 + 1.0)),
        (_, None, Some(bytes)) if stops_early && !is_library => Some(memory(bytes * 2.0)),
        _ => None,
    }
}

pub fn add(probe: &Probe, files: &mut Files) -> Result<()> {
    let symptoms = probe.bug.symptoms();
    if let Some(path) = symptoms.script.as_ref().and_then(Script::executable) {
        files.add("test", fs::read(path).map_err(Error::reading(path))?);
    }
    let test = |script: &Script| {
        let name = candidate_name(script).unwrap_or("input.ptx".into());
        // The candidate's path is plain, so it can stand inside any quotes.
        let command =
            script.executable().map_or(script.command().replace("@@", "../input.ptx"), |_| r#"../test "$1""#.into());
        (name, command)
    };
    let bounds = symptoms
        .resources
        .iter()
        .map(|resource| resource.bound)
        .chain(symptoms.slower_than)
        .chain(symptoms.memory_over);
    let is_crash = matches!(probe.bug.failure(), Some(Failure::Signal(..))) && is_ptxas(&probe.suspect());
    let repro = Repro {
        symptoms,
        failure: probe.bug.failure(),
        files,
        suspect: probe.suspect(),
        control: probe.bug.control(),
        is_run: probe.bug.misbehaviour().is_some(),
        compiles: probe.has_real_suspect() || probe.bug.misbehaviour().is_some(),
        is_relative: bounds.into_iter().any(Bound::is_relative),
        limit: limit(probe),
        tries: probe.tries(),
        empty: (is_crash && probe.can_read(&probe.suspect(), probe.case())?)
            .then(|| probe.case().emptied().module().to_string()),
        test: symptoms.script.as_ref().map(test),
    };
    let text = render(&repro)?;
    files.add("repro.sh", text);
    Ok(())
}

/// The commands that show the bug by hand.
pub fn commands(probe: &Probe, files: &Files) -> Vec<String> {
    let (symptoms, mut suspect) = (probe.bug.symptoms(), probe.suspect());
    let source = if symptoms.rewrite.is_some() { "rewritten.ptx" } else { "input.ptx" };
    let mut lines =
        Vec::from_iter(symptoms.rewrite.iter().map(|command| format!("sh -c {} <input.ptx >{source}", quote(command))));
    suspect.flags.extend((!symptoms.resources.is_empty()).then(|| "-v".to_owned()));
    if probe.has_real_suspect() {
        let is_run = probe.bug.misbehaviour().is_some();
        let sanitizer =
            symptoms.sanitizer.as_ref().map_or(String::new(), |it| format!("compute-sanitizer --tool {} ", it.tool));
        lines.extend(files.has("repro.cpp").then(|| "nvcc repro.cpp -o repro -lcuda".into()));
        lines.extend(files.has("nvjitlink.cpp").then(|| "c++ nvjitlink.cpp -o nvjitlink -ldl".into()));
        if is_run && suspect.compiler == Compiler::Jit {
            lines.push(format!("{sanitizer}./repro --suspect {source}"));
        } else {
            lines.push(compile_command(&suspect, "suspect", ["ptxas", source, "bad.cubin"]));
            lines.extend(is_run.then(|| format!("{sanitizer}./repro bad.cubin")));
        }
        lines.extend(symptoms.sass.is_some().then(|| "nvdisasm --print-code bad.cubin".into()));
    } else if probe.case().launch().is_some() {
        lines.push(format!("ptx-reduce run {source} --launch launch.toml --save outputs"));
    }
    lines.extend(
        symptoms
            .script
            .iter()
            .map(|script| script.executable().map_or(script.command(), |_| "./test input.ptx").to_owned()),
    );
    lines
}

#[test]
fn the_shell_reads_a_quoted_word_back() {
    for word in ["", "-O3", "a b", "it's", "$(exit 1)", "`x`\n\\", "*", "~", "#"] {
        let output = std::process::Command::new("/bin/sh")
            .arg("-c")
            .arg(format!("printf '%s|' {}", quote(word)))
            .output()
            .unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("{word}|"));
    }
}
