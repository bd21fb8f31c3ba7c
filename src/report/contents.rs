//! What a report says, from the facts that were gathered.

use std::{env::consts, fs, iter::once};

use itertools::Itertools;

use super::{
    Facts,
    document::{Block, Document},
    first_wrong::FirstWrong,
    folder::Files,
    plot,
    privacy::{build_name, compiler_name, scrub},
    probe::{Presence, Probe},
    script,
    versions::Row,
    workarounds::Workaround,
};
use crate::{
    gpu::Gpu,
    oracle::{Failure, Misbehaviour},
    ptx::{self, Effect},
    toolchain::Compiler,
};

const QUOTED_LINES: usize = 20;
const TITLE_OPCODES: usize = 3;

pub fn describe<'a>(facts: &'a Facts, files: &Files) -> Document<'a> {
    let sections = [
        ("Reproducer", reproducer(facts)),
        ("Steps", steps(facts, files)),
        ("Expected and actual behaviour", behaviour(&facts.probe)),
        ("The first wrong value", facts.first_wrong.iter().flat_map(first_wrong).collect()),
        ("Is the kernel defined?", why_defined(&facts.probe)),
        ("Where it happens", where_it_happens(facts)),
        ("Workarounds", workarounds(&facts.workarounds)),
        (
            "Environment",
            vec![table(
                ["Part", "Version"],
                environment(&facts.probe).into_iter().map(|(part, text)| [part.into(), text]),
            )],
        ),
        ("Reduction", reduction(facts)),
        ("Good and bad code", code(facts)),
    ];
    let sections = sections.into_iter().filter(|(_, blocks)| !blocks.is_empty());
    let blocks = sections.flat_map(|(heading, blocks)| once(Block::Heading(heading.into())).chain(blocks));
    Document { title: title(facts), blocks: blocks.collect() }
}

fn say<'a>(text: impl Into<String>) -> Block<'a> {
    Block::Paragraph(text.into())
}

fn table<'a, R: IntoIterator<Item = String>>(
    head: impl IntoIterator<Item = impl Into<String>>,
    rows: impl IntoIterator<Item = R>,
) -> Block<'a> {
    Block::Table(once(head.into_iter().map_into().collect()).chain(rows.into_iter().map(Vec::from_iter)).collect())
}

fn title(facts: &Facts) -> String {
    let (probe, suspect) = (&facts.probe, facts.probe.suspect());
    let who = match &suspect.architecture {
        _ if probe.bug.symptoms().rewrite.is_some() => "Rewritten PTX".to_owned(),
        Some(architecture) => format!("{} ({architecture})", build_name(&suspect)),
        None => "PTX".to_owned(),
    };
    let plain = |found: &ptx::Instruction| {
        matches!(found.opcode.name(), "mov" | "cvta" | "ret" | "exit")
            || found.effect() == Effect::Load && found.opcode.has("param")
    };
    let opcodes = probe.case().module().instructions().filter(|(_, found)| !plain(found));
    let opcodes = opcodes.map(|(_, found)| format!("`{}`", found.opcode)).unique().collect_vec();
    let culprit = facts.first_wrong.as_ref();
    let what = match culprit.and_then(|wrong| wrong.instruction.split(' ').find(|word| !word.starts_with('@'))) {
        Some(opcode) => format!("from `{opcode}`"),
        None if (1..=TITLE_OPCODES).contains(&opcodes.len()) => format!("on {}", opcodes.join(", ")),
        None => format!("on a {}-instruction module", probe.case().size().instructions),
    };
    let title = format!("{who}: {} {what}", scrub(&probe.finding.observation.signature).trim_end_matches('.'));
    title.strip_prefix("the ").map_or(title.clone(), |rest| format!("The {rest}"))
}

fn reproducer<'a>(facts: &Facts) -> Vec<Block<'a>> {
    let case = facts.probe.case();
    let marked = facts.first_wrong.as_ref().map(|wrong| wrong.line);
    let mut blocks = vec![say("`input.ptx`:"), Block::Ptx(case.module().to_string(), marked)];
    blocks.extend(
        case.launch().into_iter().flat_map(|launch| [say("`launch.toml`:"), Block::Code("toml", launch.to_files().0)]),
    );
    blocks
}

