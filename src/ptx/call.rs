//! Calls: their parts, and the functions that they may reach.

use super::{Effect, Instruction, Kind, Module, Name, Operand, Signature, SymbolId, SymbolKind};

/// `call (results), callee, (arguments), targets;`
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub results: Vec<Operand>,
    /// A function, or a register for an indirect call.
    pub callee: Name,
    pub arguments: Vec<Operand>,
    /// An indirect call's `.calltargets` list, `.callprototype` or table.
    pub targets: Option<Name>,
}

impl Call {
    pub fn of(instruction: &Instruction) -> Option<Call> {
        let mut operands = instruction.operands.iter().filter(|_| instruction.effect() == Effect::Call).peekable();
        let is_list = |operand: &&Operand| matches!(operand, Operand::List(_));
        let results = operands.next_if(is_list).map_or(Vec::new(), |list| list.children().to_vec());
        let callee = operands.next()?.name()?.clone();
        let arguments = operands.next_if(is_list).map_or(Vec::new(), |list| list.children().to_vec());
        Some(Call { results, callee, arguments, targets: operands.next().and_then(Operand::name).cloned() })
    }

    pub fn into_operands(self) -> Vec<Operand> {
        let results = (!self.results.is_empty()).then_some(Operand::List(self.results));
        let arguments = (!self.arguments.is_empty()).then_some(Operand::List(self.arguments));
        [results, Some(Operand::Name(self.callee)), arguments, self.targets.map(Operand::Name)]
            .into_iter()
            .flatten()
            .collect()
    }
}

impl Module {
    pub fn call(&self, index: usize) -> Option<Call> {
        Call::of(self[index].instruction()?)
    }

    /// The functions that a call names, directly or through its list or table. A prototype names none.
    pub fn callees(&self, call: usize) -> Vec<SymbolId> {
        let symbols = self.symbols();
        let mentioned = |user: usize| symbols.references(user).iter().map(|reference| reference.symbol());
        let lists = mentioned(call).map(|symbol| symbols[symbol].declared_at).filter(|&at| self[at].header().is_none());
        let named = mentioned(call).chain(lists.flat_map(mentioned));
        named.filter(|&symbol| symbols[symbol].kind == SymbolKind::Function).collect()
    }

    /// The symbols that a statement names and, for a call, the functions in its list or table.
    pub fn named_by(&self, index: usize) -> impl Iterator<Item = SymbolId> {
        let listed = if self[index].effect() == Some(Effect::Call) { self.callees(index) } else { Vec::new() };
        self.symbols().references(index).iter().map(|used| used.symbol()).chain(listed)
    }

    /// Every signature that a call must fit.
    pub fn signatures(&self, call: usize) -> Vec<&Signature> {
        let symbols = self.symbols();
        let labels = symbols
            .references(call)
            .iter()
            .map(|reference| reference.symbol())
            .filter(|&symbol| symbols[symbol].kind == SymbolKind::Label);
        let signature = |symbol: SymbolId| match self[symbols[symbol].declared_at].kind() {
            Kind::Header(header) => Some(&header.signature),
            Kind::Prototype(signature) => Some(&**signature),
            _ => None,
        };
        labels.chain(self.callees(call)).filter_map(signature).collect()
    }
}
