//! Replacing files so that a kill at any moment leaves them whole.

use std::{
    ffi::OsString,
    fs, io,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
};

use crate::{Error, Result};

/// True for a dangling link too.
pub fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

pub fn is_same_file(one: &Path, other: &Path) -> bool {
    matches!((one.metadata(), other.metadata()), (Ok(one), Ok(other)) if (one.dev(), one.ino()) == (other.dev(), other.ino()))
}

/// A path with text before and after its file name.
pub fn beside(path: &Path, before: &str, after: &str) -> PathBuf {
    let mut name = OsString::from(before);
    name.extend([path.file_name().unwrap_or_default(), after.as_ref()]);
    path.with_file_name(name)
}

/// The first numbered path that is free, and whose companion is free too.
pub fn first_free(numbered: impl Fn(u64) -> PathBuf, companion: impl Fn(&Path) -> PathBuf) -> PathBuf {
    (1..)
        .map(numbered)
        .find(|path| !exists(path) && !exists(&companion(path)))
        .expect("there are more numbers than files")
}

/// Makes something under a temporary name, which a later run reuses if this one is killed, and renames it into place.
fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let partial = beside(path, ".", ".partial");
    let clear = || if exists(&partial) { fs::remove_file(&partial) } else { Ok(()) };
    clear().and_then(|()| make(&partial)).and_then(|()| fs::rename(&partial, path)).and(clear())
}

/// Readers see the old contents or the new, never a part. A file that is replaced keeps its permissions.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = |partial: &Path| {
        fs::write(partial, bytes)
            .and_then(|()| path.metadata().map_or(Ok(()), |old| fs::set_permissions(partial, old.permissions())))
    };
    replace(path, write).map_err(Error::writing(path))
}

/// Replaces two files of one folder as one. No call renames two files, so for a moment both are links through one
/// more link, and that one is switched.
pub fn write_together(files: [(&Path, &[u8]); 2]) -> Result<()> {
    let home = beside(files[1].0, ".", ".pair");
    if files.iter().all(|(path, _)| path.exists()) {
        // Files that a kill left as links into the folder are made whole before it is cleared.
        for (path, _) in files.iter().filter(|(path, _)| path.is_symlink()) {
            write_atomically(path, &fs::read(path).map_err(Error::reading(path))?)?;
        }
        switch(&home, files).map_err(Error::writing(&home))?;
    }
    files.iter().try_for_each(|(path, bytes)| write_atomically(path, bytes))?;
    if exists(&home) { fs::remove_dir_all(&home).map_err(Error::writing(&home)) } else { Ok(()) }
}

fn switch(home: &Path, files: [(&Path, &[u8]); 2]) -> io::Result<()> {
    if exists(home) {
        fs::remove_dir_all(home)?;
    }
    fs::create_dir(home)?;
    for (number, (path, bytes)) in files.iter().enumerate() {
        for version in ["old", "new"] {
            fs::create_dir_all(home.join(version))?;
        }
        fs::copy(path, home.join(format!("old/{number}")))?;
        fs::write(home.join(format!("new/{number}")), bytes)?;
    }
    symlink("old", home.join("current"))?;
    for (number, (path, _)) in files.iter().enumerate() {
        replace(path, |link| {
            symlink(Path::new(home.file_name().unwrap_or_default()).join(format!("current/{number}")), link)
        })?;
    }
    replace(&home.join("current"), |link| symlink("new", link))
}
