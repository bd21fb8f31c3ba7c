//! One finding's way through a batch: first check, reduction, and the evidence for grouping it.

use std::{cell::RefCell, collections::BTreeMap, ffi::OsString, fs, time::Instant};

use itertools::Itertools;

use super::{
    Batch, Entry, Reduced, Source,
    entry::Recipe,
    folder::{self, REDUCED},
};
use crate::{
    Bug, Cancel, Case, Error, Event, Outcome, Reason, Reducer, Result, StopReason, Verdict,
    input::{BuildHint, Input},
    launch::Launch,
    oracle::Failure,
    process::CrashSite,
    save::{Destination, Job},
    search::unwound,
    toolchain::{self, Build, Compiler, Tool},
};

/// How many failures of other kinds are saved beside a result.
const MOST_SAVED_ASIDE: usize = 4;

pub struct Task<'a> {
    batch: &'a Batch<'a>,
    entry: Entry,
    /// What a script finds its candidate under.
    file_name: OsString,
    given: Given<'a>,
    /// The build that the module which showed the symptom names.
    hint: RefCell<Option<BuildHint>>,
}

enum Given<'a> {
    File(Box<Input>, Option<Box<Launch>>),
    Case(&'a Case),
}

fn hash(text: String) -> String {
    blake3::hash(text.as_bytes()).to_hex().to_string()
}

