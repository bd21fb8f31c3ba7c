//! `manifest.json`: a bundle's facts for programs.

use serde_json::{Map, Value, json};

use super::{
    Facts,
    contents::{definedness, environment},
    folder::Files,
    privacy::{compiler_name, scrub},
    versions::Row,
};
use crate::toolchain::Build;

/// Raised when a key goes or changes its meaning.
const FORMAT: u32 = 1;

pub fn text(facts: &Facts, title: &str, files: &Files) -> String {
    let probe = &facts.probe;
    let build = |build: &Build| json!({ "compiler": compiler_name(&build.compiler), "flags": build.arguments() });
    let row = |row: &Row| {
        let cells =
            facts.versions.levels.iter().zip(&row.cells).map(|(level, seen)| (format!("-O{level}"), json!(seen)));
        json!({ "compiler": compiler_name(&row.compiler), "levels": cells.collect::<Map<_, _>>() })
    };
    let hashes = files.iter().map(|(name, bytes)| (name.to_owned(), json!(blake3::hash(bytes).to_string())));
    let manifest = json!({
        "format": FORMAT,
        "generator": concat!("ptx-reduce ", env!("CARGO_PKG_VERSION")),
        "title": title,
        "symptom": scrub(&probe.finding.observation.signature),
        "instructions": probe.case().size().instructions,
        "suspect": probe.bug.suspect(probe.case()).as_ref().map(build),
        "control": probe.bug.control().map(build),
        "definedness": definedness(probe),
        "rate": probe.rate,
        "confirmed": facts.is_confirmed,
        "environment": environment(probe).into_iter().map(|(key, text)| (key.to_lowercase(), json!(text))).collect::<Map<_, _>>(),
        "versions": facts.versions.rows.iter().map(row).collect::<Value>(),
        "bisection": facts.bisection,
        "workarounds": facts.workarounds,
        "first_wrong": facts.first_wrong,
        "blake3": hashes.collect::<Map<_, _>>(),
    });
    format!("{manifest:#}\n")
}
