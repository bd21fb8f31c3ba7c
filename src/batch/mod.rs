//! Triage of a whole campaign: reduce many findings, group the duplicates, and package one of each.
//!
//! ```no_run
//! use ptx_reduce::{Symptoms, batch::{self, Batch}};
//!
//! let batch = Batch::new("triage", Symptoms::default())?;
//! let entries = batch.reduce_all(&batch::find(&["findings".into()])?, &|entry| println!("{}", entry.name))?;
//! for group in batch.summarise(&entries)?.groups {
//!     println!("{} findings of {}: {}", group.members.len(), group.symptom, group.result.display());
//! }
//! # Ok::<(), ptx_reduce::Error>(())
//! ```

mod entry;
mod folder;
mod group;
mod reduce;
mod source;
mod summary;

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    sync::OnceLock,
    thread,
    time::Duration,
};

pub use entry::{Entry, Reduced};
use itertools::Itertools;
use parking_lot::Mutex;
pub use source::{Shard, Source, find};
pub use summary::{Failed, Group, Member, Summary};

use self::reduce::Task;
use crate::{Cancel, Case, Error, Result, Strategy, Symptoms, input::BuildHint, toolchain::Installed};

/// How many workers a reduction takes while enough findings wait to keep the others busy.
const NARROW: usize = 2;

type SymptomsFor<'a> = dyn Fn(&OsStr, Option<&BuildHint>) -> Result<Symptoms> + Sync + 'a;

type Notify<'a> = dyn Fn(&str) + Sync + 'a;

/// An output folder, and how findings are reduced into it. Many threads, and many processes, can work on one.
pub struct Batch<'a> {
    folder: PathBuf,
    symptoms: Box<SymptomsFor<'a>>,
    identity: String,
    strategy: Strategy,
    jobs: usize,
    time_limit: Option<Duration>,
    cancel: Cancel,
    notify: Box<Notify<'a>>,
    program: Option<PathBuf>,
    /// Every ptxas on this machine.
    versions: OnceLock<Vec<Installed>>,
}

impl<'a> Batch<'a> {
    /// A finding with a launch must misbehave when it runs, besides showing these symptoms.
    pub fn new(folder: impl AsRef<Path>, symptoms: Symptoms) -> Result<Batch<'a>> {
        Batch::with(folder, format!("{symptoms:?}"), move |_, _| Ok(symptoms.clone()))
    }

    /// For symptoms that depend on a finding's file name, or on the build that it names. Earlier work is reused only if
    /// it was done under the same `identity`.
    pub fn with(
        folder: impl AsRef<Path>,
        identity: String,
        symptoms: impl Fn(&OsStr, Option<&BuildHint>) -> Result<Symptoms> + Sync + 'a,
    ) -> Result<Batch<'a>> {
        Ok(Batch {
            folder: folder::claim(folder.as_ref())?,
            symptoms: Box::new(symptoms),
            identity,
            strategy: Strategy::default(),
            jobs: crate::process::cores(),
            time_limit: None,
            cancel: Cancel::new(),
            notify: Box::new(|_| {}),
            program: None,
            versions: OnceLock::new(),
        })
    }

    pub fn strategy(self, strategy: Strategy) -> Self {
        Batch { strategy, ..self }
    }

    /// How many tests run at once, over all findings; by default, one for each core.
    pub fn jobs(self, jobs: usize) -> Self {
        Batch { jobs: jobs.max(1), ..self }
    }

    /// For each finding.
    pub fn time_limit(self, limit: Duration) -> Self {
        Batch { time_limit: Some(limit), ..self }
    }

    pub fn cancel(self, cancel: &Cancel) -> Self {
        Batch { cancel: cancel.clone(), ..self }
    }

    /// Is told what a bundle reveals of the original, and when its `repro.sh` does not confirm the bug.
    pub fn notify(self, notify: impl Fn(&str) + Sync + 'a) -> Self {
        Batch { notify: Box::new(notify), ..self }
    }

    /// As [`Report::program`](crate::report::Report::program).
    pub fn program(self, path: impl Into<PathBuf>) -> Self {
        Batch { program: Some(path.into()), ..self }
    }

    /// Reduces a finding that is in memory, under a name that no other has. Trouble with the finding is in the entry;
    /// an error means that the batch was cancelled or that its folder cannot be written.
    pub fn reduce(&self, name: &str, case: &Case) -> Result<Entry> {
        Task::of_case(self, name, case).run(self.jobs)
    }

    /// Reduces findings side by side, but for those that an earlier run finished. `on_entry` hears of each as it ends.
    pub fn reduce_all(&self, sources: &[Source], on_entry: &(dyn Fn(&Entry) + Sync)) -> Result<Vec<Entry>> {
        let queue = Mutex::new(sources.iter().enumerate());
        let next = || queue.lock().next();
        let reduce = |(index, source): (usize, &Source)| {
            let width = if sources.len() - index > self.jobs { NARROW } else { self.jobs };
            let entry = Task::of_source(self, source).map_or_else(|unread| Ok(*unread), |task| task.run(width));
            // What stops one thread stops them all.
            entry.inspect(on_entry).inspect_err(|_| queue.lock().by_ref().for_each(drop))
        };
        let work = || std::iter::from_fn(next).map(reduce).collect::<Result<Vec<Entry>>>();
        let entries: Vec<Entry> = thread::scope(|scope| {
            let threads = (0..self.jobs.min(sources.len())).map(|_| scope.spawn(work)).collect_vec();
            let join = |thread: thread::ScopedJoinHandle<_>| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            threads.into_iter().map(join).flatten_ok().collect::<Result<_, Error>>()
        })?;
        Ok(entries.into_iter().sorted_by(|one, other| one.name.cmp(&other.name)).collect())
    }

    /// What earlier runs, such as shards, made of these findings. Nothing is reduced, so what they left undone fails.
    pub fn collect(&self, sources: &[Source]) -> Result<Vec<Entry>> {
        let saved = |source| Task::of_source(self, source).map_or_else(|unread| *unread, Task::into_entry);
        sources.iter().map(|source| self.cancel.check().map(|()| saved(source))).collect()
    }
}
