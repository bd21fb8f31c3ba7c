//! Which writes each read may see.
//!
//! PTX is not SSA, so this builds the graph that SSA would give: each read has one source, which is a writing
//! statement, a merge of other sources, or nothing. A guarded write merges with what was there before.

use std::{ops::Range, sync::OnceLock};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Access, Module, Reference, Space, SymbolId, stretches::Stretches};

/// A statement's index, a merge's index past the statements, or one of the two constants.
type Source = u32;
const UNWRITTEN: Source = u32::MAX;
/// The source of a reference that reads nothing, or that never runs.
const NONE: Source = u32::MAX - 1;

#[derive(Debug)]
pub struct DefUse {
    statements: usize,
    /// By reference number.
    sources: Vec<Source>,
    /// Where each merge's inputs lie in `merged`.
    merges: Vec<Range<u32>>,
    merged: Vec<Source>,
    merges_unwritten: Vec<bool>,
    sole_writes: OnceLock<Vec<Source>>,
    writers: Vec<Writers>,
}

#[derive(Clone, Copy, Debug)]
enum Writers {
    None,
    One(u32),
    /// With the first of them.
    Many(u32),
}

struct Builder<'a> {
    module: &'a Module,
    found: DefUse,
    /// For each block, the end of the last block in the text from which a path leads to it.
    reached_from: Vec<usize>,
    stretches: Stretches,
    /// Each symbol with each block that writes it, and its source at that block's end. Sorted to fill the merges.
    leaving: Vec<((SymbolId, usize), Source)>,
    entering: FxHashMap<(usize, SymbolId), Source>,
    unfilled: Vec<(usize, SymbolId, Source)>,
}

impl DefUse {
    pub(super) fn of(module: &Module) -> DefUse {
        let (symbols, statements) = (module.symbols(), module.statements().len());
        let mut writers = vec![Writers::None; symbols.all().len()];
        for index in 0..statements {
            for write in symbols.references(index).iter().filter(|reference| reference.writes()) {
                writers[write.symbol()] = match writers[write.symbol()] {
                    Writers::None => Writers::One(index as u32),
                    Writers::One(first) | Writers::Many(first) => Writers::Many(first),
                };
            }
        }
        let sources = vec![NONE; symbols.reference_count()];
        let found = DefUse {
            statements,
            sources,
            writers,
            merges: Vec::new(),
            merged: Vec::new(),
            merges_unwritten: Vec::new(),
            sole_writes: OnceLock::new(),
        };
        let mut builder = Builder {
            module,
            found,
            reached_from: reached_from(module),
            stretches: Stretches::of(module.flow().blocks()),
            leaving: Vec::new(),
            entering: FxHashMap::default(),
            unfilled: Vec::new(),
        };
        builder.walk_blocks();
        builder.finish_function();
        let mut found = builder.found;
        found.merges_unwritten = found.fold_merges(false, |source| source == UNWRITTEN, |one, other| one || other);
        found
    }

    fn merge(&self, source: Source) -> Option<usize> {
        (source as usize).checked_sub(self.statements).filter(|_| source < NONE)
    }

    fn inputs(&self, merge: usize) -> &[Source] {
        &self.merged[self.merges[merge].start as usize..self.merges[merge].end as usize]
    }

    fn store(&mut self, inputs: &[Source]) -> Range<u32> {
        self.merged.extend(inputs);
        (self.merged.len() - inputs.len()) as u32..self.merged.len() as u32
    }

    /// For each merge, all the sources behind it, folded into one value.
    fn fold_merges<T: Copy + PartialEq>(&self, none: T, of: impl Fn(Source) -> T, join: impl Fn(T, T) -> T) -> Vec<T> {
        let (mut users, mut work) = (Vec::new(), Vec::new());
        for merge in 0..self.merges.len() {
            for &input in self.inputs(merge) {
                match self.merge(input) {
                    Some(input) => users.push((input as u32, merge as u32)),
                    None => work.extend(Some((merge, of(input))).filter(|(_, value)| *value != none)),
                }
            }
        }
        users.sort_unstable();
        let mut folded = vec![none; self.merges.len()];
        while let Some((merge, value)) = work.pop() {
            let joined = join(folded[merge], value);
            if std::mem::replace(&mut folded[merge], joined) != joined {
                let own = &users[users.partition_point(|&(input, _)| (input as usize) < merge)..];
                let own = own.iter().take_while(|&&(input, _)| input as usize == merge);
                work.extend(own.map(|&(_, user)| (user as usize, joined)));
            }
        }
        folded
    }

    /// The one write behind a source, or one of the two constants.
    fn sole_write(&self, source: Source) -> Source {
        let join = |known, new| if known == NONE || known == new { new } else { UNWRITTEN };
        self.merge(source).map_or(source, |merge| {
            self.sole_writes.get_or_init(|| self.fold_merges(NONE, |source| source, join))[merge]
        })
    }
}

