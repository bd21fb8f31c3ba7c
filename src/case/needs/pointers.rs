//! Which variables and parameters each value may point into.

use crate::ptx::{Access, Effect, Module, Place, Reference, Space, SymbolKind};

/// A bit for each base. Bases may share a bit, which only makes them seem to alias.
pub type Bases = u64;

const ANY: Bases = Bases::MAX;

pub struct Pointers<'a> {
    module: &'a Module,
    /// For each instruction, its reads with the statements that they may see.
    reads: Vec<Vec<(Reference, Vec<usize>)>>,
    written: Vec<Bases>,
}

impl<'a> Pointers<'a> {
    pub fn of(module: &'a Module) -> Pointers<'a> {
        let reads_of = |index: usize| {
            let references = module.symbols().references(index).iter().enumerate();
            references
                .filter(|(_, used)| used.access != Access::Write && used.place != Place::Guard)
                .map(|(nth, used)| (*used, module.definitions(index, nth)))
                .collect()
        };
        let count = module.statements().len();
        let mut pointers = Pointers { module, reads: (0..count).map(reads_of).collect(), written: vec![0; count] };
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for (index, instruction) in module.instructions() {
                let is_wide = instruction.opcode.ty().is_none_or(|ty| ty.bits() >= 64);
                let bases = match instruction.effect() {
                    Effect::Pure | Effect::Collective | Effect::Store => {
                        pointers.bases(index, |place| !matches!(place, Place::Address(_)))
                    }
                    Effect::Load if instruction.opcode.space() == Some(Space::Param) => {
                        pointers.bases(index, |_| is_wide)
                    }
                    _ if is_wide => ANY,
                    _ => 0,
                };
                changed |= std::mem::replace(&mut pointers.written[index], bases) != bases;
            }
        }
        pointers
    }

    /// What the operands in some places of an instruction may point into.
    pub fn bases(&self, index: usize, wanted: impl Fn(Place) -> bool) -> Bases {
        let of_read = |(used, definitions): &(Reference, Vec<usize>)| {
            let symbol = &self.module.symbols()[used.symbol()];
            let is_input = symbol.is_input(self.module);
            match self.module[symbol.declared_at].header() {
                Some(header) if is_input && !header.is_kernel => ANY,
                _ if is_input || used.access == Access::Mention && symbol.kind != SymbolKind::Label => {
                    1 << (used.symbol() % 64)
                }
                _ => definitions.iter().fold(0, |all, &definition| all | self.written[definition]),
            }
        };
        self.reads[index].iter().filter(|(used, _)| wanted(used.place)).map(of_read).fold(0, |all, bases| all | bases)
    }

    /// What an access may touch.
    pub fn touched(&self, index: usize) -> Bases {
        Some(self.bases(index, |place| matches!(place, Place::Address(_)))).filter(|&bases| bases != 0).unwrap_or(ANY)
    }
}
