//! The groups of a batch, written out: a bundle for each, `summary.json` and `index.html`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use askama::Template;
use itertools::Itertools;
use rayon::prelude::*;
use serde::Serialize;

use super::{
    Batch, Entry, Reduced,
    folder::{EARLIER_GROUPS, GROUPS, INDEX, SUMMARY},
    group,
};
use crate::{Error, Result, report::Report, save, search::unwound};

/// The index shows this much of a result.
const SHOWN_LINES: usize = 80;

/// `summary.json`
#[derive(Clone, Debug, Serialize, Template)]
#[template(path = "batch.html")]
pub struct Summary {
    /// The one with the most members first.
    pub groups: Vec<Group>,
    pub failed: Vec<Failed>,
}

/// Findings that seem to be one bug. The smallest result stands for them.
#[derive(Clone, Debug, Serialize)]
pub struct Group {
    pub fingerprint: String,
    pub symptom: String,
    pub compiler: Option<String>,
    pub shape: String,
    pub shown_by: Vec<String>,
    pub not_shown_by: Vec<String>,
    pub members: Vec<String>,
    pub instructions: usize,
    pub result: PathBuf,
    pub launch: Option<PathBuf>,
    pub definedness: Option<&'static str>,
    pub bundle: Option<PathBuf>,
    /// Why there is no bundle.
    pub bundle_error: Option<String>,
    /// Each member's own result.
    pub reductions: Vec<Member>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Member {
    pub finding: String,
    pub result: PathBuf,
    pub shape: String,
    pub crash_offset: Option<u64>,
    pub instructions_before: usize,
    pub instructions_after: usize,
    pub tests: usize,
    pub seconds: f64,
    pub stop_reason: String,
}

/// A finding that could not be read, or showed no symptom.
#[derive(Clone, Debug, Serialize)]
pub struct Failed {
    pub finding: String,
    pub reason: String,
}

impl Batch<'_> {
    /// Groups the entries and writes the bundles, `summary.json` and `index.html`. A bundle that an earlier summary
    /// wrote for the same result is kept, and one that no group has any longer moves to `earlier-groups`.
    pub fn summarise(&self, entries: &[Entry]) -> Result<Summary> {
        let home = self.folder.join(GROUPS);
        fs::create_dir_all(&home).map_err(Error::writing(&home))?;
        let describe = |members: &Vec<group::Member>| Group::new(members, unwound(|| self.bundle(members[0], &home)));
        let groups: Vec<Group> = group::group(entries).par_iter().map(describe).collect();
        self.cancel.check()?;
        let failure =
            |entry: &Entry| Some(Failed { finding: entry.name.clone(), reason: entry.outcome.as_ref().err()?.clone() });
        let failed =
            entries.iter().filter_map(failure).sorted_by(|one, other| one.finding.cmp(&other.finding)).collect();
        let summary = Summary { groups, failed };
        let json = serde_json::to_string_pretty(&summary).map_err(Error::cannot("describe the batch"))? + "\n";
        let page = summary.render().map_err(Error::cannot("render the index"))?;
        save::write_atomically(&self.folder.join(SUMMARY), json.as_bytes())?;
        save::write_atomically(&self.folder.join(INDEX), page.as_bytes())?;
        self.retire_bundles(&home, &summary).map_err(Error::writing(&home))?;
        Ok(summary)
    }

    /// A bundle appears by one rename, so one that exists is whole.
    fn bundle(&self, (entry, reduced): group::Member, home: &Path) -> Result<PathBuf> {
        let case = entry.case(&reduced.recipe)?;
        let contents = blake3::Hasher::new().update(entry.job.as_bytes()).update(case.key().as_bytes()).finalize();
        let name = format!("{}-{}", &reduced.fingerprint[..8], &contents.to_hex()[..8]);
        let (path, staging) = (home.join(&name), home.join(format!(".{name}")));
        if !path.exists() {
            let symptoms = (self.symptoms)(&reduced.recipe.file_name, reduced.recipe.hint.as_ref())?;
            let bug = symptoms.establish(&case, &|_| {}, &self.cancel)?;
            if staging.exists() {
                fs::remove_dir_all(&staging).map_err(Error::writing(&staging))?;
            }
            let report = self.program.iter().fold(Report::new(&bug, bug.input()), Report::program);
            let bundle = report.cancel(&self.cancel).write(&staging)?;
            if !bundle.revealed.is_empty() {
                (self.notify)(&format!(
                    "{} reveals what the bug needs: {}",
                    path.display(),
                    bundle.revealed.join(", ")
                ));
            }
            if let Some(why) = bundle.unconfirmed {
                (self.notify)(&format!("{} is not confirmed: {why}", path.display()));
            }
            fs::rename(&staging, &path).map_err(Error::writing(&path))?;
        }
        Ok(path)
    }

    fn retire_bundles(&self, home: &Path, summary: &Summary) -> std::io::Result<()> {
        let earlier = self.folder.join(EARLIER_GROUPS);
        for found in fs::read_dir(home)? {
            let (path, name) = found.map(|found| (found.path(), found.file_name()))?;
            if !summary.groups.iter().any(|group| group.bundle.as_ref() == Some(&path)) {
                let places = (1..).map(|number| earlier.join(format!("{}-{number}", name.display())));
                fs::create_dir_all(&earlier)?;
                fs::rename(
                    &path,
                    { places }.find(|place| !place.exists()).expect("there are more numbers than files"),
                )?;
            }
        }
        Ok(())
    }
}

impl Group {
    fn new(members: &[group::Member], bundle: Result<PathBuf>) -> Group {
        let (entry, first) = members[0];
        let builds = |wanted: bool| {
            first.builds.iter().filter(|(_, shows)| **shows == wanted).map(|(build, _)| build.clone()).collect()
        };
        Group {
            fingerprint: first.fingerprint.clone(),
            symptom: first.symptom.clone(),
            compiler: first.compiler.clone(),
            shape: first.shape.to_string(),
            shown_by: builds(true),
            not_shown_by: builds(false),
            members: members.iter().map(|(entry, _)| entry.name.clone()).collect(),
            instructions: first.instructions_after,
            result: entry.result(),
            launch: first.recipe.has_launch.then(|| save::launch_path(&entry.result())),
            definedness: first
                .is_defined
                .map(|is_defined| if is_defined { "defined" } else { "not shown to be defined" }),
            bundle_error: bundle.as_ref().err().map(Error::to_string),
            bundle: bundle.ok(),
            reductions: members.iter().map(|(entry, reduced)| Member::new(entry, reduced)).collect(),
        }
    }

    fn excerpt(&self) -> String {
        let text = fs::read(&self.result).unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        text.lines().take(SHOWN_LINES).chain(text.lines().nth(SHOWN_LINES).map(|_| "...")).join("\n")
    }
}

impl Member {
    fn new(entry: &Entry, reduced: &Reduced) -> Member {
        Member {
            finding: entry.name.clone(),
            result: entry.result(),
            shape: reduced.shape.to_string(),
            crash_offset: reduced.crash_site.as_ref().map(|site| site.offset),
            instructions_before: reduced.instructions_before,
            instructions_after: reduced.instructions_after,
            tests: reduced.tests,
            seconds: reduced.seconds,
            stop_reason: reduced.stop_reason.clone(),
        }
    }
}

/// The last parts of a path. Links are relative, so that the folder can be moved.
fn link(path: &Path, parts: usize) -> String {
    path.iter().skip(path.iter().count().saturating_sub(parts)).map(|part| part.display()).join("/")
}
