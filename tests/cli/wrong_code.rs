//! The whole flow for wrong code, with `bundled` as the suspect so that it needs no GPU.

use ptx_reduce::{generate, save};

use super::*;

pub const LAUNCH: &str =
    "kernel = \"secret\"\ngrid = [1, 1, 1]\nblock = [1, 1, 1]\n[[arg]]\nbuffer = \"u32\"\nvalues = [6, 0, 0, 0]\n";

pub fn launched(body: &str) -> Folder {
    let folder = Folder::with("k.ptx", kernel(body));
    folder.write("l.toml", LAUNCH);
    folder
}

fn generated(seed: u64) -> Folder {
    let (folder, (module, launch)) = (Folder::new(), generate::kernel(seed, 400));
    save::write_case(&ptx_reduce::Case::new(module).with_launch(launch), &folder.path("k.ptx")).unwrap();
    folder
}

#[test]
fn a_swapped_opcode_is_isolated_whether_it_feeds_data_or_a_branch() {
    let mut reduced = 0;
    for (seed, swap) in (0..8).zip(["s/xor.b32/or.b32/", "s/setp.lt/setp.ge/"].iter().cycle()) {
        let (folder, options) = (generated(seed), format!("--compiler bundled --rewrite 'sed {swap}' -j2"));
        let ran = folder.run(&format!("ptx-reduce k.ptx --launch k.launch.toml {options} -o out.ptx --json k.json"));
        if ran.status == 1 || folder.json("k.json")["symptom"] != "wrong values" {
            continue;
        }
        ran.exits(0);
        assert!(folder.instructions("out.ptx").len() <= 7, "{}", folder.read("out.ptx"));
        assert!(
            folder.json("k.json")["definedness"] == "defined"
                && folder.read("out.launch.toml").contains("block = [1, 1, 1]")
        );
        folder.run(&format!("ptx-reduce out.ptx --launch out.launch.toml {options} -o again.ptx")).exits(0);
        assert_eq!(
            (folder.read("again.ptx"), folder.read("again.launch.toml")),
            (folder.read("out.ptx"), folder.read("out.launch.toml"))
        );
        reduced += 1;
    }
    assert!(reduced >= 4);
}

#[test]
fn a_wrong_value_is_followed_into_the_thread_that_supplied_it() {
    let filler = "add.u32 %r4, %r4, %r1;\n".repeat(250);
    let folder = launched(&format!(
        ".shared .align 4 .b8 slot[4];\nmov.u32 %r0, %tid.x;\nsetp.eq.u32 %p0, %r0, 1;\nld.global.u32 %r1, [%rd0];\nmov.u32 %r4, 0;\n{filler}\
         @!%p0 bra wait;\npopc.b32 %r2, %r1;\nst.shared.u32 [slot], %r2;\nwait:\nbar.sync 0;\n@%p0 ret;\nld.shared.u32 %r3, [slot];\nst.global.u32 [%rd0+4], %r3;"
    ));
    folder.write("l.toml", LAUNCH.replace("block = [1", "block = [2"));
    folder
        .run("ptx-reduce k.ptx --launch l.toml --compiler bundled --rewrite 'sed s/popc/clz/' --json k.json")
        .exits(0);
    let passes = folder.json("k.json")["passes"].clone();
    assert!(
        passes.as_array().unwrap().iter().any(|pass| pass["name"] == "replay-suppliers" && pass["accepted"] == 1),
        "{passes}"
    );
    assert_eq!(folder.instructions("k.reduced.ptx").len(), 3);
}

#[test]
fn a_kernels_own_fault_is_never_blamed_on_a_compiler() {
    let folder = launched("mul.lo.u32 %r0, 3, 3;\nst.global.u32 [%rd0], %r0;\nst.global.u32 [%rd0+16], %r0;");
    folder.run("ptx-reduce k.ptx --launch l.toml --compiler 13.0.88").exits(3).says("line 12").says("--kernel-fault");
    folder.run("ptx-reduce run k.ptx --launch l.toml").exits(3).says("out-of-bounds");
    folder.run("ptx-reduce k.ptx --launch l.toml --kernel-fault").exits(0);
    folder.run("ptx-reduce run k.reduced.ptx --launch k.reduced.launch.toml").exits(3).says("out-of-bounds");
    assert_eq!(folder.instructions("k.reduced.ptx").len(), 2);
}

