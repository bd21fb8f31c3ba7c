//! The order in which cases are better than one another.

use rustc_hash::FxHashSet;

use super::Case;
use crate::{
    launch::{Argument, Launch},
    ptx::{Access, Declaration, Kind, Module, Operand, Signature, SymbolKind, Type},
};

/// Compared field by field, so every accepted step lowers it and the search ends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size {
    /// Instructions, and one more for each operand that reads an unwritten register: the cost of defining it.
    cost: usize,
    /// Those operands. At equal cost, the case that defines its registers is the better one.
    pub unwritten: usize,
    pub instructions: usize,
    /// Every other statement.
    pub statements: usize,
    /// Threads, arguments, bytes, and bytes that are not zero.
    launch: [u64; 4],
    flags: usize,
    tokens: u64,
    /// The magnitudes of literals, and the length of text that has no tokens.
    detail: u64,
}

impl Size {
    pub(super) fn of(case: &Case) -> Size {
        let module = case.module();
        let mut size = Size {
            flags: case.flags().len(),
            launch: case.launch().map_or([0; 4], launch_size),
            unwritten: unwritten_operands(module),
            ..Size::default()
        };
        for statement in module.statements() {
            size.add(statement.kind());
            let rest_of_line = statement.text()[statement.code().end..].trim_ascii().len();
            size.detail += (rest_of_line
                + if matches!(statement.kind(), Kind::Comment | Kind::Opaque) { statement.code().len() } else { 0 })
                as u64;
        }
        let symbols = module.symbols();
        let is_variable =
            |&symbol: &usize| symbols.uses(symbol) > 0 && matches!(symbols[symbol].kind, SymbolKind::Variable { .. });
        size.tokens += (0..symbols.all().len()).filter(is_variable).count() as u64;
        size.statements = module.statements().len() - size.instructions;
        size.cost = size.instructions + size.unwritten;
        size
    }

    fn add(&mut self, kind: &Kind) {
        match kind {
            Kind::Instruction(instruction) => {
                let opcode = &instruction.opcode;
                self.instructions += 1;
                self.tokens += opcode.modifiers().len() as u64
                    + instruction.guard.as_ref().map_or(0, |guard| 3 + u64::from(guard.negated));
                self.detail += opcode_rank(opcode.name()) + opcode.types().iter().map(|&ty| type_rank(ty)).sum::<u64>();
                self.detail += u64::from(matches!(opcode.name(), "set" | "setp") && !opcode.has("eq"));
                instruction.operands.iter().for_each(|operand| self.add_operand(operand));
            }
            Kind::Declaration(declaration) => self.add_declaration(declaration),
            Kind::Header(header) => {
                self.tokens += u64::from(header.linkage.is_some()) + header.attributes.len() as u64;
                self.add_signature(&header.signature);
            }
            Kind::Prototype(signature) => self.add_signature(signature),
            Kind::Targets(list) => self.tokens += list.targets.len() as u64,
            Kind::Directive(directive) => directive.tokens.iter().for_each(|token| self.add_operand(token)),
            _ => {}
        }
    }

    fn add_signature(&mut self, signature: &Signature) {
        self.tokens += signature.tuning.len() as u64;
        signature.results.iter().chain(&signature.parameters).for_each(|parameter| self.add_declaration(parameter));
    }

    fn add_declaration(&mut self, declaration: &Declaration) {
        self.tokens += u64::from(declaration.linkage.is_some()) + declaration.qualifiers.len() as u64;
        for declarator in &declaration.declarators {
            self.tokens += 1 + declarator.dimensions.len() as u64;
            self.detail += declarator.dimensions.iter().flatten().map(|&length| magnitude(length)).sum::<u64>();
            declarator.value.iter().for_each(|value| self.add_operand(value));
        }
    }

    fn add_operand(&mut self, operand: &Operand) {
        operand.walk(&mut |part| {
            self.tokens += if part.own_name().is_some() { 2 } else { 1 };
            self.detail += match *part {
                Operand::Integer(value) | Operand::Offset(_, value) => {
                    magnitude(value.unsigned_abs()) + u64::from(value < 0)
                }
                Operand::F32(bits) => float_magnitude(f32::from_bits(bits).into()),
                Operand::F64(bits) => float_magnitude(f64::from_bits(bits)),
                Operand::Token(ref text) => text.len() as u64,
                _ => 0,
            };
        });
    }
}

fn magnitude(value: u64) -> u64 {
    u64::from(64 - value.leading_zeros() + value.count_ones())
}

fn float_magnitude(value: f64) -> u64 {
    u64::from(value.to_bits() != 0) + u64::from(value != 1.0 && value.to_bits() != 0)
}

fn opcode_rank(name: &str) -> u64 {
    match name {
        "mov" => 0,
        "add" => 1,
        _ => 2,
    }
}

fn type_rank(ty: Type) -> u64 {
    u64::from(ty.is_signed())
}

/// Each register counts once, at the first operand that reads it, so a vector of them costs one.
fn unwritten_operands(module: &Module) -> usize {
    let symbols = module.symbols();
    let mut seen = FxHashSet::default();
    let mut operands = Vec::new();
    for index in 0..module.statements().len() {
        for (nth, reference) in symbols.references(index).iter().enumerate() {
            if reference.access == Access::Read
                && module.may_be_unwritten(index, nth)
                && seen.insert(reference.symbol())
            {
                operands.push((index, reference.place));
            }
        }
    }
    operands.dedup();
    operands.len()
}

fn launch_size(launch: &Launch) -> [u64; 4] {
    let threads =
        launch.grid.iter().chain(&launch.block).fold(1u64, |product, &length| product.saturating_mul(length.into()));
    let features = u64::from(launch.cluster.is_some()) + u64::from(launch.cooperative);
    let bytes = launch.buffers.iter().map(|buffer| buffer.data.len() as u64).sum::<u64>() + u64::from(launch.shared);
    let scalar = |argument: &Argument| if let Argument::Scalar { bits, .. } = argument { magnitude(*bits) } else { 0 };
    let contents = launch.buffers.iter().map(|buffer| buffer.data.set_bits()).sum::<u64>()
        + launch.arguments.iter().map(scalar).sum::<u64>();
    [threads, (launch.arguments.len() + launch.buffers.len()) as u64 + features, bytes, contents]
}
