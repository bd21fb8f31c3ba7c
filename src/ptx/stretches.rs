//! Stretches of blocks that control enters only at the top. A register that a stretch does not write has the same
//! sources throughout it, which spares a merge for every register in every block.

use super::Block;

/// How far back the top of a stretch is looked for. Longer ones are chains of short ones.
const LONGEST: usize = 64;

/// Each block's links to earlier blocks, or to itself if every stretch that ends there is entered from the side.
pub struct Stretches(Vec<Links>);

#[derive(Clone, Copy)]
struct Links {
    near: usize,
    /// Further along the chain of `near` links, at distances that make a search logarithmic.
    far: usize,
    depth: usize,
}

impl Stretches {
    pub fn of(blocks: &[Block]) -> Stretches {
        let mut all: Vec<Links> = Vec::with_capacity(blocks.len());
        for block in 0..blocks.len() {
            all.push(nearest_top(blocks, block).map_or(Links { near: block, far: block, depth: 0 }, |near| {
                let (first, second) = (all[near], all[all[near].far]);
                let are_even = first.depth - second.depth == second.depth - all[second.far].depth;
                Links { near, far: if are_even { second.far } else { near }, depth: first.depth + 1 }
            }));
        }
        Stretches(all)
    }

    /// The first block, not before `earliest`, from whose start every path to `block` runs through only the blocks
    /// between the two.
    pub fn top(&self, mut block: usize, earliest: usize) -> usize {
        while let Some(top) =
            [self.0[block].far, self.0[block].near].into_iter().find(|top| (earliest..block).contains(top))
        {
            block = top;
        }
        block
    }
}

fn nearest_top(blocks: &[Block], end: usize) -> Option<usize> {
    let mut top = end;
    for block in (0..=end).rev().take(LONGEST) {
        let predecessors = &blocks[block].predecessors;
        if blocks[block].is_entry || predecessors.len() > LONGEST || predecessors.iter().any(|&from| from >= end) {
            return None;
        }
        top = predecessors.iter().copied().fold(top, usize::min);
        if top + 1 >= block {
            return Some(top).filter(|&top| top < end);
        }
    }
    None
}
