//! Scopes: one walk over a module that binds each name to its declaration.
//!
//! A variable is visible from its declaration to the end of its block. A label is visible in its whole block, and a
//! function in the whole module. Debug sections see every name.

use rustc_hash::FxHashMap;

use super::{Access, Place, Reference, Symbol, SymbolKind, Symbols, is_special_register};
use crate::ptx::{Declaration, Destination, Effect, Header, Instruction, Kind, Module, Name, Operand, Space};

/// Names with their meanings from the outermost block inwards, so a lookup costs the same at any depth.
type Shadowed<'a, T> = FxHashMap<&'a str, Vec<T>>;

#[derive(Clone, Copy)]
struct Binding {
    depth: usize,
    symbol: u32,
}

/// `%r<N>`.
struct Family {
    depth: usize,
    count: u64,
    prototype: Symbol,
    members: FxHashMap<u64, u32>,
}

#[derive(Default)]
struct Scope<'a> {
    names: Vec<&'a str>,
    families: Vec<&'a str>,
}

struct Resolver<'a> {
    module: &'a Module,
    found: Symbols,
    at: usize,
    names: Shadowed<'a, Binding>,
    families: Shadowed<'a, Family>,
    scopes: Vec<Scope<'a>>,
    /// The labels and functions of each block, by the index after its opening brace.
    hoisted: FxHashMap<usize, Vec<(usize, &'a Name)>>,
    carry: Option<u32>,
    results: Vec<u32>,
    /// References from directives that may be to a name in another scope, by their number.
    distant: Vec<(usize, &'a Name)>,
}

pub fn resolve(module: &Module) -> Symbols {
    let mut resolver = Resolver {
        module,
        found: Symbols::default(),
        at: 0,
        names: Shadowed::default(),
        families: Shadowed::default(),
        scopes: Vec::new(),
        hoisted: hoisted(module),
        carry: None,
        results: Vec::new(),
        distant: Vec::new(),
    };
    resolver.open(0);
    let mut header = None;
    for (index, statement) in module.statements().iter().enumerate() {
        resolver.at = index;
        resolver.found.starts.push(resolver.found.references.len() as u32);
        match statement.kind() {
            Kind::Instruction(instruction) => resolver.instruction(instruction),
            Kind::Declaration(declaration) => resolver.declaration(declaration),
            Kind::Header(found) => header = found.has_body.then_some((index, found)),
            Kind::Open => {
                resolver.open(index + 1);
                if let Some((at, header)) = header.take() {
                    resolver.enter(at, header);
                }
            }
            Kind::Close => resolver.close(),
            Kind::Targets(list) => {
                list.targets.iter().for_each(|name| resolver.refer(name, Access::Read, Place::Other))
            }
            Kind::Directive(directive) => {
                directive.tokens.iter().filter_map(Operand::name).for_each(|name| resolver.refer_anywhere(name))
            }
            _ => {}
        }
    }
    resolver.finish()
}

fn hoisted(module: &Module) -> FxHashMap<usize, Vec<(usize, &Name)>> {
    let mut hoisted: FxHashMap<usize, Vec<_>> = FxHashMap::default();
    let mut blocks = Vec::new();
    for (index, statement) in module.statements().iter().enumerate() {
        let block = blocks.last().copied().unwrap_or(0);
        match statement.kind() {
            Kind::Open => blocks.push(index + 1),
            Kind::Close => drop(blocks.pop()),
            Kind::Label(name) => hoisted.entry(block).or_default().push((index, name)),
            Kind::Targets(list) => hoisted.entry(block).or_default().push((index, &list.name)),
            Kind::Prototype(signature) => hoisted.entry(block).or_default().push((index, &signature.name)),
            Kind::Header(header) => hoisted.entry(0).or_default().push((index, &header.signature.name)),
            _ => {}
        }
    }
    hoisted
}

impl<'a> Resolver<'a> {
    fn open(&mut self, block: usize) {
        self.scopes.push(Scope::default());
        for (declared_at, name) in self.hoisted.remove(&block).unwrap_or_default() {
            let kind =
                if self.module[declared_at].header().is_some() { SymbolKind::Function } else { SymbolKind::Label };
            self.bind(name, Symbol { name: name.clone(), kind, declared_at, position: 0 });
        }
    }

    fn close(&mut self) {
        if self.scopes.len() == 2 {
            self.read_results();
            self.results.clear();
            self.carry = None;
        }
        if let Some(scope) = (self.scopes.len() > 1).then(|| self.scopes.pop()).flatten() {
            for name in scope.names {
                self.names.get_mut(name).and_then(Vec::pop);
            }
            for name in scope.families {
                self.families.get_mut(name).and_then(Vec::pop);
            }
        }
    }

    fn enter(&mut self, declared_at: usize, header: &'a Header) {
        let signature = &header.signature;
        for (position, parameter) in signature.results.iter().chain(&signature.parameters).enumerate() {
            let name = parameter.name();
            let symbol =
                self.bind(name, Symbol { name: name.clone(), kind: variable(parameter), declared_at, position });
            self.results.extend((position < signature.results.len()).then_some(symbol));
        }
    }

    fn add(&mut self, symbol: Symbol) -> u32 {
        self.found.symbols.push(symbol);
        self.found.symbols.len() as u32 - 1
    }

    fn bind(&mut self, name: &'a str, symbol: Symbol) -> u32 {
        let depth = self.scopes.len();
        if let Some(earlier) = self.names.get(name).and_then(|all| all.last()).filter(|last| last.depth == depth) {
            let known = &mut self.found.symbols[earlier.symbol as usize];
            let only_announces = |symbol: &Symbol| match self.module[symbol.declared_at].kind() {
                Kind::Header(header) => !header.has_body,
                Kind::Declaration(declaration) => declaration.linkage.as_deref() == Some(".extern"),
                _ => false,
            };
            if !only_announces(&symbol) {
                match only_announces(known) {
                    true => *known = symbol,
                    false => self.found.redeclared.push((symbol.declared_at, symbol.name)),
                }
            }
            return earlier.symbol;
        }
        let symbol = self.add(symbol);
        self.names.entry(name).or_default().push(Binding { depth, symbol });
        self.scopes[depth - 1].names.push(name);
        symbol
    }

    fn declaration(&mut self, declaration: &'a Declaration) {
        for (position, declarator) in declaration.declarators.iter().enumerate() {
            let (name, depth) = (&declarator.name, self.scopes.len());
            let symbol = Symbol { name: name.clone(), kind: variable(declaration), declared_at: self.at, position };
            if let Some(count) = declarator.count {
                let family = Family { depth, count, prototype: symbol, members: FxHashMap::default() };
                self.families.entry(name).or_default().push(family);
                self.scopes[depth - 1].families.push(name);
            } else {
                self.bind(name, symbol);
            }
            declarator.value.iter().for_each(|value| self.operand(value, Access::Read, Place::Other));
        }
    }

    fn find(&mut self, name: &Name) -> Option<u32> {
        let single = self.names.get(name.as_str()).and_then(|all| all.last()).copied();
        let first_digit = name.trim_end_matches(|letter: char| letter.is_ascii_digit()).len();
        for split in first_digit..name.len().min(first_digit + 20) {
            let (Some(families), Ok(number)) = (self.families.get_mut(&name[..split]), name[split..].parse()) else {
                continue;
            };
            let is_inner = |family: &Family| single.is_none_or(|single| single.depth < family.depth);
            if let Some(family) =
                families.iter_mut().rfind(|family| number < family.count).filter(|found| is_inner(found))
            {
                let symbols = &mut self.found.symbols;
                return Some(*family.members.entry(number).or_insert_with(|| {
                    symbols.push(Symbol { name: name.clone(), ..family.prototype.clone() });
                    symbols.len() as u32 - 1
                }));
            }
        }
        single.map(|single| single.symbol)
    }

    fn push(&mut self, symbol: u32, access: Access, place: Place) {
        self.found.references.push(Reference { symbol, access, place });
    }

    fn refer(&mut self, name: &Name, access: Access, place: Place) {
        match self.find(name) {
            Some(symbol) => {
                let holds_value = matches!(self.found[symbol as usize].space(), Some(Space::Reg | Space::Param));
                self.push(symbol, if holds_value { access } else { Access::Mention }, place);
            }
            None if name == "_" || is_special_register(name) => {}
            None => self.found.undeclared.push((self.at, name.clone())),
        }
    }

    fn refer_anywhere(&mut self, name: &'a Name) {
        let symbol = self.find(name);
        self.distant.extend(symbol.is_none().then_some((self.found.references.len(), name)));
        self.push(symbol.unwrap_or(u32::MAX), Access::Mention, Place::Other);
    }

    fn operand(&mut self, operand: &Operand, access: Access, place: Place) {
        if let Some(name) = operand.own_name() {
            let is_partial = access == Access::Write && operand.name().is_none();
            self.refer(name, if is_partial { Access::MayWrite } else { access }, place);
        }
        let (access, place) = match (operand, place) {
            (Operand::Address(_) | Operand::Element(..), Place::Operand(index)) => {
                (Access::Read, Place::Address(index))
            }
            _ => (access, place),
        };
        operand.children().iter().for_each(|child| self.operand(child, access, place));
    }

    fn instruction(&mut self, instruction: &Instruction) {
        let start = self.found.references.len();
        if let Some(guard) = &instruction.guard {
            self.refer(&guard.predicate, Access::Read, Place::Guard);
        }
        let spec = instruction.opcode.spec();
        for (index, operand) in instruction.operands.iter().enumerate() {
            let place = Place::Operand(index as u16);
            let is_first = index == 0 && (spec.effect != Effect::Call || matches!(operand, Operand::List(_)));
            if is_first && spec.destination == Destination::Updated {
                self.operand(operand, Access::Read, place);
            }
            let access = match spec.destination {
                Destination::Unknown => Access::MayWrite,
                Destination::Written | Destination::Updated if is_first => Access::Write,
                _ => Access::Read,
            };
            self.operand(operand, access, place);
        }
        if spec.effect == Effect::Store {
            for reference in &mut self.found.references[start..] {
                if reference.place == Place::Address(0)
                    && self.found.symbols[reference.symbol()].space() == Some(Space::Param)
                {
                    reference.access = Access::MayWrite;
                }
            }
        }
        for (uses_carry, access) in
            [(instruction.reads_carry(), Access::Read), (instruction.writes_carry(), Access::Write)]
        {
            if uses_carry {
                let declared_at = self.module.function_at(self.at).map_or(self.at, |function| function.header);
                let flag = Symbol { name: "the carry flag".into(), kind: SymbolKind::Carry, declared_at, position: 0 };
                let carry = self.carry.unwrap_or_else(|| self.add(flag));
                self.carry = Some(carry);
                self.push(carry, access, Place::Other);
            }
        }
        if instruction.opcode.name() == "ret" {
            self.read_results();
        }
        self.found.references[start..].sort_by_key(Reference::writes);
    }

    fn read_results(&mut self) {
        for position in 0..self.results.len() {
            self.push(self.results[position], Access::Read, Place::Other);
        }
    }

    fn finish(self) -> Symbols {
        let mut found = self.found;
        found.starts.push(found.references.len() as u32);
        if !self.distant.is_empty() {
            let anywhere: FxHashMap<Name, u32> =
                found.symbols.iter().map(|symbol| symbol.name.clone()).zip(0..).collect();
            for (number, name) in self.distant {
                found.references[number].symbol = anywhere.get(name).copied().unwrap_or(u32::MAX);
            }
            let all = std::mem::take(&mut found.references);
            for index in 0..found.starts.len() - 1 {
                let numbers = found.numbers(index);
                found.starts[index] = found.references.len() as u32;
                found.references.extend(all[numbers].iter().filter(|reference| reference.symbol != u32::MAX));
            }
            found.starts.pop();
            found.starts.push(found.references.len() as u32);
        }
        found.uses = vec![0; found.symbols.len()];
        found.references.iter().for_each(|reference| found.uses[reference.symbol()] += 1);
        found
    }
}

fn variable(declaration: &Declaration) -> SymbolKind {
    SymbolKind::Variable { space: declaration.space, ty: declaration.ty, vector: declaration.vector }
}
