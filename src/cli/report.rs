//! `ptx-reduce report`, and `--report` after a reduction.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use ptx_reduce::{Bug, Cancel, Case, Error, Finding, Outcome, Result, input, launch::Launch, report::Report};

use super::{note, reduce::candidate_name, symptoms::SymptomArguments};

#[derive(clap::Args)]
pub struct Arguments {
    /// The reproducer, usually a reduction's result
    file: PathBuf,
    /// The folder to write, which must be new or empty
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// The input that FILE was reduced from. Workarounds are tried on it too; it stays out of the bundle
    #[arg(long, value_name = "FILE")]
    original: Option<PathBuf>,
    /// The original's launch [default: --launch]
    #[arg(long, value_name = "FILE", requires_all = ["original", "launch"])]
    original_launch: Option<PathBuf>,
    #[command(flatten)]
    bundle: BundleArguments,
    #[command(flatten)]
    symptoms: SymptomArguments,
}

#[derive(clap::Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Bug report")]
pub struct BundleArguments {
    /// Fetch published versions of ptxas to find the first with the bug and the first without it
    #[arg(long)]
    bisect: bool,
    /// Also write the bundle as DIR.tar.gz
    #[arg(long)]
    archive: bool,
    /// Say in the bundle which source files and lines the reproducer came from
    #[arg(long)]
    source_lines: bool,
    /// Let the bundle carry data that the launch file reads from outside its folder
    #[arg(long)]
    outside_files: bool,
}

impl BundleArguments {
    /// Refuses, before any work is done, what would keep the bundle from being written.
    pub fn check(&self, folder: Option<&Path>, symptoms: &SymptomArguments) -> Result<()> {
        let Some(folder) = folder else {
            let lack = || Error::Input("the options for a bug report need --report DIR".into());
            return (*self == BundleArguments::default()).then_some(()).ok_or_else(lack);
        };
        Report::check_destination(folder, self.archive)?;
        symptoms.launch.as_deref().map_or(Ok(()), |launch| self.check_launch(launch))
    }

    /// A launch file may come from a stranger, and name any file of the user's as a buffer's contents.
    pub fn check_launch(&self, launch: &Path) -> Result<()> {
        let files = Launch::outside_files(launch)?.iter().map(|file| format!("\n  {}", file.display())).join("");
        let said =
            format!("{} reads data from outside its folder, which goes into the bundle:{files}", launch.display());
        match (files.is_empty(), self.outside_files) {
            (true, _) => {}
            (false, true) => note(said),
            (false, false) => return Err(Error::Input(format!("{said}\nIf that may be shared, add --outside-files."))),
        }
        Ok(())
    }

    pub fn write_outcome(
        &self,
        folder: &Path,
        bug: &Bug,
        outcome: &Outcome,
        instructions_before: usize,
        cancel: &Cancel,
    ) -> Result<()> {
        let finding = Finding { case: outcome.case.clone(), observation: outcome.observation.clone() };
        let report = Report::new(bug, &finding).history(&outcome.statistics.history);
        // A run that resumed started from an earlier result.
        let input = Some(&bug.input().case).filter(|input| input.size().instructions == instructions_before);
        self.write(input.into_iter().fold(report, Report::original), folder, cancel)
    }

    fn write(&self, report: Report, folder: &Path, cancel: &Cancel) -> Result<()> {
        let program = std::env::current_exe().map_err(Error::cannot("find this program"))?;
        let report = report.bisect(self.bisect).archive(self.archive).keep_source_lines(self.source_lines);
        let bundle = report.program(program).notify(|line| note(line)).cancel(cancel).write(folder)?;
        let archive = bundle.archive.map_or(String::new(), |path| format!(" and {}", path.display()));
        note(format_args!("wrote {}{archive}: {}", folder.display(), bundle.title));
        bundle.unconfirmed.map_or(Ok(()), |why| Err(Error::Environment(format!("the bundle is not confirmed: {why}"))))
    }
}

pub fn run(arguments: Arguments, cancel: &Cancel) -> Result<()> {
    let Arguments { file, output, original, original_launch, bundle, symptoms } = arguments;
    let launch = symptoms.load_launch()?;
    bundle.check(Some(&output), &symptoms)?;
    let input = input::read(&file)?;
    let original_launch = original_launch.as_deref().map(Launch::load).transpose()?.or(launch.clone());
    let original = original.map(Case::from_file).transpose()?;
    let original = original.map(|case| original_launch.into_iter().fold(case, Case::with_launch));
    original.iter().try_for_each(|case| case.launch().map_or(Ok(()), |launch| launch.check(case.module())))?;
    let bug =
        symptoms.establish(&input, &candidate_name(&file, &input), launch.as_ref(), &|line| note(line), cancel)?;
    let original = original.map(|case| case.with_flags(bug.input().case.flags().to_vec()));
    bundle.write(original.iter().fold(Report::new(&bug, bug.input()), Report::original), &output, cancel)
}
