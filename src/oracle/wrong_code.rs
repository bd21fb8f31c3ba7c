//! Wrong code: the suspect alone misbehaves when the kernel runs.
//!
//! `bundled` gives the right answer and refuses undefined candidates before any compiler sees them. A second real build
//! confirms each step, or takes the place of `bundled` while that cannot run the kernel.

use std::time::Duration;

use super::{
    Control, Misbehaviour, Observation, Reason, Sanitizer, Symptoms,
    failure::mask,
    guard::{self, Defined},
    trial::{Builds, Check, Halt, Judged, Trial},
};
use crate::{
    Cancel, Case, Error, Result,
    cpu::{self, Execution, Stop},
    gpu::{self, Gpu, Image, Run},
    launch::{self, Difference, Launch, Outputs},
    ptx::Module,
    toolchain::{Build, Compiled, Compiler},
};

/// The limit for a kernel on the GPU until it is known how long a right one takes.
const FIRST_RUN: Duration = Duration::from_secs(60);
/// After that, a kernel hangs if it takes this many times as long, and at least [`LEAST_RUN`].
const RUN_FACTOR: u32 = 20;
const LEAST_RUN: Duration = Duration::from_secs(2);

/// How one build's run ended.
type Ran = std::result::Result<(Outputs, Duration), Misbehaviour>;

pub(super) struct WrongCode {
    pub misbehaviour: Misbehaviour,
    runner: Runner,
}

struct Runner {
    /// `None` where the user wants a sanitizer's report whoever is at fault.
    defined: Option<Defined>,
    sanitizer: Option<Sanitizer>,
    timeout: Duration,
}

fn launch_of<'a>(trial: &Trial<'a>) -> &'a Launch {
    trial.case.launch().expect("this symptom is set up with a launch")
}

fn image(build: &Build, text: &[u8], compiled: impl FnOnce() -> Judged<Option<Compiled>>) -> Judged<Image> {
    Ok(match build.compiler {
        Compiler::Jit => Image::Jit { ptx: text.to_vec(), flags: build.flags.clone() },
        _ => Image::Cubin(
            compiled()?
                .and_then(|compiled| compiled.cubin)
                .ok_or_else(|| Error::Environment(format!("{build} wrote no cubin")))?,
        ),
    })
}

impl Runner {
    fn on_gpu(&self, build: &Build, image: &Image, trial: &Trial) -> Judged<Ran> {
        let launch = launch_of(trial);
        if let Some(Sanitizer { tool, pattern }) = &self.sanitizer {
            let reports = gpu::sanitize(image, launch, tool, trial.timeout, trial.cancel)?;
            let report = reports.iter().find(|report| pattern.as_ref().is_none_or(|pattern| pattern.is_match(report)));
            return Ok(report.map_or(Ok(Default::default()), |report| {
                Err(Misbehaviour::Report(mask(report.lines().next().unwrap_or_default())))
            }));
        }
        Ok(match Gpu::shared()?.run(image, launch, self.timeout, trial.cancel)? {
            Run::Finished { outputs, time } => Ok((outputs, time)),
            Run::Fault(name) => Err(Misbehaviour::Fault(name)),
            Run::Hang => Err(Misbehaviour::Hang),
            Run::Refused(why) => {
                return Err(Reason::Malformed(format!("the driver refuses what {build} made: {why}")).into());
            }
        })
    }

    fn suspect(&self, trial: &Trial) -> Judged<Ran> {
        let (build, text) = (trial.suspect_build(), trial.suspect_text()?);
        if build.compiler != Compiler::Bundled {
            return self.on_gpu(&build, &image(&build, text, || Ok(Some(trial.suspect_success()?.clone())))?, trial);
        }
        let (module, options) =
            (Module::parse(text), self.defined.as_ref().map(|defined| defined.options(trial)).unwrap_or_default());
        Ok(match cpu::run(&module, launch_of(trial), &options) {
            Ok(execution) => Ok((execution.outputs, Duration::ZERO)),
            Err(Stop::Fault(fault)) if fault.kind.is_hang() => Err(Misbehaviour::Hang),
            Err(Stop::Fault(fault)) => Err(Misbehaviour::Fault(fault.kind.to_string())),
            Err(stop) if trial.base.is_none() || matches!(stop, Stop::Cancelled) => {
                return Err(stop.into_error(&module).into());
            }
            Err(stop) => return Err(Reason::Malformed(stop.describe(&module)).into()),
        })
    }

