//! A predicate and a pass of the caller's own. The predicate uses `bundled` to test a faulty peephole optimiser, so this
//! needs neither ptxas nor a GPU.
//!
//! ```text
//! cargo run --release --example custom_pass
//! ```

use ptx_reduce::{
    Case, Edit, Pass, Reducer, Result, Strategy, Subject, cpu, generate,
    ptx::{Instruction, Module, Opcode},
};

/// The tool under test. It forgets that a signed shift copies the sign bit.
fn optimise(module: &Module) -> Module {
    Module::parse(module.to_string().replace("shr.s32", "shr.u32"))
}

/// `bundled` refuses an undefined kernel, so only the optimiser can be to blame for a difference.
fn is_miscompiled(case: &Case) -> bool {
    let run = |module: &Module| Some(cpu::run(module, case.launch()?, &cpu::Options::default()).ok()?.outputs);
    run(case.module()).is_some_and(|right| run(&optimise(case.module())).is_some_and(|outputs| outputs != right))
}

/// Offers to turn each `mad.lo` into a `mul.lo`.
fn drop_addends(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let edit = |(index, mad): (usize, &Instruction)| {
        let opcode = Opcode::new(&format!("mul.lo.{}", mad.opcode.to_string().strip_prefix("mad.lo.")?));
        let operands = mad.operands.get(..3)?.to_vec();
        Some(Edit::rewriting(module, index, Instruction { opcode, operands, ..mad.clone() }))
    };
    module.instructions().filter_map(edit).collect()
}

fn main() -> Result<()> {
    let kernels = (0..).map(|seed| generate::kernel(seed, 300));
    let mut cases = kernels.map(|(module, launch)| Case::new(module).with_launch(launch));
    let case = cases.find(is_miscompiled).expect("the seeds do not run out");

    let mut strategy = Strategy::default();
    strategy.add(Pass::new("drop-addends", "Turns `mad.lo` into `mul.lo`", drop_addends).sweeping_code());
    let outcome = Reducer::new(&is_miscompiled).strategy(strategy).reduce(case)?;
    println!("{}", outcome.case.module());
    Ok(())
}
