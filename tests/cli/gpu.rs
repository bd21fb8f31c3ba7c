//! Reductions on a GPU of compute capability 9.0. Faults and hangs are planted in kernels so small that few launches meet them.

use super::{wrong_code::launched, *};

const MISCOMPILE: &str = "$PROJECT/examples/miscompile/kernel.ptx --launch $PROJECT/examples/miscompile/launch.toml";

fn reduces_the_miscompile(suspect: &str, control: &str) {
    let folder = Folder::new();
    folder
        .run(&format!("ptx-reduce {MISCOMPILE} --compiler '{suspect}' -o out.ptx"))
        .exits(0)
        .says("the result is defined");
    assert!(folder.instructions("out.ptx").len() <= 7);
    let differ =
        format!("LAUNCH=$PWD/out.launch.toml GOOD='{control}' $PROJECT/interestingness/builds-differ.sh out.ptx");
    folder.run(&format!("BAD='{suspect}' {differ}")).exits(0);
    folder.run(&format!("BAD=bundled {differ}")).exits(1);
}

#[test]
#[ignore = "needs a GPU"]
fn a_real_miscompile_reduces() {
    reduces_the_miscompile("13.0.88 -O3", "13.0.88 -O0");
}

#[test]
#[ignore = "needs a GPU, and a driver of the 580 series"]
fn a_real_miscompile_reduces_through_the_jit() {
    reduces_the_miscompile("jit -O4", "jit -O0");
    reduces_the_miscompile("jit-link -O4", "jit-link -O0");
}

#[test]
#[ignore = "needs a GPU"]
fn builds_that_agree_are_not_blamed() {
    let folder = Folder::new();
    folder
        .run(&format!("ptx-reduce {MISCOMPILE} --compiler '13.0.88 -O0' -o out.ptx"))
        .exits(1)
        .says("runs it correctly");
    folder
        .run(&format!("ptx-reduce {MISCOMPILE} --compiler '13.0.88 -O3' --control=-O2 -o out.ptx"))
        .exits(1)
        .says("every real build");
}

fn reduces_planted(body: &str, swap: &str, options: &str, symptom: &str) {
    let folder = launched(body);
    folder.write("s.toml", "[[stage]]\nsteps = [{ pass = \"remove-effects\", parts = 4 }]");
    folder
        .run(&format!(
            "ptx-reduce k.ptx --launch l.toml --compiler 13.0.88 --rewrite 'sed {swap}' --strategy s.toml -j1 {options}"
        ))
        .exits(0)
        .says(symptom);
    assert!(!folder.read("k.reduced.ptx").contains("popc"));
}

#[test]
#[ignore = "needs a GPU and compute-sanitizer"]
fn a_fault_a_hang_and_a_report_reduce() {
    let noise = "popc.b32 %r1, 7;\nst.global.u32 [%rd0], %r1;\n";
    reduces_planted(&format!("{noise}st.global.u32 [%rd0+4], 1;"), "s/+4/+2000000000/", "", "a fault");
    reduces_planted(
        &format!("{noise}st.global.u32 [%rd0+4], 1;"),
        "s/+4/+16/",
        "--sanitizer memcheck:Invalid",
        "Invalid __global__",
    );
    let counting = "mov.u32 %r0, 0;\nagain:\nadd.u32 %r0, %r0, 1;\nst.volatile.global.u32 [%rd0+4], %r0;\nsetp.lt.u32 %p0, %r0, 3;\n@%p0 bra again;";
    reduces_planted(&format!("{noise}{counting}"), "s/add.u32/mul.lo.u32/", "--timeout 500ms", "hangs");
}

#[test]
#[ignore = "needs a GPU and nvcc 13.0"]
fn the_ready_scripts_for_programs_tell_interesting_from_not() {
    let source = r#"#include <cstdio>
__global__ void k(int *p) { asm("{ .reg .b16 t; cvt.u16.u32 t, %1; sub.s16 t, 0, t; cvt.s32.s16 %0, t; }" : "=r"(p[0]) : "r"(p[0])); }
int main(int argc, char **) {
    int x = 32768, *p;
    cudaMalloc(&p, 4);
    cudaMemcpy(p, &x, 4, cudaMemcpyHostToDevice);
    k<<<1, 1>>>(p + (argc > 1));
    cudaMemcpy(&x, p, 4, cudaMemcpyDeviceToHost);
    printf("%d\n", x);
}"#;
    let folder = Folder::with("app.cu", source);
    let nvcc = "nvcc --keep -arch=sm_90 -o app app.cu";
    folder.run(&format!("mkdir kept && mv app.cu kept && cd kept && {nvcc} && {nvcc} --dryrun 2>steps.txt")).exits(0);
    let rebuilt = |swap: &str| {
        folder.run(&format!("rm -rf build; sed {swap} kept/app.ptx >app.ptx; BUILD=$PWD/kept $PROJECT/interestingness/nvcc-program.sh app.ptx"))
    };
    rebuilt("s/a/a/").exits(0);
    rebuilt("s/sub.s16/xor.b16/").exits(1);
    folder.run("PROGRAM=$PWD/kept/app $PROJECT/interestingness/sanitizer.sh app.ptx").exits(0);
    folder.run("PROGRAM=/bin/true $PROJECT/interestingness/sanitizer.sh app.ptx").exits(1);
}
