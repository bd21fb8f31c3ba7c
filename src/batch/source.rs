//! Findings on disk, and sharing them out among machines.

use std::{
    cmp::Reverse,
    fs,
    path::{Path, PathBuf},
    str::FromStr,
};

use itertools::Itertools;
use walkdir::WalkDir;

use super::folder;
use crate::{
    Error, Result,
    input::{self, Input},
    launch::Launch,
    save,
};

/// Where a finding is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// The PTX file, or the folder with `kernel.ptx` and `launch.toml`.
    pub path: PathBuf,
    pub ptx: PathBuf,
    pub launch: Option<PathBuf>,
}

/// One of N parts of a campaign, written `I/N`. Parts count from 1 or from 0, so `0/4` is `4/4`.
#[derive(Clone, Copy, Debug)]
pub struct Shard {
    index: usize,
    count: usize,
}

/// The findings in and below some folders, the largest first. A file that is named directly is a finding whatever its
/// name, and what cannot be looked into is one that will fail.
pub fn find(roots: &[PathBuf]) -> Result<Vec<Source>> {
    let mut sources = Vec::new();
    for root in roots {
        root.metadata().map_err(Error::reading(root))?;
        let mut walk = WalkDir::new(root).follow_links(true).into_iter().filter_entry(|entry| {
            entry.depth() == 0
                || !(entry.file_name().as_encoded_bytes().starts_with(b".") || folder::is_ours(entry.path()))
        });
        while let Some(entry) = walk.next() {
            match entry {
                Ok(entry) if !entry.file_type().is_dir() => {
                    sources.extend((entry.depth() == 0 || is_ptx(entry.path())).then(|| Source::file(entry.path())))
                }
                Ok(entry) => {
                    if let Some(source) = Source::folder(entry.path()) {
                        sources.push(source);
                        walk.skip_current_dir();
                    }
                }
                Err(error) if error.loop_ancestor().is_some() => {}
                Err(error) => {
                    sources.extend(error.path().filter(|path| is_ptx(path) || path.is_dir()).map(Source::file))
                }
            }
        }
    }
    if sources.is_empty() {
        let places = roots.iter().map(|root| root.display()).join(", ");
        return Err(Error::Input(format!(
            "there is no .ptx file, and no folder with kernel.ptx and launch.toml, in {places}"
        )));
    }
    sources.sort_by_cached_key(|source| {
        (Reverse(source.ptx.metadata().map_or(0, |file| file.len())), source.path.clone())
    });
    Ok(sources.into_iter().unique_by(Source::place).collect())
}

fn is_ptx(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("ptx"))
}

impl Source {
    fn file(path: &Path) -> Source {
        Source {
            path: path.into(),
            ptx: path.into(),
            launch: Some(save::launch_path(path)).filter(|launch| launch.exists()),
        }
    }

    /// A `launch.toml` among PTX files of other names makes no finding: they may be sharing it.
    fn folder(path: &Path) -> Option<Source> {
        let (ptx, launch) = (path.join("kernel.ptx"), path.join("launch.toml"));
        let has_other_ptx = || WalkDir::new(path).into_iter().flatten().any(|entry| is_ptx(entry.path()));
        (launch.exists() && (ptx.exists() || !has_other_ptx())).then(|| Source {
            path: path.into(),
            ptx,
            launch: Some(launch),
        })
    }

    /// The same however the path is spelt.
    pub(super) fn place(&self) -> PathBuf {
        self.path.canonicalize().unwrap_or_else(|_| self.path.clone())
    }

    pub(super) fn read(&self) -> Result<(Input, Option<Launch>)> {
        // Opening a pipe would wait for ever.
        if !fs::metadata(&self.ptx).map_err(Error::reading(&self.ptx))?.is_file() {
            return Err(Error::Input(format!("{} is not a file or a folder that can be read", self.ptx.display())));
        }
        let launch = self.launch.as_deref().map(Launch::load).transpose()?;
        // Every group gets a bundle, and nobody watches a batch.
        if let Some(file) = self.launch.as_deref().map(Launch::outside_files).transpose()?.iter().flatten().next() {
            return Err(Error::Input(format!(
                "the launch file reads {}, which is outside its folder and would go into a bundle; copy it into that folder if it may be shared",
                file.display()
            )));
        }
        Ok((input::read(&self.ptx)?, launch))
    }
}

impl Shard {
    /// This part's findings. Dealing them out in turn, the largest first, gives each part about the same work.
    pub fn select(self, sources: Vec<Source>) -> Vec<Source> {
        sources.into_iter().skip(self.index).step_by(self.count).collect()
    }
}

impl FromStr for Shard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Shard> {
        match text.split_once('/').map(|(index, count)| (index.parse::<usize>(), count.parse())) {
            Some((Ok(index), Ok(count))) if count > 0 && index <= count => {
                Ok(Shard { index: index.checked_sub(1).unwrap_or(count - 1), count })
            }
            _ => Err(Error::Input(format!("`{text}` is not a shard such as 3/8, the third of eight"))),
        }
    }
}
