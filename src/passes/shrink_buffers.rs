//! Shortens buffers, and packs what one thread touches.
//!
//! ```text
//! count = 4096                 ->  values = [0, 7]
//! ld.global.u32 %a, [%p+148];      ld.global.u32 %a, [%p+4];
//! ```

use super::support::recorded::{self, Bases};
use crate::{
    Edit, Pass, Subject,
    launch::{Launch, Pointer},
};
use itertools::Itertools;
use std::collections::BTreeMap;

pub fn pass() -> Pass {
    Pass::new("shrink-buffers", "Shortens buffers, and packs what one thread touches", edits)
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let Some(launch) = subject.case.launch() else { return Vec::new() };
    let mut edits = Vec::from_iter(pack(subject, launch));
    for (index, buffer) in launch.buffers.iter().enumerate().filter(|(_, buffer)| buffer.variable.is_none()) {
        let (size, element) = (buffer.data.len(), buffer.element.bytes());
        let lengths =
            [element, size / 256, size / 16, size / 4, size / 2].map(|length| length.next_multiple_of(element));
        for length in lengths.into_iter().filter(|length| (1..size).contains(length)).sorted().dedup() {
            let mut shorter = launch.clone();
            recorded::refill(&mut shorter, index, buffer.data[..length].to_vec());
            edits.push(Edit::new().relaunch(&subject.case, shorter));
        }
    }
    edits
}

/// Leaves in each buffer only the places that the thread's accesses go to, in the order of their first use.
fn pack(subject: &Subject, launch: &Launch) -> Option<Edit> {
    let path = subject.path()?;
    let sizes: BTreeMap<usize, usize> =
        path.steps.iter().filter_map(|step| Some((step.statement, step.memory.as_ref()?.bytes))).collect();
    let mut contents = vec![Vec::new(); launch.buffers.len()];
    let mut moved = BTreeMap::new();
    let (mut edit, mut bases) = (Edit::new(), Bases::new(&subject.case));
    for (index, place) in recorded::fixed_accesses(&subject.case, path) {
        let (size, bytes) = (sizes[&index], &mut contents[place.buffer]);
        let old = launch.buffers[place.buffer].data.get(place.offset..place.offset + size)?;
        let offset = *moved.entry((place.buffer, place.offset, size)).or_insert_with(|| {
            bytes.resize(bytes.len().next_multiple_of(size.max(1)), 0);
            bytes.extend_from_slice(old);
            bytes.len() - size
        });
        edit = edit.and(bases.redirect(index, Pointer { buffer: place.buffer, offset })?);
    }
    let mut packed = launch.clone();
    for (buffer, bytes) in contents.into_iter().enumerate().filter(|(_, bytes)| !bytes.is_empty()) {
        recorded::refill(&mut packed, buffer, bytes);
    }
    Some(edit.relaunch(&subject.case, packed))
}
