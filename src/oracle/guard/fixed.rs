//! The static guard: a candidate stays defined if everything that could make it undefined is as it was.
//!
//! It gains no read of an unwritten register. It keeps every store that a remaining load may read, every barrier while
//! shared accesses remain, and all that feeds an address, a divisor, a loop's exit or a branch around one of these.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    Case,
    case::needs::{Risks, is_risky, is_risky_operand},
    ptx::{self, Effect, Instruction, Kind, Module, Operand, Space},
};

pub fn check(base: &Case, candidate: &Case) -> Result<(), &'static str> {
    let (old, new) = (base.module(), candidate.module());
    let require = |holds: bool, why| if holds { Ok(()) } else { Err(why) };
    require(without_kernel_name(base) == without_kernel_name(candidate), "the launch changed")?;
    require(memory_layout(new).is_subset(&memory_layout(old)), "a variable changed its size")?;
    if is_renaming(old, new) {
        return Ok(());
    }
    let unwritten = |module: &Module| -> FxHashSet<_> {
        ptx::unwritten_reads(module).into_iter().map(|read| (module[read.statement].origin(), read.kind)).collect()
    };
    require(unwritten(new).is_subset(&unwritten(old)), "an unwritten register is read")?;

    let by_origin: FxHashMap<u64, usize> = old.instructions().map(|(index, _)| (old[index].origin(), index)).collect();
    let (old_risks, new_risks) = (Risks::of(base), Risks::of(candidate));
    let mut remaining = vec![false; old.statements().len()];
    for (index, instruction) in new.instructions() {
        let earlier = by_origin.get(&new[index].origin()).and_then(|&at| Some((at, old[at].instruction()?)));
        match earlier.filter(|(_, earlier)| has_same_risks(earlier, instruction)) {
            Some((at, _)) => {
                remaining[at] = true;
                let is_store = instruction.effect().may_store();
                require(
                    !is_store || !new_risks.may_hold_address(index) || old_risks.may_hold_address(at),
                    "an address is stored",
                )?;
            }
            None => require(
                !is_risky(instruction) && instruction.effect() != Effect::Branch,
                "an access, a division or a branch changed",
            )?,
        }
    }
    let needs = old_risks.needs(|index| remaining[index]);
    let present: FxHashSet<_> = new.statements().iter().collect();
    for (index, _) in old.instructions() {
        require(!needs.kept[index] || remaining[index], "a store, a barrier or a branch that is needed is gone")?;
        require(
            !needs.exact.contains(index) || present.contains(&old[index]),
            "what feeds an address, a divisor or an exit changed",
        )?;
    }
    let feeding = new_risks.needs(|_| true).exact;
    let was_feeding = |index: usize| by_origin.get(&new[index].origin()).is_some_and(|&at| old[at] == new[index]);
    require(
        new.instructions().all(|(index, _)| !feeding.contains(index) || was_feeding(index)),
        "something new feeds an address, a divisor or an exit",
    )
}

fn without_kernel_name(case: &Case) -> Option<crate::launch::Launch> {
    case.launch().map(|launch| crate::launch::Launch { kernel: String::new(), ..launch.clone() })
}

fn memory_layout(module: &Module) -> FxHashSet<(u64, Option<u32>, Option<u64>)> {
    let declarations =
        module.statements().iter().filter_map(|statement| Some((statement.origin(), statement.declaration()?)));
    let in_memory = declarations.filter(|(_, declaration)| declaration.space != Space::Reg);
    in_memory
        .flat_map(|(origin, all)| all.declarators.iter().map(move |one| (origin, all.align, all.bytes(one))))
        .collect()
}

