//! The grammar, the instruction table and the printer agree with ptxas on every family of the ISA.

use std::{fs, process::Command};

use itertools::Itertools;
use ptx_reduce::{
    Cancel,
    ptx::{Destination, Instruction, Kind, Module, Operand, Statement, Type, verify},
    toolchain::{self, Tool},
};

const INSTRUCTIONS: &str = include_str!("fixtures/isa/instructions.ptx");

/// Each with a ptxas and flags that accept it.
const MODULES: [(&str, &str, &str); 3] = [
    (INSTRUCTIONS, "13.5.37", "-arch=sm_103a"),
    (include_str!("fixtures/isa/directives.ptx"), "13.5.37", "-arch=sm_90a -c"),
    (include_str!("fixtures/isa/old.ptx"), "12.0.140", "-arch=sm_75"),
];

fn assert_compiles(text: &str, version: &str, flags: &str) {
    let ptxas = toolchain::locate(Tool::Ptxas, Some(version), &|_| {}, &Cancel::new()).unwrap().path;
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("k.ptx"), text).unwrap();
    let run = Command::new(ptxas)
        .args(["-O0", "-w", "k.ptx"])
        .args(flags.split_whitespace())
        .current_dir(&folder)
        .output()
        .unwrap();
    let quote = |said: &str| {
        let number = said.split_once("line ").and_then(|(_, rest)| rest.split(';').next()?.parse::<usize>().ok());
        format!("{said}: {}", number.and_then(|number| text.lines().nth(number - 1)).unwrap_or_default())
    };
    assert!(
        run.status.success(),
        "{}\n{}",
        run.status,
        String::from_utf8_lossy(&run.stderr).lines().map(quote).join("\n")
    );
}

fn kinds(module: &Module) -> Vec<&Kind> {
    module.statements().iter().map(Statement::kind).filter(|kind| **kind != Kind::Comment).collect()
}

#[test]
fn what_ptxas_accepts_verifies_and_survives_canonical_printing() {
    for (text, version, flags) in MODULES {
        assert_compiles(text, version, flags);
        let module = Module::parse(text);
        assert_eq!(verify(&module), []);
        let printed = kinds(&module).iter().map(|kind| format!("{kind}\n")).join("");
        assert_eq!(kinds(&Module::parse(&printed)), kinds(&module));
        assert_compiles(&printed, version, flags);
    }
}

#[test]
fn each_instruction_is_in_the_table_and_writes_what_its_comment_says() {
    let module = Module::parse(INSTRUCTIONS);
    let symbols = module.symbols();
    for (index, instruction) in module.instructions() {
        let writes = symbols.references(index).iter().filter(|reference| reference.writes());
        let names = writes.map(|write| &symbols[write.symbol()].name).filter(|name| !name.contains("carry"));
        let comment = String::from_utf8_lossy(&module[index].text()[module[index].code().end..]);
        assert_eq!(names.sorted().join(" "), comment.trim_matches([' ', '/', '\n']), "{instruction}");
        let spec = instruction.opcode.spec();
        assert!(spec.destination != Destination::Unknown || spec.arity > 0, "{instruction}");
    }
}

/// Compiles the instructions with each scalar operand in turn replaced.
fn assert_replacements_compile(declarations: &str, replacement: impl Fn(&Instruction, usize) -> Option<Operand>) {
    let mut text = format!("{}{declarations}\n", INSTRUCTIONS.trim_end().strip_suffix('}').unwrap());
    let module = Module::parse(INSTRUCTIONS);
    for (index, instruction) in module.instructions() {
        let is_scalar = |operand: &Operand| {
            let symbol = operand.name().and_then(|name| module.symbols().lookup(index, name));
            symbol.is_some_and(|symbol| module.symbols()[symbol].register_type().is_some())
        };
        for (position, operand) in instruction.operands.iter().enumerate() {
            let Some(new) = replacement(instruction, position) else { continue };
            let mut changed = instruction.clone();
            match &mut changed.operands[position] {
                Operand::Vector(parts) if is_scalar(&parts[0]) => parts.fill(new),
                scalar if is_scalar(operand) => *scalar = new,
                _ => continue,
            }
            text += &format!("{changed}\n");
        }
    }
    assert_compiles(&(text + "}"), MODULES[0].1, MODULES[0].2);
}

#[test]
fn a_literal_may_stand_wherever_the_table_says_so() {
    for bits in [0, 1, u64::MAX] {
        assert_replacements_compile("", |instruction, position| {
            instruction.literal_type(position).map(|ty| Operand::literal(ty, bits))
        });
    }
}

#[test]
fn a_register_of_an_operands_type_may_stand_for_it() {
    let declarations =
        ".reg .pred %pred; .reg .b8 %b8; .reg .b16 %b16; .reg .b32 %b32; .reg .b64 %b64; .reg .b128 %b128;";
    assert_replacements_compile(declarations, |instruction, position| {
        instruction.operand_type(position).map(Type::untyped).map(|ty| Operand::Name(format!("%{ty}").into()))
    });
}
