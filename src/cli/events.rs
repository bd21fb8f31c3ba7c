//! `--events`: one JSON object a line, for programs in other languages.

use ptx_reduce::{Event, batch::Entry};
use serde_json::{Value, json};

pub fn line(event: Event) -> String {
    let object = match event {
        Event::Best { case, pass, statistics, .. } => {
            json!({ "event": "best", "pass": pass, "instructions": case.size().instructions, "tests": statistics.tests, "seconds": statistics.seconds })
        }
        Event::Tested { pass, statistics } => {
            json!({ "event": "tested", "pass": pass, "tests": statistics.tests, "seconds": statistics.seconds })
        }
        Event::OtherFailure { description, .. } => json!({ "event": "other_failure", "description": description }),
        Event::Flaky { tries } => json!({ "event": "flaky", "tries": tries }),
        _ => return String::new(),
    };
    format!("{object}\n")
}

pub fn closing_line(mut summary: Value) -> String {
    summary["event"] = "done".into();
    format!("{summary}\n")
}

pub fn finding_line(entry: &Entry) -> String {
    let object = match &entry.outcome {
        Ok(reduced) => json!({
            "event": "reduced",
            "finding": entry.name,
            "result": entry.result().to_string_lossy(),
            "symptom": reduced.symptom,
            "fingerprint": reduced.fingerprint,
            "instructions": reduced.instructions_after,
        }),
        Err(reason) => json!({ "event": "failed", "finding": entry.name, "reason": reason }),
    };
    format!("{object}\n")
}
