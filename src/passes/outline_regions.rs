//! Moves a run of instructions into a function of its own.
//!
//! ptxas keeps the call, so this has the effect of `__noinline__`.
//!
//! ```text
//! mul.lo.u32 %b, %a, %a;  ->  st.param.b32 [x], %a;
//! add.u32 %c, %b, 1;          call (r), outlined, (x);
//!                             ld.param.b32 %c, [r];
//! ```

use super::support::{
    copy::{Names, with_uses_renamed},
    fresh::{Fresh, array, declare, in_body},
    values::width_of,
};
use crate::{
    Edit, Pass, Subject,
    ptx::{
        Access, Call, Declaration, Effect, Header, Instruction, Kind, Module, Name, Operand, Signature, Space,
        Statement, SymbolId,
    },
};
use itertools::Itertools;

pub fn pass() -> Pass {
    Pass::new("outline-regions", "Moves a run of instructions into a function of its own", edits)
        .keeping_behaviour()
        .growing()
}

/// Every value passes through a slot of this size.
const SLOT_BYTES: usize = 8;

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let mut fresh = Fresh::new(module);
    let runs = (0..module.statements().len())
        .filter(|&index| *module[index].kind() != Kind::Comment && module[index].directive().is_none())
        .chunk_by(|&index| can_move(module, index));
    runs.into_iter()
        .filter(|(movable, _)| *movable)
        .filter_map(|(_, run)| outline(module, &run.collect_vec(), &mut fresh))
        .collect()
}

fn can_move(module: &Module, index: usize) -> bool {
    let is_passable = |symbol: SymbolId| {
        let declared_at = module.symbols()[symbol].declared_at;
        width_of(module, symbol).is_some_and(|ty| (16..=64).contains(&ty.bits()))
            || module[declared_at].declaration().is_some() && module.function_at(declared_at).is_none()
    };
    module[index].instruction().is_some_and(|found| {
        matches!(found.effect(), Effect::Pure | Effect::Load | Effect::Store)
            && found.opcode.space() != Some(Space::Param)
            && !matches!(found.opcode.name(), "alloca" | "stacksave")
    }) && module.symbols().references(index).iter().all(|used| is_passable(used.symbol()))
}

fn outline(module: &Module, run: &[usize], fresh: &mut Fresh) -> Option<Edit> {
    let references = || {
        run.iter().flat_map(|&index| module.symbols().references(index)).filter(|used| used.access != Access::Mention)
    };
    let inside = references().counts_by(|used| used.symbol());
    let registers = references().unique_by(|used| used.symbol()).collect_vec();
    let inputs =
        registers.iter().filter(|first| first.access != Access::Write).map(|first| first.symbol()).collect_vec();
    let escapes = |symbol: &SymbolId| module.symbols().uses(*symbol) > inside[symbol] || inputs.contains(symbol);
    let outputs =
        references().filter(|used| used.writes()).map(|used| used.symbol()).unique().filter(escapes).collect_vec();

    let (mut names, mut body) = (Names::default(), Vec::new());
    for first in &registers {
        let (name, declaration) = fresh.register(module.symbols()[first.symbol()].register_type()?);
        names.insert(first.symbol(), name);
        body.push(declaration);
    }
    let own_name = |symbol: SymbolId| module.symbols()[symbol].name.clone();
    let slots = |name: &Name, values: &[SymbolId]| {
        Vec::from_iter(
            (!values.is_empty())
                .then(|| array(Space::Param, name.clone(), SLOT_BYTES as u32, values.len() * SLOT_BYTES)),
        )
    };
    let transfer =
        |opcode: &str, array: &Name, values: &[SymbolId], name: &dyn Fn(SymbolId) -> Name| -> Vec<Statement> {
            let one = |(slot, &symbol): (usize, &SymbolId)| {
                let mut operands =
                    [Operand::Name(name(symbol)), Operand::at(array.clone(), (slot * SLOT_BYTES) as i64)];
                operands.rotate_left(usize::from(opcode == "st"));
                Some(Instruction::new(&format!("{opcode}.param.{}", width_of(module, symbol)?), operands).into())
            };
            values.iter().enumerate().filter_map(one).collect()
        };
    let [function, parameter, result, argument, returned] = [(); 5].map(|()| fresh.name());
    body.extend(transfer("ld", &parameter, &inputs, &|symbol| names[&symbol].clone()));
    body.extend(run.iter().map(|&index| in_body(with_uses_renamed(module, index, &names))));
    body.extend(transfer("st", &result, &outputs, &|symbol| names[&symbol].clone()));
    body.push(Instruction::new("ret", []).into());
    let signature = Signature {
        name: function.clone(),
        results: slots(&result, &outputs),
        parameters: slots(&parameter, &inputs),
        tuning: Vec::new(),
    };
    let definition = super::support::fresh::function(Header { signature, has_body: true, ..Header::default() }, body);

    let (arguments, results) = (slots(&argument, &inputs), slots(&returned, &outputs));
    let operands =
        |variables: &[Declaration]| variables.iter().map(|variable| Operand::Name(variable.name().clone())).collect();
    let call = Call { results: operands(&results), callee: function, arguments: operands(&arguments), targets: None };
    let site = [in_body(Kind::Open)].into_iter().chain(arguments.into_iter().chain(results).map(declare));
    let site = site.chain(transfer("st", &argument, &inputs, &own_name)).chain([Instruction::new(
        "call",
        call.into_operands(),
    )
    .into()]);
    let site = site.chain(transfer("ld", &returned, &outputs, &own_name)).chain([in_body(Kind::Close)]);
    let edit = Edit::removing(module, run[1..].iter().copied()).replace(&module[run[0]], site);
    Some(edit.insert(&module[module.function_at(run[0])?.header], definition))
}