/// Whether two modules have the same instructions and labels, up to a one-to-one change of names.
fn is_renaming(old: &Module, new: &Module) -> bool {
    let shape = |module: &Module| {
        let mut numbers = FxHashMap::default();
        let mut shape = Vec::new();
        for (index, instruction) in module.instructions() {
            let mut kind = Kind::Instruction(instruction.clone());
            kind.rename_uses(&mut |name| {
                if let Some(symbol) = module.symbols().lookup(index, name) {
                    let next = numbers.len();
                    *name = numbers.entry(symbol).or_insert(next).to_string().into();
                }
            });
            let after_target = |label: usize| {
                module.instructions_in(label..module.statements().len()).next().map(|(at, _)| module[at].origin())
            };
            shape.push((
                module[index].origin(),
                kind,
                module.branch_targets(index).into_iter().map(after_target).collect::<Vec<_>>(),
            ));
        }
        shape
    };
    old.instructions().count() == new.instructions().count() && shape(old) == shape(new)
}

fn has_same_risks(old: &Instruction, new: &Instruction) -> bool {
    let is_free = |index: usize| {
        is_risky(old) && !is_risky_operand(old, index) && !matches!(old.operands[index], Operand::Address(_))
    };
    old.opcode == new.opcode
        && old.guard == new.guard
        && old.operands.len() == new.operands.len()
        && (0..old.operands.len()).all(|index| old.operands[index] == new.operands[index] || is_free(index))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Edit, Sweep};

    /// The guard's answer to removing the instruction on each line that ends in a comment.
    fn refusal(body: &str) -> Option<&'static str> {
        let base = Case::from_text(format!(
            ".version 8.0\n.target sm_90\n.shared .b32 s;\n.entry k(.param .u64 a, .param .u64 b) {{\n.reg .pred %p;\n.reg .b32 %r, %n;\n\
             .reg .b64 %a, %b;\nld.param.u64 %a, [a];\nld.param.u64 %b, [b];\nld.global.u32 %r, [%a];\nmov.u32 %n, 0;\n{body}\n}}"
        ));
        let marked = base
            .module()
            .instructions()
            .map(|(index, _)| index)
            .filter(|&index| base.module()[index].text().ends_with(b"//\n"));
        check(&base, &base.apply([&Edit::removing(base.module(), marked)], Sweep::Names).unwrap()).err()
    }

    #[test]
    fn what_could_make_a_kernel_undefined_is_refused() {
        for body in [
            "setp.eq.u32 %p, %r, 0; //\nselp.u32 %r, 1, 2, %p;",
            "add.u64 %b, %b, 4; //\nst.global.u32 [%b], 1;",
            "or.b32 %n, %n, 1; //\ndiv.u32 %r, %r, %n;",
            "again:\nadd.u32 %n, %n, 1; //\nsetp.lt.u32 %p, %n, 4;\n@%p bra again;",
            "setp.eq.u32 %p, %r, 0;\n@%p bra out; //\nst.global.u32 [%b], 1;\nout:",
            "setp.eq.u32 %p, %r, 0;\n@%p ret; //\nst.global.u32 [%b], 1;",
            "st.shared.u32 [s], 1; //\nld.shared.u32 %r, [s];",
            "st.shared.u32 [s], 1;\nbar.sync 0; //\nld.shared.u32 %r, [s];",
            "ld.param.u64 %a, [a];\ncvt.u64.u32 %a, %r; //\nst.global.u64 [%b], %a;",
        ] {
            assert!(refusal(body).is_some(), "{body}");
        }
    }

    #[test]
    fn what_only_changes_values_is_allowed() {
        for body in [
            "add.u32 %r, %r, 4; //\nst.global.u32 [%b], %r;",
            "st.global.u32 [%b], 1; //\nst.global.u32 [%b+4], %r;",
            "add.u32 %r, %r, 4; //\nor.b32 %n, %n, 1;\ndiv.u32 %r, %r, %n;",
            "st.shared.u32 [s], 1; //\nbar.sync 0; //\nld.shared.u32 %r, [s]; //",
        ] {
            assert_eq!(refusal(body), None, "{body}");
        }
    }
}
