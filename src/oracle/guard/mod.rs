//! Keeping candidates defined: by running them on `bundled`, or where it cannot, by refusing risky edits.

mod fixed;

use super::{
    Observation, Reason,
    trial::{Check, Judged, Trial},
};
use crate::{
    Error,
    cpu::{self, Execution, Stop},
    launch::Launch,
    ptx::Module,
};

/// A candidate that runs far longer than the input has lost a loop's exit.
pub(super) fn step_budget(input_steps: Option<u64>) -> u64 {
    input_steps.map_or(50_000_000, |steps| steps.saturating_mul(4) + 100_000)
}

pub(super) struct Defined {
    /// `None` for the case's own launch.
    launch: Option<Launch>,
    step_budget: u64,
}

/// The explanation of a fault in the input, and what can be done with it.
pub(super) fn blame_kernel(stop: &Stop, module: &Module) -> Error {
    Error::Kernel(format!(
        "the kernel itself is at fault, so no compiler is to blame:\n{}\nTo reduce this fault instead, use --launch with --kernel-fault.",
        stop.describe(module)
    ))
}

impl Defined {
    /// Fails if the input is at fault. There is no execution if `bundled` cannot run it.
    pub fn of_input(launch: &Launch, trial: &Trial, notify: &dyn Fn(&str)) -> Judged<(Defined, Option<Execution>)> {
        let module = trial.case.module();
        let execution =
            match cpu::run(module, launch, &cpu::Options { step_budget: None, cancel: trial.cancel.clone() }) {
                Ok(execution) => Some(execution),
                Err(Stop::Cancelled) => return Err(Error::Cancelled.into()),
                Err(stop) if stop.is_proven_fault() => {
                    return Err(blame_kernel(&stop, module).into());
                }
                Err(stop) => {
                    notify(&format!(
                        "`bundled` cannot run the input, so the static guard applies until it can run a candidate:\n{}",
                        stop.describe(module)
                    ));
                    None
                }
            };
        let launch = (trial.case.launch() != Some(launch)).then(|| launch.clone());
        Ok((
            Defined { launch, step_budget: step_budget(execution.as_ref().map(|execution| execution.steps)) },
            execution,
        ))
    }

    pub fn options(&self, trial: &Trial) -> cpu::Options {
        cpu::Options { step_budget: Some(self.step_budget), cancel: trial.cancel.clone() }
    }

    /// The right answer, or `None` for a candidate that only the static guard vouches for.
    pub fn execute(&self, trial: &Trial) -> Judged<Option<Execution>> {
        let (module, launch) =
            (trial.case.module(), self.launch.as_ref().or(trial.case.launch()).expect("a guard has a launch"));
        launch.check(module).map_err(|misfit| Reason::Guarded(misfit.to_string()))?;
        let was_defined = trial.base.is_some_and(|base| base.observation.is_defined == Some(true));
        match cpu::run(module, launch, &self.options(trial)) {
            Ok(execution) => Ok(Some(execution)),
            Err(Stop::Cancelled) => Err(Error::Cancelled.into()),
            Err(stop) if was_defined || stop.is_proven_fault() => Err(Reason::Guarded(stop.describe(module)).into()),
            Err(_) => check_statically(trial).map(|()| None),
        }
    }
}

pub(super) fn check_statically(trial: &Trial) -> Judged<()> {
    trial
        .parent()
        .map_or(Ok(()), |parent| fixed::check(&parent.case, trial.case))
        .map_err(|why| Reason::Guarded(why.into()).into())
}

impl Check for Defined {
    fn judge(&self, trial: &Trial) -> Judged {
        Ok(Observation { is_defined: Some(self.execute(trial)?.is_some()), ..Observation::default() })
    }
}