fn steps<'a>(facts: &Facts, files: &Files) -> Vec<Block<'a>> {
    let probe = &facts.probe;
    let mut text = "`repro.sh` does this from any folder. It exits 1 while the bug is present, 0 once it is gone, and 2 if it cannot tell.".to_owned();
    if matches!(probe.suspect().compiler, Compiler::Ptxas(_)) {
        text += " It takes the compiler from `PTXAS`.";
    }
    if let Some(control) = probe.bug.control() {
        text += &format!(" With `--control` it tries {} instead.", build_name(control));
    }
    if !facts.is_confirmed {
        text += " The script is untested: it did not confirm the bug on the machine that made this report.";
    }
    vec![Block::Code("sh", script::commands(probe, files).join("\n")), say(text)]
}

fn behaviour<'a>(probe: &Probe) -> Vec<Block<'a>> {
    let (bug, observation) = (probe.bug, &probe.finding.observation);
    let expected = match (bug.failure(), bug.misbehaviour()) {
        (Some(Failure::Hang | Failure::Memory), _) => "the compile ends, in time and memory that fit the module's size",
        (Some(_), _) => "the module compiles, or is refused with an ordinary diagnostic",
        (_, Some(Misbehaviour::WrongValues(_) | Misbehaviour::WrongPrint)) => "the results that the PTX ISA defines",
        (_, Some(_)) => "the kernel runs to its end, with no error",
        _ => "the symptom below does not appear",
    };
    let control = bug.control().map_or(String::new(), |build| format!(", as with {}", build_name(build)));
    let suspect = bug.suspect(probe.case()).map_or(String::new(), |build| format!(", with {}", build_name(&build)));
    let rate = probe.rate;
    let often = if rate.is_flaky() { format!(", in {} of {} runs", rate.shown, rate.runs) } else { String::new() };
    let actual = format!("Actual: {}{suspect}{often}.", scrub(&observation.signature).trim_end_matches('.'));
    let mut detail = observation.detail.lines().take(QUOTED_LINES).join("\n");
    if probe.has_real_suspect() {
        detail = detail.replace(&probe.suspect().compiler.to_string(), &compiler_name(&probe.suspect().compiler));
    }
    let quoted = (!detail.is_empty()).then(|| Block::Code("text", scrub(&detail)));
    [say(format!("Expected: {expected}{control}.")), say(actual)].into_iter().chain(quoted).collect()
}

fn first_wrong<'a>(wrong: &FirstWrong) -> Vec<Block<'a>> {
    let FirstWrong { line, thread, result, expected, actual, .. } = wrong;
    let again =
        if wrong.earlier_runs > 0 { format!(", on its pass number {}", wrong.earlier_runs + 1) } else { String::new() };
    let how = match wrong.was_watched {
        true => {
            "Each register was watched in a run of its own, and this is the earliest that was wrong. Watching a value can hide the bug, so the instructions that feed this one may have a part in it."
        }
        false => {
            "This instruction computes the wrong output. No register was wrong when it was watched, so the bug also depends on how the value is used."
        }
    };
    let operands = wrong.operands.iter().map(|(name, value)| [format!("Operand `{name}`"), value.clone()]);
    let results = [("Expected", expected), ("Actual", actual)]
        .map(|(which, value)| [format!("{which} `{result}`"), value.clone()]);
    vec![
        say(format!("Line {line}, in {thread}{again}:")),
        Block::Code("ptx", wrong.instruction.clone()),
        table(["Register", "Value"], operands.chain(results)),
        say(how),
    ]
}

pub fn definedness(probe: &Probe) -> Option<&'static str> {
    probe
        .finding
        .observation
        .is_defined
        .map(|is_defined| if is_defined { "defined" } else { "not shown to be defined" })
}

fn why_defined<'a>(probe: &Probe) -> Vec<Block<'a>> {
    let module = probe.case().module();
    let mut blocks = Vec::from_iter(probe.finding.observation.is_defined.map(|is_defined| {
        say(match is_defined {
            true => "Yes. ptx-reduce ran every thread on the CPU and checked each step. It found no use of an unwritten value, no access out of bounds or misaligned, no data race and no misused barrier. Values that the ISA leaves open are not compared, and inexact ones only beyond their error bounds.",
            false => "The kernel is not shown to be defined: ptx-reduce could not run it on the CPU, so the expected values are the good build's.",
        })
    }));
    let unwritten = ptx::unwritten_reads(module);
    if blocks.is_empty() && !unwritten.is_empty() {
        let lines = unwritten.iter().map(|read| read.position(module).line).dedup().take(QUOTED_LINES).join(", ");
        blocks.push(say(format!(
            "It is only compiled, never run. These lines read a register that nothing has written: {lines}."
        )));
    }
    blocks
}

