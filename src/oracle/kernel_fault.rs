//! A symptom that blames no compiler: the fault that `bundled` finds in the kernel itself.

use super::{
    Observation, Reason,
    guard::step_budget,
    trial::{Check, Judged, Trial},
};
use crate::cpu::{self, Fault, FaultKind, Stop};

pub(super) struct KernelFault {
    kind: FaultKind,
    step_budget: u64,
}

fn fault(trial: &Trial, step_budget: Option<u64>) -> Judged<(Fault, Observation)> {
    let (module, launch) = (trial.case.module(), trial.case.launch().expect("this symptom is set up with a launch"));
    let stop = match cpu::run(module, launch, &cpu::Options { step_budget, cancel: trial.cancel.clone() }) {
        Ok(_) => return Err(Reason::Absent("`bundled` finds no fault in the kernel".into()).into()),
        Err(stop) => stop,
    };
    let detail = stop.describe(module);
    match stop {
        Stop::Fault(fault) => {
            let seen = Observation::new(format!("the kernel's own fault: {}", fault.kind)).with_detail(detail);
            let culprit = Some(module[fault.statement].origin());
            Ok((fault, Observation { culprit, ..seen }))
        }
        Stop::Unsupported { .. } | Stop::Invalid(_) if trial.base.is_some() => Err(Reason::Absent(detail).into()),
        other => Err(other.into_error(module).into()),
    }
}

impl KernelFault {
    pub fn of_input(trial: &Trial) -> Judged<(KernelFault, Observation)> {
        let (fault, observation) = fault(trial, None)?;
        Ok((KernelFault { kind: fault.kind, step_budget: step_budget(None) }, observation))
    }
}

impl Check for KernelFault {
    fn judge(&self, trial: &Trial) -> Judged {
        let (fault, observation) = fault(trial, Some(self.step_budget))?;
        // Almost any edit can make some fault, so it must stay with its instruction. An endless loop has no one instruction.
        let has_moved = trial.parent().is_some_and(|parent| parent.observation.culprit != observation.culprit);
        match fault.kind == self.kind && (!has_moved || fault.kind.is_hang()) {
            true => Ok(observation),
            false => Err(Reason::Absent(observation.detail).into()),
        }
    }
}
