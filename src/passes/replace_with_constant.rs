//! Replaces a value by 0 or 1.
//!
//! ```text
//! ld.global.u32 %a, [%p];  ->  add.u32 %b, 0, %c;
//! add.u32 %b, %a, %c;
//! ```

use super::support::{
    by_rank,
    values::{Values, literal_moved},
};
use crate::{
    Edit, Pass, Subject,
    ptx::{Instruction, Module, Operand, Type},
};

pub fn pass() -> Pass {
    Pass::new("replace-with-constant", "Replaces a value by 0 or 1", edits).sweeping_code()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    let values = Values::of(subject.module());
    let computed = values.all().filter(|value| literal_moved(value.instruction).is_none());
    let scalars = by_rank(computed.map(|value| {
        let one = match value.instruction.operand_type(0).filter(|ty| ty.bits() == value.ty.bits()).map(Operand::one) {
            Some(Operand::F32(bits)) => bits.into(),
            Some(Operand::F64(bits)) => bits,
            _ => 1,
        };
        // A guard takes no literal, and `fold-branches` and `drop-guards` do more for one.
        let constants = if value.ty == Type::Pred { &[1][..] } else { &[0, one] };
        constants.iter().map(|&bits| values.make_constant(value, bits)).collect()
    }));
    scalars.into_iter().chain(vectors(subject.module(), &values)).collect()
}

/// An instruction with several results goes once its readers have zeros for all of them.
fn vectors(module: &Module, values: &Values) -> Vec<Edit> {
    let has_several = |found: &Instruction| {
        found.effect().is_removable() && matches!(found.operands.first(), Some(Operand::Vector(_)))
    };
    let zeroed = |(index, _)| {
        let results = module.symbols().references(index).iter().filter(|used| used.writes()).map(|used| used.symbol());
        let reads =
            results.flat_map(|result| values.readers_of(index, result).iter().map(move |&reader| (reader, result)));
        reads.fold(Edit::new(), |edit, (reader, result)| {
            edit.substitute(&module[reader], module.symbols()[result].name.clone(), Operand::Integer(0))
        })
    };
    module.instructions().filter(|(_, found)| has_several(found)).map(zeroed).collect()
}
