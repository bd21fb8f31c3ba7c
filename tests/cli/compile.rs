//! Symptoms of compiling.

use super::*;

fn crash() -> Folder {
    Folder::with("k.ptx", fs::read(project("examples/crash.ptx")).unwrap())
}

/// A ptxas that runs some shell text first, with the candidate as `input.ptx`.
fn wrapped_ptxas(folder: &Folder, first: &str) {
    let real = ptxas("13.0.88");
    folder.script("ptxas", &format!("[ \"$1\" = --version ] || {{ {first}\n}}\nexec '{}' \"$@\"", real.display()));
}

#[test]
fn a_real_crash_reduces_to_a_fixed_point_that_reproduces() {
    let folder = crash();
    folder.run("ptx-reduce k.ptx --compiler '13.0.88 -O3' -j2 --json k.json").exits(0).says("SIGSEGV");
    let summary = folder.json("k.json");
    assert_eq!(
        (&summary["instructions_before"], &summary["stop_reason"], &summary["invalid_candidates"]),
        (&1128.into(), &"finished".into(), &0.into())
    );
    assert!(folder.instructions("k.reduced.ptx").len() <= 4 && summary["unwritten_reads"] == Value::Array(Vec::new()));
    let by_hand = |level| {
        folder.run(&format!(
            "ulimit -c 0; {} -arch=sm_90 -O{level} k.reduced.ptx; echo status $?",
            ptxas("13.0.88").display()
        ))
    };
    by_hand(3).says("status 139");
    by_hand(0).says("status 0");

    folder.run("ptx-reduce k.reduced.ptx --compiler '13.0.88 -O3' -j2 -o again.ptx").exits(0);
    assert_eq!(folder.read("again.ptx"), folder.read("k.reduced.ptx"));
    folder.write("saved.ptx", format!("\u{feff}{}", folder.read("k.ptx").replace('\n', "\r\n").replace('\t', "   ")));
    folder.run("ptx-reduce saved.ptx --compiler '13.0.88 -O3' -j2").exits(0);
    assert_eq!(folder.read("saved.reduced.ptx"), folder.read("k.reduced.ptx"));
}

#[test]
fn an_internal_error_keeps_only_the_flags_that_matter() {
    let folder = Folder::with("k.ptx", fs::read(project("tests/fixtures/small/cache-policy-zero.ptx")).unwrap());
    folder
        .run("ptx-reduce k.ptx --compiler '13.5.37 -O2 -lineinfo -maxrregcount 64' --json k.json")
        .exits(0)
        .says("C7907");
    assert_eq!(folder.json("k.json")["flags"], serde_json::json!(["-arch=sm_90a", "-O2"]));
    assert!(folder.instructions("k.reduced.ptx").len() <= 3);
}

#[test]
fn what_is_not_a_compiler_bug_is_explained() {
    let folder = Folder::with("fine.ptx", needle());
    folder.run("ptx-reduce fine.ptx --compiler 13.0.88").exits(1).says("ptxas 13.0.88 -arch=sm_90 compiles it");
    folder.write("typo.ptx", kernel("add.u32 %r0, %nope, 1;"));
    let advice = folder.run("ptx-reduce typo.ptx --compiler 13.0.88").exits(1).said;
    folder
        .run(&format!("ptx-reduce typo.ptx --compiler 13.0.88 {}", &advice[advice.find("--message").unwrap()..]))
        .exits(0);
    folder.write("new.ptx", needle().replace("8.0", "9.0"));
    folder.run("ptx-reduce new.ptx --compiler 12.0.140").exits(4).says("--compiler 13.0.88");
    folder.write("bare.ptx", needle().replace(".version 8.0\n", ""));
    assert_ne!(folder.run("ptx-reduce bare.ptx --compiler 12.0.140").status, 0);
    folder.run("ptx-reduce fine.ptx --compiler /absent/ptxas").exits(4).says("/absent/ptxas");
    assert!(!folder.path("fine.reduced.ptx").exists() && !folder.path("bare.reduced.ptx").exists());
}

#[test]
fn a_comment_that_is_the_trigger_stays() {
    let folder = Folder::with("k.ptx", kernel("// harmless\n// step size \u{394}t\nst.global.u32 [%rd0], 1;"));
    folder.run("ptx-reduce k.ptx --compiler 13.0.88 --message non-ASCII").exits(0);
    let result = folder.read("k.reduced.ptx");
    assert!(
        result.contains('\u{394}') && !result.contains("harmless") && folder.instructions("k.reduced.ptx").is_empty()
    );
}

#[test]
fn another_failure_is_saved_aside_and_not_followed() {
    let folder = Folder::with("k.ptx", needle());
    wrapped_ptxas(&folder, "grep -q popc input.ptx && { grep -q xor input.ptx && kill -SEGV $$; kill -ABRT $$; }; :");
    folder.run("ptx-reduce k.ptx --compiler ./ptxas").exits(0).says("SIGABRT");
    assert_eq!(folder.instructions("k.reduced.ptx"), ["popc.b32", "xor.b32"]);
    assert!(!folder.read("k.reduced.other-1.ptx").contains("xor"));
}