    fn control(&self, trial: &Trial) -> Judged<Option<Ran>> {
        let run = |build| {
            self.on_gpu(
                build,
                &image(build, &trial.case.to_bytes(), || Ok(trial.control(trial.limits())?.cloned()))?,
                trial,
            )
        };
        trial.builds.control.as_ref().map(run).transpose()
    }

    /// What is wrong with a run, by the measure of `bundled` or else of the control.
    fn judge(
        &self,
        ran: &Ran,
        execution: Option<&Execution>,
        control: Option<&Outputs>,
        trial: &Trial,
    ) -> Option<(Misbehaviour, Option<Difference>)> {
        let (outputs, _) = match ran {
            Ok(finished) => finished,
            Err(misbehaviour) => return Some((misbehaviour.clone(), None)),
        };
        let expected =
            execution.map(|execution| &execution.outputs).or(control).filter(|_| self.sanitizer.is_none())?;
        let difference =
            launch::compare(launch_of(trial), expected, execution.map(|execution| &execution.certainty), outputs)?;
        Some((Misbehaviour::of(&difference), Some(difference)))
    }
}

fn finished(ran: &Option<Ran>) -> Option<&Outputs> {
    Some(&ran.as_ref()?.as_ref().ok()?.0)
}

fn observation(
    trial: &Trial,
    (misbehaviour, difference): (Misbehaviour, Option<Difference>),
    is_defined: bool,
) -> Observation {
    let detail = difference.as_ref().map_or(String::new(), |difference| difference.describe(launch_of(trial)));
    Observation {
        difference,
        is_defined: Some(is_defined),
        ..Observation::new(misbehaviour.to_string()).with_detail(detail)
    }
}

fn agrees(trial: &Trial) -> Halt {
    Reason::Absent(format!("{} runs it correctly", trial.suspect_build())).into()
}

impl WrongCode {
    /// Also says whether the control is to be kept.
    pub fn of_input(
        trial: &Trial,
        symptoms: &Symptoms,
        notify: &dyn Fn(&str),
    ) -> Judged<(WrongCode, Observation, bool)> {
        let is_unguarded = symptoms.sanitizer.is_some() && matches!(symptoms.control, Control::None);
        let (defined, execution) =
            (!is_unguarded).then(|| Defined::of_input(launch_of(trial), trial, notify)).transpose()?.unzip();
        let execution = execution.flatten();
        let mut runner =
            Runner { defined, sanitizer: symptoms.sanitizer.clone(), timeout: symptoms.timeout.unwrap_or(FIRST_RUN) };
        let (suspect, control_build) =
            (trial.suspect_build(), trial.builds.control.as_ref().map_or(String::new(), Build::to_string));
        // Both compile at once. What goes wrong is met again below.
        if suspect.compiler != Compiler::Bundled && suspect.compiler != Compiler::Jit {
            std::thread::scope(|scope| {
                scope.spawn(|| trial.control(trial.limits()).is_ok());
                trial.suspect_success().map(drop)
            })?;
        }
        let control = runner.control(trial)?;
        if let (Some(Ok((_, time))), None) = (&control, symptoms.timeout) {
            runner.timeout = (*time * RUN_FACTOR).max(LEAST_RUN);
        }
        if let (Some(Err(misbehaviour)), None) = (&control, &execution) {
            return Err(Error::Kernel(format!(
                "the control, {control_build}, shows {misbehaviour} too, so the kernel or its launch is likely at fault"
            ))
            .into());
        }
        let wrong = runner
            .judge(&runner.suspect(trial)?, execution.as_ref(), finished(&control), trial)
            .ok_or_else(|| agrees(trial))?;
        if let Some((misbehaviour, _)) =
            control.as_ref().and_then(|control| runner.judge(control, execution.as_ref(), None, trial))
        {
            return Err(Error::NoSymptom(format!(
                "every real build that was tried disagrees with `bundled`, so the suspect is not singled out: {suspect} shows {}, and {control_build} shows {misbehaviour}.\n\
                 Name a build that gets it right with --control, or trust `bundled` alone with --control bundled.",
                wrong.0
            )).into());
        }
        let check = WrongCode { misbehaviour: wrong.0.clone(), runner };
        Ok((check, observation(trial, wrong, execution.is_some()), true))
    }
}

