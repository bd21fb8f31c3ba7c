//! The typed model: scopes, flow, def-use, the verifier, and recovery from text that is not PTX.

use itertools::Itertools;
use proptest::{prelude::*, test_runner::RngSeed};
use ptx_reduce::{
    generate,
    ptx::{Access, Kind, Module, Operand, Problem, Statement, unwritten_reads, verify},
};

const PREAMBLE: &str = ".version 8.0 .target sm_90 ";

/// A kernel whose body starts on line 1, and has `a`, `b`, `d` and `p`.
fn kernel(body: &str) -> Module {
    Module::parse(format!("{PREAMBLE}.entry k(.param .b32 x) {{ .reg .b32 a, b; .reg .b64 d; .reg .pred p; {body}\n}}"))
}

fn line(module: &Module, statement: usize) -> usize {
    module.position(statement).line
}

fn last_on_line(module: &Module, wanted: usize) -> usize {
    (0..module.statements().len()).rfind(|&index| line(module, index) == wanted).unwrap()
}

fn described(module: &Module, problems: Vec<Problem>) -> String {
    let describe = |problem: Problem| {
        let position = problem.position(module);
        format!("{}:{} {}", position.line, position.column, problem.kind)
    };
    problems.into_iter().map(describe).join("; ")
}

fn code(statement: &Statement) -> String {
    String::from_utf8_lossy(&statement.text()[statement.code()]).into_owned()
}

fn kinds(module: &Module) -> Vec<&Kind> {
    module.statements().iter().map(Statement::kind).filter(|kind| **kind != Kind::Comment).collect()
}

#[test]
fn names_mean_their_innermost_declaration() {
    // The body, a name that its last line uses, and the line that declares it.
    let cases = [
        ("\n{ .reg .b32 a;\nmov.b32 a, 1;", "a", 2),
        ("\n{ .reg .b32 a; }\nmov.b32 a, 1;", "a", 1),
        ("\n.reg .b32 %r<4>;\n{ .reg .b32 %r<2>;\nmov.b32 %r1, 1;", "%r1", 3),
        ("\n.reg .b32 %r<4>;\n{ .reg .b32 %r<2>;\nmov.b32 %r3, 1;", "%r3", 2),
        ("\n.reg .b32 %r<4>;\n{ .reg .b32 %r1;\nmov.b32 %r1, 1;", "%r1", 3),
        ("\n.reg .b32 %r<2000000000>;\nmov.b32 %r1999999999, 1;", "%r1999999999", 2),
        ("\nL:\n{ L:\nbra L;", "L", 3),
        ("\nL:\n{ L: }\nbra L;", "L", 2),
    ];
    for (body, name, declared) in cases {
        let module = kernel(body);
        let symbol = module.symbols().lookup(last_on_line(&module, body.lines().count()), name).unwrap();
        assert_eq!(line(&module, module.symbols()[symbol].declared_at), declared, "{body}");
    }
}

#[test]
fn statements_read_write_or_mention_their_names() {
    let cases = [
        ("@p add.s32 a, a, b;", "Read p, Read a, Read b, Write a"),
        ("st.global.b32 [d+4], a;", "Read d, Read a"),
        ("mov.u64 d, k;", "Mention k, Write d"),
        ("addc.cc.u32 a, b, 1;", "Read b, Read the carry flag, Write a, Write the carry flag"),
        ("{ .param .b32 y; st.param.b32 [y], a;", "Read a, MayWrite y"),
        ("wgmma.mma_async.f32 {a}, d, d;", "Read a, Read d, Read d, Write a"),
        ("next.year a, b, [d];", "Read d, MayWrite a, MayWrite b"),
    ];
    for (body, expected) in cases {
        let module = kernel(body);
        let symbols = module.symbols();
        let uses = symbols.references(last_on_line(&module, 1)).iter();
        assert_eq!(uses.map(|used| format!("{:?} {}", used.access, symbols[used.symbol()].name)).join(", "), expected);
    }
}

