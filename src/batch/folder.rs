//! The output folder. Each finding has a folder of its own there, so any number of processes can share it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::{Error, Result};

const MARK: &str = ".ptx-reduce-batch";
pub const REDUCED: &str = "reduced";
pub const GROUPS: &str = "groups";
pub const EARLIER_GROUPS: &str = "earlier-groups";
pub const SUMMARY: &str = "summary.json";
pub const INDEX: &str = "index.html";
const OURS: [&str; 5] = [REDUCED, GROUPS, EARLIER_GROUPS, SUMMARY, INDEX];

/// Makes the folder, or checks that nothing there that a batch would replace is someone else's. Gives its full path.
pub fn claim(path: &Path) -> Result<PathBuf> {
    // The mark is made before anything else, so it is looked for last.
    if let Some(taken) = OURS.map(|name| path.join(name)).iter().find(|own| own.exists() && !is_ours(own)) {
        return Err(Error::Input(format!(
            "{} is not from a batch; choose another folder for the results",
            taken.display()
        )));
    }
    fs::create_dir_all(path)
        .and_then(|()| fs::write(path.join(MARK), ""))
        .and_then(|()| path.canonicalize())
        .map_err(|cause| Error::Input(format!("cannot write to {}: {cause}", path.display())))
}

/// Whether a batch wrote this, so that it holds no findings.
pub fn is_ours(path: &Path) -> bool {
    OURS.iter().any(|name| path.ends_with(name)) && path.with_file_name(MARK).exists()
}

/// A folder's name that is safe in a path and a link, and differs for any two places.
pub fn name_for(place: &Path) -> String {
    let stem = place.file_stem().unwrap_or_default().to_string_lossy();
    let safe: String =
        stem.chars().take(60).map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '-' }).collect();
    let hash = blake3::hash(place.as_os_str().as_encoded_bytes()).to_hex();
    format!("{safe}-{}", &hash[..10]).trim_start_matches('-').to_owned()
}