impl Check for WrongCode {
    fn judge(&self, trial: &Trial) -> Judged {
        let runner = &self.runner;
        let execution = match &runner.defined {
            Some(defined) => defined.execute(trial)?,
            None => guard::check_statically(trial).map(|()| None)?,
        };
        // With no answer from `bundled`, the control goes first: a kernel that it cannot finish is not run again.
        let control_first = if execution.is_none() { runner.control(trial)? } else { None };
        let misbehaves = |control: &Option<Ran>| match control
            .as_ref()
            .and_then(|control| runner.judge(control, execution.as_ref(), None, trial))
        {
            Some((misbehaviour, _)) => Err(Reason::Control(format!("the control shows {misbehaviour}"))),
            None => Ok(()),
        };
        misbehaves(&control_first)?;
        let wrong = runner
            .judge(&runner.suspect(trial)?, execution.as_ref(), finished(&control_first), trial)
            .ok_or_else(|| agrees(trial))?;
        match &wrong.0 {
            found if self.misbehaviour.is_kept_by(found) => {}
            Misbehaviour::WrongValues(_) if matches!(self.misbehaviour, Misbehaviour::WrongValues(_)) => {
                return Err(Reason::Absent("the error is far smaller than the input's".into()).into());
            }
            other => return Err(Reason::OtherFailure(format!("{} gives {other}", trial.suspect_build())).into()),
        }
        if execution.is_some() {
            misbehaves(&runner.control(trial)?)?;
        }
        Ok(observation(trial, wrong, execution.is_some()))
    }
}

/// Fails if `bundled` finds that a case's kernel is at fault.
pub(super) fn find_fault(case: &Case, cancel: &Cancel) -> Result<()> {
    match case
        .launch()
        .map(|launch| cpu::run(case.module(), launch, &cpu::Options { step_budget: None, cancel: cancel.clone() }))
    {
        Some(Err(stop)) if stop.is_proven_fault() => Err(guard::blame_kernel(&stop, case.module())),
        _ => Ok(()),
    }
}

/// Runs a launch once with one build. A fault or a hang is [`Error::Kernel`].
pub fn run(
    module: &Module,
    launch: &Launch,
    build: &Build,
    timeout: Option<Duration>,
    cancel: &Cancel,
) -> Result<Outputs> {
    launch.check(module)?;
    if build.compiler == Compiler::Bundled {
        let options = cpu::Options { step_budget: timeout.and(Some(u64::MAX)), cancel: cancel.within(timeout) };
        return match cpu::run_one_way(module, launch, &options) {
            Ok(execution) => Ok(execution.outputs),
            Err(Stop::Cancelled) if !cancel.is_cancelled() => {
                Err(Error::Kernel("the kernel did not end within the timeout".into()))
            }
            Err(stop) => Err(stop.into_error(module)),
        };
    }
    let suspect = build.targeting(module, Some(&Gpu::shared()?.architecture()));
    let case = Case::new(module.clone()).with_launch(launch.clone()).with_flags(suspect.flags.clone());
    let builds =
        Builds { suspect, control: None, rewrite: None, verbose: false, huge_pages: false, is_stand_in: false };
    let trial = Trial::new(&case, None, &builds, Symptoms::FIRST_TIMEOUT, cancel);
    match (Runner { defined: None, sanitizer: None, timeout: timeout.unwrap_or(FIRST_RUN) }).suspect(&trial) {
        Ok(Ok((outputs, _))) => Ok(outputs),
        Ok(Err(misbehaviour)) => Err(Error::Kernel(format!("{} gives {misbehaviour}", builds.suspect))),
        Err(halt) => Err(Error::Input(halt.into_verdict()?.to_string())),
    }
}