impl<'a> Task<'a> {
    pub fn of_case(batch: &'a Batch, name: &str, case: &'a Case) -> Task<'a> {
        let folder = batch.folder.join(REDUCED).join(folder::name_for(name.as_ref()));
        let entry = Entry::pending(name.into(), &folder, hash(format!("{} {}", batch.identity, case.key()))).or_saved();
        Task { batch, entry, file_name: "kernel.ptx".into(), given: Given::Case(case), hint: RefCell::default() }
    }

    /// A finding that cannot be read gives its entry at once.
    pub fn of_source(batch: &'a Batch, source: &Source) -> Result<Task<'a>, Box<Entry>> {
        let folder = batch.folder.join(REDUCED).join(folder::name_for(&source.place()));
        let entry = Entry::pending(source.path.display().to_string(), &folder, String::new());
        let unread =
            |error: Error| Entry { outcome: Err(error.to_string()), effort: Some(String::new()), ..entry.clone() };
        let (input, launch) = unwound(|| source.read()).map_err(unread)?;
        let modules: Vec<_> = input
            .modules
            .iter()
            .map(|module| (blake3::hash(module.raw.as_ref().unwrap_or(&module.text)), &module.build))
            .collect();
        let launch_key = launch.clone().map(|launch| Case::from_text("").with_launch(launch).key());
        let job = hash(format!("{} {modules:?} {launch_key:?}", batch.identity));
        Ok(Task {
            batch,
            entry: Entry { job, ..entry }.or_saved(),
            file_name: source.ptx.file_name().unwrap_or_default().into(),
            hint: input.build.clone().into(),
            given: Given::File(input.into(), launch.map(Box::new)),
        })
    }

    pub fn into_entry(self) -> Entry {
        self.entry
    }

    pub fn run(self, width: usize) -> Result<Entry> {
        let Batch { strategy, time_limit, cancel, .. } = self.batch;
        cancel.check()?;
        let effort = hash(format!("{strategy:?} {time_limit:?}"));
        if self.entry.effort.as_ref() == Some(&effort) {
            return Ok(self.entry);
        }
        fs::create_dir_all(&self.entry.folder).map_err(Error::writing(&self.entry.folder))?;
        let job = Job { input: None, other_inputs: Vec::new(), settings: self.entry.job.clone(), text: Vec::new() };
        let mut destination = match Destination::open(Some(&self.entry.result()), &job) {
            Ok(destination) => destination,
            // Another process has it, and will write its entry.
            Err(error) => return Ok(Entry { outcome: Err(error.to_string()), ..self.entry }),
        };
        let outcome = unwound(|| self.reduce(&mut destination, width));
        cancel.check()?;
        let is_settled = match &outcome {
            Ok((_, is_settled)) => *is_settled,
            Err(error) => matches!(error, Error::NoSymptom(_) | Error::Input(_) | Error::Kernel(_)),
        };
        let outcome = outcome.map(|(reduced, _)| reduced).map_err(|error| match error {
            Error::Cancelled => "the time limit came before the first check had shown the symptom".into(),
            other => other.to_string(),
        });
        let entry = Entry { outcome, effort: is_settled.then_some(effort), ..self.entry };
        entry.save().map(|()| entry)
    }

    /// The bug, from an earlier run's result if that still shows it, and how many instructions the finding has.
    fn first_check(&self, destination: &mut Destination, cancel: &Cancel) -> Result<(Bug, usize)> {
        let symptoms = |hint: Option<&BuildHint>| {
            self.hint.replace(hint.cloned());
            (self.batch.symptoms)(&self.file_name, hint)
        };
        let hint = self.hint.borrow().clone();
        let establish = |case: &Case| symptoms(hint.as_ref())?.establish(case, &|_| {}, cancel);
        let has_launch = match &self.given {
            Given::File(_, launch) => launch.is_some(),
            Given::Case(case) => case.launch().is_some(),
        };
        if let Some(Ok(bug)) = destination.earlier_result(has_launch).map(|earlier| establish(&earlier)) {
            return Ok((bug, destination.resume()));
        }
        let bug = match &self.given {
            Given::File(input, launch) => Bug::in_input(input, launch.as_deref(), &symptoms, &|_| {}, cancel)?,
            Given::Case(case) => establish(case)?,
        };
        let instructions = bug.input().case.size().instructions;
        Ok((bug, instructions))
    }

    /// Also says whether the search came to its end or its limit.
    fn reduce(&self, destination: &mut Destination, width: usize) -> Result<(Reduced, bool)> {
        let (batch, started) = (self.batch, Instant::now());
        let (bug, instructions_before) = self.first_check(destination, &batch.cancel.within(batch.time_limit))?;
        let (stop, mut trouble, mut set_aside) = (batch.cancel.child(), None, 0);
        let save = |event: Event| {
            let saved = match event {
                Event::Best { case, .. } => destination.save(case).map(drop),
                Event::OtherFailure { case, .. } if set_aside < MOST_SAVED_ASIDE => {
                    set_aside += 1;
                    destination.save_aside("other", case).map(drop)
                }
                _ => Ok(()),
            };
            if let Err(error) = saved {
                trouble.get_or_insert(error);
                stop.cancel();
            }
        };
        let mut reducer = Reducer::new(&bug)
            .strategy(batch.strategy.clone())
            .jobs(batch.jobs)
            .width(width)
            .cancel(&stop)
            .on_event(save);
        if let Some(limit) = batch.time_limit {
            reducer = reducer.time_limit(limit.saturating_sub(started.elapsed()));
        }
        let outcome = reducer.reduce(bug.input().case.clone())?;
        trouble.map_or(Ok(()), Err)?;

        let fingerprint = outcome.fingerprint();
        let Outcome { case, observation, statistics, stop_reason, .. } = outcome;
        let (stop_reason, is_settled) = match stop_reason {
            StopReason::Failed(error @ Error::NoSymptom(_)) => return Err(error),
            StopReason::Failed(error) => (format!("failed: {error}"), false),
            other => (<&str>::from(other).to_owned(), true),
        };
        let reduced = Reduced {
            symptom: observation.signature,
            shape: case.shape(),
            crash_site: crash_site(&bug, &case, &batch.cancel),
            builds: self.try_builds(&bug, &case),
            compiler: bug.suspect(&case).map(|build| build.to_string()),
            fingerprint,
            instructions_before,
            instructions_after: case.size().instructions,
            tests: statistics.tests,
            seconds: started.elapsed().as_secs_f64(),
            stop_reason,
            is_defined: observation.is_defined,
            recipe: Recipe {
                file_name: self.file_name.clone(),
                hint: self.hint.take(),
                flags: case.flags().to_vec(),
                has_launch: case.launch().is_some(),
            },
        };
        Ok((reduced, is_settled))
    }

    /// Tries a result with the suspect at each level, and with every other ptxas on this machine.
    fn try_builds(&self, bug: &Bug, result: &Case) -> BTreeMap<String, bool> {
        let cancel = &self.batch.cancel;
        let Some(suspect) = bug.suspect(result).filter(|build| build.compiler != Compiler::Bundled) else {
            return BTreeMap::new();
        };
        let versions = self.batch.versions.get_or_init(|| toolchain::installed(Tool::Ptxas, cancel));
        let level = suspect.level().unwrap_or(3);
        let others =
            versions.iter().map(|ptxas| Build { compiler: Compiler::Ptxas(ptxas.clone()), ..suspect.at_level(level) });
        let name = |build: &Build| format!("{} -O{}", build.compiler, build.level().unwrap_or(level));
        let builds = (1..=3).map(|level| suspect.at_level(level)).chain(others).unique_by(name);
        let shows = |build: &Build| match bug.judge_with(build, result, cancel) {
            Ok(Verdict::Interesting(_)) => Some(true),
            Ok(Verdict::Uninteresting(Reason::Absent(_))) => Some(false),
            _ => None,
        };
        builds.filter_map(|build| Some((name(&build), shows(&build)?))).collect()
    }
}

/// Where the suspect crashes on a result, which may be some way from where it did on the input.
fn crash_site(bug: &Bug, result: &Case, cancel: &Cancel) -> Option<CrashSite> {
    let site = |bug: &Bug| if let Some(Failure::Signal(_, site)) = bug.failure() { site.clone() } else { None };
    site(bug).and_then(|_| site(&bug.symptoms().establish(result, &|_| {}, cancel).ok()?))
}