impl Module {
    fn source(&self, statement: usize, reference: usize) -> Source {
        self.def_use().sources[self.symbols().numbers(statement).start + reference]
    }

    /// Whether some path reaches a statement's `reference`th reference without a write of its symbol.
    pub fn may_be_unwritten(&self, statement: usize, reference: usize) -> bool {
        let source = self.source(statement, reference);
        self.def_use().merge(source).map_or(source == UNWRITTEN, |merge| self.def_use().merges_unwritten[merge])
    }

    /// The statements whose writes a reference may see, in order. For a parameter, that is the function's header.
    pub fn definitions(&self, statement: usize, reference: usize) -> Vec<usize> {
        let (mut found, mut seen, mut work) =
            (Vec::new(), FxHashSet::default(), vec![self.source(statement, reference)]);
        while let Some(source) = work.pop() {
            match self.def_use().merge(source) {
                Some(merge) if seen.insert(merge) => work.extend(self.def_use().inputs(merge)),
                None if source < NONE => found.push(source as usize),
                _ => {}
            }
        }
        found.sort_unstable();
        found.dedup();
        found
    }

    /// The one statement that writes a symbol, if there is just one.
    pub fn only_writer(&self, symbol: SymbolId) -> Option<usize> {
        match self.def_use().writers[symbol] {
            Writers::One(statement) => Some(statement as usize),
            _ => None,
        }
    }

    /// The one write that a reference always sees, also past branches and loops that leave the register alone.
    /// This is what a compiler knows.
    pub fn sole_definition(&self, statement: usize, reference: usize) -> Option<usize> {
        Some(self.def_use().sole_write(self.source(statement, reference)) as usize)
            .filter(|&source| source < self.statements().len())
    }

    /// The one write that a reference always sees, where no other write meets it on the way.
    pub fn definition(&self, statement: usize, reference: usize) -> Option<usize> {
        Some(self.source(statement, reference) as usize).filter(|&source| source < self.statements().len())
    }
}

fn reached_from(module: &Module) -> Vec<usize> {
    let blocks = module.flow().blocks();
    let (mut ends, mut work) = (vec![0; blocks.len()], Vec::<usize>::new());
    for block in blocks.iter().rev().filter(|block| block.is_reachable()) {
        work.extend(&block.successors);
        while let Some(next) = work.pop() {
            if ends[next] == 0 {
                ends[next] = block.statements.end;
                work.extend(&blocks[next].successors);
            }
        }
    }
    ends
}

