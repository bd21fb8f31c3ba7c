//! Drops modifiers, and prefers `add`, `eq` and unsigned types.
//!
//! ```text
//! ld.volatile.global.u32 %a, [%p];  ->  ld.global.u32 %a, [%p];
//! max.s32 %b, %a, 1;                    add.s32 %b, %a, 1;
//! ```

use super::support::by_rank;
use crate::{
    Edit, Pass, Subject,
    ptx::{Instruction, Name, Opcode, Type},
};

pub fn pass() -> Pass {
    Pass::new("simplify-opcodes", "Drops modifiers, and prefers `add`, `eq` and unsigned types", edits)
}

const SCOPED: [&str; 8] = ["relaxed", "acquire", "release", "acq_rel", "cta", "cluster", "gpu", "sys"];

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let rewritten =
        |index, old: &Instruction, opcode| Edit::rewriting(module, index, Instruction { opcode, ..old.clone() });
    by_rank(module.instructions().map(|(index, old)| {
        simpler(old)
            .into_iter()
            .filter(|opcode| *opcode != old.opcode)
            .map(|opcode| rewritten(index, old, opcode))
            .collect()
    }))
}

fn is_optional(opcode: &Opcode, modifier: &str) -> bool {
    match opcode.name() {
        "ld" | "st" | "atom" | "red" if !opcode.has("async") && !opcode.has("mmio") => {
            matches!(modifier, "volatile" | "weak" | "nc" | "ca" | "cg" | "cs" | "lu" | "cv" | "wb" | "wt")
                || SCOPED.contains(&modifier)
                || modifier.starts_with("L1::")
                || modifier.starts_with("L2::") && modifier != "L2::cache_hint"
        }
        "bra" | "call" | "ret" => modifier == "uni",
        // Some approximate and packed forms exist only with `.ftz`.
        name => {
            matches!(modifier, "shiftamt" | "relu" | "cc")
                || modifier == "sat" && name != "cvt"
                || modifier == "ftz" && opcode.ty() == Some(Type::F32)
        }
    }
}

fn simpler(instruction: &Instruction) -> Vec<Opcode> {
    let opcode = &instruction.opcode;
    let mut choices = vec![opcode.map_modifiers(|modifier| (!is_optional(opcode, modifier)).then(|| modifier.clone()))];
    let Some(ty) =
        opcode.ty().filter(|ty| (16..=64).contains(&ty.bits()) && !ty.is_packed() && opcode.types().len() == 1)
    else {
        return choices;
    };
    let is_binary =
        matches!(opcode.name(), "sub" | "mul" | "mul24" | "div" | "rem" | "min" | "max" | "and" | "or" | "xor")
            && instruction.operands.len() == 3;
    if is_binary && !opcode.has("wide") && !ty.is_float() && !ty.is_untyped()
        || is_binary && matches!(ty, Type::F32 | Type::F64)
    {
        choices.push(Opcode::new(&format!("add.{ty}")));
    }
    if opcode.name() == "setp" && !ty.is_float() {
        let is_comparison =
            |modifier: &Name| matches!(modifier.as_str(), "ne" | "lt" | "le" | "gt" | "ge" | "lo" | "ls" | "hi" | "hs");
        choices.push(
            opcode.map_modifiers(|modifier| Some(if is_comparison(modifier) { "eq".into() } else { modifier.clone() })),
        );
    }
    let has_unsigned = matches!(
        opcode.name(),
        "add"
            | "sub"
            | "mul"
            | "mad"
            | "div"
            | "rem"
            | "min"
            | "max"
            | "setp"
            | "shr"
            | "bfe"
            | "bfind"
            | "selp"
            | "mov"
            | "ld"
            | "st"
    );
    if ty.is_signed() && has_unsigned && !opcode.has("sat") && !opcode.has("relu") {
        choices.push(opcode.map_modifiers(|modifier| {
            Some(if *modifier == ty.to_string() { format!("u{}", ty.bits()).into() } else { modifier.clone() })
        }));
    }
    choices
}
