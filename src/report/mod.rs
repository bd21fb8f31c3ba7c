//! Bug reports: a folder that a compiler's makers can act on, and that reveals nothing of the original.

mod bisect;
mod contents;
mod diff;
mod document;
mod first_wrong;
mod folder;
mod harness;
mod manifest;
mod plot;
mod privacy;
mod probe;
mod sass;
mod script;
mod source_lines;
mod trial;
mod versions;
mod workarounds;

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::{Bug, Cancel, Case, Error, Finding, Result};
use folder::Files;
use probe::Probe;

/// A bundle to be written.
///
/// ```no_run
/// # use ptx_reduce::{Cancel, Case, Symptoms, report::Report};
/// let bug = Symptoms::default().establish(&Case::from_file("crash.ptx")?, &|_| {}, &Cancel::new())?;
/// let bundle = Report::new(&bug, bug.input()).archive(true).write("bundle")?;
/// assert_eq!(bundle.unconfirmed, None);
/// # Ok::<(), ptx_reduce::Error>(())
/// ```
pub struct Report<'a> {
    bug: &'a Bug,
    finding: &'a Finding,
    original: Option<&'a Case>,
    history: &'a [(f64, usize)],
    bisect: bool,
    archive: bool,
    keep_source_lines: bool,
    program: Option<PathBuf>,
    notify: Box<dyn Fn(&str) + 'a>,
    cancel: Cancel,
}

/// A bundle that was written.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Bundle {
    pub title: String,
    pub archive: Option<PathBuf>,
    /// Why `repro.sh`, run in a fresh folder, did not confirm the bug: a machine without nvcc, for one.
    pub unconfirmed: Option<String>,
    /// The names, comments and commands of the user's that the bundle holds, because the bug needs them.
    pub revealed: Vec<String>,
}

/// Everything that was learnt about a bug, which the bundle's pages present.
struct Facts<'a> {
    probe: Probe<'a>,
    versions: versions::Table,
    bisection: Option<bisect::Bisection>,
    workarounds: Vec<workarounds::Workaround>,
    first_wrong: Option<first_wrong::FirstWrong>,
    diff: Option<diff::Diff>,
    source_lines: Vec<String>,
    history: &'a [(f64, usize)],
    is_confirmed: bool,
}

impl<'a> Report<'a> {
    /// The finding is packaged as it is, but without the names, comments and debug information that the bug can spare.
    pub fn new(bug: &'a Bug, finding: &'a Finding) -> Report<'a> {
        Report {
            bug,
            finding,
            original: None,
            history: &[],
            bisect: false,
            archive: false,
            keep_source_lines: false,
            program: None,
            notify: Box::new(|_| {}),
            cancel: Cancel::new(),
        }
    }

    /// The case that the finding was reduced from. Workarounds are tried on it too; nothing of it goes into the bundle.
    pub fn original(self, original: &'a Case) -> Self {
        Report { original: Some(original), ..self }
    }

    /// [`Statistics::history`](crate::Statistics::history), for a plot.
    pub fn history(self, history: &'a [(f64, usize)]) -> Self {
        Report { history, ..self }
    }

    /// Fetch published versions of ptxas to find the first with the bug and the first without it.
    pub fn bisect(self, bisect: bool) -> Self {
        Report { bisect, ..self }
    }

    /// Also write the folder as a `.tar.gz` beside it.
    pub fn archive(self, archive: bool) -> Self {
        Report { archive, ..self }
    }

    /// Name in the bundle the source lines that the reproducer came from. Otherwise only `notify` is told.
    pub fn keep_source_lines(self, keep_source_lines: bool) -> Self {
        Report { keep_source_lines, ..self }
    }

    /// The `ptx-reduce` with which `repro.sh` is tried where the suspect is `bundled`; by default, the one on `PATH`.
    pub fn program(self, path: impl Into<PathBuf>) -> Self {
        Report { program: Some(path.into()), ..self }
    }

    /// Receives lines for the user: progress, and what the bundle reveals.
    pub fn notify(self, notify: impl Fn(&str) + 'a) -> Self {
        Report { notify: Box::new(notify), ..self }
    }

    pub fn cancel(self, cancel: &Cancel) -> Self {
        Report { cancel: cancel.clone(), ..self }
    }

    /// Fails if writing a bundle there would replace anything, so that a caller can know before it reduces.
    pub fn check_destination(folder: &Path, archive: bool) -> Result<()> {
        folder::check(folder, archive)
    }

    /// Writes the bundle into a folder that is new or empty.
    pub fn write(self, folder: impl AsRef<Path>) -> Result<Bundle> {
        let (folder, notify) = (folder.as_ref(), &*self.notify);
        folder::check(folder, self.archive)?;
        let probe = privacy::strip(self.bug, self.finding, &self.cancel)?;
        let mut files = Files::default();
        files.add("input.ptx", probe.case().to_bytes());
        harness::add(&probe, &mut files)?;
        script::add(&probe, &mut files)?;
        let unconfirmed = trial::run(&probe, &files, self.program.as_deref())?;
        let facts = self.gather(probe, unconfirmed.is_none(), &mut files)?;

        let document = contents::describe(&facts, &files);
        files.add("README.md", document.markdown()?);
        files.add("report.html", document.html()?);
        files.add("manifest.json", manifest::text(&facts, &document.title, &files));
        let revealed = privacy::revealed(&facts.probe);
        if !revealed.is_empty() {
            notify(&format!("the bundle reveals these, which the bug needs:\n  {}", revealed.join("\n  ")));
        }
        self.cancel.check()?;
        files.write(folder)?;
        let archive = self.archive.then(|| files.archive(folder)).transpose()?;
        Ok(Bundle { title: document.title, archive, unconfirmed, revealed })
    }

    fn gather(&self, probe: Probe<'a>, is_confirmed: bool, files: &mut Files) -> Result<Facts<'a>> {
        let notify = &*self.notify;
        notify("trying other builds and workarounds");
        let versions = versions::survey(&probe)?;
        let bisection = self.bisect.then(|| self.optional("bisection", bisect::search(&probe, &versions, notify)));
        let bisection = bisection.transpose()?;
        bisection.iter().flatten().for_each(|found| notify(&found.to_string()));
        let workarounds = workarounds::try_all(&probe, &versions, self.original, files, notify)?;
        workarounds.iter().filter_map(workarounds::Workaround::advice).for_each(|advice| notify(&advice));
        let mut source_lines = source_lines::surviving(&self.bug.input().case, &self.finding.case);
        if !source_lines.is_empty() {
            notify(&format!("the reproducer comes from these source lines:\n  {}", source_lines.iter().join("\n  ")));
        }
        source_lines.retain(|_| self.keep_source_lines);
        Ok(Facts {
            first_wrong: first_wrong::find(&probe)?,
            diff: self.optional("diff", diff::of_builds(&probe, &versions, files, notify))?.flatten(),
            bisection: bisection.flatten(),
            probe,
            versions,
            workarounds,
            source_lines,
            history: self.history,
            is_confirmed,
        })
    }

    /// A part that needs a download is no reason to lose the rest.
    fn optional<T>(&self, part: &str, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(Error::Environment(why)) => {
                (self.notify)(&format!("the bundle has no {part}: {why}"));
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}

fn render(template: &impl askama::Template) -> Result<String> {
    template.render().map(|text| text.trim_end().to_owned() + "\n").map_err(Error::cannot("fill a template"))
}
