//! The closing summary, for people and as JSON.

use std::path::{Path, PathBuf};

use ptx_reduce::{Bug, Case, Outcome, StopReason, ptx, save};
use serde_json::{Value, json};

use super::count;

/// A result of up to this many lines is shown.
const SHOWN_LINES: usize = 40;
const SHOWN_DETAILS: usize = 8;

pub struct Summary<'a> {
    pub bug: &'a Bug,
    pub outcome: &'a Outcome,
    pub path: &'a Path,
    pub instructions_before: usize,
    pub seconds: f64,
    pub other_failures: Vec<(String, PathBuf)>,
}

/// The symptom, and the builds that show it and do not.
pub fn describe(bug: &Bug, case: &Case) -> String {
    let suspect = bug.suspect(case).map_or(String::new(), |build| format!(" with {build}"));
    let control = bug.control().map_or(String::new(), |build| format!(", but not with {build}"));
    format!("symptom: {}{suspect}{control}", bug.input().observation.signature)
}

impl Summary<'_> {
    fn unwritten_reads(&self) -> Vec<String> {
        let module = self.outcome.case.module();
        ptx::unwritten_reads(module)
            .iter()
            .map(|read| format!("line {}: {}", read.position(module).line, read.kind))
            .collect()
    }

    fn definedness(&self) -> Option<&'static str> {
        self.outcome
            .observation
            .is_defined
            .map(|is_defined| if is_defined { "defined" } else { "not shown to be defined" })
    }

    fn launch_path(&self) -> Option<PathBuf> {
        self.outcome.case.launch().map(|_| save::launch_path(self.path))
    }

    pub fn json(&self) -> Value {
        let Outcome { case, observation, statistics, stop_reason, rate } = self.outcome;
        json!({
            "result": self.path.to_string_lossy(),
            "launch": self.launch_path().map(|path| path.to_string_lossy().into_owned()),
            "instructions_before": self.instructions_before,
            "instructions_after": case.size().instructions,
            "tests": statistics.tests,
            "invalid_candidates": statistics.invalid_candidates,
            "guarded_candidates": statistics.guarded,
            "seconds": self.seconds,
            "stop_reason": <&str>::from(stop_reason),
            "symptom": observation.signature,
            "detail": observation.detail,
            "compiler": self.bug.suspect(case).map(|build| build.to_string()),
            "flags": self.bug.suspect(case).map(|build| build.arguments()),
            "control": self.bug.control().map(ToString::to_string),
            "definedness": self.definedness(),
            "unwritten_reads": self.unwritten_reads(),
            "rate": rate,
            "fingerprint": self.outcome.fingerprint(),
            "other_failures": self.other_failures.iter().map(|(description, path)| json!({ "description": description, "file": path.to_string_lossy() })).collect::<Value>(),
            "passes": statistics.passes,
            // The search's own clock starts after the first check.
            "history": statistics.history.iter().map(|(at, size)| json!([at + self.seconds - statistics.seconds, size])).collect::<Value>(),
        })
    }

    pub fn text(&self, with_passes: bool) -> String {
        let Outcome { case, observation, statistics, stop_reason, rate } = self.outcome;
        let mut lines = Vec::new();
        if case.module().statements().len() <= SHOWN_LINES {
            lines.push(format!("\n{}", case.module()));
        }
        if with_passes {
            lines.push(format!("{:26}{:>8}{:>10}{:>14}{:>10}", "pass", "tests", "accepted", "instructions", "seconds"));
            lines.extend(statistics.passes.iter().map(|pass| {
                format!(
                    "{:26}{:8}{:10}{:14}{:10.2}",
                    pass.name, pass.tests, pass.accepted, -pass.instructions_removed, pass.seconds
                )
            }));
        }
        lines.push(describe(self.bug, case));
        lines.extend(observation.detail.lines().take(SHOWN_DETAILS).map(|line| format!("  {line}")));
        lines.extend(self.definedness().map(|state| {
            format!(
                "the result is {state}: `bundled` {}",
                if observation.is_defined == Some(true) { "ran it and found no fault" } else { "cannot run it" }
            )
        }));
        let unwritten = self.unwritten_reads();
        if !unwritten.is_empty() {
            lines.push(format!("the result has {}:", count(unwritten.len(), "unwritten read")));
            lines.extend(unwritten.iter().take(SHOWN_DETAILS).map(|read| format!("  {read}")));
        }
        lines.extend(
            self.other_failures
                .iter()
                .map(|(description, path)| format!("another failure, saved as {}: {description}", path.display())),
        );
        lines.push(match stop_reason {
            StopReason::Finished | StopReason::TimeLimit => {
                format!("the result showed the symptom in {} of {}", rate.shown, count(rate.runs, "last run"))
            }
            _ => "stopped early; the same command resumes".to_owned(),
        });
        if matches!(stop_reason, StopReason::TimeLimit) {
            lines.push("stopped at the time limit; the same command resumes".to_owned());
        }
        lines.push(format!(
            "{} -> {} in {:.2} s and {} ({} invalid): {}{}",
            self.instructions_before,
            count(case.size().instructions, "instruction"),
            self.seconds,
            count(statistics.tests, "test"),
            statistics.invalid_candidates,
            self.path.display(),
            self.launch_path().map_or(String::new(), |path| format!(", {}", path.display())),
        ));
        lines.join("\n")
    }
}
