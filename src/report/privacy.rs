//! Keeping the user's names, comments and paths out of a bundle, and saying which could not be kept out.

use std::{collections::VecDeque, fs, sync::LazyLock};

use itertools::Itertools;
use regex::{Captures, Regex, bytes};
use rustc_hash::{FxHashMap, FxHashSet};

use super::probe::Probe;
use crate::{
    Bug, Cancel, Case, Error, Finding, Reducer, Result, StopReason, Strategy, Subject, Verdict,
    oracle::Script,
    passes,
    ptx::{Kind, Module},
    toolchain::{Build, Compiler},
};

const PASSES: [&str; 5] =
    ["remove-debug-info", "remove-comments", "renumber-registers", "rename-symbols", "tidy-layout"];
/// A bug that needs every one of thousands of names must not cost a test for each.
const MOST_RENAMINGS: usize = 200;
const MOST_LISTED: usize = 20;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

/// The finding without what the bug can spare.
pub fn strip<'a>(bug: &'a Bug, finding: &Finding, cancel: &Cancel) -> Result<Probe<'a>> {
    let steps = PASSES.iter().map(|pass| format!("{{ pass = '{pass}' }}")).join(", ");
    let strategy = Strategy::parse(&format!("[[stage]]\nsteps = [{steps}]"))?;
    let outcome = Reducer::new(bug).strategy(strategy).cancel(cancel).reduce(unprotected(&finding.case))?;
    match outcome.stop_reason {
        StopReason::Failed(error) => return Err(error),
        StopReason::Interrupted => return Err(Error::Cancelled),
        StopReason::Finished | StopReason::TimeLimit => {}
    }
    let finding = Finding { case: outcome.case, observation: outcome.observation };
    let mut probe = Probe { bug, finding, rate: outcome.rate, cancel: cancel.clone() };
    hide_names(&mut probe)?;
    Ok(probe)
}

/// A request to keep some code is addressed to the reduction, and does not ask for its names to be published.
fn unprotected(case: &Case) -> Case {
    use bstr::ByteSlice;
    if case.protected().is_empty() {
        return case.clone();
    }
    case.with_module(Module::parse(case.to_bytes().replace("ptx-reduce: keep", "")))
}

/// `rename-symbols` changes all names or none. Where the bug needs some, this changes the others, by halves.
fn hide_names(probe: &mut Probe) -> Result<()> {
    let names = own_names(probe.case()).into_iter().zip(0..).map(|(name, n)| (name, format!("n_{n}"))).collect_vec();
    let mut groups = VecDeque::from_iter((!names.is_empty()).then_some(&names[..]));
    for _ in 0..MOST_RENAMINGS {
        let Some(group) = groups.pop_front() else { break };
        let case = renamed(probe.case(), &group.iter().map(|(old, new)| (&**old, new.clone())).collect());
        if let Verdict::Interesting(observation) = probe.judge(&probe.suspect(), &case)? {
            probe.finding = Finding { case, observation };
        } else if group.len() > 1 {
            groups.extend(group.chunks(group.len().div_ceil(2)));
        }
    }
    Ok(())
}

fn renamed(case: &Case, names: &FxHashMap<&str, String>) -> Case {
    // With its dot, a modifier or a directive is no name.
    static WORD: LazyLock<bytes::Regex> =
        LazyLock::new(|| bytes::Regex::new(r"(?-u)[.%]?[\w$]+").expect("a valid pattern"));
    let new = |old: &[u8]| str::from_utf8(old).ok().and_then(|old| names.get(old));
    let text = case.to_bytes();
    let text =
        WORD.replace_all(&text, |word: &bytes::Captures| new(&word[0]).map_or(&word[0], |new| new.as_bytes()).to_vec());
    let mut launch = case.launch().cloned();
    if let Some(launch) = &mut launch {
        for name in launch.buffers.iter_mut().filter_map(|buffer| buffer.variable.as_mut()).chain([&mut launch.kernel])
        {
            *name = new(name.as_bytes()).unwrap_or(name).clone();
        }
    }
    launch.into_iter().fold(case.with_module(Module::parse(text)), Case::with_launch)
}

/// The names that are neither the system's nor of the kind that a compiler or a pass makes up.
fn own_names(case: &Case) -> Vec<String> {
    static MADE_UP: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(%(r[dscq]?|fd?|p)_*|[kfLpav_]|n_|result)\d*$"));
    let names = |case: &Case| {
        let (module, symbols) = (case.module(), case.module().symbols());
        let declared = symbols.all().iter().map(|one| one.declaration(module).map_or(&one.name, |(_, its)| &its.name));
        declared.map(ToString::to_string).filter(|name| !MADE_UP.is_match(name)).unique().collect_vec()
    };
    let mut own = names(case);
    if !own.is_empty() {
        // What outlasts the passes when no oracle objects is the system's, such as `vprintf`.
        let apply = |case, name| passes::named(name).expect("a built-in pass").apply(&Subject::new(case));
        let provided: FxHashSet<String> = names(&PASSES.into_iter().fold(case.clone(), apply)).into_iter().collect();
        own.retain(|name| !provided.contains(name));
    }
    let undeclared = case.module().symbols().undeclared().iter().map(|(_, name)| name.to_string());
    own.into_iter().chain(undeclared.filter(|name| !MADE_UP.is_match(name))).unique().collect()
}

