//! Launches fewer blocks and threads, with less shared memory.
//!
//! ```text
//! grid = [80, 1, 1]    ->  grid = [1, 1, 1]
//! block = [256, 1, 1]      block = [32, 1, 1]
//! ```

use super::support::{change_header, recorded};
use crate::{Edit, Pass, Subject, launch::Launch};
use itertools::Itertools;

pub fn pass() -> Pass {
    Pass::new("shrink-grid", "Launches fewer blocks and threads, with less shared memory", edits)
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let (Some(launch), Some(kernel)) = (subject.case.launch(), recorded::kernel(&subject.case)) else {
        return Vec::new();
    };
    let thread = subject.path().map(|path| path.thread);
    let smaller = |lengths: [u32; 3], needed: Option<[u32; 3]>| {
        let at_most = |most: u32| lengths.map(|length| length.min(most));
        let up_to_thread = needed.map(|index| index.map(|at| at + 1));
        let choices = [at_most(1), at_most(2), at_most(32), lengths.map(|length| length.div_ceil(2))]
            .into_iter()
            .chain(up_to_thread);
        choices
            .filter(move |choice| *choice != lengths)
            .sorted_by_key(|choice| choice.iter().map(|&length| u64::from(length)).product::<u64>())
            .dedup()
    };
    let grids = smaller(launch.grid, thread.map(|thread| thread.block)).map(|grid| Launch { grid, ..launch.clone() });
    let blocks =
        smaller(launch.block, thread.map(|thread| thread.thread)).map(|block| Launch { block, ..launch.clone() });
    let plain = [
        Launch { cluster: None, cooperative: false, ..launch.clone() },
        Launch { shared: 0, ..launch.clone() },
        Launch { shared: launch.shared / 2, ..launch.clone() },
    ];
    let relaunch = |new: Launch| {
        let is_resized = new.block != launch.block;
        change_header(Edit::new(), subject.module(), kernel.header, |header| {
            header.signature.tuning.retain(|directive| !is_resized || directive.name != ".reqntid")
        })
        .relaunch(&subject.case, new)
    };
    grids.chain(blocks).chain(plain).map(relaunch).collect()
}
