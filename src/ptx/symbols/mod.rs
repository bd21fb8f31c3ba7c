//! What each name means, and how each statement uses it.

mod resolve;

use std::ops::Range;

use super::{Declaration, Declarator, Kind, Module, Name, Space, Type};

/// An index into [`Symbols::all`].
pub type SymbolId = usize;

/// Something with a name. A member of `%r<N>` becomes a symbol when it is first used.
#[derive(Clone, Debug)]
pub struct Symbol {
    pub name: Name,
    pub kind: SymbolKind,
    /// The declaring statement. For a function, the header that has the body, if there is one.
    pub declared_at: usize,
    /// Which declarator of that statement this is. In a header, results count first and parameters after them.
    pub position: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    Variable {
        space: Space,
        ty: Option<Type>,
        vector: u32,
    },
    Function,
    /// A label of code or data, a target list or a call prototype.
    Label,
    /// A function's carry flag.
    Carry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    /// Writes a part, or perhaps nothing, so the earlier value lives on.
    MayWrite,
    /// Names a label, a function or a variable in memory.
    Mention,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Guard,
    /// In the operand of this index.
    Operand(u16),
    /// Inside the brackets of the operand of this index.
    Address(u16),
    /// Not an operand: the carry flag, a function's results at `ret`, or a name in a directive or an initialiser.
    Other,
}

/// One use of a symbol. Registers, and `.param` variables in functions, are read and written; the rest is mentioned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reference {
    symbol: u32,
    pub access: Access,
    pub place: Place,
}

#[derive(Debug, Default)]
pub struct Symbols {
    symbols: Vec<Symbol>,
    references: Vec<Reference>,
    /// Where each statement's references start, and where the last one's end.
    starts: Vec<u32>,
    uses: Vec<u32>,
    pub(super) undeclared: Vec<(usize, Name)>,
    pub(super) redeclared: Vec<(usize, Name)>,
}

impl Reference {
    pub fn symbol(&self) -> SymbolId {
        self.symbol as usize
    }

    pub fn writes(&self) -> bool {
        matches!(self.access, Access::Write | Access::MayWrite)
    }
}

impl Symbol {
    pub fn space(&self) -> Option<Space> {
        match self.kind {
            SymbolKind::Variable { space, .. } => Some(space),
            _ => None,
        }
    }

    /// The type, if this is a scalar register.
    pub fn register_type(&self) -> Option<Type> {
        match self.kind {
            SymbolKind::Variable { space: Space::Reg, ty, vector: 1 } => ty,
            _ => None,
        }
    }

    /// A variable's or parameter's declaration.
    pub fn declaration<'a>(&self, module: &'a Module) -> Option<(&'a Declaration, &'a Declarator)> {
        match (module[self.declared_at].kind(), self.kind) {
            (Kind::Declaration(declaration), _) => Some((declaration, &declaration.declarators[self.position])),
            (Kind::Header(header), SymbolKind::Variable { .. }) => {
                let parameter =
                    header.signature.results.iter().chain(&header.signature.parameters).nth(self.position)?;
                Some((parameter, &parameter.declarators[0]))
            }
            _ => None,
        }
    }

    /// Whether this is a parameter that has a value when its function starts.
    pub fn is_input(&self, module: &Module) -> bool {
        let is_variable = matches!(self.kind, SymbolKind::Variable { .. });
        match module[self.declared_at].kind() {
            Kind::Header(header) => is_variable && self.position >= header.signature.results.len(),
            _ => false,
        }
    }
}

impl Symbols {
    pub(super) fn of(module: &Module) -> Symbols {
        resolve::resolve(module)
    }

    pub fn all(&self) -> &[Symbol] {
        &self.symbols
    }

    /// What a statement uses, with reads before writes.
    pub fn references(&self, statement: usize) -> &[Reference] {
        &self.references[self.numbers(statement)]
    }

    /// A statement's references in the numbering of all references.
    pub(super) fn numbers(&self, statement: usize) -> Range<usize> {
        self.starts[statement] as usize..self.starts[statement + 1] as usize
    }

    pub(super) fn reference_count(&self) -> usize {
        self.references.len()
    }

    /// What a name that a statement uses means there.
    pub fn lookup(&self, statement: usize, name: &str) -> Option<SymbolId> {
        self.references(statement).iter().map(Reference::symbol).find(|&symbol| self[symbol].name == name)
    }

    /// How many references there are to a symbol.
    pub fn uses(&self, symbol: SymbolId) -> usize {
        self.uses[symbol] as usize
    }

    /// The names that nothing declares, each with the statement that uses it.
    pub fn undeclared(&self) -> &[(usize, Name)] {
        &self.undeclared
    }
}

impl std::ops::Index<SymbolId> for Symbols {
    type Output = Symbol;

    fn index(&self, symbol: SymbolId) -> &Symbol {
        &self.symbols[symbol]
    }
}

/// Whether a name, without its selector, is one of the ISA's special registers.
pub fn is_special_register(name: &str) -> bool {
    const NAMES: &str = "tid ntid laneid warpid nwarpid ctaid nctaid smid nsmid gridid clusterid nclusterid \
        cluster_ctaid cluster_nctaid cluster_ctarank cluster_nctarank is_explicit_cluster lanemask_eq lanemask_le \
        lanemask_lt lanemask_ge lanemask_gt clock clock_hi pm envreg globaltimer globaltimer_lo globaltimer_hi \
        total_smem_size aggr_smem_size dynamic_smem_size current_graph_exec reserved_smem_offset \
        reserved_smem_offset_begin reserved_smem_offset_end reserved_smem_offset_cap perctamemoryoffset \
        perctamemorysize locality_domain_id locality_domain_supplemental_sm";
    let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '_');
    stem.strip_prefix('%').is_some_and(|stem| NAMES.split(' ').any(|known| known == stem))
}
