//! The first instruction whose value is wrong.
//!
//! One instruction at a time is made to log its results in the thread that wrote the wrong output. Logging them all at
//! once would keep the compiler from the very transformations that go wrong.

use itertools::Itertools;
use rayon::prelude::*;
use serde::Serialize;

use super::probe::Probe;
use crate::{
    Case, Result, Subject, Verdict,
    cpu::{Path, Quality, Step, ThreadId, Value},
    launch::{Buffer, compare::float},
    ptx::{Effect, Module, Type},
};

/// How many instructions are watched in one round. A longer path takes several, each between two of the last.
const WATCHED: usize = 48;
/// How many results of one instruction are logged.
const LOGGED: usize = 4096;
/// A count, then the results, each in a slot of this many bytes.
const SLOT: usize = 8;

#[derive(Serialize)]
pub struct FirstWrong {
    pub line: usize,
    pub instruction: String,
    pub thread: String,
    /// How often the thread had run it before.
    pub earlier_runs: usize,
    /// Each register that it reads, with the right value.
    pub operands: Vec<(String, String)>,
    pub result: String,
    pub expected: String,
    pub actual: String,
    /// False if no register was wrong when watched, so that this is what computed the wrong output.
    pub was_watched: bool,
}

/// A step, one of its results, and the bits that the suspect gave instead.
type Sighting<'a> = (usize, &'a Value, u64);

/// `None` unless the bug is a wrong value in a kernel that `bundled` can run.
pub fn find(probe: &Probe) -> Result<Option<FirstWrong>> {
    let (subject, module) = (Subject::of(&probe.finding, &probe.cancel), probe.case().module());
    let output = probe.finding.observation.difference.as_ref().and_then(|difference| difference.elements.first());
    let Some((output, path)) = output.and_then(|output| Some((output, subject.path()?))) else { return Ok(None) };
    let results = path.steps[..path.store].iter().flat_map(|step| step.writes.iter().map(move |value| (step, value)));
    let is_comparable = |(step, value): &(&Step, &Value)| {
        matches!(value.quality, Quality::Exact | Quality::Inexact)
            && module[step.statement].effect() != Some(Effect::Call)
    };
    let mut suspects =
        results.filter(is_comparable).map(|(step, value)| (step.statement, value.symbol)).unique().collect_vec();
    let mut first: Option<Sighting> = None;
    while !suspects.is_empty() {
        let stride = suspects.len().div_ceil(WATCHED);
        let ends: Vec<_> = suspects.chunks(stride).filter_map(<[_]>::last).collect();
        let seen: Vec<_> =
            ends.par_iter().map(|&&(at, symbol)| watch(probe, path, at, symbol)).collect::<Result<_>>()?;
        let earliest = seen.iter().positions(Option::is_some).min_by_key(|&chunk| seen[chunk].map(|(step, ..)| step));
        first = first.into_iter().chain(earliest.and_then(|chunk| seen[chunk])).min_by_key(|(step, ..)| *step);
        let chunk = suspects.chunks(stride).nth(earliest.unwrap_or(ends.len() - 1)).unwrap_or_default();
        suspects = chunk[..chunk.len() - 1].to_vec();
    }

    let at = first.map_or_else(|| producer(module, path).unwrap_or(path.store), |(step, ..)| step);
    let step = &path.steps[at];
    let instruction = module[step.statement].instruction();
    let shown = |value: &Value, bits| match (value.quality, module.symbols()[value.symbol].register_type()) {
        (Quality::Exact | Quality::Inexact, Some(own)) => {
            let stated =
                instruction.into_iter().flat_map(|found| found.opcode.types()).find(|ty| ty.bits() == own.bits());
            show(*stated.unwrap_or(&own), bits)
        }
        (Quality::Address, _) => "an address".into(),
        _ => "any value".into(),
    };
    let name = |value: &Value| module.symbols()[value.symbol].name.to_string();
    let element = probe.case().launch().map_or(Type::U64, |launch| launch.buffers[output.buffer].element);
    let (result, expected, actual) = match first {
        Some((_, value, actual)) => (name(value), shown(value, value.bits), shown(value, actual)),
        None => ("output".into(), show(element, output.expected), show(element, output.actual)),
    };
    Ok(Some(FirstWrong {
        line: module.position(step.statement).line,
        instruction: module[step.statement].kind().to_string(),
        thread: path.thread.to_string(),
        earlier_runs: path.steps[..at]
            .iter()
            .filter(|earlier| earlier.ran && earlier.statement == step.statement)
            .count(),
        operands: step.reads.iter().map(|value| (name(value), shown(value, value.bits))).unique().collect(),
        result,
        expected,
        actual,
        was_watched: first.is_some(),
    }))
}

