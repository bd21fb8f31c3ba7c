//! Passes, without a predicate: what each does to a small case, and what all of them promise on generated kernels.

use ptx_reduce::{
    Cancel, Case, Finding, Observation, Pass, Subject, cpu, generate,
    launch::{self, Outputs},
    passes,
    process::Limits,
    ptx::{self, Module},
    toolchain::Build,
};

fn generated(seed: u64) -> Case {
    let (module, launch) = generate::kernel(seed, 150 + 60 * seed as usize);
    Case::new(module).with_launch(launch)
}

fn run(case: &Case) -> Outputs {
    let ran = cpu::run(case.module(), case.launch().unwrap(), &cpu::Options::default());
    ran.unwrap_or_else(|stop| panic!("{}\n{}", stop.describe(case.module()), case.module())).outputs
}

#[track_caller]
fn assert_compiles(case: &Case, pass: &Pass) {
    let build = Build::parse("13.0.88 -O0 -arch=sm_90", &|_| {}, &Cancel::new()).unwrap();
    let finished = build.compile(&case.to_bytes(), Limits::default(), &Cancel::new()).unwrap().finished;
    assert!(finished.end.is_success(), "{pass:?}: {}\n{}\n{}", finished.end, finished.output, case.module());
}

/// A case as if every output that it changes were wrong, so that the passes that follow a run have something to follow.
fn observed(case: Case) -> Subject {
    let launch = case.launch().unwrap();
    let before =
        Outputs { buffers: launch.buffers.iter().map(|buffer| buffer.data.to_vec()).collect(), printed: String::new() };
    let mut observation = Observation::new("wrong values");
    observation.difference = launch::compare(launch, &run(&case), None, &before);
    Subject::of(&Finding { case, observation }, &Cancel::new())
}

#[test]
fn passes_that_claim_to_keep_behaviour_do() {
    for pass in passes::all().into_iter().filter(Pass::keeps_behaviour) {
        let mut changed = 0;
        for seed in 0..8 {
            // Inlining and outlining leave work for the passes that tidy up.
            let prepare =
                passes::named(["inline-calls", "outline-regions", "peel-loops", "drop-unexecuted"][seed as usize % 4])
                    .unwrap();
            let before = prepare.apply(&Subject::new(generated(seed)));
            let after = pass.apply(&Subject::new(before.clone()));
            assert_eq!(run(&after), run(&generated(seed)), "{pass:?} on seed {seed}");
            if after.key() != before.key() {
                assert_compiles(&after, &pass);
                changed += 1;
            }
        }
        assert!(changed > 0, "{pass:?} never had anything to do");
    }
}

#[test]
fn every_edit_keeps_a_valid_program_valid() {
    for seed in [1, 4] {
        let with_launch = observed(generated(seed));
        for subject in [Subject::new(Case::new(with_launch.module().clone())), with_launch] {
            for pass in passes::all() {
                let edits = pass.edits(&subject);
                let some = edits.iter().step_by(edits.len().div_ceil(2).max(1)).map(std::slice::from_ref);
                for case in some.chain([&edits[..]]).filter_map(|edits| subject.case.apply(edits, pass.sweep())) {
                    assert_eq!(ptx::verify(&Module::parse(case.to_bytes())), [], "{pass:?}");
                    assert_compiles(&case, &pass);
                }
            }
        }
    }
}

#[test]
fn a_straightened_path_computes_the_same_output() {
    let pass = passes::named("straighten-path").unwrap();
    for seed in 0..8 {
        let subject = observed(generated(seed));
        let wrong = &subject.observation.difference.as_ref().unwrap().elements;
        let straight: Vec<Case> =
            pass.edits(&subject).iter().filter_map(|edit| subject.case.apply([edit], pass.sweep())).collect();
        assert!(!straight.is_empty());
        for case in straight {
            let stored = run(&case).buffers.remove(0);
            let is_wanted = |word: &[u8]| wrong.iter().any(|element| element.expected.to_le_bytes().starts_with(word));
            assert!(stored.rchunks(4).take(4).any(is_wanted), "{}", case.module());
        }
    }
}

