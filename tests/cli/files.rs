//! No file of the user's is lost, and a run that is stopped can go on.

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use ptx_reduce::{cpu, launch::Launch};

use super::*;

const TEST: &str = "--test 'grep -q popc @@'";

#[test]
fn an_earlier_result_moves_aside_unless_it_is_this_jobs() {
    let folder = Folder::with("k.ptx", needle());
    folder.write("out.ptx", "mine");
    folder.write("out.state.json", "also mine");
    folder.run(&format!("ptx-reduce k.ptx -o out.ptx {TEST}")).exits(0).says("out.1.ptx");
    folder.run(&format!("ptx-reduce k.ptx -o out.ptx {TEST}")).exits(0).says("resuming").says("7 -> 1");
    assert!(!folder.path("out.2.ptx").exists());
    let edited = folder.read("out.ptx") + "// my note\n";
    folder.write("out.ptx", &edited);
    folder.run(&format!("ptx-reduce k.ptx -o out.ptx {TEST}")).exits(0);
    folder.run("ptx-reduce k.ptx -o out.ptx --test 'grep -q xor @@'").exits(0);
    assert_eq!(
        [folder.read("out.1.ptx"), folder.read("out.1.state.json"), folder.read("out.2.ptx")],
        ["mine", "also mine", &edited]
    );
    assert!(folder.read("out.3.ptx").contains("popc"));
}

#[test]
fn unsafe_places_for_the_result_are_refused() {
    let folder = Folder::with("k.ptx", needle());
    folder.write("precious", "precious");
    folder.run("ln -s k.ptx to-input.ptx; ln -s precious to-other.ptx").exits(0);
    for output in [
        "-o k.ptx",
        "-o to-input.ptx",
        "-o tmp",
        "-o /dev/null",
        "-o absent/out.ptx",
        "-o /proc/out.ptx",
        "--json k.ptx",
    ] {
        folder.run(&format!("ptx-reduce k.ptx {output} {TEST}")).exits(2);
    }
    folder.run(&format!("ptx-reduce k.ptx -o to-other.ptx {TEST}")).exits(0);
    assert_eq!((folder.read("k.ptx"), folder.read("precious")), (needle(), "precious".into()));
}

/// Starts a run that blocks in its script once it has made progress.
fn start_blocked(folder: &Folder) -> std::process::Child {
    let (block, pids) = (folder.path("block").display().to_string(), folder.path("pids").display().to_string());
    folder.write("block", "");
    folder.script("t.sh", &format!("grep -q popc k.ptx || exit 1\n[ -e {block} ] && ! grep -q xor k.ptx && ! grep -q ret k.ptx && {{ sleep 600 & echo $! >>{pids}; wait; }}; :"));
    let child = folder.command("exec ptx-reduce k.ptx --test t.sh --timeout 10m -j1 >said 2>&1").spawn().unwrap();
    eventually("the script blocks", || fs::read(folder.path("pids")).is_ok_and(|pids| pids.ends_with(b"\n")));
    child
}

#[test]
fn a_signal_saves_the_best_result_and_leaves_nothing_behind() {
    for (signal, status) in [(Signal::SIGINT, Some(130)), (Signal::SIGTERM, Some(130)), (Signal::SIGKILL, None)] {
        let folder = Folder::with("k.ptx", needle());
        let mut child = start_blocked(&folder);
        folder.run("ptx-reduce k.ptx --test t.sh").exits(2).says("another run");
        kill(Pid::from_raw(child.id() as i32), signal).unwrap();
        assert_eq!(child.wait().unwrap().code(), status);
        eventually("the grandchild is gone", || {
            fs::read_to_string(format!("/proc/{}/stat", folder.read("pids").trim()))
                .map_or(true, |stat| stat.contains(") Z "))
        });
        eventually("the temporary files are gone", || fs::read_dir(folder.path("tmp")).unwrap().count() == 0);
        assert!(folder.read("k.reduced.ptx").contains("popc") && folder.read("k.ptx") == needle());

        fs::remove_file(folder.path("block")).unwrap();
        folder.run("ptx-reduce k.ptx --test t.sh --timeout 10m -j1").exits(0).says("resuming");
        assert_eq!(folder.instructions("k.reduced.ptx"), ["popc.b32"]);
    }
}

#[test]
fn the_time_limit_gives_a_tested_result() {
    let folder = Folder::with("k.ptx", needle());
    folder.run("ptx-reduce k.ptx --test 'grep -q popc @@ && { grep -q xor @@ || sleep 600; }' --timeout 10m --time-limit 2 --json k.json").exits(0);
    assert_eq!(folder.json("k.json")["stop_reason"], "time_limit");
    assert!(folder.read("k.reduced.ptx").contains("xor"));
}

/// `KILLS=200` makes this a longer trial.
#[test]
fn a_kill_at_any_moment_leaves_a_pair_that_belongs_together() {
    let line = "exec ptx-reduce $PROJECT/examples/miscompile/kernel.ptx --launch $PROJECT/examples/miscompile/launch.toml \
                --compiler bundled --rewrite $PROJECT/examples/faulty-optimiser.sh -o out.ptx >said 2>&1";
    let started = Instant::now();
    Folder::new().run(line).exits(0);
    let (whole_run, mut dice) = (started.elapsed(), oorandom::Rand32::new(1));
    for _ in 0..std::env::var("KILLS").map_or(8, |kills| kills.parse().unwrap()) {
        let folder = Folder::new();
        let mut child = folder.command(line).spawn().unwrap();
        std::thread::sleep(whole_run.mul_f32(dice.rand_float()));
        child.kill().and(child.wait()).unwrap();
        eventually("the temporary files are gone", || fs::read_dir(folder.path("tmp")).unwrap().count() == 0);
        let is_ours =
            |process: &procfs::process::Process| process.cwd().is_ok_and(|cwd| cwd.starts_with(folder.0.path()));
        eventually("nothing runs there", || {
            !procfs::process::all_processes().unwrap().flatten().any(|process| is_ours(&process))
        });
        if folder.path("out.ptx").exists() {
            let (text, launch) = (folder.read("out.ptx"), Launch::load(&folder.path("out.launch.toml")).unwrap());
            let run = |text: &str| cpu::run(&Module::parse(text), &launch, &cpu::Options::default()).unwrap().outputs;
            assert_ne!(run(&text), run(&text.replace("min.s32", "min.u32")));
            folder.run(line).exits(0);
            assert!(folder.read("said").contains("resuming") && folder.instructions("out.ptx").len() <= 4);
        }
    }
}
