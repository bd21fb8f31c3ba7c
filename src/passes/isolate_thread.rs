//! Launches only the thread with a wrong output.
//!
//! Its accesses go straight to where they went, and its index stays a special register, or becomes an argument or a literal.
//!
//! ```text
//! mov.u32 %t, %tid.x;          ->  ld.global.u32 %a, [%p+148];
//! mad.wide.u32 %q, %t, 4, %p;
//! ld.global.u32 %a, [%q];
//! ```

use super::support::{
    change_header,
    fresh::Fresh,
    recorded::{self, Bases},
    values::Values,
};
use crate::{
    Edit, Pass, Subject,
    launch::{Argument, Launch},
    ptx::{Declaration, Instruction, Operand, Space, Type, is_special_register},
};

pub fn pass() -> Pass {
    Pass::new("isolate-thread", "Launches only the thread with a wrong output", edits).sweeping_code()
}

fn edits(subject: &Subject) -> Vec<Edit> {
    choices(subject).unwrap_or_default()
}

fn choices(subject: &Subject) -> Option<Vec<Edit>> {
    let (case, module, path) = (&subject.case, subject.module(), subject.path()?);
    let launch = case.launch().filter(|launch| launch.grid != [1; 3] || launch.block != [1; 3])?;
    let (kernel, alone) =
        (recorded::kernel(case)?, Launch { grid: [1; 3], block: [1; 3], cluster: None, ..launch.clone() });
    let mut bases = Bases::new(case);
    let direct = recorded::fixed_accesses(case, path)
        .into_iter()
        .filter_map(|(index, place)| bases.redirect(index, place))
        .fold(Edit::new(), Edit::and);
    let with_parameters = |edit: Edit, added: Vec<Declaration>| {
        change_header(edit, module, kernel.header, |header| {
            header.signature.tuning.retain(|directive| !directive.name.starts_with(".req"));
            header.signature.parameters.extend(added);
        })
    };
    let reads_index = |instruction: &Instruction| {
        instruction.operands.get(1).and_then(Operand::own_name).is_some_and(|name| is_special_register(name))
    };
    let indices: Vec<_> =
        recorded::values(module, path).into_iter().filter(|(value, _)| reads_index(value.instruction)).collect();

    let (mut passed, mut with_arguments, mut parameters, mut fresh) =
        (direct.clone(), alone.clone(), Vec::new(), Fresh::new(module));
    for (value, bits) in indices.iter().filter(|(value, _)| kernel.body.contains(&value.index) && value.ty == Type::B32)
    {
        let name = crate::ptx::Name::from(format!("{}_index", fresh.name()));
        passed = passed.change_instruction(
            &module[value.index],
            Instruction::new("ld.param.u32", [Operand::Name(value.name.clone()), Operand::at(name.clone(), 0)]),
        );
        parameters.push(Declaration::scalar(Space::Param, Type::U32, name));
        with_arguments.arguments.push(Argument::Scalar { ty: Type::U32, bits: *bits });
    }
    let values = Values::of(module);
    let literal =
        indices.iter().fold(direct.clone(), |edit, (value, bits)| edit.and(values.make_constant(*value, *bits)));
    Some(vec![
        with_parameters(literal, Vec::new()).relaunch(case, alone.clone()),
        with_parameters(direct, Vec::new()).relaunch(case, alone),
        with_parameters(passed, parameters).relaunch(case, with_arguments),
    ])
}
