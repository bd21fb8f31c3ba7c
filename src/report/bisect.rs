//! Finding the first published ptxas that has the bug, and the first that has it no more.

use std::fmt;

use itertools::Itertools;
use serde::Serialize;

use super::{
    probe::{Presence, Probe},
    versions::{Table, release, with_compiler},
};
use crate::{
    Error, Result,
    toolchain::{self, Compiler, Tool, numbers},
};

/// The unbroken range of versions around the suspect that have the bug.
#[derive(Debug, PartialEq, Serialize)]
pub struct Bisection {
    pub first_bad: String,
    pub last_bad: String,
    /// Set only if the version after the range was seen to be good.
    pub first_fixed: Option<String>,
    /// The published versions on either side of the range.
    pub before: Option<(String, Presence)>,
    pub after: Option<(String, Presence)>,
    /// Every version that was tried, from the oldest.
    pub tried: Vec<(String, Presence)>,
}

pub fn search(probe: &Probe, table: &Table, notify: &dyn Fn(&str)) -> Result<Bisection> {
    let suspect = probe.suspect();
    let name = |compiler: &Compiler| Some(release(compiler)?.iter().join("."));
    let lack = || Error::Environment("the suspect is not a ptxas that states its version".into());
    let own = name(&suspect.compiler).ok_or_else(lack)?;
    let known = table.other_compilers().filter_map(|(compiler, presence)| Some((name(compiler)?, Some(presence))));
    let published = toolchain::published(Tool::Ptxas, &probe.cancel)?.into_iter().map(|version| (version, None));
    let all = [(own.clone(), Some(Presence::Bug))].into_iter().chain(known).chain(published);
    let versions =
        all.unique_by(|(version, _)| version.clone()).sorted_by_key(|(version, _)| numbers(version)).collect_vec();
    let start = versions.iter().take_while(|(version, _)| *version != own).count();
    bisect(versions, start, |version| {
        let ptxas = toolchain::locate(Tool::Ptxas, Some(version), notify, &probe.cancel)?;
        probe.ask(&with_compiler(&suspect, &Compiler::Ptxas(ptxas)), probe.case())
    })
}

/// `start` has the bug. What is already known bounds the search, since each question costs a download.
fn bisect(
    mut versions: Vec<(String, Option<Presence>)>,
    start: usize,
    mut ask: impl FnMut(&str) -> Result<Presence>,
) -> Result<Bisection> {
    let count = versions.len();
    let mut edge = |outwards: Vec<usize>| {
        let is_known = |index: &usize, bad| versions[*index].1.is_some_and(|seen| (seen == Presence::Bug) == bad);
        let mut clear = outwards.iter().position(|index| is_known(index, false)).unwrap_or(outwards.len());
        let mut bad = outwards[..clear].iter().rposition(|index| is_known(index, true)).unwrap_or(0);
        while bad + 1 < clear {
            // Many bugs reach the end of the list, which one question shows.
            let middle = if clear == outwards.len() { clear - 1 } else { bad.midpoint(clear) };
            let (version, seen) = &mut versions[outwards[middle]];
            if *seen.insert(ask(version)?) == Presence::Bug { bad = middle } else { clear = middle }
        }
        let seen = |index: &usize| Some((versions[*index].0.clone(), versions[*index].1?));
        Ok::<_, Error>((versions[outwards[bad]].0.clone(), outwards.get(clear).and_then(seen)))
    };
    let (first_bad, before) = edge((0..=start).rev().collect())?;
    let (last_bad, after) = edge((start..count).collect())?;
    let first_fixed = after.clone().filter(|(_, seen)| *seen == Presence::Good).map(|(version, _)| version);
    let tried = versions.into_iter().filter_map(|(version, seen)| Some((version, seen?))).collect();
    Ok(Bisection { first_bad, last_bad, first_fixed, before, after, tried })
}

impl fmt::Display for Bisection {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Bisection { first_bad, last_bad, .. } = self;
        match &self.before {
            Some((version, Presence::Good)) => write!(f, "The first bad version is {first_bad}; {version} is good.")?,
            Some((version, seen)) => {
                write!(f, "The first bad version is {first_bad}, but the bug may be older ({version}: {seen}).")?
            }
            None => write!(f, "The first bad version is {first_bad}, the oldest published.")?,
        }
        match &self.after {
            Some((version, Presence::Good)) => write!(f, " The first fixed version is {version}."),
            Some((version, seen)) => {
                write!(f, " No fix is known; the last bad version is {last_bad} ({version}: {seen}).")
            }
            None => write!(f, " The newest version, {last_bad}, still has the bug."),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a version: `b`ug, `g`ood or `n`ot applicable.
    fn search(history: &str, start: usize) -> Bisection {
        let seen = |index: usize| match history.as_bytes()[index] {
            b'b' => Presence::Bug,
            b'g' => Presence::Good,
            _ => Presence::NotApplicable,
        };
        let versions = (0..history.len()).map(|index| (index.to_string(), (index == start).then_some(Presence::Bug)));
        bisect(versions.collect(), start, |version| Ok(seen(version.parse().unwrap()))).unwrap()
    }

    #[test]
    fn every_range_is_found_in_few_questions() {
        for (first, start, last) in (0..20).combinations_with_replacement(3).map(|three| (three[0], three[1], three[2]))
        {
            let history: String =
                (0..20).map(|index| if (first..=last).contains(&index) { 'b' } else { 'g' }).collect();
            let found = search(&history, start);
            assert_eq!(
                (found.first_bad, found.first_fixed),
                (first.to_string(), (last < 19).then(|| (last + 1).to_string()))
            );
            assert!(found.tried.len() <= 11);
        }
    }

    #[test]
    fn a_version_that_cannot_read_the_file_is_never_good() {
        assert_eq!(
            search("nnnbbbnn", 4).to_string(),
            "The first bad version is 3, but the bug may be older (2: not applicable). \
             No fix is known; the last bad version is 5 (6: not applicable)."
        );
        assert_eq!(
            search("nnggbbg", 5).to_string(),
            "The first bad version is 4; 3 is good. The first fixed version is 6."
        );
    }
}
