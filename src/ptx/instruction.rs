//! Instructions, and rewriting what they read.

use super::{Destination, Effect, Name, Opcode, Operand, Type};

#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    pub guard: Option<Guard>,
    pub opcode: Opcode,
    pub operands: Vec<Operand>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Guard {
    pub negated: bool,
    pub predicate: Name,
}

impl Instruction {
    /// An unguarded instruction.
    pub fn new(opcode: &str, operands: impl Into<Vec<Operand>>) -> Instruction {
        Instruction { guard: None, opcode: Opcode::new(opcode), operands: operands.into() }
    }

    pub fn mov(ty: Type, destination: Name, source: Operand) -> Instruction {
        Instruction::new(&format!("mov.{ty}"), [Operand::Name(destination), source])
    }

    pub fn jump(label: Name) -> Instruction {
        Instruction::new("bra", [Operand::Name(label)])
    }

    pub fn guarded(self, guard: Option<Guard>) -> Instruction {
        Instruction { guard, ..self }
    }

    /// The operands that are only read, with their indices.
    pub fn sources(&self) -> impl Iterator<Item = (usize, &Operand)> {
        let has_destination = match (self.opcode.spec().destination, self.operands.first()) {
            (Destination::None, _) | (_, Some(Operand::Address(_))) => false,
            (_, first) => self.effect() != Effect::Call || matches!(first, Some(Operand::List(_))),
        };
        self.operands.iter().enumerate().skip(has_destination.into())
    }

    /// Reads `value` instead of a register, wherever this instruction can. An integer stands for the register's bits.
    /// A name with an offset, which may be a variable's, goes only into addresses.
    pub fn replace_reads(&mut self, register: &Name, value: &Operand) {
        let sources: Vec<usize> = self.sources().map(|(index, _)| index).collect();
        for index in sources {
            let (literal, takes_vectors) = (self.literal_type(index), self.opcode.name() == "st");
            let operand = &mut self.operands[index];
            match (value, operand.address()) {
                (Operand::Name(other), _) => operand.rename(&mut |name| {
                    if name == register {
                        *name = other.clone()
                    }
                }),
                (Operand::Offset(other, more), Some((base, offset))) if base == register => {
                    if let Some(sum) = offset.checked_add(*more).filter(|sum| i32::try_from(*sum).is_ok()) {
                        *operand = Operand::at(other.clone(), sum);
                    }
                }
                (Operand::Integer(bits), None) => {
                    let places = if takes_vectors && matches!(operand, Operand::Vector(_)) {
                        operand.children_mut()
                    } else {
                        std::slice::from_mut(operand)
                    };
                    for (place, ty) in
                        places.iter_mut().filter(|place| place.name() == Some(register)).zip(literal.iter().cycle())
                    {
                        *place = Operand::literal(*ty, *bits as u64);
                    }
                }
                _ => {}
            }
        }
        if let (Some(guard), Operand::Name(other)) =
            (self.guard.as_mut().filter(|guard| guard.predicate == *register), value)
        {
            guard.predicate = other.clone();
        }
    }
}

impl Guard {
    pub fn inverted(&self) -> Guard {
        Guard { negated: !self.negated, predicate: self.predicate.clone() }
    }
}