#[test]
fn a_crash_that_the_control_has_too_is_not_followed() {
    let folder = Folder::with("k.ptx", needle());
    let crashes = "grep -q popc input.ptx && { case $* in *-O0*) grep -q xor input.ptx ;; *) false ;; esac || kill -SEGV $$; }; :";
    wrapped_ptxas(&folder, crashes);
    folder.run("ptx-reduce k.ptx --compiler ./ptxas").exits(0).says("-O0");
    assert_eq!(folder.instructions("k.reduced.ptx"), ["popc.b32", "xor.b32"]);
}

#[test]
fn a_compiler_killed_from_outside_is_no_crash() {
    let folder = Folder::with("k.ptx", needle());
    wrapped_ptxas(&folder, "kill -KILL $$");
    folder.run("ptx-reduce k.ptx --compiler ./ptxas").exits(4).says("killed from outside");
}

#[test]
fn a_broken_environment_ends_the_run_with_its_cause_and_keeps_the_result() {
    let full = "echo 'No space left on device'; exit 255";
    for (trouble, cause) in [("rm $0; exit 1", "No such file"), (full, "disk full")] {
        let folder = Folder::with("k.ptx", needle());
        let crashes = "grep -q popc input.ptx || exit 1; grep -q xor input.ptx && kill -ABRT $$";
        wrapped_ptxas(&folder, &format!("{crashes}; {trouble}"));
        folder.run("ptx-reduce k.ptx --compiler ./ptxas -j1 --json k.json").exits(4).says(cause);
        assert!(folder.json("k.json")["stop_reason"] == "failed" && folder.read("k.reduced.ptx").contains("xor"));
    }
    let folder = Folder::with("k.ptx", needle());
    folder.run("ptx-reduce k.ptx --test 'grep -q popc @@' --json /dev/full").exits(4).says("No space left");
    folder.run("TMPDIR=/absent ptx-reduce k.ptx --test 'grep -q xor @@'").exits(4).says("temporary");
}

#[test]
fn a_hang_and_a_slow_compile_reduce() {
    let folder = Folder::with("k.ptx", kernel("popc.b32 %r0, 1;\nst.global.u32 [%rd0], %r0;"));
    wrapped_ptxas(&folder, "case \"$*\" in *-O0*) ;; *) grep -q popc input.ptx && while :; do :; done;; esac; :");
    for symptom in ["--timeout 1", "--slower-than 200ms", "--slower-than control+200ms --control=-O0"] {
        folder
            .run(&format!(
                "ptx-reduce k.ptx --compiler ./ptxas {symptom} --keep-names --remove-pass tidy-layout --fresh"
            ))
            .exits(0);
        assert_eq!(folder.instructions("k.reduced.ptx"), ["popc.b32"]);
    }
}

#[test]
fn runaway_memory_is_stopped_at_the_budget() {
    let folder = Folder::with("k.ptx", kernel("popc.b32 %r0, 1;"));
    wrapped_ptxas(
        &folder,
        "grep -q popc input.ptx && { head -c 400M /dev/zero; sleep 20; } | tail -c 400M >/dev/null; :",
    );
    for symptom in ["--memory-budget 100M", "--memory-over 50M"] {
        folder.run(&format!("ptx-reduce k.ptx --compiler ./ptxas {symptom} --strategy fast")).exits(0).says("memory");
        assert_eq!(folder.instructions("k.reduced.ptx"), ["popc.b32"]);
    }
}

#[test]
fn resources_and_sass_combine() {
    let folder = Folder::with(
        "k.ptx",
        needle().replace("ret;", ".shared .align 4 .b8 tile[256];\nst.volatile.shared.u32 [tile], %r3;\nret;"),
    );
    folder
        .run("ptx-reduce k.ptx --compiler 13.0.88 --resource 'shared>=100' --sass POPC")
        .exits(0)
        .says("shared is 128");
    assert!(folder.instructions("k.reduced.ptx").contains(&"popc.b32".to_owned()));
    folder.run("ptx-reduce k.ptx --compiler 13.0.88 --sass POPC --control 12.0.140").exits(1).says("control");
    folder.run("ptx-reduce k.ptx --compiler 13.0.88 --resource 'registers>control'").exits(2).says("--control");
}

#[test]
fn a_crash_inside_nvjitlink_ends_only_a_worker() {
    let folder = crash();
    folder
        .run("ptx-reduce k.ptx --compiler 'nvjitlink@13.0.88 -O3' --strategy fast --time-limit 20")
        .exits(0)
        .says("SIGSEGV");
    assert!(folder.instructions("k.reduced.ptx").len() < 1128);
}

#[test]
fn the_ready_scripts_tell_interesting_from_not() {
    let folder = crash();
    folder.write("fine.ptx", needle());
    wrapped_ptxas(&folder, "case \"$*\" in *-O3*k.ptx*) sleep 9;; esac");
    let (real, scripts) = (format!("PTXAS={}", ptxas("13.0.88").display()), "$PROJECT/interestingness");
    for script in [format!("{real} {scripts}/crash.sh"), format!("PTXAS=./ptxas LIMIT=2 {scripts}/slow-compile.sh")] {
        folder.run(&format!("ulimit -c 0; {script} k.ptx")).exits(0);
        folder.run(&format!("{script} fine.ptx")).exits(1);
    }
    folder.write("typo.ptx", kernel("bogus;"));
    folder.run(&format!("{real} MESSAGE=bogus {scripts}/message.sh typo.ptx")).exits(0);
    folder.run(&format!("{real} MESSAGE=bogus {scripts}/message.sh fine.ptx")).exits(1);
}
