//! The standalone program, built with nvcc and run on a GPU.

use super::*;

/// ptxas 13.0.88 loses the wrap of the subtraction above `-O0`.
const MISCOMPILED: &str = ".entry k(.param .u64 p) {\n.reg .b16 %a, %b;\n.reg .b32 %c;\n.reg .b64 %p;\nld.param.u64 %p, [p];\n\
    ld.global.b16 %a, [%p];\nsub.s16 %b, 0, %a;\ncvt.s32.s16 %c, %b;\nst.global.u32 [%p], %c;\n}\n";
const ONE_WORD: &str = "kernel = 'k'\ngrid = [1, 1, 1]\nblock = [1, 1, 1]\n[[arg]]\nbuffer = 'u32'\nvalues = [32768]\n";

/// Uses a struct, a pointer in a buffer, a variable, a cluster, a tensor map and printing, and stores values that are
/// inexact and unspecified.
const EVERYTHING: &str = "
.extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);
.global .u32 seed;
.global .b8 text[4] = {104, 105, 10, 0};
.entry k(.param .u64 out, .param .align 8 .b8 pair[16], .param .align 64 .b8 map[128]) {
    .reg .b32 %a, %b;
    .reg .f32 %f;
    .reg .b64 %out, %p;
    ld.param.u64 %out, [out];
    mov.u32 %a, %ctaid.x;
    mad.wide.u32 %out, %a, 12, %out;
    ld.param.u64 %p, [pair+8];
    ld.global.u64 %p, [%p];
    ld.global.u32 %a, [%p+396];
    ld.global.u32 %b, [seed];
    min.s32 %a, %a, %b;
    ld.param.u32 %b, [pair];
    add.s32 %a, %a, %b;
    mov.u32 %b, %cluster_nctarank;
    add.s32 %a, %a, %b;
    st.global.u32 [%out], %a;
    cvt.rn.f32.u32 %f, %b;
    sin.approx.f32 %f, %f;
    st.global.f32 [%out+4], %f;
    mov.u32 %a, %clock;
    st.global.u32 [%out+8], %a;
    cvta.global.u64 %p, text;
    {
    .param .b64 a, b;
    .param .b32 r;
    st.param.b64 [a], %p;
    st.param.b64 [b], 0;
    call (r), vprintf, (a, b);
    }
}
";
const EVERYTHING_LAUNCH: &str = "
kernel = 'k'
grid = [2, 1, 1]
block = [1, 1, 1]
cluster = [2, 1, 1]
shared = 60000
[[arg]]
buffer = 'u32'
count = 6
[[arg]]
struct = [{ type = 'u32', value = 3 }, { pointer = 'table' }]
[[arg]]
buffer = 'f32'
count = 64
tensor_map = { dimensions = [8, 8], box = [4, 4] }
[[memory]]
name = 'table'
buffer = 'u64'
count = 1
pointers = [{ at = 0, pointer = 'data' }]
[[memory]]
name = 'data'
buffer = 'u32'
count = 100
fill = 'counting'
[[memory]]
variable = 'seed'
buffer = 'u32'
values = [7]
";

/// Writing the bundle has already seen its script fail with the suspect and pass with the control.
#[track_caller]
fn check(desk: &Desk, symptom: &[&str], failure: &str) {
    desk.report(&[&["--launch", "launch.toml"], symptom].concat());
    let (status, said) = desk.repro_with(&[], &[("PTXAS", &ptxas("13.0.88"))]);
    assert!(status == 1 && said.contains(failure), "{said}");
}

fn desk(code: &str, launch: &str) -> Desk {
    let desk = Desk::new(code);
    desk.write("launch.toml", launch);
    desk
}

#[test]
#[ignore = "needs a GPU"]
fn a_real_miscompile_is_shown_with_its_evidence() {
    let desk = desk(MISCOMPILED, ONE_WORD);
    check(&desk, &["--compiler", "13.0.88 -O3"], "arg.0[0]: expected 0xffff8000, actual 0x8000\n");
    assert_eq!(desk.manifest()["first_wrong"]["expected"].as_str().map(|text| text.contains("8000")), Some(true));
    assert!(desk.read("bundle/sass.diff").contains("@@"));
}

fn check_jit(compiler: &str) {
    let (desk, build) = (wrong_code::desk(0), format!("{compiler} -O2 -maxrregcount=32"));
    check(&desk, &["--compiler", &build, "--rewrite", "sed s/min.s32/max.s32/"], "FAIL\n");
    assert!(desk.read("bundle/repro.cpp").contains("{CU_JIT_OPTIMIZATION_LEVEL, 2}, {CU_JIT_MAX_REGISTERS, 32}"));
    wrong_code::check_first_wrong(&desk);
}

#[test]
#[ignore = "needs a GPU"]
fn the_jit_is_given_the_same_options() {
    check_jit("jit");
}

#[test]
#[ignore = "needs a GPU"]
fn the_jit_linker_is_given_the_same_options() {
    check_jit("jit-link");
}

#[test]
#[ignore = "needs a GPU"]
fn a_crash_of_the_drivers_compiler_is_shown() {
    let desk = Desk::new(CRASH);
    desk.report(&["--compiler", "jit"]);
    assert_eq!(desk.repro_with(&[], &[]).0, 1);
}

#[test]
#[ignore = "needs a GPU"]
fn every_kind_of_argument_and_output_is_handled() {
    check(
        &desk(EVERYTHING, EVERYTHING_LAUNCH),
        &["--rewrite", "sed s/min.s32/max.s32/"],
        "arg.0: 2 of 6 values are wrong",
    );
}

#[test]
#[ignore = "needs a GPU"]
fn wrong_printed_text_fails() {
    check(&desk(EVERYTHING, EVERYTHING_LAUNCH), &["--rewrite", "sed s/105/111/"], "actual text:\nho\nho\n");
}

#[test]
#[ignore = "needs a GPU"]
fn a_bundle_made_on_the_cpu_runs_on_a_gpu() {
    let desk = wrong_code::desk(0);
    check(
        &desk,
        &["--compiler", "bundled", "--rewrite", "sed s/min.s32/max.s32/"],
        "arg.0[1]: expected 0x4, actual 0x14\n",
    );
}

#[test]
#[ignore = "needs a GPU"]
fn a_sanitizers_report_is_the_failure() {
    let desk = desk(
        ".entry k(.param .u64 p) {\n.reg .b64 %p;\nld.param.u64 %p, [p];\nst.global.u16 [%p+2], 1;\n}\n",
        ONE_WORD,
    );
    check(
        &desk,
        &["--sanitizer", "memcheck:Invalid __global__", "--rewrite", "sed s/+2]/+4]/"],
        "Invalid __global__ write",
    );
}
