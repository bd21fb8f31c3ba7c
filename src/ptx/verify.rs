//! The verifier: mistakes that every PTX compiler rejects, and reads of registers that nothing wrote.

use super::{Access, Destination, Effect, Instruction, Kind, Module, Name, Place, Position, Type};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub statement: usize,
    pub kind: ProblemKind,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum ProblemKind {
    #[error("this is not PTX that can be understood")]
    Opaque,
    #[error("brackets nest deeper than the limit of {}", Module::MAX_OPERAND_DEPTH)]
    TooDeep,
    #[error("the module has no `{0}` directive")]
    Missing(&'static str),
    #[error("this brace has no partner")]
    UnmatchedBrace,
    #[error("an instruction must be inside a function")]
    OutsideFunction,
    #[error("`{0}` is not declared")]
    Undeclared(Name),
    #[error("`{0}` is declared twice")]
    Redeclared(Name),
    #[error("`{opcode}` takes at least {wanted} operands")]
    TooFewOperands { opcode: Name, wanted: usize },
    #[error("the destination must be a register")]
    BadDestination,
    #[error("`{name}` is `.{declared}`, but `.{wanted}` is needed here")]
    WrongType { name: Name, declared: Type, wanted: Type },
    #[error("the arguments and results do not match those of `{0}`")]
    BadCall(Name),
    #[error("`{0}` may be read before it is written")]
    Unwritten(Name),
}

impl Problem {
    /// Where the offending name is, or else the statement.
    pub fn position(&self, module: &Module) -> Position {
        use ProblemKind::*;
        let start = module.position(self.statement);
        let (Undeclared(name) | Redeclared(name) | WrongType { name, .. } | BadCall(name) | Unwritten(name)) =
            &self.kind
        else {
            return start;
        };
        let statement = &module[self.statement];
        let code = &statement.text()[statement.code()];
        let in_word =
            |at: usize| code.get(at).is_some_and(|byte| byte.is_ascii_alphanumeric() || b"_$%.".contains(byte));
        let is_name = |&at: &usize| {
            code[at..].starts_with(name.as_bytes()) && !in_word(at.wrapping_sub(1)) && !in_word(at + name.len())
        };
        (0..code.len()).rfind(is_name).map_or(start, |at| start.after(&code[..at]))
    }
}

/// Every error in a module, in order. It does not know everything that a compiler checks.
pub fn verify(module: &Module) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut report = |statement: usize, kind: ProblemKind| problems.push(Problem { statement, kind });
    for directive in [".version", ".target"] {
        if module.directive_words(directive).is_empty() {
            report(0, ProblemKind::Missing(directive));
        }
    }
    let mut open = Vec::new();
    // What is not understood may be a function's header.
    let first_opaque = module.statements().iter().position(|statement| *statement.kind() == Kind::Opaque);
    let may_be_in_function =
        |index: usize| module.function_at(index).is_some() || first_opaque.is_some_and(|at| at < index);
    for (index, statement) in module.statements().iter().enumerate() {
        match statement.kind() {
            Kind::Opaque if is_too_deep(statement.text()) => report(index, ProblemKind::TooDeep),
            Kind::Opaque => report(index, ProblemKind::Opaque),
            Kind::Open => open.push(index),
            Kind::Close if open.pop().is_none() => report(index, ProblemKind::UnmatchedBrace),
            Kind::Instruction(_) if open.is_empty() || !may_be_in_function(index) => {
                report(index, ProblemKind::OutsideFunction)
            }
            Kind::Instruction(instruction) => {
                check_instruction(module, index, instruction).into_iter().for_each(|kind| report(index, kind))
            }
            _ => {}
        }
    }
    open.into_iter().for_each(|index| report(index, ProblemKind::UnmatchedBrace));
    let symbols = module.symbols();
    symbols.undeclared.iter().for_each(|(index, name)| report(*index, ProblemKind::Undeclared(name.clone())));
    symbols.redeclared.iter().for_each(|(index, name)| report(*index, ProblemKind::Redeclared(name.clone())));
    problems.sort_by_key(|problem| problem.statement);
    problems
}

fn is_too_deep(text: &[u8]) -> bool {
    let mut depth = 0usize;
    text.iter().any(|byte| {
        depth = (depth + usize::from(b"([{".contains(byte))).saturating_sub(b")]}".contains(byte).into());
        depth > Module::MAX_OPERAND_DEPTH
    })
}

fn check_instruction(module: &Module, index: usize, instruction: &Instruction) -> Option<ProblemKind> {
    let (spec, symbols) = (instruction.opcode.spec(), module.symbols());
    if instruction.operands.len() < spec.arity {
        return Some(ProblemKind::TooFewOperands { opcode: instruction.opcode.name().into(), wanted: spec.arity });
    }
    if spec.destination == Destination::Written && instruction.operands[0].is_literal() {
        return Some(ProblemKind::BadDestination);
    }
    if spec.effect == Effect::Call {
        let call = module.call(index)?;
        let last = symbols.references(index).last().map(|used| &symbols[used.symbol()]);
        let table = last.filter(|symbol| symbol.declaration(module).is_some_and(|(_, table)| table.value.is_some()));
        if let Some(table) = table.filter(|_| module.callees(index).is_empty()) {
            return Some(ProblemKind::BadCall(table.name.clone()));
        }
        let signature = module.signatures(index).into_iter().find(|signature| {
            // A last parameter of unstated size takes any number of arguments, or none.
            let is_variadic = signature.parameters.last().is_some_and(|last| last.declarators[0].dimensions == [None]);
            signature.results.len() != call.results.len()
                || signature.parameters.len() != call.arguments.len() && !is_variadic
        });
        return signature.map(|signature| ProblemKind::BadCall(signature.name.clone()));
    }
    symbols.references(index).iter().find_map(|reference| {
        let symbol = &symbols[reference.symbol()];
        let declared = symbol.register_type()?;
        let wanted = match reference.place {
            Place::Guard => Type::Pred,
            Place::Operand(operand) if instruction.operands[usize::from(operand)].name().is_some() => {
                instruction.operand_type(operand.into()).filter(|_| instruction.has_exact_widths())?
            }
            _ => return None,
        };
        // ptxas lets an `.f16x2` register stand for an integer.
        let takes_any_bits = declared.is_untyped() || wanted.is_untyped() || declared.is_packed();
        let fits = declared.bits() == wanted.bits() && (takes_any_bits || declared.is_float() == wanted.is_float());
        (!fits).then(|| ProblemKind::WrongType { name: symbol.name.clone(), declared, wanted })
    })
}

/// The reads of a register that some path reaches without a write.
pub fn unwritten_reads(module: &Module) -> Vec<Problem> {
    let symbols = module.symbols();
    let mut problems = Vec::new();
    for statement in 0..module.statements().len() {
        for (nth, reference) in symbols.references(statement).iter().enumerate() {
            if reference.access == Access::Read && module.may_be_unwritten(statement, nth) {
                problems.push(Problem {
                    statement,
                    kind: ProblemKind::Unwritten(symbols[reference.symbol()].name.clone()),
                });
            }
        }
    }
    problems.dedup();
    problems
}
