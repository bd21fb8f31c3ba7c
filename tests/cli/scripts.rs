//! Users' scripts, well behaved and not.

use super::*;

fn reduces(folder: &Folder, arguments: &str) {
    folder.run(&format!("ptx-reduce k.ptx --fresh {arguments}")).exits(0);
    assert_eq!(folder.instructions("k.reduced.ptx"), ["popc.b32"], "{arguments}");
    assert_eq!(fs::read_dir(folder.path("tmp")).unwrap().count(), 0);
}

#[test]
fn every_contract_finds_the_candidate() {
    let folder = Folder::with("k.ptx", needle());
    for text in [
        "grep -q popc k.ptx",
        "grep -q popc \"$1\"",
        "grep -q popc",
        "mv k.ptx moved; echo >k.ptx; touch $TMPDIR/litter; grep -q popc moved",
    ] {
        folder.script("t.sh", text);
        reduces(&folder, "--test t.sh");
    }
    folder.write("pattern", "popc\n");
    for arguments in
        ["--test 'grep -q popc @@'", "-c 'grep -q popc \"$1\"'", "--test-here --test 'grep -qf pattern @@'"]
    {
        reduces(&folder, arguments);
    }
}

#[test]
fn c_reduces_form_works_in_place_and_keeps_every_backup() {
    let folder = Folder::with("k.ptx", needle());
    folder.write("k.ptx.orig", "older");
    folder.script("t.sh", "grep -q popc k.ptx");
    folder.run("ptx-reduce --not-c --n 2 --tidy --skip-key-off ./t.sh k.ptx").exits(0);
    assert_eq!((folder.read("k.ptx.orig"), folder.read("k.ptx.orig.1")), (needle(), "older".into()));
    assert_eq!(folder.instructions("k.ptx"), ["popc.b32"]);
    folder.run("chmod +x k.ptx; ptx-reduce k.ptx k.ptx.orig").exits(2).says("batch");
}

#[test]
fn a_file_name_stays_text() {
    let folder = Folder::with("$(touch owned) 'x.ptx", needle());
    folder.run("ptx-reduce ./*x.ptx -o out.ptx --test-here --test 'grep -q popc @@'").exits(0);
    assert!(!folder.path("owned").exists() && folder.instructions("out.ptx").len() == 1);
}

#[test]
fn a_failing_first_check_can_be_repeated_by_hand() {
    let folder = Folder::with("k.ptx", needle());
    folder.script("t.sh", "echo no such thing; exit 7");
    let said = folder.run("ptx-reduce ./t.sh k.ptx").exits(1).says("no such thing").says("exit status 7").said;
    folder.run(said.lines().last().unwrap()).says("no such thing\n7");
    assert!(!folder.path("k.ptx.orig").exists());
}

#[test]
fn a_script_that_accepts_everything_is_explained() {
    let folder = Folder::with("k.ptx", needle());
    folder.run("ptx-reduce k.ptx --in-place --test true").exits(2).says("nothing in it");
    assert_eq!(folder.read("k.ptx"), needle());
}

#[test]
fn scripts_that_hang_fork_and_flood_are_contained() {
    let folder = Folder::with("k.ptx", kernel("popc.b32 %r0, 1;"));
    let pids = folder.path("pids");
    folder.script("t.sh", &format!("setsid sleep 600 & echo $! >>{}\ngrep -q popc k.ptx || exec yes", pids.display()));
    reduces(&folder, "--test t.sh --timeout 500ms");
    let is_gone =
        |pid: &str| fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z "));
    eventually("every daemon is gone", || folder.read("pids").lines().all(is_gone));
}

#[test]
fn a_flaky_symptom_is_measured_and_reduced() {
    let folder = Folder::with("k.ptx", needle());
    // Three of every ten runs say no, the first among them.
    let runs = folder.path("runs").display().to_string();
    folder.script(
        "t.sh",
        &format!("grep -q popc k.ptx || exit 1\necho >>{runs}\ncase $(wc -l <{runs}) in *[147]) exit 1;; esac"),
    );
    reduces(&folder, "--test t.sh -j1 --json k.json");
    let rate = &folder.json("k.json")["rate"];
    assert!((0.6..0.8).contains(&(rate["shown"].as_f64().unwrap() / rate["runs"].as_f64().unwrap())), "{rate}");
}

#[test]
fn names_and_marked_regions_can_be_kept() {
    let folder = Folder::with(
        "k.ptx",
        needle().replace("xor.b32 %r3, %r2, %r0;", "// ptx-reduce: keep\nxor.b32  %r3, %r2, %r0;\n// ptx-reduce: end"),
    );
    folder.run("ptx-reduce k.ptx --test 'grep -q popc @@'").exits(0);
    assert!(
        folder.read("k.reduced.ptx").contains("xor.b32  %r3, %r2, %r0;")
            && !folder.read("k.reduced.ptx").contains("secret")
    );
    folder.run("ptx-reduce check k.reduced.ptx").exits(0);
    folder.run("ptx-reduce k.ptx --test 'grep -q popc @@' --keep-names --fresh").exits(0);
    assert!(folder.read("k.reduced.ptx").contains("secret"));
}

#[test]
fn text_that_is_not_ptx_reduces_too() {
    let folder = Folder::with("k.ptx", needle().replace("ret;", "?? first junk\n@@ second } junk {\nret;"));
    folder.run("ptx-reduce k.ptx --test 'grep -q first @@'").exits(0);
    assert!(!folder.read("k.reduced.ptx").contains("second") && folder.instructions("k.reduced.ptx").is_empty());
}
