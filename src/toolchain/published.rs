//! The versions of a tool that NVIDIA has published, as the user's pip lists them.

use std::{path::Path, time::Duration};

use itertools::Itertools;

use super::store::{Tool, numbers, run};
use crate::{Cancel, Error, Result};

/// CUDA 11 and 12 each have a wheel of their own. Later versions share one.
const WHEELS: [u32; 3] = [11, 12, 13];

/// From the oldest. Any of them can be given to [`locate`](super::locate).
pub fn published(tool: Tool, cancel: &Cancel) -> Result<Vec<String>> {
    let (mut versions, mut complaint) = (Vec::new(), String::new());
    for major in WHEELS {
        let arguments = ["-m", "pip", "index", "versions", "--only-binary=:all:", &tool.wheel(major)];
        complaint = run(Path::new("python3"), &arguments, Some(Duration::from_secs(120)), cancel)?.output;
        // Not every tool has every wheel, and a wheel's name may first have been reserved with a version 0.
        versions.extend(listed(&complaint).filter(|version| version[0] >= major));
    }
    if versions.is_empty() {
        return Err(Error::Environment(format!("pip lists no versions of {tool}:\n{}", complaint.trim_end())));
    }
    Ok(versions.iter().sorted().dedup().map(|version| version.iter().join(".")).collect())
}

fn listed(output: &str) -> impl Iterator<Item = Vec<u32>> {
    let lists = output.lines().filter_map(|line| line.strip_prefix("Available versions:"));
    lists.flat_map(|list| list.split(',')).filter_map(|version| numbers(version.trim().split(".post").next()?))
}

#[test]
fn a_wheel_that_was_published_again_counts_as_its_release() {
    let output = "WARNING: experimental\nwheel (13.5.79.post1)\nAvailable versions: 13.5.79.post1, 13.1rc1, 13.0.88\n";
    assert_eq!(listed(output).collect_vec(), [[13, 5, 79], [13, 0, 88]]);
}