/// The step that computed what the path's store writes.
fn producer(module: &Module, path: &Path) -> Option<usize> {
    let at = path.steps[path.store].statement;
    let data = module[at].instruction().filter(|found| found.opcode.name() == "st")?.operands.get(1)?.name()?;
    let symbol = module.symbols().lookup(at, data)?;
    path.steps[..path.store].iter().rposition(|step| step.writes.iter().any(|value| value.symbol == symbol))
}

fn show(ty: Type, bits: u64) -> String {
    let spare = 64 - ty.bits().min(64);
    let (bits, signed) = (bits << spare >> spare, (bits << spare) as i64 >> spare);
    let meaning = match float(ty, bits) {
        _ if ty == Type::Pred => return (bits != 0).to_string(),
        Some(value) if ty == Type::F64 => format!("{value:?}"),
        Some(value) => format!("{:?}", value as f32),
        None if ty.is_packed() => return format!("{bits:#x}"),
        None if ty.is_signed() => signed.to_string(),
        None => bits.to_string(),
    };
    format!("{bits:#x} ({meaning})")
}

/// The first time that the suspect has a wrong value in a register after a statement.
fn watch<'a>(probe: &Probe, path: &'a Path, statement: usize, symbol: usize) -> Result<Option<Sighting<'a>>> {
    let Some((case, ty)) = with_log(probe.case(), path.thread, statement, symbol) else { return Ok(None) };
    let Verdict::Interesting(observation) = probe.judge(&probe.suspect(), &case)? else { return Ok(None) };
    let runs = path.steps.iter().positions(|step| step.ran && step.statement == statement).collect_vec();
    let sighting = |wrong: &crate::launch::WrongElement| {
        let step = *runs.get((wrong.index * ty.bytes() / SLOT).checked_sub(1)?)?;
        Some((step, path.steps[step].writes.iter().find(|value| value.symbol == symbol)?, wrong.actual))
    };
    Ok(observation.difference.iter().flat_map(|difference| &difference.elements).find_map(sighting))
}

/// The case with a log of one register as its only output, and the type of that log's elements.
fn with_log(case: &Case, thread: ThreadId, statement: usize, symbol: usize) -> Option<(Case, Type)> {
    let (module, mut launch) = (case.module(), case.launch()?.clone());
    let (register, own) = (&module.symbols()[symbol].name, module.symbols()[symbol].register_type()?);
    let element = [Type::U16, Type::U32, Type::U64].into_iter().find(|ty| ty.bits() == own.bits());
    let (element, stored) = if own == Type::Pred { (Type::U32, "%watched_n") } else { (element?, register.as_str()) };
    let mut code = "{\n.reg .pred %watched_p;\n.reg .b32 %watched_n;\n.reg .b64 %watched_a, %watched_b;\n\
                    mov.pred %watched_p, 1;\n"
        .to_owned();
    for (special, place, shape) in [("tid", thread.thread, launch.block), ("ctaid", thread.block, launch.grid)] {
        for (axis, at, _) in itertools::izip!(["x", "y", "z"], place, shape).filter(|(.., size)| *size > 1) {
            code += &format!(
                "mov.u32 %watched_n, %{special}.{axis};\nsetp.eq.and.u32 %watched_p, %watched_n, {at}, %watched_p;\n"
            );
        }
    }
    if let Some(guard) = &module[statement].instruction()?.guard {
        code += &format!("@{}{} mov.pred %watched_p, 0;\n", if guard.negated { "" } else { "!" }, guard.predicate);
    }
    code += &format!(
        "mov.u32 %watched_n, 0;\n@%watched_p ld.global.u32 %watched_n, [watched_log];\n\
         setp.lt.and.u32 %watched_p, %watched_n, {LOGGED}, %watched_p;\nadd.u32 %watched_n, %watched_n, 1;\n\
         @%watched_p st.global.u32 [watched_log], %watched_n;\n\
         mov.u64 %watched_b, watched_log;\nmad.wide.u32 %watched_a, %watched_n, {SLOT}, %watched_b;\n"
    );
    if own == Type::Pred {
        code += &format!("selp.u32 %watched_n, 1, 0, {register};\n");
    }
    code += &format!("@%watched_p st.global.{} [%watched_a], {stored};\n}}\n", element.untyped());

    let bytes = (LOGGED + 1) * SLOT;
    let declaration = format!("\n.global .align {SLOT} .b8 watched_log[{bytes}];\n");
    let (header, statements) = (module.function_at(statement)?.header, module.statements());
    let text = |range: std::ops::Range<usize>| Module::new(statements[range].to_vec()).to_bytes();
    let parts = [
        text(0..header),
        declaration.into(),
        text(header..statement + 1),
        code.into(),
        text(statement + 1..statements.len()),
    ];
    launch.buffers.iter_mut().for_each(|buffer| buffer.ignored = true);
    launch.buffers.push(Buffer { variable: Some("watched_log".into()), ..Buffer::new(element, vec![0; bytes]) });
    Some((case.with_module(Module::parse(parts.concat())).with_launch(launch), element))
}