#[test]
fn blocks_lead_to_their_successors() {
    // Each block as its first line and its successors' first lines; `!` if it is never reached.
    let cases = [
        ("@p bra L;\nmov.b32 a, 1;\nL: ret;", "1>2,3 2>3 3> !4>"),
        ("\nL: mov.b32 a, 1; @p bra L;", "1>2 2>2,3 3>"),
        ("bra L;\nmov.b32 a, 1;\nL:", "1>3 !2>3 3>"),
        ("T: .branchtargets L<2>; brx.idx a, T;\nL0: @p exit;\nL1:", "1>2,3 2>3 3>"),
    ];
    for (body, expected) in cases {
        let module = kernel(body);
        let blocks = module.flow().blocks();
        let start = |block: usize| line(&module, blocks[block].statements.start);
        let describe = |block: usize| {
            let successors = blocks[block].successors.iter().map(|&next| start(next)).join(",");
            format!("{}{}>{successors}", if blocks[block].is_reachable() { "" } else { "!" }, start(block))
        };
        assert_eq!((0..blocks.len()).map(describe).join(" "), expected, "{body}");
    }
    let module = kernel("@p bra L;\nmov.b32 a, 1;\nL: ret;");
    let dominates =
        |earlier, later| module.flow().dominates(last_on_line(&module, earlier), last_on_line(&module, later));
    assert_eq!([dominates(1, 3), dominates(2, 3), dominates(3, 1)], [true, false, false]);
}

#[test]
fn a_read_sees_the_writes_that_reach_it() {
    // The lines whose writes the `neg` may read, and whether it may read nothing.
    let cases: [(&str, &[usize], bool); 8] = [
        ("mov.b32 a, 1;\nmov.b32 a, 2;\nneg.s32 b, a;", &[2], false),
        ("mov.b32 a, 1;\n@p mov.b32 a, 2;\nneg.s32 b, a;", &[1, 2], false),
        ("@p mov.b32 a, 2;\nL: neg.s32 b, a;", &[1], true),
        ("@p bra L;\nmov.b32 a, 2;\nL: neg.s32 b, a;", &[2], true),
        ("mov.b32 a, 1;\nL: neg.s32 b, a;\nmov.b32 a, b; @p bra L;", &[1, 3], false),
        ("L: neg.s32 b, a;\n@p mov.b32 a, b; @p bra L;", &[2], true),
        ("mov.b32 a, 1; bra L;\nmov.b32 a, 2;\nL: neg.s32 b, a;", &[1], false),
        ("neg.s32 b, a;", &[], true),
    ];
    for (body, writes, may_be_unwritten) in cases {
        let module = kernel(body);
        let (read, _) = module.instructions().find(|(_, found)| found.opcode.name() == "neg").unwrap();
        assert_eq!(module.symbols().references(read)[0].access, Access::Read);
        let lines = module.definitions(read, 0).into_iter().map(|write| line(&module, write)).collect_vec();
        assert_eq!((lines.as_slice(), module.may_be_unwritten(read, 0)), (writes, may_be_unwritten), "{body}");
    }
}

#[test]
fn a_write_is_the_sole_definition_past_a_loop_that_leaves_it_alone() {
    let module = kernel(
        "mov.b32 a, 0;\nmov.b32 a, 1; mov.b32 b, 1;\nL: @p bra M; add.s32 b, b, 1; M: @p bra L;\nadd.s32 a, a, b;",
    );
    let reader = last_on_line(&module, 4);
    let lines = [0, 1].map(|nth| module.sole_definition(reader, nth).map(|write| line(&module, write)));
    assert_eq!(lines, [Some(2), None]);
}

