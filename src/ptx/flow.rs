//! Control flow: basic blocks and dominators.

use std::ops::Range;

use super::{Effect, Kind, Module, SymbolKind, dominators};

/// The blocks of every function. Each function's last block holds its closing brace.
#[derive(Debug)]
pub struct Flow {
    blocks: Vec<Block>,
    block_at: Vec<u32>,
}

#[derive(Clone, Debug, Default)]
pub struct Block {
    pub statements: Range<usize>,
    pub successors: Vec<usize>,
    /// Only those that can be reached.
    pub predecessors: Vec<usize>,
    pub is_entry: bool,
    /// The block's interval in a walk of the dominator tree; `None` if it cannot be reached.
    interval: Option<Range<usize>>,
}

impl Block {
    pub fn is_reachable(&self) -> bool {
        self.interval.is_some()
    }
}

impl Module {
    /// The statements that a branch jumps over or repeats: from it to its furthest targets.
    pub fn span(&self, branch: usize) -> Range<usize> {
        let targets = self.branch_targets(branch);
        targets.iter().fold(branch + 1, |start, &target| start.min(target))
            ..targets.iter().fold(branch, |end, &target| end.max(target))
    }

    /// The labels that a `bra` or `brx.idx` may jump to, by statement index.
    pub fn branch_targets(&self, branch: usize) -> Vec<usize> {
        let symbols = self.symbols();
        let labels = |user: usize| {
            let mentioned = symbols.references(user).iter().map(|reference| &symbols[reference.symbol()]);
            mentioned.filter(|symbol| symbol.kind == SymbolKind::Label).map(|label| label.declared_at)
        };
        let through_list =
            |at: usize| if matches!(self[at].kind(), Kind::Targets(_)) { labels(at).collect() } else { vec![at] };
        labels(branch).flat_map(through_list).collect()
    }
}

impl Flow {
    pub(super) fn of(module: &Module) -> Flow {
        let mut flow = Flow { blocks: Vec::new(), block_at: vec![u32::MAX; module.statements().len()] };
        for function in module.functions() {
            let first = flow.blocks.len();
            flow.split(module, function.body.start..(function.body.end + 1).min(module.statements().len()));
            if first < flow.blocks.len() {
                flow.connect(module, first..flow.blocks.len());
                flow.number_dominators(first..flow.blocks.len());
            }
        }
        flow
    }

    pub fn blocks(&self) -> &[Block] {
        &self.blocks
    }

    /// The block of a statement in a function's body.
    pub fn block_at(&self, statement: usize) -> Option<usize> {
        self.block_at.get(statement).filter(|&&block| block != u32::MAX).map(|&block| block as usize)
    }

    /// False only for a statement in a function that no path leads to.
    pub fn is_reachable(&self, statement: usize) -> bool {
        self.block_at(statement).is_none_or(|block| self.blocks[block].is_reachable())
    }

    /// Whether every path to one statement has passed another, different one.
    pub fn dominates(&self, earlier: usize, later: usize) -> bool {
        let interval = |statement| self.blocks[self.block_at(statement)?].interval.as_ref();
        match (interval(earlier), interval(later)) {
            (Some(outer), Some(inner)) if outer == inner => earlier < later,
            (Some(outer), Some(inner)) => outer.contains(&inner.start),
            _ => false,
        }
    }

    fn split(&mut self, module: &Module, body: Range<usize>) {
        let mut starts_block = true;
        for index in body.clone() {
            if starts_block || matches!(module[index].kind(), Kind::Label(_)) {
                self.blocks.push(Block { statements: index..index, is_entry: index == body.start, ..Block::default() });
            }
            let block = self.blocks.len() - 1;
            self.blocks[block].statements.end = index + 1;
            self.block_at[index] = block as u32;
            starts_block = matches!(module[index].effect(), Some(Effect::Branch | Effect::Exit));
        }
    }

    fn connect(&mut self, module: &Module, blocks: Range<usize>) {
        for block in blocks.clone() {
            let last = self.blocks[block].statements.end - 1;
            let jump = module[last].instruction().filter(|last| matches!(last.effect(), Effect::Branch | Effect::Exit));
            let targets =
                jump.iter().flat_map(|_| module.branch_targets(last)).filter_map(|label| self.block_at(label));
            let next = jump.is_none_or(|jump| jump.guard.is_some()).then_some(block + 1);
            let mut successors: Vec<usize> = targets.chain(next).filter(|target| blocks.contains(target)).collect();
            successors.sort_unstable();
            successors.dedup();
            self.blocks[block].successors = successors;
        }
    }

    fn number_dominators(&mut self, blocks: Range<usize>) {
        let first = blocks.start;
        let successors = |node: usize| self.blocks[first + node].successors.iter().map(|to| to - first);
        let mut dominated = vec![Vec::new(); blocks.len()];
        for (node, parent) in dominators::immediate(blocks.len(), successors).into_iter().enumerate() {
            parent.into_iter().for_each(|parent| dominated[parent].push(node));
        }
        let (mut path, mut clock) = (vec![(0, 0)], 1);
        while let Some(&(node, entered)) = path.last() {
            if let Some(child) = dominated[node].pop() {
                path.push((child, clock));
                clock += 1;
            } else {
                path.pop();
                self.blocks[first + node].interval = Some(entered..clock);
                for successor in self.blocks[first + node].successors.clone() {
                    self.blocks[successor].predecessors.push(first + node);
                }
            }
        }
    }
}
