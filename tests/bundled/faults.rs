//! What is a fault and what is not.

use ptx_reduce::{
    Cancel, Error,
    cpu::{self, Options, Stop},
};

use crate::{fixtures, kernel, output_words, run};

#[test]
fn faults_have_their_kind_and_message() {
    let mut messages = String::new();
    for (name, expected, text) in fixtures(include_str!("fixtures/stopped.txt")) {
        let stop = run(text).err().unwrap_or_else(|| panic!("{name}: it finishes"));
        let message = stop.describe(&kernel(text).0);
        let kind = match (&stop, stop.clone().into_error(&kernel(text).0)) {
            (Stop::Fault(fault), Error::Kernel(_)) => fault.kind.to_string(),
            (Stop::Unsupported { .. }, Error::Environment(_)) => "unsupported".into(),
            (Stop::Invalid(_), Error::Input(_)) => "invalid".into(),
            other => panic!("{name}: {other:?}"),
        };
        assert_eq!(kind, expected, "{name}: {message}");
        messages += &format!("== {name}\n{message}\n\n");
    }
    insta::assert_snapshot!(messages);
}

#[test]
fn correct_kernels_have_no_fault() {
    let mut wrong = Vec::new();
    for (name, expected, text) in fixtures(include_str!("fixtures/correct.txt")) {
        let shown = if expected.starts_with("[]") { 0 } else { expected.matches(',').count() + 1 };
        let found = run(text).map_or_else(
            |stop| stop.describe(&kernel(text).0),
            |run| {
                let (inexact, unspecified) = run.certainty.doubtful_bytes();
                format!("{:?} {inexact} {unspecified}", &output_words(&run)[..shown])
            },
        );
        wrong.extend((found != expected).then(|| format!("{name}: {found}")));
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn a_block_can_wait_for_a_later_one() {
    let (module, launch) = kernel(
        "mov.u32 a, %ctaid.x; setp.eq.u32 p, a, 1; @p bra signal;
         again: ld.acquire.gpu.u32 a, [in]; setp.ne.u32 p, a, 0; @p bra again;
         ld.global.u32 a, [out]; add.u32 a, a, 1; st.global.u32 [out], a; ret;
         signal: st.global.u32 [out], t; st.release.gpu.u32 [in], 0;",
    );
    assert!(matches!(cpu::run(&module, &launch, &Options::default()), Err(Stop::Unsupported { .. })));
    let run = cpu::run_one_way(&module, &launch, &Options::default()).unwrap();
    assert_eq!(output_words(&run), (1..=64).collect::<Vec<_>>());
    assert_eq!(run.certainty.doubtful_bytes(), (0, 512));
}

#[test]
fn the_lanes_of_a_warp_can_share_a_lock() {
    let (module, launch) = kernel(
        "again: atom.global.cas.b32 a, [all+4], 0, 1; setp.ne.u32 p, a, 0; @p bra again;
         ld.global.u32 a, [all]; add.u32 a, a, t; st.global.u32 [all], a; membar.gl; atom.global.exch.b32 a, [all+4], 0;",
    );
    assert_eq!(output_words(&cpu::run_one_way(&module, &launch, &Options::default()).unwrap())[..2], [2016, 0]);
}

#[test]
fn printing_follows_the_format() {
    let format = "%-3d|%5.2f|%llx|%%\n\0".bytes().map(|byte| byte.to_string()).collect::<Vec<_>>().join(", ");
    let run = run(&format!(
        ".extern .func (.param .b32 r) vprintf(.param .b64 f, .param .b64 v);\n.global .b8 text[] = {{{format}}};\n---\n\
         .local .align 8 .b8 v[24]; st.local.u32 [v], t; st.local.f64 [v+8], 2.5; st.local.u64 [v+16], -1;
         cvta.global.u64 x, text; cvta.local.u64 y, v; setp.eq.u32 p, t, 7; @p call (a), vprintf, (x, y);"
    ));
    assert_eq!(run.unwrap().outputs.printed, "7  | 2.50|ffffffffffffffff|%\n");
}

#[test]
fn a_launch_must_fit_and_can_be_cancelled() {
    let (module, mut launch) = kernel("ret;");
    let cancel = Cancel::new();
    cancel.cancel();
    assert_eq!(cpu::run(&module, &launch, &Options { step_budget: None, cancel }).unwrap_err(), Stop::Cancelled);
    launch.arguments.pop();
    assert!(matches!(cpu::run(&module, &launch, &Options::default()), Err(Stop::Invalid(_))));
}

#[test]
fn lacking_instructions_are_listed_once() {
    let (module, _) = kernel("ret; brkpt; brkpt; add.fancy.u32 a, t, t;");
    assert_eq!(cpu::unsupported(&module, &module.functions()[0]), ["`brkpt`", "`add.fancy.u32`"]);
}
