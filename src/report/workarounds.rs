//! Ways around a bug, each tried on the reproducer and on the original.

use std::time::{Duration, Instant};

use itertools::Itertools;
use rayon::prelude::*;
use serde::Serialize;

use super::{
    folder::Files,
    privacy::compiler_name,
    probe::{Presence, Probe},
    versions::{Table, with_compiler},
};
use crate::{
    Case, Edit, Error, Pass, Result, Subject, Verdict, passes,
    ptx::{Kind, Signature},
    toolchain::{Build, Compiler},
};

const REGISTER_LIMITS: [u32; 2] = [64, 32];
const SLOW_ORIGINAL: Duration = Duration::from_secs(2);

#[derive(Serialize)]
pub struct Workaround {
    pub description: String,
    pub reproducer: Presence,
    /// `None` if the original is not at hand, or has nothing that this changes.
    pub original: Option<Presence>,
    /// The changed PTX, where that is free of the bug.
    pub file: Option<String>,
}

enum Change {
    Level(u32),
    Compiler(Compiler),
    Registers(u32),
    /// With what it does.
    Code(Pass, &'static str),
}

impl Change {
    fn description(&self) -> String {
        match self {
            Change::Level(level) => format!("Compile with `-O{level}`"),
            Change::Compiler(compiler) => format!("Use {}", compiler_name(compiler)),
            Change::Registers(most) => format!("Compile with `-maxrregcount={most}`"),
            Change::Code(_, description) => description.to_string(),
        }
    }

    /// `None` if there is nothing to change.
    fn apply(&self, probe: &Probe, case: &Case) -> Option<(Build, Case)> {
        let mut build = probe.suspect_for(case);
        match self {
            Change::Level(level) => build = build.at_level(*level),
            Change::Compiler(compiler) => build = with_compiler(&build, compiler),
            Change::Registers(most) => {
                build.flags.retain(|flag| !flag.contains("-maxrregcount"));
                build.flags.push(format!("-maxrregcount={most}"));
            }
            Change::Code(pass, _) => {
                let changed = pass.apply(&Subject::new(case.clone()));
                return (changed.key() != case.key()).then_some((build, changed));
            }
        }
        Some((build, case.clone()))
    }
}

struct Original<'a> {
    case: &'a Case,
    /// How long it took to show the bug.
    time: Duration,
}

impl<'a> Original<'a> {
    fn check(probe: &Probe, case: &'a Case, notify: &dyn Fn(&str)) -> Result<Option<Original<'a>>> {
        let started = Instant::now();
        let verdict = probe.judge(&probe.suspect_for(case), case)?;
        if !matches!(verdict, Verdict::Interesting(_)) {
            notify(&format!("the original does not show the symptom, so nothing is tried on it: {verdict}"));
            return Ok(None);
        }
        Ok(Some(Original { case, time: started.elapsed() }))
    }

    /// A slow original is spared what has already failed on the reproducer.
    fn ask(&self, probe: &Probe, change: &Change, reproducer: Option<Presence>) -> Result<Option<Presence>> {
        if self.time > SLOW_ORIGINAL && reproducer == Some(Presence::Bug) {
            return Ok(Some(Presence::NotTried));
        }
        let Some((build, case)) = change.apply(probe, self.case) else { return Ok(None) };
        // Outlining a large module can make its compile many times as long.
        let limited = Probe { cancel: probe.cancel.within(Some(self.time * 4 + SLOW_ORIGINAL * 10)), ..probe.clone() };
        match limited.ask(&build, &case) {
            Err(Error::Cancelled) if !probe.cancel.is_cancelled() => Ok(Some(Presence::Unknown)),
            result => result.map(Some),
        }
    }
}

/// Replaces each `.calltargets` list with the prototype of its first function.
fn use_prototypes(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let edit = |index: usize| {
        let Kind::Targets(list) = module[index].kind() else { return None };
        let target = module.symbols().lookup(index, list.targets.first().filter(|_| list.are_functions)?)?;
        let mut signature = module[module.symbols()[target].declared_at].header()?.signature.clone();
        let parameters = signature.results.iter_mut().chain(&mut signature.parameters);
        parameters.for_each(|parameter| parameter.declarators[0].name = "_".into());
        let prototype = Signature { name: list.name.clone(), ..signature };
        Some(Edit::new().change(&module[index], Kind::Prototype(Box::new(prototype))))
    };
    (0..module.statements().len()).filter_map(edit).collect()
}

/// Those that cure the reproducer come first.
pub fn try_all(
    probe: &Probe,
    table: &Table,
    original: Option<&Case>,
    files: &mut Files,
    notify: &dyn Fn(&str),
) -> Result<Vec<Workaround>> {
    if !probe.has_real_suspect() {
        return Ok(Vec::new());
    }
    let original = original.map(|case| Original::check(probe, case, notify)).transpose()?.flatten();
    let levels = table.lower_levels().map(|(level, seen)| (Change::Level(level), Some(seen)));
    let good = table.other_compilers().filter(|(_, seen)| *seen == Presence::Good);
    let compilers = good.map(|(compiler, seen)| (Change::Compiler(compiler.clone()), Some(seen)));
    let code = [
        (passes::named("inline-calls")?, "Inline the calls, as `__forceinline__` does"),
        (
            passes::named("outline-regions")?,
            "Move each run of plain instructions into a function, as `__noinline__` does",
        ),
        (Pass::new("use-prototypes", "", use_prototypes), "Write `.callprototype` for `.calltargets`"),
    ];
    let untried =
        REGISTER_LIMITS.map(Change::Registers).into_iter().chain(code.map(|(pass, what)| Change::Code(pass, what)));
    let changes = levels.chain(compilers).chain(untried.map(|change| (change, None))).collect_vec();

    let attempt = |(change, known): &(Change, Option<Presence>)| {
        let changed = change.apply(probe, probe.case());
        let ask = || changed.as_ref().map(|(build, case)| probe.ask(build, case)).transpose();
        let reproducer = if known.is_some() { *known } else { ask()? };
        let original = original.as_ref().map(|original| original.ask(probe, change, reproducer)).transpose()?.flatten();
        let file = match (change, changed, reproducer) {
            (Change::Code(pass, _), Some((_, case)), Some(Presence::Good)) => {
                Some((format!("{}.ptx", pass.name()), case))
            }
            _ => None,
        };
        let workaround = reproducer.or(original.and(Some(Presence::NotApplicable))).map(|reproducer| Workaround {
            description: change.description(),
            reproducer,
            original,
            file: file.as_ref().map(|(name, _)| name.clone()),
        });
        Ok((workaround, file))
    };
    let tried: Vec<_> = changes.par_iter().map(attempt).collect::<Result<_>>()?;
    let (workarounds, changed): (Vec<_>, Vec<_>) = tried.into_iter().unzip();
    changed.into_iter().flatten().for_each(|(name, case)| files.add(name, case.to_bytes()));
    Ok(workarounds.into_iter().flatten().sorted_by_key(|tried| tried.reproducer != Presence::Good).collect())
}

impl Workaround {
    /// A line for the user, if this helps at all.
    pub fn advice(&self) -> Option<String> {
        let cured = match (self.reproducer, self.original) {
            (Presence::Good, Some(Presence::Good)) => "the reproducer and the original",
            (Presence::Good, Some(Presence::Bug)) => "the reproducer, but not the original",
            (Presence::Good, _) => "the reproducer",
            (_, Some(Presence::Good)) => "the original only",
            _ => return None,
        };
        Some(format!("workaround: {} (cures {cured})", self.description))
    }
}
