//! For each symptom, `repro.sh` tells a compiler that has the bug from one that lacks it, and from a broken one.

use std::{path::Path, process::Command};

use serde_json::{Value, json};

use super::*;

fn row(manifest: &Value, compiler: &str) -> Value {
    manifest["versions"].as_array().unwrap().iter().find(|row| row["compiler"] == compiler).unwrap()["levels"].clone()
}

#[test]
fn a_crash_is_packaged_with_its_versions_and_workarounds() {
    let (old, desk) = (ptxas("12.0.140"), Desk::new(&CRASH.replace("lop3", "add.u32 %r, 1, 2;\nlop3")));
    let newer = ptxas("13.2.78");
    desk.run(&["k.ptx", "--compiler", "13.0.88 -O3", "--report", "bundle", "--archive"], 0);
    let compilers = [&ptxas("13.0.88"), &newer, &old, Path::new("/bin/false"), Path::new("/no/ptxas")];
    assert_eq!(compilers.map(|compiler| desk.repro(compiler)), [1, 1, 0, 2, 2]);
    assert_eq!(desk.repro_with(&["--control"], &[("PTXAS", &newer)]).0, 0);

    let manifest = desk.manifest();
    assert_eq!((&manifest["format"], &manifest["confirmed"]), (&json!(1), &json!(true)));
    assert_eq!(row(&manifest, "ptxas 13.2.78"), json!({ "-O0": "good", "-O1": "bug", "-O2": "bug", "-O3": "bug" }));
    assert_eq!(row(&manifest, "ptxas 12.0.140")["-O3"], "good");
    let readme = desk.read("bundle/README.md");
    assert!(readme.starts_with("# ptxas 13.0.88 -O3 (sm_90): SIGSEGV on `lop3.b32`"), "{readme}");
    assert!(readme.contains("| Compile with `-O0` | cured | cured |\n"), "{readme}");
    assert!(readme.contains("| Compile with `-O2` | still fails | still fails |\n"), "{readme}");
    assert!(desk.read("bundle/report.html").contains("<svg"));

    desk.write("unpacked/note", "");
    assert!(
        Command::new("tar")
            .args(["-xzf", "../bundle.tar.gz"])
            .current_dir(desk.path("unpacked"))
            .status()
            .unwrap()
            .success()
    );
    let status = Command::new(desk.path("unpacked/bundle/repro.sh")).env("PTXAS", newer).output().unwrap().status;
    assert_eq!(status.code(), Some(1));
}

#[test]
fn a_version_that_cannot_read_the_file_is_not_good() {
    let (old, desk) = (ptxas("12.0.140"), Desk::new(""));
    desk.write("k.ptx", &(PREAMBLE.replace("8.0", "8.8") + CRASH));
    desk.report(&["--compiler", "13.0.88 -O3"]);
    assert_eq!(row(&desk.manifest(), "ptxas 12.0.140")["-O3"], "not_applicable");
    assert!(!desk.read("bundle/README.md").contains("Use ptxas 12.0.140"));
    assert_eq!(desk.repro(&old), 2);
}

/// Reports a made-up compiler that misbehaves on `trap`, and tries the script with it and with others.
#[track_caller]
fn check_compiler(misbehaviour: &str, symptom: &[&str]) {
    let desk = Desk::new(CRASH);
    let bad = desk.script("bad", &format!("grep -q trap input.ptx || exit 0\n{misbehaviour}"));
    desk.report(&[&["--compiler", "./bad", "--control", "none"], symptom].concat());
    let [good, broken] =
        [("good", "true"), ("broken", "echo 'error : no'; exit 255")].map(|(name, text)| desk.script(name, text));
    assert_eq!([bad, good, broken].map(|compiler| desk.repro(&compiler)), [1, 0, 2]);
}

#[test]
fn an_internal_error_is_told_from_another_error() {
    check_compiler("echo \"fatal : (C7907) Internal error in 'x' at line $$.\"; exit 255", &[]);
}

#[test]
fn a_hang_is_stopped() {
    check_compiler("sleep 30", &["--timeout", "500ms"]);
}