#[test]
fn a_difference_that_the_isa_allows_is_not_wrong_code() {
    let folder = launched(
        "ld.global.u32 %r0, [%rd0];\ncvt.rn.f32.u32 %r1, %r0;\ndiv.approx.f32 %r2, %r1, 0f40E00000;\nst.global.u32 [%rd0], %r2;",
    );
    folder.run("ptx-reduce k.ptx --launch l.toml --compiler bundled --rewrite 'sed s/approx/rz/'").exits(1);
    folder.run("ptx-reduce k.ptx --launch l.toml --compiler bundled --rewrite 'sed s/div.approx/mul.rn/'").exits(0);
}

#[test]
fn a_fault_or_a_hang_of_the_suspect_alone_reduces() {
    let folder = launched(
        "mov.u32 %r0, 0;\nagain:\nadd.u32 %r0, %r0, 1;\nsetp.lt.u32 %p0, %r0, 3;\n@%p0 bra again;\nst.global.u32 [%rd0+4], %r0;",
    );
    folder
        .run("ptx-reduce k.ptx --launch l.toml --compiler bundled --rewrite 'sed s/+4/+400/'")
        .exits(0)
        .says("a fault");
    folder
        .run("ptx-reduce k.ptx --launch l.toml --compiler bundled --rewrite 'sed s/add.u32/mul.lo.u32/'")
        .exits(0)
        .says("hangs");
    folder.run("ptx-reduce run k.reduced.ptx --launch k.reduced.launch.toml").exits(0);
}

#[test]
fn the_guard_keeps_a_scripts_candidates_defined() {
    let folder = launched(
        "mov.u32 %r0, 4;\ncvt.u64.u32 %rd1, %r0;\nadd.u64 %rd1, %rd1, %rd0;\nld.global.u32 %r1, [%rd1];\npopc.b32 %r2, %r1;\nst.global.u32 [%rd0], %r2;",
    );
    folder.run("ptx-reduce k.ptx --guard l.toml --test 'grep -q popc @@ && grep -q ld.global @@ && grep -q st.global @@' --json k.json").exits(0);
    folder.run("ptx-reduce run k.reduced.ptx --launch l.toml --save out").exits(0);
    assert!(folder.json("k.json")["guarded_candidates"].as_u64() > Some(0) && folder.path("out/arg.0.bin").exists());
}

#[test]
fn the_static_guard_serves_until_bundled_can_run_a_candidate() {
    let folder = launched(
        "mov.u32 %r0, 4;\ncvt.u64.u32 %rd1, %r0;\nadd.u64 %rd1, %rd1, %rd0;\nfuture.op;\nld.global.u32 %r1, [%rd1];\nst.global.u32 [%rd0], %r1;",
    );
    folder.run("ptx-reduce run k.ptx --launch l.toml").exits(4).says("future.op");
    folder
        .run("ptx-reduce k.ptx --guard l.toml --test 'grep -q future @@ && grep -q ld.global @@'")
        .exits(0)
        .says("not shown to be defined");
    assert_eq!(
        folder.instructions("k.reduced.ptx"),
        ["ld.param.u64", "mov.u32", "cvt.u64.u32", "add.u64", "future.op", "ld.global.u32", "st.global.u32"]
    );
    folder.run("ptx-reduce k.ptx --guard l.toml --test 'grep -q ld.global @@'").exits(0).says("the result is defined");
}

#[test]
fn with_no_gpu_a_launch_exits_4() {
    let folder = launched("st.global.u32 [%rd0], 1;");
    folder.run("CUDA_VISIBLE_DEVICES= ptx-reduce k.ptx --launch l.toml --compiler 13.0.88").exits(4).says("GPU");
}