impl Builder<'_> {
    fn add_merge(&mut self, inputs: &[Source]) -> Source {
        let inputs = self.found.store(inputs);
        self.found.merges.push(inputs);
        (self.found.statements + self.found.merges.len() - 1) as Source
    }

    fn initial(&self, symbol: SymbolId) -> Source {
        let symbol = &self.module.symbols()[symbol];
        // Old dialects declare a kernel's parameters in its body, and registers outside any function.
        let is_preset = match self.module.function_at(symbol.declared_at) {
            Some(function) => symbol.space() == Some(Space::Param) && self.is_old_kernel(function.header),
            None => true,
        };
        if is_preset || symbol.is_input(self.module) { symbol.declared_at as Source } else { UNWRITTEN }
    }

    fn is_old_kernel(&self, header: usize) -> bool {
        self.module[header].header().is_some_and(|header| header.is_kernel)
            && !self.module[header].text().contains(&b'(')
    }

    /// Whether no other write can reach a reference from outside its block: it is the symbol's only write, or is to
    /// a call's argument that the block declares. Searching would visit every earlier block, once for each call.
    fn starts_here(&self, statement: usize, reference: &Reference) -> bool {
        let (symbol, flow) = (&self.module.symbols()[reference.symbol()], self.module.flow());
        reference.writes() && matches!(self.found.writers[reference.symbol()], Writers::One(_))
            || symbol.space() == Some(Space::Param) && flow.block_at(symbol.declared_at) == flow.block_at(statement)
    }

    /// The source of a symbol at a statement, where its block has not yet written it.
    fn source_outside(&mut self, block: usize, symbol: SymbolId) -> Source {
        let flow = self.module.flow();
        let start = flow.blocks()[block].statements.start;
        match self.found.writers[symbol] {
            Writers::None => self.initial(symbol),
            // Most registers have one write, which spares a merge in every block that they live through.
            Writers::One(write) if flow.dominates(write as usize, start) => self.leaving_write(write as usize, symbol),
            Writers::One(first) | Writers::Many(first) if first as usize >= self.reached_from[block] => {
                self.initial(symbol)
            }
            _ => self.entering.get(&(block, symbol)).copied().unwrap_or_else(|| {
                let merge = self.add_merge(&[]);
                self.entering.insert((block, symbol), merge);
                self.unfilled.push((block, symbol, merge));
                merge
            }),
        }
    }

    fn leaving_write(&mut self, write: usize, symbol: SymbolId) -> Source {
        match self.module[write].instruction().is_some_and(|instruction| instruction.guard.is_some()) {
            true => self.add_merge(&[write as Source, self.initial(symbol)]),
            false => write as Source,
        }
    }

    fn walk_blocks(&mut self) {
        let (module, symbols) = (self.module, self.module.symbols());
        let mut latest = vec![(usize::MAX, NONE); symbols.all().len()];
        for (id, block) in module.flow().blocks().iter().enumerate().filter(|(_, block)| block.is_reachable()) {
            if block.is_entry {
                self.finish_function();
            }
            let mut written = Vec::new();
            for index in block.statements.clone() {
                let is_guarded = module[index].instruction().is_some_and(|instruction| instruction.guard.is_some());
                for (number, reference) in symbols.numbers(index).zip(symbols.references(index)) {
                    let symbol = reference.symbol();
                    let mut before = || match latest[symbol] {
                        (block, source) if block == id => source,
                        _ if self.starts_here(index, reference) => self.initial(symbol),
                        _ => self.source_outside(id, symbol),
                    };
                    let before = match reference.access {
                        Access::Mention => continue,
                        Access::Write if !is_guarded => NONE,
                        _ => before(),
                    };
                    if reference.access != Access::Write {
                        self.found.sources[number] = before;
                    }
                    if reference.writes() {
                        let source =
                            if is_guarded { self.add_merge(&[index as Source, before]) } else { index as Source };
                        written.extend((latest[symbol].0 != id).then_some(symbol));
                        latest[symbol] = (id, source);
                    }
                }
            }
            self.leaving.extend(written.into_iter().map(|symbol| ((symbol, id), latest[symbol].1)));
        }
    }

    /// Fills the merges, after which nothing asks about the function's blocks again.
    fn finish_function(&mut self) {
        let mut leaving = std::mem::take(&mut self.leaving);
        leaving.sort_unstable();
        let last_write = |symbol: SymbolId, before: usize| {
            let earlier = leaving[..leaving.partition_point(|(key, _)| *key < (symbol, before))].last();
            earlier.filter(|((written, _), _)| *written == symbol).map(|&((_, writer), source)| (writer, source))
        };
        while let Some((block, symbol, merge)) = self.unfilled.pop() {
            let top = self.stretches.top(block, last_write(symbol, block).map_or(0, |(writer, _)| writer + 1));
            let (own, mut inputs) = (&self.module.flow().blocks()[block], Vec::new());
            inputs.extend(own.is_entry.then(|| self.initial(symbol)));
            inputs.extend((top < block).then(|| self.source_outside(top, symbol)));
            for &predecessor in own.predecessors.iter().filter(|_| top == block) {
                let written = last_write(symbol, predecessor + 1).filter(|(writer, _)| *writer == predecessor);
                inputs.push(written.map_or_else(|| self.source_outside(predecessor, symbol), |(_, source)| source));
            }
            let merge = merge as usize - self.found.statements;
            self.found.merges[merge] = self.found.store(&inputs);
        }
        self.entering = FxHashMap::default();
    }
}

/// A growing set of statements that holds every write that its members may read.
pub struct Slice<'a> {
    module: &'a Module,
    seen: Vec<bool>,
}

impl<'a> Slice<'a> {
    pub fn new(module: &'a Module) -> Slice<'a> {
        Slice { module, seen: vec![false; module.statements().len() + module.def_use().merges.len()] }
    }

    pub fn contains(&self, statement: usize) -> bool {
        self.seen[statement]
    }

    pub fn add(&mut self, statement: usize) {
        self.grow(vec![statement as Source]);
    }

    /// Adds what feeds some of a statement's references, but not the statement.
    pub fn add_inputs(&mut self, statement: usize, wanted: impl Fn(&Reference) -> bool) {
        let references = self.module.symbols().references(statement).iter().enumerate();
        self.grow(
            references
                .filter(|(_, reference)| wanted(reference))
                .map(|(nth, _)| self.module.source(statement, nth))
                .collect(),
        );
    }

    fn grow(&mut self, mut work: Vec<Source>) {
        let (def_use, symbols) = (self.module.def_use(), self.module.symbols());
        while let Some(source) = work.pop() {
            if source < NONE && !std::mem::replace(&mut self.seen[source as usize], true) {
                work.extend(match def_use.merge(source) {
                    Some(merge) => def_use.inputs(merge),
                    None => &def_use.sources[symbols.numbers(source as usize)],
                });
            }
        }
    }
}
