//! A bundle's files, and writing them without replacing anything.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use flate2::{Compression, write::GzEncoder};

use crate::{Error, Result};

const PROGRAMS: [&str; 2] = ["repro.sh", "test"];

/// Contents by name. Every name is ours, and none comes from the case.
#[derive(Default)]
pub struct Files(BTreeMap<String, Vec<u8>>);

fn mode(name: &str) -> u32 {
    if PROGRAMS.contains(&name) { 0o755 } else { 0o644 }
}

fn archive_path(folder: &Path) -> Result<PathBuf> {
    let named = if folder.file_name().is_some() { Ok(folder.components().collect()) } else { folder.canonicalize() };
    named.map(|path: PathBuf| path.with_added_extension("tar.gz")).map_err(Error::reading(folder))
}

pub fn check(folder: &Path, archive: bool) -> Result<()> {
    let exists = |path: &Path| path.symlink_metadata().is_ok();
    let is_free = !exists(folder) || folder.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    let taken = if is_free { archive.then(|| archive_path(folder)).transpose()? } else { Some(folder.to_owned()) };
    match taken.filter(|path| exists(path)) {
        Some(path) => Err(Error::Input(format!(
            "{} already exists, and a bundle replaces nothing; name a new folder",
            path.display()
        ))),
        None => Ok(()),
    }
}

impl Files {
    pub fn add(&mut self, name: impl Into<String>, bytes: impl Into<Vec<u8>>) {
        self.0.insert(name.into(), bytes.into());
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.iter().map(|(name, bytes)| (&name[..], &bytes[..]))
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        check(folder, false)?;
        fs::create_dir_all(folder).map_err(Error::writing(folder))?;
        self.iter().try_for_each(|(name, bytes)| {
            let path = folder.join(name);
            let file = File::options().write(true).create_new(true).mode(mode(name)).open(&path);
            file.and_then(|mut file| file.write_all(bytes)).map_err(Error::writing(&path))
        })
    }

    /// The archive records no owner and no time.
    pub fn archive(&self, folder: &Path) -> Result<PathBuf> {
        let path = archive_path(folder)?;
        let pack = || -> io::Result<File> {
            let mut archive = tar::Builder::new(GzEncoder::new(File::create_new(&path)?, Compression::default()));
            let top = Path::new(path.file_stem().unwrap_or_default()).file_stem().unwrap_or_default();
            for (name, bytes) in self.iter() {
                let mut header = tar::Header::new_gnu();
                header.set_size(bytes.len() as u64);
                header.set_mode(mode(name));
                header.set_uid(0);
                header.set_gid(0);
                // GNU tar warns of a time of zero.
                header.set_mtime(1_000_000_000);
                archive.append_data(&mut header, Path::new(top).join(name), bytes)?;
            }
            archive.into_inner()?.finish()
        };
        pack().map_err(Error::writing(&path))?;
        Ok(path)
    }
}
