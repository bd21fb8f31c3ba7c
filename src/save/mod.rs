//! Keeping the best case on disk, without losing any file of the user's, so that a killed run can resume.

mod files;

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

pub use files::write_atomically;
use serde::{Deserialize, Serialize};

use self::files::{beside, exists, first_free, is_same_file};
use crate::{Case, Error, Result, launch::Launch};

const FORMAT: u32 = 1;

/// What a run is of. It resumes only from a run of the same.
#[derive(Clone, Debug)]
pub struct Job {
    /// The file that the user named, unless it is standard input.
    pub input: Option<PathBuf>,
    /// Other files of the user's that the result must not replace.
    pub other_inputs: Vec<PathBuf>,
    /// Text that differs whenever the launch, the builds or the symptoms do.
    pub settings: String,
    /// The PTX that was read from the input.
    pub text: Vec<u8>,
}

/// `NAME.state.json`
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct State {
    format: u32,
    settings: String,
    input: String,
    instructions_before: usize,
    /// The result's hash and flags. The state is written first, so it names the previous result too.
    results: Vec<(String, Vec<String>)>,
}

/// The place of a result. It is locked against other runs, and nothing there changes before the first save.
pub struct Destination {
    path: PathBuf,
    in_place: bool,
    state: State,
    /// Whether the files there are this job's.
    is_claimed: bool,
    saved_launch: Option<String>,
    /// Data files that this run made, and may delete.
    own_data: Vec<PathBuf>,
    lock: (PathBuf, File),
}

fn hash(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex().to_string()
}

/// The launch file that belongs to a result: `out.launch.toml` for `out.ptx`.
pub fn launch_path(result: &Path) -> PathBuf {
    result.with_extension("launch.toml")
}

/// Writes a case, with its launch and data, to a place where nothing else is being saved.
pub fn write_case(case: &Case, path: &Path) -> Result<()> {
    if let Some(launch) = case.launch() {
        write_atomically(&launch_path(path), write_data(launch, path, &mut Vec::new())?.0.as_bytes())?;
    }
    write_atomically(path, &case.to_bytes())
}

/// Writes the data files that are missing, and adds them to `made`. Gives the launch file's text, and all that it names.
fn write_data(launch: &Launch, result: &Path, made: &mut Vec<PathBuf>) -> Result<(String, Vec<PathBuf>)> {
    let (mut text, files) = launch.to_files();
    // Results in one folder share no data file, so none loses one when another is done with it.
    let owner = result
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .replace(|letter: char| !letter.is_ascii_alphanumeric() && !"._-".contains(letter), "_");
    let mut named = Vec::new();
    for (name, data) in files {
        let path = result.with_file_name(format!("{owner}.{name}"));
        text = text.replace(&format!("\"{name}\""), &format!("\"{owner}.{name}\""));
        if !exists(&path) {
            write_atomically(&path, &data)?;
            made.push(path.clone());
        }
        named.push(path);
    }
    Ok((text, named))
}

