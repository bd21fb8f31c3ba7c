//! Ways around a bug, each tried on the reproducer and on the original.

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
    Case, Edit, Pass, Result, Subject, passes,
    ptx::{Kind, Signature},
    toolchain::{Build, Compiler},
};

const REGISTER_LIMITS: [u32; 3] = [128, 64, 32];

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
pub fn try_all(probe: &Probe, table: &Table, original: Option<&Case>, files: &mut Files) -> Result<Vec<Workaround>> {
    if !probe.has_real_suspect() {
        return Ok(Vec::new());
    }
    let shows_bug = |case: &Case| Ok(probe.ask(&probe.suspect_for(case), case)? == Presence::Bug);
    let original = original.map(|case| shows_bug(case).map(|shows| shows.then_some(case))).transpose()?.flatten();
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
        let ask =
            |changed: &Option<(Build, Case)>| changed.as_ref().map(|(build, case)| probe.ask(build, case)).transpose();
        let changed = change.apply(probe, probe.case());
        let reproducer = if known.is_some() { *known } else { ask(&changed)? };
        let original = ask(&original.and_then(|case| change.apply(probe, case)))?;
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
        let cured = match (self.reproducer == Presence::Good, self.original.map(|seen| seen == Presence::Good)) {
            (true, None) => "the reproducer",
            (true, Some(true)) => "the reproducer and the original",
            (true, Some(false)) => "the reproducer, but not the original",
            (false, Some(true)) => "the original only",
            (false, _) => return None,
        };
        Some(format!("workaround: {} (cures {cured})", self.description))
    }
}