#[test]
fn a_message_is_matched_by_line() {
    check_compiler("echo a; echo 'warning 12'; echo b", &["--message", r"^warning \d+$"]);
}

#[test]
fn a_resource_is_that_of_the_largest_function() {
    check_compiler("echo 'Used 100 registers'; echo 'Used 9 registers'", &["--resource", "registers>64"]);
}

#[test]
fn a_slow_compile_is_measured() {
    check_compiler("while :; do :; done", &["--slower-than", "100ms"]);
}

#[test]
fn a_bound_may_be_the_controls_figure() {
    let desk = Desk::new(CRASH);
    let bad = desk.script("bad", "grep -q trap input.ptx && echo 'Used 50 registers'; true");
    let good = desk.script("good", "echo 'Used 10 registers'");
    desk.report(&["--compiler", "./bad", "--control", "./good", "--resource", "registers>control+32"]);
    let with = |suspect| desk.repro_with(&[], &[("PTXAS", suspect), ("CONTROL_PTXAS", &good)]).0;
    assert_eq!([with(&bad), with(&good), desk.repro(&bad)], [1, 0, 2]);
}

#[test]
fn a_test_travels_with_the_bundle() {
    let desk = Desk::new(CRASH);
    desk.script("check", "grep -q trap k.ptx && grep -q lop3 \"$1\"");
    assert!(
        desk.report(&["--test", "./check"]).contains("the whole of ./check, as the file `test`, which names k.ptx")
    );
    fs::remove_file(desk.path("check")).unwrap();
    assert_eq!(desk.repro_with(&[], &[]).0, 1);
    desk.write("bundle/input.ptx", PREAMBLE);
    assert_eq!(desk.repro_with(&[], &[]).0, 0);
}

#[test]
fn a_script_that_does_not_confirm_the_bug_is_not_called_done() {
    let desk = Desk::new(CRASH);
    desk.write("wanted", "trap");
    let said = desk.run(&["report", "k.ptx", "-o", "bundle", "--test-here", "--test", "grep -qf wanted @@"], 4);
    assert!(said.contains("the bundle is not confirmed"), "{said}");
    assert_eq!(desk.manifest()["confirmed"], false);
}

#[test]
fn sass_is_matched_and_compared_with_a_good_builds() {
    let nvdisasm = toolchain::locate(Tool::Nvdisasm, None, &|_| {}, &Cancel::new()).unwrap().path;
    let desk = Desk::new(
        ".entry k(.param .u64 p) {\n.reg .b32 %a, %b;\n.reg .b64 %p;\nld.param.u64 %p, [p];\nld.global.u32 %a, [%p];\n\
         add.u32 %b, %a, 0x1200;\nadd.u32 %b, %b, 0x34;\nst.global.u32 [%p], %b;\n}\n",
    );
    desk.report(&["--compiler", "13.0.88 -O3", "--control", "13.0.88 -O0", "--sass", "0x1234"]);
    let tools = [("PTXAS", &*ptxas("13.0.88")), ("NVDISASM", &*nvdisasm)];
    assert_eq!([desk.repro_with(&[], &tools).0, desk.repro_with(&["--control"], &tools).0], [1, 0]);
    assert!(desk.read("bundle/sass.diff").lines().any(|line| line.starts_with('+') && line.contains("0x1234")));
}

#[test]
fn prototypes_and_inlining_are_tried() {
    let desk = Desk::new(
        ".func f(.param .b32 x) { ret; }\n.func g() { ret; }\n.entry k() {\n.reg .b64 %f;\n.param .b32 a;\ncall g;\nmov.u64 %f, f;\n\
         st.param.b32 [a], 1;\nlist: .calltargets f;\ncall %f, (a), list;\n}\n",
    );
    let real = ptxas("13.0.88");
    desk.script("bad", &format!("grep -q calltargets input.ptx && kill -SEGV $$\nexec '{}' \"$@\"", real.display()));
    desk.report(&["--compiler", "./bad"]);
    let readme = desk.read("bundle/README.md");
    assert!(
        readme.contains("(`use-prototypes.ptx`) | cured |")
            && readme.contains("`__forceinline__` does | still fails |"),
        "{readme}"
    );
}
