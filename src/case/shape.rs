//! What is left of a reduced case once everything that differs by chance between two findings of a bug is left out.

use std::{collections::BTreeSet, fmt};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Case;
use crate::ptx::{Access, Instruction, Space, Statement, Type};

/// Above this, a set of operations says more about the generator than about the bug.
const MOST_INSTRUCTIONS: usize = 64;

/// Any kernel needs some of these to get values in and to make one matter.
const PLUMBING: [&str; 7] = ["ld", "st", "mov", "cvta", "ret", "exit", "trap"];

/// Operations whose integer type says only how wide they are, or which comparison was drawn.
const SIGNLESS: [&str; 7] = ["add", "addc", "sub", "subc", "selp", "set", "setp"];

/// A case's operations, which of them feeds which, its directives and its flags. Names, constants, order, comparisons
/// and plain loads, stores and moves are left out. Where no operation is left, or the case is large, a hash of its text
/// stands in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shape {
    parts: BTreeSet<String>,
    feeds: BTreeSet<(String, String)>,
}

impl Case {
    pub fn shape(&self) -> Shape {
        let (module, mut shape) = (&self.module, Shape::default());
        let operation_at = |index: usize| operation(module[index].instruction()?);
        for (index, _) in module.instructions().filter(|_| self.size().instructions <= MOST_INSTRUCTIONS) {
            let Some(reader) = operation_at(index) else { continue };
            let reads = module.symbols().references(index).iter().positions(|used| used.access == Access::Read);
            let writers = reads.filter_map(|nth| operation_at(module.definition(index, nth)?));
            shape.feeds.extend(writers.map(|writer| (writer, reader.clone())));
            shape.parts.insert(reader);
        }
        if shape.parts.is_empty() {
            shape.parts.insert(format!("#{}", &blake3::hash(&self.to_bytes()).to_hex()[..16]));
        }
        let directives = module.statements().iter().filter_map(Statement::directive);
        shape.parts.extend(directives.filter(|found| !found.is_preamble()).map(|found| found.name.to_string()));
        shape.parts.extend(self.flags.iter().filter(|flag| !flag.starts_with("-O")).cloned());
        shape
    }
}

fn operation(instruction: &Instruction) -> Option<String> {
    let (opcode, name) = (&instruction.opcode, instruction.opcode.name());
    let is_plain =
        |modifier: &str| modifier == "to" || modifier.parse::<Type>().is_ok() || Space::of_modifier(modifier).is_some();
    if PLUMBING.contains(&name) && opcode.modifiers().iter().all(|modifier| is_plain(modifier)) {
        return None;
    }
    let is_signless = SIGNLESS.contains(&name) || PLUMBING.contains(&name) || opcode.has("lo");
    let compares = usize::from(matches!(name, "setp" | "set"));
    let modifiers = opcode.modifiers().iter().skip(compares).filter(|modifier| *modifier != "uni").map(|modifier| {
        match modifier.parse::<Type>() {
            Ok(ty) if is_signless && !ty.is_float() && !ty.is_packed() => ty.untyped().to_string(),
            _ => modifier.to_string(),
        }
    });
    Some(std::iter::once(name.to_owned()).chain(modifiers).join("."))
}

impl Shape {
    /// Whether one operation feeds another, which two bugs share far more seldom than a lone `call` or `bra`.
    pub fn is_pattern(&self) -> bool {
        !self.feeds.is_empty()
    }

    /// Whether this has all that another has.
    pub fn contains(&self, other: &Shape) -> bool {
        self.parts.is_superset(&other.parts) && self.feeds.is_superset(&other.feeds)
    }
}

/// `lop3.b32>setp.b32 bra`
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let is_alone = |part: &&String| !self.feeds.iter().any(|(writer, reader)| [writer, reader].contains(part));
        let feeds = self.feeds.iter().map(|(writer, reader)| format!("{writer}>{reader}"));
        feeds.chain(self.parts.iter().filter(is_alone).cloned()).format(" ").fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shape(body: &str) -> Shape {
        Case::from_text(format!(".version 8.0\n.target sm_90\n.entry k()\n{{\n.reg .b32 a, x, y; .reg .pred p, t; .reg .b64 q;\n{body}\n}}\n")).shape()
    }

    #[test]
    fn chance_differences_are_left_out() {
        let trapping = shape("lop3.b32 a, 0, 0, 0, 219; setp.eq.u32 p, a, 0; @p trap;");
        let storing = shape("mov.b64 q, 0; lop3.b32 x, 0, y, 0, 15; setp.ne.s32 t, 0, x; @t st.local.u32 [q], 0;");
        assert_eq!(trapping, storing);
        assert_eq!(trapping.to_string(), "lop3.b32>setp.b32");
    }

    #[test]
    fn what_may_be_the_trigger_stays() {
        let bodies = [
            "mul.hi.u32 a, a, a;",
            "mul.hi.s32 a, a, a;",
            "shl.b32 x, a, 1; shr.u32 y, x, 1;",
            "shr.u32 x, a, 1; shl.b32 y, x, 1;",
            "mul.lo.u32 a, a, a;",
            "mul.lo.u64 a, a, a;",
            "add.u16x2 a, a, a;",
            "add.u32 a, a, a;",
            "add.f32 a, a, a;",
            ".pragma \"nounroll\"; add.f32 a, a, a;",
            "ld.global.L2::cache_hint.u32 a, [q], 0;",
            "ld.global.u32 a, [q];",
            "st.global.u32 [q], 0;",
            "// a comment",
        ];
        assert!(bodies.map(shape).iter().all_unique());
    }

    #[test]
    fn large_cases_are_told_apart_by_their_text() {
        let adding = |times| shape(&"add.u32 a, a, 1;\n".repeat(times));
        assert_eq!(adding(2), adding(3));
        assert_ne!(adding(MOST_INSTRUCTIONS + 1), adding(MOST_INSTRUCTIONS + 2));
    }
}
