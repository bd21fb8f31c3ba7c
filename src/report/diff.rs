//! What the suspect makes of the reproducer, beside what the nearest good build makes.

use std::time::{Duration, Instant};

use itertools::{EitherOrBoth, Itertools};
use similar::{Algorithm, DiffOp, DiffTag};

use super::{
    folder::Files,
    privacy::{build_name, scrub},
    probe::{Presence, Probe},
    sass,
    versions::{Table, with_compiler},
};
use crate::{
    Result,
    process::Limits,
    toolchain::{self, Build, Compiler, Tool},
};

const CONTEXT_LINES: usize = 4;

pub struct Diff {
    /// SASS, or else PTX before and after a rewrite.
    pub is_sass: bool,
    /// The good side, then the bad.
    pub names: [String; 2],
    lines: [Vec<String>; 2],
    changes: Vec<DiffOp>,
}

/// A row of a diff that is set side by side.
pub struct Pair<'a> {
    pub good: Option<&'a str>,
    pub bad: Option<&'a str>,
    pub differs: bool,
}

pub fn compare(old: &[String], new: &[String]) -> Vec<DiffOp> {
    similar::capture_diff_slices_deadline(Algorithm::Patience, old, new, Some(Instant::now() + Duration::from_secs(5)))
}

impl Diff {
    fn new(is_sass: bool, names: [String; 2], lines: [Vec<String>; 2]) -> Diff {
        Diff { is_sass, names, changes: compare(&lines[0], &lines[1]), lines }
    }

    fn changed_lines(&self) -> usize {
        let changes = self.changes.iter().filter(|change| change.tag() != DiffTag::Equal);
        changes.map(|change| change.old_range().len() + change.new_range().len()).sum()
    }

    fn sides(&self, change: &DiffOp) -> [&[String]; 2] {
        [&self.lines[0][change.old_range()], &self.lines[1][change.new_range()]]
    }

    pub fn unified(&self) -> String {
        let mut text = format!("--- good: {}\n+++ bad: {}\n", self.names[0], self.names[1]);
        for hunk in similar::group_diff_ops(self.changes.clone(), CONTEXT_LINES) {
            text += &format!("{}\n", similar::udiff::UnifiedHunkHeader::new(&hunk));
            for change in hunk.iter().flat_map(|change| change.iter_changes(&self.lines[0], &self.lines[1])) {
                text += &format!("{}{}\n", change.tag(), change.value());
            }
        }
        text
    }

    pub fn hunks(&self) -> Vec<Vec<Pair<'_>>> {
        let pairs = |change: DiffOp| {
            let [good, bad] = self.sides(&change).map(|side| side.iter().map(String::as_str));
            let differs = change.tag() != DiffTag::Equal;
            good.zip_longest(bad).map(EitherOrBoth::left_and_right).map(move |(good, bad)| Pair { good, bad, differs })
        };
        let hunks = similar::group_diff_ops(self.changes.clone(), CONTEXT_LINES);
        hunks.into_iter().map(|hunk| hunk.into_iter().flat_map(pairs).collect()).collect()
    }
}

/// `None` where the suspect makes no code, or no build is good.
pub fn of_builds(probe: &Probe, table: &Table, files: &mut Files, notify: &dyn Fn(&str)) -> Result<Option<Diff>> {
    let (symptoms, suspect) = (probe.bug.symptoms(), probe.suspect());
    if probe.bug.misbehaviour().is_none() && symptoms.sass.is_none() && symptoms.resources.is_empty() {
        return Ok(None);
    }
    let (text, rewritten) = (probe.case().to_bytes(), probe.bug.suspect_text(probe.case(), &probe.cancel)?);
    if !probe.has_real_suspect() {
        let lines =
            [text, rewritten].map(|text| scrub(&String::from_utf8_lossy(&text)).lines().map(String::from).collect());
        let diff = Diff::new(false, ["as written", "as rewritten"].map(String::from), lines);
        files.add("ptx.diff", diff.unified());
        return Ok(Some(diff));
    }
    let is_good = |seen: &Presence| *seen == Presence::Good;
    let compilers =
        table.other_compilers().filter(|(_, seen)| is_good(seen)).map(|(other, _)| with_compiler(&suspect, other));
    let level = table.lower_levels().find(|(_, seen)| is_good(seen)).map(|(level, _)| suspect.at_level(level));
    let unrewritten = symptoms.rewrite.is_some() && probe.bug.control().is_some();
    let good = compilers.chain(level).filter(|_| !unrewritten).chain(probe.bug.control().cloned()).collect_vec();
    if good.is_empty() {
        return Ok(None);
    }
    let nvdisasm = toolchain::locate(Tool::Nvdisasm, None, notify, &probe.cancel)?;
    let listing = |build: &Build, text: &[u8]| {
        // Only the driver's linker hands over its cubin.
        let build =
            if build.compiler == Compiler::Jit { with_compiler(build, &Compiler::JitLink) } else { build.clone() };
        let limits = Limits { timeout: Some(probe.bug.timeout()), ..Limits::default() };
        let cubin = build.compile(text, limits, &probe.cancel)?.cubin;
        cubin.map(|cubin| toolchain::disassemble(&nvdisasm, &cubin, &probe.cancel).map(|text| scrub(&text))).transpose()
    };
    let Some(bad) = listing(&suspect, &rewritten)? else { return Ok(None) };
    let beside = |build: &Build| {
        let diff = |good: &str| Diff::new(true, [build, &suspect].map(build_name), sass::canonical(good, &bad));
        listing(build, &text).map(|good| good.map(|good| (diff(&good), good)))
    };
    // nvdisasm may be too old for one of the builds.
    let diffs = good.iter().filter_map(|build| beside(build).ok().flatten());
    let nearest = diffs.filter(|(diff, _)| diff.changed_lines() > 0).min_by_key(|(diff, _)| diff.changed_lines());
    Ok(nearest.map(|(diff, good)| {
        files.add("good.sass", good);
        files.add("bad.sass", bad);
        files.add("sass.diff", diff.unified());
        diff
    }))
}
