//! What became of one finding, as it is kept on disk.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use crate::{Case, Error, Result, Shape, input::BuildHint, launch::Launch, process::CrashSite, save};

const FILE: &str = "entry.json";
const RESULT: &str = "reduced.ptx";

/// One finding of a batch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// The finding's path, or the name that the caller gave it.
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub(super) folder: PathBuf,
    /// The result, or why there is none.
    pub outcome: Result<Reduced, String>,
    /// A hash of the finding and the symptoms.
    pub(super) job: String,
    /// A hash of the search's settings. Absent where another try with the same ones may get further.
    pub(super) effort: Option<String>,
}

/// A reduced finding, and the evidence by which it is grouped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reduced {
    pub symptom: String,
    pub shape: Shape,
    pub crash_site: Option<CrashSite>,
    /// Whether each build that could be tried shows the symptom on the result.
    pub builds: BTreeMap<String, bool>,
    pub compiler: Option<String>,
    pub fingerprint: String,
    pub instructions_before: usize,
    pub instructions_after: usize,
    pub tests: usize,
    pub seconds: f64,
    /// `finished`, `time_limit`, or `failed` and the cause.
    pub stop_reason: String,
    /// For a case that is run, whether `bundled` ran it and found it defined.
    pub is_defined: Option<bool>,
    pub(super) recipe: Recipe,
}

/// What it takes, besides its files, to see a result's bug again in another process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Recipe {
    pub file_name: OsString,
    pub hint: Option<BuildHint>,
    pub flags: Vec<String>,
    pub has_launch: bool,
}

impl Entry {
    /// Where the reduced PTX is, if there is any. Its launch is at [`save::launch_path`].
    pub fn result(&self) -> PathBuf {
        self.folder.join(RESULT)
    }

    /// Whether the finding is not to blame for a failure: the machine could not test it, or no shard has.
    pub fn is_untested(&self) -> bool {
        self.outcome.is_err() && self.effort.is_none()
    }

    pub(super) fn case(&self, recipe: &Recipe) -> Result<Case> {
        let path = self.result();
        let case = Case::from_text(fs::read(&path).map_err(Error::reading(&path))?).with_flags(recipe.flags.clone());
        Ok(if recipe.has_launch { case.with_launch(Launch::load(&save::launch_path(&path))?) } else { case })
    }

    /// An entry that nothing has been done for yet.
    pub(super) fn pending(name: String, folder: &Path, job: String) -> Entry {
        let outcome = Err("no run with these symptoms and builds has finished it".into());
        Entry { name, folder: folder.into(), outcome, job, effort: None }
    }

    /// What an earlier run made of the same job, else this.
    pub(super) fn or_saved(self) -> Entry {
        let saved = fs::read(self.folder.join(FILE)).ok().and_then(|text| serde_json::from_slice::<Entry>(&text).ok());
        match saved.filter(|saved| saved.job == self.job && (saved.outcome.is_err() || self.result().exists())) {
            Some(saved) => Entry { outcome: saved.outcome, effort: saved.effort, ..self },
            None => self,
        }
    }

    pub(super) fn save(&self) -> Result<()> {
        let text = serde_json::to_vec(self).map_err(Error::cannot(format!("describe {}", self.name)))?;
        save::write_atomically(&self.folder.join(FILE), &text)
    }
}