/// What of the user's own the bundle holds, as lines to tell them.
pub fn revealed(probe: &Probe) -> Vec<String> {
    let (case, symptoms) = (probe.case(), probe.bug.symptoms());
    let show = |what: &str, text: &[u8]| {
        let text = String::from_utf8_lossy(text.trim_ascii());
        (!text.is_empty())
            .then(|| format!("{what} {}", text.split_whitespace().join(" ").chars().take(200).collect::<String>()))
    };
    let in_statement = |statement: &crate::ptx::Statement| {
        let (text, code) = (statement.text(), statement.code());
        match statement.kind() {
            Kind::Comment => show("the comment", text),
            Kind::Opaque => show("the text", text),
            Kind::Directive(found) if found.name == ".section" || found.name == ".file" => {
                show("the debug information", text)
            }
            _ if text[code.clone()].contains(&b'"') && !text.ends_with(b"\"nounroll\";\n") => {
                show("the string in", text)
            }
            _ => show("the comment", &text[code.end..]),
        }
    };
    let names = own_names(case).into_iter().map(|name| format!("the name {name}"));
    let mut lines = names.chain(case.module().statements().iter().filter_map(in_statement)).unique().collect_vec();
    if lines.len() > MOST_LISTED {
        let more = lines.drain(MOST_LISTED..).count();
        lines.push(format!("and {more} more in input.ptx"));
    }
    let flags = case.flags().iter().chain(probe.bug.control().into_iter().flat_map(|control| &control.flags));
    let patterns = symptoms.message.iter().chain(&symptoms.sass).map(|found| ("pattern", found.as_str()));
    let given = flags.map(|flag| ("flag", flag.as_str())).chain(patterns).filter(|(_, text)| scrub(text) != *text);
    lines.extend(given.map(|(what, text)| format!("the {what} {text}")).unique());
    lines.extend(symptoms.rewrite.iter().map(|command| format!("the command {command}")));
    lines.extend(symptoms.script.iter().map(revealed_by));
    lines
}

fn revealed_by(script: &Script) -> String {
    let name = super::script::candidate_name(script).map_or(String::new(), |name| format!(", which names {name}"));
    match script.executable() {
        Some(_) => format!("the whole of {}, as the file `test`{name}", script.command()),
        None => format!("the command {}{name}", script.command()),
    }
}

/// A program's output without paths, and without the names of this user and this machine.
pub fn scrub(text: &str) -> String {
    static PATH: LazyLock<Regex> =
        LazyLock::new(|| pattern(r#"'[.~]*/[^'\n]+'|"[.~]*/[^"\n]+"|(^|[\s(=:,`])[.~]*/[\w.][^\s,;:'"`)]*"#));
    static NAMES: LazyLock<Vec<Regex>> = LazyLock::new(|| {
        let host = fs::read_to_string("/proc/sys/kernel/hostname").ok();
        let names = ["USER", "LOGNAME"].into_iter().filter_map(|name| std::env::var(name).ok()).chain(host);
        let words = names.filter(|name| name.trim().len() > 2).map(|name| regex::escape(name.trim()));
        words.map(|word| pattern(&format!(r"\b{word}\b"))).collect()
    });
    let text =
        PATH.replace_all(text, |found: &Captures| format!("{}PATH", found.get(1).map_or("", |lead| lead.as_str())));
    NAMES.iter().fold(text.into_owned(), |text, name| name.replace_all(&text, "NAME").into_owned())
}

/// A compiler as its makers know it, and never by its path.
pub fn compiler_name(compiler: &Compiler) -> String {
    match compiler {
        Compiler::Ptxas(ptxas) if ptxas.version.is_none() => "ptxas".into(),
        Compiler::NvJitLink(library) => format!("nvJitLink {}", library.version.iter().format("")),
        Compiler::Jit => "the driver's JIT".into(),
        Compiler::JitLink => "the driver's JIT linker".into(),
        Compiler::Bundled => "ptx-reduce's CPU compiler".into(),
        other => other.to_string(),
    }
}

pub fn build_name(build: &Build) -> String {
    std::iter::once(compiler_name(&build.compiler)).chain(build.flags.iter().cloned()).join(" ")
}

#[test]
fn paths_are_scrubbed_and_code_is_not() {
    assert_eq!(
        scrub("/opt/x/ptxas: line 3: cannot open '/home/a b/k.cu' (../src/k.h:4) at=~/k"),
        "PATH: line 3: cannot open PATH (PATH:4) at=PATH"
    );
    for kept in ["/*0010*/ MOV R1, c[0x0][0x28] ; // x", "input.ptx, line 2; 1/2 of it"] {
        assert_eq!(scrub(kept), kept);
    }
}
