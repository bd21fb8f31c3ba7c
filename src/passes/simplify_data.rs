//! Makes the values in buffers and arguments zero, one or a few bits.
//!
//! ```text
//! values = [0, 3735928559]  ->  values = [0, 32768]
//! ```

use super::support::recorded::refill;
use crate::{
    Edit, Pass, Subject,
    launch::{Argument, Launch},
};

pub fn pass() -> Pass {
    Pass::new("simplify-data", "Makes the values in buffers and arguments zero, one or a few bits", edits)
}

/// Longer buffers are cleared by parts, and not by elements.
const MOST_ELEMENTS: usize = 16;

fn edits(subject: &Subject) -> Vec<Edit> {
    let Some(launch) = subject.case.launch() else { return Vec::new() };
    let mut launches: Vec<Launch> = Vec::new();
    for (index, buffer) in launch.buffers.iter().enumerate().filter(|(_, buffer)| buffer.data.set_bits() > 0) {
        let (size, element) = (buffer.data.len(), buffer.element.bytes());
        let mut overwrite = |start: usize, new: &[u8]| {
            let (mut changed, mut bytes) = (launch.clone(), buffer.data.to_vec());
            bytes[start..start + new.len()].copy_from_slice(new);
            refill(&mut changed, index, bytes);
            launches.push(changed);
        };
        overwrite(0, &vec![0; size]);
        if size / element > MOST_ELEMENTS || element > 8 {
            // Each choice is a copy of the buffer, so a large one gets few.
            let part = (size / if size > 1 << 20 { 2 } else { 8 }).next_multiple_of(element).max(element);
            (0..size).step_by(part).for_each(|start| overwrite(start, &vec![0; part.min(size - start)]));
            continue;
        }
        for (position, bytes) in buffer.data.chunks_exact(element).enumerate() {
            let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            simpler(bits).for_each(|bits| overwrite(position * element, &bits.to_le_bytes()[..element]));
        }
    }
    for (position, argument) in launch.arguments.iter().enumerate() {
        let &Argument::Scalar { ty, bits } = argument else { continue };
        launches.extend(simpler(bits).map(|bits| {
            let mut changed = launch.clone();
            changed.arguments[position] = Argument::Scalar { ty, bits };
            changed
        }));
    }
    launches.into_iter().map(|changed| Edit::new().relaunch(&subject.case, changed)).collect()
}

/// Zero, one, and the top bit of the value and of each of its lower halves.
fn simpler(bits: u64) -> impl Iterator<Item = u64> {
    let top = |value: u64| value.checked_ilog2().map_or(0, |bit| 1 << bit);
    let choices = [0, 1, top(bits & 0xFF), top(bits & 0xFFFF), top(bits), bits & 0xFFFF];
    itertools::Itertools::unique(choices.into_iter()).filter(move |choice| choice.count_ones() < bits.count_ones())
}
