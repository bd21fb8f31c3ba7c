//! `check`, `passes`, `apply`, `toolchain`, and the plumbing of any command.

use super::*;

#[test]
fn check_counts_and_locates() {
    let folder = Folder::with("good.ptx", kernel("st.global.u32 [%rd0], %r1;"));
    folder
        .run("ptx-reduce check good.ptx")
        .exits(0)
        .says("3 instructions")
        .says("0 opaque")
        .says("`%r1` may be read before")
        .says("good.ptx:10:23");
    folder.write("bad.ptx", kernel("add.u32 %r0, %nope, 1;\n?? junk"));
    folder
        .run("ptx-reduce check bad.ptx good.ptx")
        .exits(2)
        .says("1 opaque")
        .says("bad.ptx:10:14")
        .says("good.ptx: 1 kernel");
    folder.run("ptx-reduce check absent.ptx").exits(2).says("absent.ptx");
}

#[test]
fn apply_prints_one_pass_and_names_the_nearest_to_a_typo() {
    let folder = Folder::with("k.ptx", kernel("mul.lo.u32 %r0, 3, 3; // dead\nst.global.u32   [%rd0], 1;"));
    folder.run("ptx-reduce apply drop-dead-code k.ptx >out.ptx").exits(0);
    assert_eq!(folder.read("out.ptx"), kernel("st.global.u32   [%rd0], 1;").replace(".reg .b32 %r<8>;\n", ""));
    folder.run("ptx-reduce apply colapse-loops k.ptx").exits(2).says("`collapse-loops`");
    folder.run("ptx-reduce passes").exits(0).says("outline-regions");
}

#[test]
fn an_outlined_region_stays_a_call_in_the_sass() {
    let folder = Folder::with("k.ptx", needle());
    folder.run("ptx-reduce apply outline-regions k.ptx >out.ptx").exits(0);
    folder.run("ptx-reduce out.ptx --compiler '13.0.88 -O3' --sass CALL --strategy fast").exits(0);
    folder.run("ptx-reduce k.ptx --compiler '13.0.88 -O3' --sass CALL").exits(1);
}

#[test]
fn two_runs_fetch_one_compiler_at_once() {
    let folder = Folder::new();
    let fetch = "XDG_CACHE_HOME=$PWD/cache ptx-reduce toolchain path 12.0.140";
    let ran = folder.run(&format!("{fetch} >one & {fetch} >other; wait $!")).exits(0);
    assert!(ran.said.matches("fetching").count() <= 1, "{}", ran.said);
    assert_eq!(folder.read("one"), folder.read("other"));
    folder.run("$(cat one) --version").says("V12.0.140");
    folder.run("XDG_CACHE_HOME=$PWD/cache ptx-reduce toolchain list").says("12.0.140");
    folder.run("ptx-reduce toolchain path latest").exits(2);
}

#[test]
fn help_completions_and_a_closed_pipe() {
    let folder = Folder::new();
    assert!(folder.run("ptx-reduce --help").exits(0).said.lines().take(4).any(|line| line == "Examples:"));
    folder.run("ptx-reduce --version").says(env!("CARGO_PKG_VERSION"));
    folder.run("ptx-reduce completions bash").exits(0).says("--launch");
    folder.run("ptx-reduce manual").exits(0).says(".TH ptx-reduce");
    folder.write("bad.ptx", "junk");
    folder.run("CLICOLOR_FORCE=1 ptx-reduce check bad.ptx").says("\u{1b}[");
    assert!(!folder.run("CLICOLOR_FORCE=1 NO_COLOR=1 ptx-reduce check bad.ptx").said.contains('\u{1b}'));
    let ran = folder.run("{ ptx-reduce apply tidy-layout $PROJECT/examples/crash.ptx; echo $? >status; } | true");
    assert_eq!((ran.said.as_str(), folder.read("status").trim()), ("", "0"));
}

#[test]
fn strategy_files_are_read_as_people_save_them() {
    let folder = Folder::with("k.ptx", needle());
    folder.write("s.toml", "\u{feff}# mine\r\n[[stage]]\r\nsteps = [ { pass = \"remove-instructions\" } ]\r\n");
    folder.run("ptx-reduce k.ptx --test 'grep -q popc @@' --strategy s.toml").exits(0);
    assert!(folder.read("k.reduced.ptx").contains("secret") && folder.instructions("k.reduced.ptx").len() < 7);
    folder.write("s.toml", "[[stage]]\nsteps = [\n{ pass = \"remove-instruction\" }]");
    folder.run("ptx-reduce k.ptx --strategy s.toml").exits(2).says("s.toml: line 3").says("remove-instructions");
    folder.write("s.toml", "format = 2");
    folder.run("ptx-reduce k.ptx --strategy s.toml").exits(2).says("newer");
}
