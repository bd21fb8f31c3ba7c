//! Delta debugging over one pass's edits: which run of them to try next.
//!
//! The edits form a tree of runs. A run that fails is split, by weight, and the heaviest waiting run is tried first.

use std::{cmp::Reverse, collections::BinaryHeap, ops::Range};

use crate::{Case, Edit};

/// A run this short splits straight into single edits: another level of halves would cost more tests than it saves.
const SINGLES: usize = 3;

pub(super) type ChunkId = usize;

pub(super) struct Chunks {
    edits: Vec<Edit>,
    /// The weight of the edits before each index.
    weights: Vec<usize>,
    nodes: Vec<Node>,
    waiting: BinaryHeap<(usize, Reverse<ChunkId>)>,
}

struct Node {
    range: Range<usize>,
    parent: Option<ChunkId>,
    children: Range<ChunkId>,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Open,
    Failed,
    Succeeded,
}

impl Chunks {
    pub fn new(edits: Vec<Edit>, parts: usize) -> Chunks {
        let weights = std::iter::once(0)
            .chain(edits.iter().scan(0, |sum, edit| Some(*sum + edit.weight()).inspect(|next| *sum = *next)))
            .collect();
        let root = Node { range: 0..edits.len(), parent: None, children: 0..0, state: State::Open };
        let mut chunks = Chunks { edits, weights, nodes: vec![root], waiting: BinaryHeap::new() };
        match chunks.edits.len() {
            0 => {}
            length if parts > 1 && length > 1 => chunks.split(0, parts),
            _ => chunks.wait(0),
        }
        chunks
    }

    pub fn edits(&self, chunk: ChunkId) -> &[Edit] {
        &self.edits[self.nodes[chunk].range.clone()]
    }

    /// The next run that still has something to do in a case.
    pub fn next(&mut self, case: &Case) -> Option<ChunkId> {
        while let Some((_, Reverse(chunk))) = self.waiting.pop() {
            if self.is_covered(chunk) {
                continue;
            }
            if !self.edits(chunk).iter().any(|edit| edit.applies_to(case)) {
                self.nodes[chunk].state = State::Succeeded;
            } else if self.must_fail(chunk) {
                self.fail(chunk);
            } else {
                return Some(chunk);
            }
        }
        None
    }

    /// Whether a larger run that holds this one has succeeded.
    pub fn is_covered(&self, chunk: ChunkId) -> bool {
        std::iter::successors(self.nodes[chunk].parent, |&above| self.nodes[above].parent)
            .any(|above| self.nodes[above].state == State::Succeeded)
    }

    /// With the rest of a failed run applied, this part would make the same candidate again.
    fn must_fail(&self, chunk: ChunkId) -> bool {
        self.nodes[chunk].parent.map(|parent| &self.nodes[parent]).is_some_and(|parent| {
            parent.state == State::Failed
                && parent.children.clone().all(|other| other == chunk || self.nodes[other].state == State::Succeeded)
        }) && self.edits(chunk).len() > 1
    }

    pub fn succeed(&mut self, chunk: ChunkId) {
        self.nodes[chunk].state = State::Succeeded;
    }

    pub fn fail(&mut self, chunk: ChunkId) {
        self.nodes[chunk].state = State::Failed;
        self.anticipate_failure(chunk);
    }

    /// Offers a run's parts before its own verdict is in. False if there is nothing new to offer.
    pub fn anticipate_failure(&mut self, chunk: ChunkId) -> bool {
        let length = self.nodes[chunk].range.len();
        let can_split = length > 1 && self.nodes[chunk].children.is_empty();
        if can_split {
            self.split(chunk, if length <= SINGLES { length } else { 2 });
        }
        can_split
    }

    /// Offers a run again, which succeeded on a case that has changed since.
    pub fn retry(&mut self, chunk: ChunkId) {
        let copy = self.copy(chunk);
        self.wait(copy);
    }

    /// Fails a run that succeeded on a case that has changed since.
    pub fn refute(&mut self, chunk: ChunkId) {
        let copy = self.copy(chunk);
        self.fail(copy);
    }

    fn copy(&mut self, chunk: ChunkId) -> ChunkId {
        self.nodes.push(Node {
            range: self.nodes[chunk].range.clone(),
            parent: None,
            children: 0..0,
            state: State::Open,
        });
        self.nodes.len() - 1
    }

    fn wait(&mut self, chunk: ChunkId) {
        let range = &self.nodes[chunk].range;
        self.waiting.push((self.weights[range.end] - self.weights[range.start], Reverse(chunk)));
    }

    fn split(&mut self, chunk: ChunkId, parts: usize) {
        let Range { mut start, end } = self.nodes[chunk].range;
        let first = self.nodes.len();
        for left in (1..=parts.min(end - start)).rev() {
            let share = self.weights[start] + (self.weights[end] - self.weights[start]) / left;
            let cut = self.weights.partition_point(|&sum| sum < share).clamp(start + 1, end + 1 - left);
            self.nodes.push(Node { range: start..cut, parent: Some(chunk), children: 0..0, state: State::Open });
            self.wait(self.nodes.len() - 1);
            start = cut;
        }
        self.nodes[chunk].children = first..self.nodes.len();
    }
}