/// The instructions and labels after one pass, in a kernel with registers `%p`, `%q`, `%a` to `%c`, and `%x` and `%y`.
fn applied(pass: &str, before: &str, body: &str) -> String {
    let text = format!(
        ".version 8.0\n.target sm_90\n.address_size 64\n{before}\n.entry k(.param .u64 in) {{\n.reg .pred %p, %q;\n.reg .b32 %a, %b, %c;\n.reg .b64 %x, %y;\n{body}\n}}"
    );
    let case = passes::named(pass).unwrap().apply(&Subject::new(Case::from_text(text)));
    let code = case.module().statements().iter().filter(|statement| {
        matches!(statement.kind(), ptx::Kind::Instruction(_) | ptx::Kind::Label(_) | ptx::Kind::Targets(_))
    });
    code.map(|statement| statement.kind().to_string()).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_pass_makes_the_edit_that_it_describes() {
    let store = "st.global.u32 [%x], %a;";
    let two = ".func f() { trap; } .func g() { exit; }";
    for (pass, before, body, after) in [
        (
            "remove-functions",
            ".func f(.param .b32 v);",
            "{ .param .b32 v; st.param.b32 [v], 1; call f, (v); } ret;",
            "ret;",
        ),
        ("remove-variables", ".shared .b32 v;", "st.shared.b32 [v], 1; ret;", "ret;"),
        ("fold-branches", "", "@%p bra A; trap; A: $", "$"),
        ("collapse-loops", "", "A: $ @%p bra A;", "$"),
        ("collapse-loops", "", "A: @%p bra B; $ bra A; trap; B: ret;", "@%p bra B; $ bra B; trap; B: ret;"),
        ("cut-trip-counts", "", "A: setp.lt.u32 %p, %a, 900; @%p bra A;", "A: setp.lt.u32 %p, %a, 2; @%p bra A;"),
        ("merge-loops", "", "A: $ B: $ @%p bra B; @%q bra A;", "A: $ $ @%p bra A;"),
        ("merge-blocks", "", "bra B; A: trap; B: $ exit;", "$ exit; A: trap;"),
        ("thread-jumps", "", "@%p bra A; bra B; A: $ B: $", "@!%p bra B; $ B: $"),
        ("guard-instructions", "", "@%p bra A; $ A: ret;", "@!%p $ ret;"),
        ("drop-guards", "", "@%p $", "$"),
        ("replace-branches", "", "@%p bra A; $ A: ret;", "@%p trap;"),
        ("replace-with-constant", "", "ld.global.u32 %a, [%y]; $", "st.global.u32 [%x], 0;"),
        ("replace-with-constant", "", "mov.b64 {%a, %b}, %y; $", "st.global.u32 [%x], 0;"),
        (
            "isolate-effects",
            "",
            "popc.b32 %b, %c; setp.eq.u32 %p, %a, 7; @%p bra A; $ A: st.global.u32 [%x], %b;",
            "setp.eq.u32 %p, %a, 7; @%p trap;",
        ),
        // Without their braces, the unused names would clash.
        (
            "remove-instructions",
            "",
            "{ .reg .b32 unused, t; .reg .b32 u; mov.b32 t, 1; } { .reg .b32 u; .reg .b32 t; mov.b32 t, 1; }",
            "",
        ),
        ("replace-with-operand", "", "xor.b32 %a, %b, 7; $", "st.global.u32 [%x], %b;"),
        ("forward-copies", "", "mov.b32 %a, 7; add.s64 %x, %y, 16; $", "st.global.u32 [%y+16], 7;"),
        ("forward-copies", "", "mov.b32 %a, %b; popc.b32 %b, %c; $", "mov.b32 %a, %b; popc.b32 %b, %c; $"),
        (
            "forward-stores",
            "",
            "st.local.u32 [%y], %b; ld.local.u32 %a, [%y]; $",
            "st.local.u32 [%y], %b; st.global.u32 [%x], %b;",
        ),
        (
            "merge-registers",
            "",
            "mov.b32 %b, 7; mov.b32 %a, 7; st.global.u32 [%y], %b; $",
            "mov.b32 %b, 7; st.global.u32 [%y], %b; st.global.u32 [%x], %b;",
        ),
        ("simplify-opcodes", "", "ld.volatile.global.u32 %a, [%y];", "ld.global.u32 %a, [%y];"),
        ("simplify-immediates", "", "div.u32 %a, %b, 9;", "div.u32 %a, %b, 1;"),
        ("narrow-vectors", "", "st.global.v2.u32 [%x], {%a, %b};", "$"),
        ("define-registers", "", "st.global.u32 [%x], 1;", "ld.param.b64 %x, [in]; st.global.u32 [%x], 1;"),
        ("make-calls-direct", two, "list: .calltargets f, g; call %x, list;", "trap; call f;"),
        (
            "shrink-target-lists",
            two,
            "list: .calltargets f, g; call %x, list;",
            "trap; list: .calltargets f; call %x, list;",
        ),
        (
            "inline-calls",
            ".func (.reg .b32 r) f(.reg .b32 v) { neg.s32 r, v; ret; }",
            "call (%a), f, (%b); $",
            "mov.b32 %new0_2, %b; neg.s32 %new0_1, %new0_2; mov.b32 %a, %new0_1; $",
        ),
        // The callee never writes its result.
        ("inline-calls", ".func (.reg .b32 r) f() { }", "call (%a), f; $", "mov.b32 %a, %new0_1; $"),
        (
            "inline-calls",
            ".func (.param .b32 r) f() { }",
            "{ .param .b32 v; call (v), f; ld.param.b32 %a, [v]; } $",
            "mov.b32 %a, %new0_1; $",
        ),
        (
            "promote-functions",
            ".func (.param .b32 r) f() { st.param.b32 [r], 1; ret; }",
            "exit;",
            "st.global.b32 [r], 1; ret;",
        ),
        ("renumber-registers", "", "add.u32 %c, %b, %c; $", "add.u32 %r0, %r1, %r0; st.global.u32 [%rd0], %r2;"),
    ] {
        assert_eq!(applied(pass, before, &body.replace('$', store)), after.replace('$', store), "{pass}");
    }
}

#[test]
fn a_stretch_keeps_its_constants_its_caller_and_its_values() {
    let filler = "add.u32 %c, %c, %c;\n".repeat(100);
    let case = Case::from_text(format!(
        ".version 8.0\n.target sm_90\n.address_size 64\n.func f() {{\n.reg .pred %p;\n.reg .b32 %a, %b, %c, %k;\n\
         mov.b32 %k, 7;\nmov.b32 %a, %tid.x;\nsetp.eq.u32 %p, %a, 1;\n{filler}{filler}@%p min.u32 %b, %a, %k;\n{filler}{filler}{filler}popc.b32 %a, %b;\n}}\n\
         .entry other() {{ exit; }}\n.entry k() {{\n.reg .b32 %c;\n{filler}call f;\n{filler}}}"
    ));
    let pass = passes::named("isolate-stretches").unwrap();
    let edits = pass.edits(&Subject::new(case.clone()));
    let stretches: Vec<Case> = edits.iter().map(|edit| case.apply([edit], pass.sweep()).unwrap()).collect();
    stretches.iter().for_each(|stretch| assert_compiles(stretch, &pass));
    let stretch = stretches.iter().rfind(|stretch| stretch.module().to_string().contains("min.u32")).unwrap();
    let text = stretch.module().to_string();
    assert!(stretch.size().instructions < 220 && !text.contains("other"), "{text}");
    for kept in ["mov.b32 %k, 7;", "call f;", "ld.volatile.global.b32 %a,", "setp.eq.b32 %p,", "], %b;"] {
        assert!(text.contains(kept), "{kept}: {text}");
    }
    // Stretches are alternatives.
    assert!(!edits.iter().any(|edit| edit.applies_to(stretch)));
    assert_eq!(case.apply(&edits, pass.sweep()).unwrap().key(), stretches[0].key());
}

#[test]
fn chains_on_a_wide_accumulator_are_first_tried_alone() {
    let accumulator = itertools::join((0..16).map(|number| format!("%r{number}")), ", ");
    let multiply =
        format!("wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 {{{accumulator}}}, %d, %d, %p, 1, 1, 0, 0;\n");
    let case = Case::from_text(format!(
        ".version 8.0\n.target sm_90a\n.address_size 64\n.entry k() {{\n.reg .pred %p;\n.reg .b32 %r<16>;\n.reg .b64 %d;\n\
         mov.b64 %d, 8;\nmov.pred %p, 1;\n{}}}",
        (multiply + "add.u32 %r0, %r0, 1;\n").repeat(5)
    ));
    let apply = |case, name| passes::named(name).unwrap().apply(&Subject::new(case));
    let alone = apply(apply(case, "concentrate-pressure"), "forward-copies");
    let names: Vec<&str> = alone.module().instructions().map(|(_, found)| found.opcode.name()).collect();
    assert_eq!(names, ["wgmma", "wgmma", "st", "st"], "{}", alone.module());
    let build = Build::parse("13.0.88 -arch=sm_90a", &|_| {}, &Cancel::new()).unwrap();
    let finished = build.compile(&alone.to_bytes(), Limits::default(), &Cancel::new()).unwrap().finished;
    assert!(finished.end.is_success(), "{}", finished.output);
}