impl Destination {
    /// With no path, the input is reduced in place, and a copy is kept as `FILE.orig`.
    pub fn open(path: Option<&Path>, job: &Job) -> Result<Destination> {
        let in_place = path.is_none();
        let path = match (path, &job.input) {
            (Some(path), _) => path.to_owned(),
            (None, Some(input)) => input.canonicalize().map_err(Error::reading(input))?,
            (None, None) => return Err(Error::Input("standard input cannot be reduced in place".into())),
        };
        if path.file_name().is_none() || path.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(Error::Input(format!("the result cannot go to {}, which is not a plain file", path.display())));
        }
        let ours = [path.clone(), launch_path(&path)];
        if let Some(input) = job
            .input
            .iter()
            .chain(&job.other_inputs)
            .find(|input| !in_place && ours.iter().any(|own| is_same_file(own, input)))
        {
            return Err(Error::Input(format!(
                "the result would replace {}; choose another name with -o, or use --in-place",
                input.display()
            )));
        }
        let state = State {
            format: FORMAT,
            settings: hash(job.settings.as_bytes()),
            input: hash(&job.text),
            ..State::default()
        };
        Ok(Destination {
            lock: lock(&path)?,
            path,
            in_place,
            state,
            is_claimed: false,
            saved_launch: None,
            own_data: Vec::new(),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn state_path(&self) -> PathBuf {
        self.path.with_extension("state.json")
    }

    fn backup_path(&self) -> PathBuf {
        beside(&self.path, "", ".orig")
    }

    fn saved_state(&self) -> Option<State> {
        serde_json::from_slice(&fs::read(self.state_path()).ok()?).ok().filter(|state: &State| state.format == FORMAT)
    }

    /// The result of an earlier run of this job, if it is still as that run left it.
    pub fn earlier_result(&self, has_launch: bool) -> Option<Case> {
        let (saved, text) = (self.saved_state()?, fs::read(&self.path).ok()?);
        let is_same_input = if self.in_place { exists(&self.backup_path()) } else { saved.input == self.state.input };
        let (_, flags) = saved
            .results
            .iter()
            .rfind(|(result, _)| is_same_input && saved.settings == self.state.settings && *result == hash(&text))?;
        let case = Case::from_text(text).with_flags(flags.clone());
        Some(if has_launch { case.with_launch(Launch::load(&launch_path(&self.path)).ok()?) } else { case })
    }

    /// Carries on from [`Destination::earlier_result`], which later saves replace. Gives the first input's instructions.
    pub fn resume(&mut self) -> usize {
        self.state = self.saved_state().unwrap_or(self.state.clone());
        self.is_claimed = true;
        self.state.instructions_before
    }

    /// Saves a case over the last one. The first save moves an earlier result or backup aside, and says where to.
    pub fn save(&mut self, case: &Case) -> Result<Option<PathBuf>> {
        let moved = if self.is_claimed { None } else { self.claim(case)? };
        let text = case.to_bytes();
        self.state.results.drain(..self.state.results.len().saturating_sub(1));
        self.state.results.push((hash(&text), case.flags().to_vec()));
        write_atomically(
            &self.state_path(),
            &serde_json::to_vec(&self.state).map_err(Error::cannot("describe the run"))?,
        )?;
        let Some(launch) = case.launch() else { return write_atomically(&self.path, &text).map(|()| moved) };

        let (launch_text, named) = write_data(launch, &self.path, &mut self.own_data)?;
        match self.saved_launch.as_ref() == Some(&launch_text) {
            true => write_atomically(&self.path, &text)?,
            false => files::write_together([(&launch_path(&self.path), launch_text.as_bytes()), (&self.path, &text)])?,
        }
        self.saved_launch = Some(launch_text);
        self.own_data
            .extract_if(.., |path| !named.contains(path))
            .try_for_each(|stale| fs::remove_file(&stale).map_err(Error::writing(&stale)))?;
        Ok(moved)
    }

    fn claim(&mut self, case: &Case) -> Result<Option<PathBuf>> {
        let rename = |from: &Path, to: &Path| {
            exists(from).then(|| fs::rename(from, to).map(|()| to.to_owned())).transpose().map_err(Error::writing(from))
        };
        let numbered = first_free(|number| self.path.with_extension(format!("{number}.ptx")), launch_path);
        let moved = if self.in_place {
            let backup = self.backup_path();
            let moved =
                rename(&backup, &first_free(|number| beside(&backup, "", &format!(".{number}")), Path::to_owned))?;
            write_atomically(&backup, &fs::read(&self.path).map_err(Error::reading(&self.path))?)?;
            moved
        } else {
            rename(&self.path, &numbered)?
        };
        if case.launch().is_some() || moved.is_some() && !self.in_place {
            rename(&launch_path(&self.path), &launch_path(&numbered))?;
        }
        if self.saved_state().is_none() {
            rename(
                &self.state_path(),
                &first_free(|number| self.path.with_extension(format!("{number}.state.json")), Path::to_owned),
            )?;
        }
        (self.is_claimed, self.state.instructions_before) = (true, case.size().instructions);
        Ok(moved)
    }

    /// Saves a case beside the result as `NAME.KIND-N.ptx`, under the first number that is free.
    pub fn save_aside(&self, kind: &str, case: &Case) -> Result<PathBuf> {
        let path = first_free(|number| self.path.with_extension(format!("{kind}-{number}.ptx")), launch_path);
        write_case(case, &path).map(|()| path)
    }

    /// Ends a run that has nothing left to do. In place, the result is from now on an input like any other.
    pub fn finish(&self) -> Result<()> {
        if self.in_place {
            fs::remove_file(self.state_path()).map_err(Error::writing(&self.state_path()))
        } else {
            Ok(())
        }
    }
}

fn lock(result: &Path) -> Result<(PathBuf, File)> {
    let path = beside(result, ".", ".lock");
    loop {
        let file = File::options().append(true).create(true).open(&path).map_err(|cause| {
            Error::Input(format!("cannot write {}: {cause}; choose another place with -o", result.display()))
        })?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                return Err(Error::Input(format!(
                    "another run is writing {}; wait for it, or choose another name with -o",
                    result.display()
                )));
            }
            Err(TryLockError::Error(cause)) => return Err(Error::writing(&path)(cause)),
            // The run that held it may have removed it meanwhile.
            Ok(()) if std::os::unix::fs::MetadataExt::nlink(&file.metadata().map_err(Error::writing(&path))?) == 0 => {}
            Ok(()) => return Ok((path, file)),
        }
    }
}

impl Drop for Destination {
    fn drop(&mut self) {
        // A lock file that stays is harmless.
        let _ = fs::remove_file(&self.lock.0);
    }
}
