//! `ptx-reduce FILE` and `ptx-reduce TEST FILE`

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    time::Instant,
};

use ptx_reduce::{
    Bug, Cancel, Case, Error, Event, Reducer, Result, StopReason,
    gpu::Gpu,
    input::{self, Input},
    launch::Launch,
    oracle::Script,
    save::{self, Destination, Job},
};

use super::{
    events, note, print, progress::Progress, report::BundleArguments, search::SearchArguments, summary::Summary,
    symptoms::SymptomArguments,
};

/// How many other failures are saved beside the result.
const MOST_SAVED_ASIDE: usize = 8;

#[derive(clap::Args)]
pub struct Arguments {
    /// PTX, or a log, dump, source file or library that holds some; `-` for standard input. `TEST FILE` is C-Reduce's form
    #[arg(value_name = "FILE", required_unless_present = "list_passes")]
    files: Vec<PathBuf>,
    /// The result [default: NAME.reduced.ptx]
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    output: Option<PathBuf>,
    /// Replace the input, and keep it as FILE.orig
    #[arg(long, conflicts_with = "output", help_heading = "Output")]
    in_place: bool,
    /// Start from the input, even if an earlier run could be resumed
    #[arg(long, help_heading = "Output")]
    fresh: bool,
    /// Write a summary in JSON
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    json: Option<PathBuf>,
    /// Print events as lines of JSON, and everything else to standard error
    #[arg(long, help_heading = "Output")]
    events: bool,
    /// Show what each pass cost and gained
    #[arg(long, help_heading = "Output")]
    stats: bool,
    /// Show no progress
    #[arg(short, long, help_heading = "Output")]
    quiet: bool,
    /// Show each accepted step as a diff
    #[arg(long, help_heading = "Output", hide_short_help = true)]
    print_diff: bool,
    /// Keep each accepted step beside the result
    #[arg(long, help_heading = "Output", hide_short_help = true)]
    save_temps: bool,
    /// Also write a bug report: a reproducer, the versions that have the bug, workarounds and evidence
    #[arg(long, value_name = "DIR", help_heading = "Output")]
    report: Option<PathBuf>,
    #[command(flatten)]
    symptoms: SymptomArguments,
    #[command(flatten)]
    search: SearchArguments,
    #[command(flatten)]
    bundle: BundleArguments,
    /// The same as the `passes` command
    #[arg(long, hide = true)]
    list_passes: bool,
    /// C-Reduce's flags that ask for what is done anyway. The backup is kept even with `--tidy`
    #[arg(long = "not-c", aliases = ["tidy", "skip-key-off", "no-c"], hide = true, action = clap::ArgAction::Count)]
    ignored: u8,
}

impl Arguments {
    /// The input. In C-Reduce's form, the first file becomes the test.
    fn take_file(&mut self) -> Result<PathBuf> {
        let is_test = |path: &Path| {
            Script::new(&path.to_string_lossy(), "")
                .is_ok_and(|script| script.executable().is_some_and(|found| !input::looks_like_ptx(found)))
        };
        match &self.files[..] {
            [file] => Ok(file.clone()),
            [test, file] if self.symptoms.test.is_none() && is_test(test) => {
                (self.symptoms.test, self.in_place) =
                    (Some(test.to_string_lossy().into_owned()), self.output.is_none());
                Ok(file.clone())
            }
            [first, ..] => Err(Error::Input(format!(
                "one file is reduced at a time; for several, use `ptx-reduce batch`.\n`ptx-reduce TEST FILE` needs TEST to be an executable that is not PTX, which {} is not.",
                first.display()
            ))),
            [] => Err(Error::Input("name a file to reduce".into())),
        }
    }

    fn destination(&self, file: &Path, input: &Input, launch: Option<&Launch>) -> Result<Destination> {
        let is_stdin = file == Path::new("-");
        let launch = launch.map(|launch| Case::from_text("").with_launch(launch.clone()).key());
        let job = Job {
            input: (!is_stdin).then(|| file.to_owned()),
            other_inputs: [&self.symptoms.launch, &self.symptoms.guard]
                .into_iter()
                .flatten()
                .cloned()
                .chain(self.symptoms.test.iter().map(PathBuf::from))
                .collect(),
            settings: format!("{} {:?} {launch:?}", self.symptoms.identity()?, input.build),
            text: input.modules.iter().flat_map(|source| &source.text).copied().collect(),
        };
        if self.json.as_ref().is_some_and(|json| {
            job.input
                .iter()
                .chain(&job.other_inputs)
                .any(|own| own.canonicalize().ok().is_some_and(|own| json.canonicalize().is_ok_and(|json| json == own)))
        }) {
            return Err(Error::Input("--json names an input, which it would replace".into()));
        }
        let default = || {
            if is_stdin { PathBuf::new() } else { file.parent().unwrap_or(file).to_owned() }
                .join(format!("{}.reduced.ptx", input.stem))
        };
        Destination::open((!self.in_place).then(|| self.output.clone().unwrap_or_else(default)).as_deref(), &job)
    }
}

/// The name under which a script finds its candidate.
pub fn candidate_name(file: &Path, input: &Input) -> OsString {
    file.file_name().filter(|_| file.is_file()).map_or_else(|| format!("{}.ptx", input.stem).into(), ToOwned::to_owned)
}