#[test]
fn the_verifier_locates_each_mistake() {
    let cases = [
        ("\nmov.b32 a, c;", "2:12 `c` is not declared"),
        ("\n{ .reg .b32 c; }\n  mov.b32 c, 1;", "3:11 `c` is not declared"),
        ("\n.reg .b32 %r<2>; mov.b32 %r2, 1;", "2:26 `%r2` is not declared"),
        ("\nbra L; { L: }", "2:5 `L` is not declared"),
        ("\n.reg .b32 a;", "2:11 `a` is declared twice"),
        ("\nadd.s32 a, b;", "2:1 `add` takes at least 3 operands"),
        ("\nmov.b32 1, a;", "2:1 the destination must be a register"),
        ("\nadd.s32 a, d, 1;", "2:12 `d` is `.b64`, but `.s32` is needed here"),
        ("\n@a ret;", "2:2 `a` is `.b32`, but `.pred` is needed here"),
        ("\n} .func f(.reg .b32 y) {\ncall f;", "3:6 the arguments and results do not match those of `f`"),
        ("\n} ret; {", "2:3 an instruction must be inside a function"),
        ("\n} { ret; } {", "2:5 an instruction must be inside a function"),
        (
            "\n} .global .u64 t[1] = {0}; .func f() { .reg .b64 r;\ncall r, t;",
            "3:9 the arguments and results do not match those of `t`",
        ),
        ("\n}", "3:1 this brace has no partner"),
        ("\n  what is this\nret;", "2:3 this is not PTX that can be understood"),
    ];
    for (body, expected) in cases {
        let module = kernel(body);
        assert_eq!(described(&module, verify(&module)), expected);
    }
    let module = Module::parse(".target sm_90");
    assert_eq!(described(&module, verify(&module)), "1:1 the module has no `.version` directive");
    let module = kernel("ld.param.b32 a, [x];\nadd.s32 a, a, b;");
    assert_eq!(described(&module, unwritten_reads(&module)), "2:15 `b` may be read before it is written");
}

#[test]
fn only_the_bad_line_is_opaque() {
    // The body, its opaque statements, and how many instructions are still understood.
    let cases: [(&str, &[&str], usize); 8] = [
        ("ret;\nmov.b32 a, ?;\nret;", &["mov.b32 a, ?;"], 2),
        ("\nmov.b32 a, 1\nmov.b32 a,\n2;", &["mov.b32 a, 1"], 1),
        ("\n.unheard_of 1 {\nret;\n}", &[".unheard_of 1"], 1),
        ("\n\"no end\nret;", &["\"no end"], 1),
        ("\n\u{e9}\nret; // \u{e9}", &["\u{e9}"], 1),
        ("\nT: .branchtargets L<60000>;\nret;", &["T: .branchtargets L<60000>;"], 1),
        ("\nT: .branchtargets L<0>;\nret;", &["T: .branchtargets L<0>;"], 1),
        ("\nret; // a carriage return\rends no comment\n/* ; } */ ret;", &[], 2),
    ];
    for (body, expected, instructions) in cases {
        let module = kernel(body);
        let opaque = module.statements().iter().filter(|statement| *statement.kind() == Kind::Opaque);
        assert_eq!(opaque.map(code).collect_vec(), expected, "{body}");
        assert_eq!((module.counts().instructions, module.counts().kernels), (instructions, 1), "{body}");
    }
}

#[test]
fn deep_nesting_needs_no_deep_stack() {
    let nested = |open: &str, inside: &str, close: &str| [&open.repeat(20_000), inside, &close.repeat(20_000)].concat();
    assert_eq!(verify(&kernel(&nested("{", "ret;", "}"))), []);
    for operand in [nested("(", "1", ")"), nested("{", "1", "}"), nested("-", "1", ""), nested("", "1", "+a")] {
        assert_eq!(kernel(&format!("\nmov.b32 a, {operand};")).counts().opaque, 1);
    }
}

#[test]
fn the_place_where_long_text_is_cut_does_not_matter() {
    let unit =
        ".entry k() .pragma \"a\";\n// note\n.maxntid 1\n{\nret; // ;\n}\n.section .d\n{\n\t.b32 1,\n2\n\t.b8 3\n}\n";
    for shift in 0..unit.len() {
        let module = Module::parse(" ".repeat(16_300 + shift) + &unit.repeat(2));
        assert_eq!(kinds(&module), kinds(&Module::parse(unit.repeat(2))), "{shift}");
    }
}

#[test]
fn a_long_initialiser_keeps_every_element() {
    let rows = (0..20_000).map(|row| format!("{{{row}, /* , }} */ -1}}")).join(",\n");
    let declaration = format!(".global .s32 long[][2] = {{{rows}}};");
    let text = format!(".global .s32 short[1] = {{1}};\n{declaration} // end\n.global .s32 after;");
    let module = Module::parse(&text);
    assert_eq!((module.to_string(), code(&module[1])), (text.clone(), declaration));
    let rows = (0..20_000).map(|row| Operand::Vector(vec![Operand::Integer(row), Operand::Integer(-1)])).collect();
    assert_eq!(module[1].declaration().unwrap().declarators[0].value, Some(Operand::Vector(rows)));
    assert!(Module::parse(text.replace("{9999,", "{9999,,")).counts().opaque > 0);
}