fn where_it_happens<'a>(facts: &Facts) -> Vec<Block<'a>> {
    let (versions, mut blocks) = (&facts.versions, Vec::new());
    if !versions.rows.is_empty() {
        let head = once("Compiler".to_owned()).chain(versions.levels.iter().map(|level| format!("-O{level}")));
        let row = |row: &Row| {
            once(compiler_name(&row.compiler)).chain(row.cells.iter().map(Presence::to_string)).collect_vec()
        };
        blocks.push(table(head, versions.rows.iter().map(row)));
    }
    if versions.rows.iter().any(|row| row.cells.contains(&Presence::NotApplicable)) {
        blocks.push(say("\"Not applicable\" means that the compiler refuses the file, its architecture or a flag."));
    }
    if let Some(bisection) = &facts.bisection {
        let tried = bisection.tried.iter().map(|(version, seen)| format!("{version} ({seen})")).join(", ");
        blocks.extend([
            say(bisection.to_string()),
            say(format!("The published versions were bisected, with these tried: {tried}.")),
        ]);
    }
    blocks
}

fn workarounds<'a>(tried: &[Workaround]) -> Vec<Block<'a>> {
    let has_original = tried.iter().any(|one| one.original.is_some());
    let effect = |seen: Presence| match seen {
        Presence::Bug => "still fails".to_owned(),
        Presence::Good => "cured".to_owned(),
        other => other.to_string(),
    };
    let row = |one: &Workaround| {
        let file = one.file.as_ref().map_or(String::new(), |name| format!(" (`{name}`)"));
        let original = has_original.then(|| effect(one.original.unwrap_or(Presence::NotApplicable)));
        [format!("{}{file}", one.description), effect(one.reproducer)].into_iter().chain(original)
    };
    let head = ["Tried", "Reproducer"].into_iter().chain(has_original.then_some("Original"));
    Vec::from_iter((!tried.is_empty()).then(|| table(head, tried.iter().map(row))))
}

pub fn environment(probe: &Probe) -> Vec<(&'static str, String)> {
    let mut parts =
        Vec::from_iter(probe.bug.suspect(probe.case()).map(|build| ("Compiler", compiler_name(&build.compiler))));
    let runs = probe.case().launch().is_some() && probe.has_real_suspect();
    let uses_gpu = runs || matches!(probe.suspect().compiler, Compiler::Jit | Compiler::JitLink);
    match uses_gpu.then(Gpu::shared).and_then(Result::ok).map(Gpu::description) {
        Some(gpu) => {
            parts.extend([("Driver", gpu.driver_version), ("GPU", format!("{} ({})", gpu.name, gpu.architecture))])
        }
        None => parts.extend(["Driver", "GPU"].map(|part| (part, "not used".to_owned()))),
    }
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let system = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME=")).unwrap_or(consts::OS);
    parts.push(("System", format!("{}, {}", system.trim_matches('"'), consts::ARCH)));
    parts
}

fn reduction<'a>(facts: &Facts) -> Vec<Block<'a>> {
    let ends = facts.history.first().zip(facts.history.last()).filter(|(first, last)| first.1 > last.1);
    let summary = ends.map(|((_, before), (seconds, after))| {
        say(format!("ptx-reduce took {before} instructions to {after} in {seconds:.1} s."))
    });
    let mut blocks = summary.into_iter().chain(plot::svg(facts.history).map(Block::Plot)).collect_vec();
    if !facts.source_lines.is_empty() {
        blocks.extend([
            say("The reproducer comes from these source lines:"),
            Block::Code("text", facts.source_lines.join("\n")),
        ]);
    }
    blocks
}

fn code<'a>(facts: &'a Facts) -> Vec<Block<'a>> {
    let Some(diff) = &facts.diff else { return Vec::new() };
    let note = "Registers are renamed alike on both sides, in lower case; the numbers say nothing of which ones form a pair. `good.sass` and `bad.sass` are the listings as they were made.";
    diff.is_sass.then(|| say(note)).into_iter().chain([Block::Diff(diff)]).collect()
}