pub fn run(mut arguments: Arguments, cancel: &Cancel) -> Result<u8> {
    if arguments.list_passes {
        return super::passes::list().map(|()| 0);
    }
    let started = Instant::now();
    let (file, strategy) = (arguments.take_file()?, arguments.search.strategy()?);
    let launch = arguments.symptoms.load_launch()?;
    arguments.bundle.check(arguments.report.as_deref(), &arguments.symptoms)?;
    if launch.is_some() && arguments.symptoms.uses_gpu() {
        Gpu::warm_up();
    }
    let input = input::read(&file)?;
    let mut destination = arguments.destination(&file, &input, launch.as_ref())?;
    let progress = Progress::start(arguments.quiet);
    let (bug, instructions_before) = first_check(
        &arguments,
        &file,
        input,
        launch,
        &mut destination,
        &progress,
        &cancel.within(arguments.search.time_limit),
    )
    .map_err(|error| match error {
        Error::Cancelled if !cancel.is_cancelled() => {
            Error::NoSymptom("the time limit came before the first check had shown the symptom".into())
        }
        other => other,
    })?;
    progress.say(&super::summary::describe(&bug, &bug.input().case));

    let (stop, mut trouble, mut other_failures) = (cancel.child(), None, Vec::new());
    let mut previous: Option<Case> = None;
    let mut on_event = |event: Event| {
        progress.show(event);
        if arguments.events {
            print(events::line(event))?;
        }
        match event {
            Event::Best { case, .. } => {
                if let Some(moved) = destination.save(case)? {
                    progress.say(&format!("the earlier file is now {}", moved.display()));
                }
                if arguments.save_temps {
                    destination.save_aside("step", case)?;
                }
                if let Some(before) = arguments.print_diff.then(|| previous.replace(case.clone())).flatten() {
                    progress.say(
                        &similar::TextDiff::from_lines(&before.module().to_string(), &case.module().to_string())
                            .unified_diff()
                            .to_string(),
                    );
                }
            }
            Event::OtherFailure { case, description } if other_failures.len() < MOST_SAVED_ASIDE => {
                other_failures.push((description.to_owned(), destination.save_aside("other", case)?));
            }
            _ => {}
        }
        Ok(())
    };
    let mut reducer = Reducer::new(&bug)
        .strategy(strategy)
        .jobs(arguments.search.jobs())
        .every_step(arguments.save_temps || arguments.print_diff)
        .cancel(&stop)
        .on_event(|event| {
            if let Err(error) = on_event(event) {
                trouble.get_or_insert(error);
                stop.cancel();
            }
        });
    if let Some(limit) = arguments.search.time_limit {
        reducer = reducer.time_limit(limit.saturating_sub(started.elapsed()));
    }
    let mut outcome = reducer.reduce(bug.input().case.clone())?;
    drop(progress);
    if let Some(error) = trouble {
        outcome.stop_reason = StopReason::Failed(error);
    } else if std::fs::read(destination.path()).map_err(Error::reading(destination.path()))? != outcome.case.to_bytes()
    {
        // The last test read the result back from these very bytes.
        return Err(Error::Environment(format!(
            "{} was changed by something else during the run",
            destination.path().display()
        )));
    }

    let summary = Summary {
        bug: &bug,
        outcome: &outcome,
        path: destination.path(),
        instructions_before,
        seconds: started.elapsed().as_secs_f64(),
        other_failures,
    };
    if let Some(path) = &arguments.json {
        let text = format!("{:#}\n", summary.json());
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            std::fs::write(path, text).map_err(Error::writing(path))?
        } else {
            save::write_atomically(path, text.as_bytes())?
        }
    }
    if arguments.events {
        print(events::closing_line(summary.json()))?;
        note(summary.text(arguments.stats));
    } else {
        print(summary.text(arguments.stats) + "\n")?;
    }
    if let (Some(folder), StopReason::Finished | StopReason::TimeLimit) = (&arguments.report, &outcome.stop_reason) {
        arguments.bundle.write_outcome(folder, &bug, &outcome, instructions_before, cancel)?;
    }
    match outcome.stop_reason {
        StopReason::Finished => destination.finish().map(|()| 0),
        StopReason::TimeLimit => Ok(0),
        StopReason::Interrupted => Ok(130),
        StopReason::Failed(error) => Err(error),
    }
}

/// The bug, from an earlier run's result if that still shows it, and how many instructions the input had.
fn first_check(
    arguments: &Arguments,
    file: &Path,
    input: Input,
    launch: Option<Launch>,
    destination: &mut Destination,
    progress: &Progress,
    cancel: &Cancel,
) -> Result<(Bug, usize)> {
    let (name, notify) = (candidate_name(file, &input), |line: &str| progress.say(line));
    if let Some(earlier) = destination.earlier_result(launch.is_some()).filter(|_| !arguments.fresh) {
        match arguments
            .symptoms
            .resolve(&name, input.build.as_ref(), &notify, cancel)?
            .establish(&earlier, &notify, cancel)
        {
            Ok(bug) => {
                notify(&format!("resuming from {}; --fresh starts again", destination.path().display()));
                return Ok((bug, destination.resume()));
            }
            Err(Error::NoSymptom(_) | Error::Input(_)) => {}
            Err(error) => return Err(error),
        }
    }
    let bug = arguments.symptoms.establish(&input, &name, launch.as_ref(), &notify, cancel)?;
    let instructions = bug.input().case.size().instructions;
    Ok((bug, instructions))
}