fn check_any_text(text: &[u8]) -> Result<(), TestCaseError> {
    let module = Module::parse(text);
    prop_assert_eq!(module.to_bytes(), text);
    for problem in verify(&module).into_iter().chain(unwritten_reads(&module)) {
        prop_assert!(problem.position(&module).offset <= text.len());
    }
    Ok(())
}

#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "{", "}", "(", ")", "[", "]", ";", ",", ":", "\n", "\r", " ", "\"", "/*", "*/", "//", "#", "@", "!", "|", "=", "-", "<2>",
    "1", "0f0", "a", "%r1", "_", "L1", ".x", ".b8 1", ".reg .b32 ", ".param ", ".entry k", ".func ", ".section .d", "...",
    ".calltargets ", ".branchtargets ", ".callprototype ", ".pragma \"a\";", "call ", "bra ", "ret;", "addc.cc ", "\0", "\u{e9}",
];

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_bytes_print_back(bytes: Vec<u8>) {
        check_any_text(&bytes)?;
    }

    #[test]
    fn any_tokens_print_back(tokens in prop::collection::vec(prop::sample::select(TOKENS), 0..40)) {
        check_any_text(tokens.concat().as_bytes())?;
    }

    #[test]
    fn damaged_kernels_print_back(
        seed: u64,
        damage in prop::collection::vec((any::<prop::sample::Index>(), 0..40usize, prop::sample::select(TOKENS)), 1..8),
    ) {
        let mut text = generate::kernel(seed, 80).0.to_bytes();
        for (at, length, token) in damage {
            let at = at.index(text.len());
            text.splice(at..text.len().min(at + length), token.bytes());
        }
        check_any_text(&text)?;
    }

    /// Line `n + 2` is block `n`, which may write `a` and may jump anywhere.
    #[test]
    fn dominators_and_definitions_agree_with_a_search_of_all_paths(
        blocks in prop::collection::vec((any::<bool>(), any::<bool>(), any::<prop::sample::Index>()), 1..14),
    ) {
        let target = |block: usize| blocks[block].2.index(blocks.len());
        let write = |(block, (writes, falls, _)): (usize, &(bool, bool, _))| {
            let (destination, guard) = (if *writes { "a" } else { "b" }, if *falls { "@p" } else { "" });
            format!("\nL{block}: neg.s32 {destination}, a; {guard} bra L{};", target(block))
        };
        let module = kernel(&blocks.iter().enumerate().map(write).join(""));
        let next = |block: usize| [Some(target(block)), Some(block + 1).filter(|&next| blocks[block].1 && next < blocks.len())];
        let reaches = |mut work: Vec<usize>, goal: usize, stops: &dyn Fn(usize) -> bool| {
            let mut seen = vec![false; blocks.len()];
            while let Some(block) = work.pop() {
                if !std::mem::replace(&mut seen[block], true) && !stops(block) {
                    work.extend(next(block).into_iter().flatten());
                }
            }
            seen[goal]
        };
        let read = |block: usize| last_on_line(&module, block + 2) - 1;
        let reachable = (0..blocks.len()).filter(|&block| reaches(vec![0], block, &|_| false)).collect_vec();
        for &block in &reachable {
            for &other in reachable.iter().filter(|&&other| other != block) {
                let is_avoidable = reaches(vec![0], block, &|stop| stop == other);
                prop_assert_eq!(module.flow().dominates(read(other), read(block)), !is_avoidable);
            }
            let writes = |block: usize| blocks[block].0;
            let is_seen = |&write: &usize| writes(write) && reaches(next(write).into_iter().flatten().collect(), block, &writes);
            prop_assert_eq!(module.definitions(read(block), 0), reachable.iter().copied().filter(is_seen).map(read).collect_vec());
            prop_assert_eq!(module.may_be_unwritten(read(block), 0), reaches(vec![0], block, &writes));
        }
    }

    #[test]
    fn canonical_text_means_the_same(seed: u64) {
        let module = generate::kernel(seed, 80).0;
        let printed = Module::parse(kinds(&module).iter().join("\n"));
        prop_assert_eq!(kinds(&printed), kinds(&module));
    }
}
