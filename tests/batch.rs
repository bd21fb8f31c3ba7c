//! `ptx-reduce batch`
#![cfg(feature = "cli")]

use std::{
    fs,
    path::Path,
    process::{Command, Output, Stdio},
    thread,
    time::Duration,
};

use serde_json::Value;
use tempfile::TempDir;

/// Holds on `popc` and on `brev`, and leaves a line in `tests` each time that it runs.
const TEST: &str = r#"echo >>"$HOME_OF_TEST/tests"; grep -q 'popc\|brev' "$1""#;

struct Campaign(TempDir);

impl Campaign {
    /// Findings by their paths below `in`, each with the body of its kernel.
    fn new(findings: &[(&str, &str)]) -> Campaign {
        let campaign = Campaign(tempfile::tempdir().unwrap());
        findings.iter().for_each(|(name, body)| campaign.add(name, body));
        campaign
    }

    fn add(&self, name: &str, body: &str) {
        let registers = ".reg .pred p;\n.reg .b32 a, b;\n.reg .b64 q, w;\nmov.u32 a, %tid.x;\nld.param.u64 q, [out];";
        let header = ".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry k(.param .u64 out)";
        self.write(&format!("in/{name}"), &format!("{header}\n{{\n{registers}\n{body}\nret;\n}}\n"));
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap_or_default()
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ptx-reduce"));
        command.arg("batch").args(arguments).current_dir(&self.0).env("HOME_OF_TEST", self.0.path());
        command
    }

    fn run(&self, arguments: &[&str], status: i32) -> Output {
        let output = self.command(arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{}", String::from_utf8_lossy(&output.stderr));
        output
    }

    /// Runs on `in` with [`TEST`], and says how often that ran.
    fn tests(&self, more: &[&str]) -> usize {
        self.write("tests", "");
        self.run(&[&["in", "-o", "out", "--test", TEST], more].concat(), 0);
        self.read("tests").len()
    }

    fn summary(&self) -> Value {
        serde_json::from_str(&self.read("out/summary.json")).unwrap()
    }

    /// The members of each group, and then the findings that failed: `a b | c | failed: d`.
    fn outline(&self) -> String {
        let summary = self.summary();
        let names = |names: Vec<&Value>| {
            let mut names: Vec<_> = names
                .iter()
                .map(|name| Path::new(name.as_str().unwrap()).file_stem().unwrap().to_str().unwrap())
                .collect();
            names.sort();
            names.join(" ")
        };
        let list = |value: &Value| value.as_array().unwrap().clone();
        let groups = list(&summary["groups"])
            .iter()
            .map(|group| names(list(&group["members"]).iter().collect()) + " | ")
            .collect::<String>();
        groups + "failed: " + &names(list(&summary["failed"]).iter().map(|failed| &failed["finding"]).collect())
    }
}

fn three_findings() -> Campaign {
    Campaign::new(&[
        ("a.ptx", "popc.b32 b, a;\nst.global.u32 [q], b;"),
        ("deep/b.ptx", "add.u32 a, a, 3;\npopc.b32 b, a;\nst.global.u32 [q], b;"),
        ("c.ptx", "brev.b32 b, a;\nst.global.u32 [q], b;"),
    ])
}

#[test]
fn findings_of_a_real_crash_form_one_group_apart_from_an_internal_error() {
    let campaign = Campaign::new(&[
        ("a.ptx", "lop3.b32 b, a, a, 7, 184;\nsetp.eq.u32 p, b, 0;\n@p trap;"),
        ("b.ptx", "lop3.b32 b, 0, 0, 0, 15;\nsetp.eq.s32 p, 0, b;\n@p st.global.u32 [q], a;"),
        // This one crashes far from the others.
        ("c.ptx", "ld.local.u16 a, [q];\nlop3.b32 b, 0, 0, 0, 55;\nsetp.ne.u32 p, 0, b;\n@p trap;"),
        (
            "d.ptx",
            ".shared .align 16 .b8 tile[16];\nmov.b64 w, 0;\ncp.async.cg.shared.global.L2::cache_hint [tile], [q], 16, w;",
        ),
        ("fine.ptx", ""),
    ]);
    campaign.run(&["in", "-o", "out", "--compiler", "13.5.37 -O3"], 0);
    assert_eq!(campaign.outline(), "a b c | d | failed: fine");
    for (group, symptom) in campaign.summary()["groups"].as_array().unwrap().iter().zip(["SIGSEGV", "C7907"]) {
        assert!(group["symptom"].as_str().unwrap().contains(symptom));
        assert!(group["shown_by"].as_array().unwrap().contains(&"ptxas 13.5.37 -O3".into()));
        assert!(Path::new(group["result"].as_str().unwrap()).is_file());
        assert!(Path::new(group["bundle"].as_str().unwrap()).join("report.html").is_file());
    }
}

#[test]
fn bad_findings_fail_each_with_its_reason_and_stay_text() {
    let campaign = three_findings();
    campaign.add("<b>fine.ptx", "");
    campaign.add("bad-launch/kernel.ptx", "popc.b32 b, a;\nst.global.u32 [q], b;");
    campaign.write("in/bad-launch/launch.toml", "kernel = [");
    campaign.write("in/no-kernel/launch.toml", "");
    campaign.write("in/empty.ptx", "");
    campaign.write("in/notes.txt", "popc");
    std::os::unix::fs::symlink("nowhere", campaign.0.path().join("in/dangling.ptx")).unwrap();
    std::os::unix::fs::symlink("..", campaign.0.path().join("in/deep/loop")).unwrap();
    nix::unistd::mkfifo(&campaign.0.path().join("in/pipe.ptx"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    campaign.tests(&[]);
    assert_eq!(campaign.outline(), "a b | c | failed: <b>fine bad-launch dangling empty no-kernel pipe");
    let causes = ["does not show", "launch.toml", "No such file", "is empty", "kernel.ptx", "not a file"];
    for (failed, cause) in campaign.summary()["failed"].as_array().unwrap().iter().zip(causes) {
        assert!(failed["reason"].as_str().unwrap().contains(cause), "{failed}");
    }
    let index = campaign.read("out/index.html");
    assert!(index.contains("fine.ptx") && !index.contains("<b>"));
}

#[test]
fn a_second_run_does_only_what_has_changed() {
    let campaign = three_findings();
    let first = campaign.tests(&[]);
    assert_eq!(campaign.tests(&[]), 0);
    campaign.add("a.ptx", "brev.b32 b, 1;");
    assert!((1..first).contains(&campaign.tests(&[])));
    assert_eq!(campaign.outline(), "a c | b | failed: ");
    assert_eq!(fs::read_dir(campaign.0.path().join("out/groups")).unwrap().count(), 2);

    campaign.run(&["in", "-o", "out", "--test", "grep -q popc \"$1\""], 0);
    assert_eq!(campaign.outline(), "b | failed: a c");
}

#[test]
fn a_killed_run_resumes() {
    let campaign = three_findings();
    // The second finding's reduction stalls for as long as `stall` exists.
    let test = format!(
        "while grep -q brev \"$1\" && [ -e \"$HOME_OF_TEST/stall\" ]; do echo >\"$HOME_OF_TEST/stalled\"; sleep 0.05; done; {TEST}"
    );
    let arguments = ["in", "-o", "out", "-j1", "--events", "--test", &test];
    campaign.write("stall", "");
    let mut child = campaign.command(&arguments).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while campaign.read("stalled").is_empty() {
        assert!(child.try_wait().unwrap().is_none());
        thread::sleep(Duration::from_millis(10));
    }
    child.kill().and_then(|()| child.wait()).unwrap();
    fs::remove_file(campaign.0.path().join("stall")).unwrap();

    campaign.run(&[&arguments[..], &["--merge"]].concat(), 0);
    assert_eq!(campaign.outline(), "a b | failed: c");
    let events = String::from_utf8(campaign.run(&arguments, 0).stdout).unwrap();
    let kinds = events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["event"].clone());
    assert_eq!(kinds.collect::<Vec<_>>(), ["reduced", "reduced", "reduced", "done"]);
    assert_eq!(campaign.outline(), "a b | c | failed: ");
}

#[test]
fn shards_counted_from_either_end_cover_every_finding_once() {
    for shards in [["1/2", "2/2"], ["0/2", "1/2"]] {
        let campaign = three_findings();
        let tests = shards.map(|shard| campaign.tests(&["--shard", shard]));
        assert!(tests.iter().all(|&tests| tests > 0) && campaign.read("out/summary.json").is_empty());
        campaign.tests(&["--merge"]);
        assert_eq!(campaign.outline(), "a b | c | failed: ");
    }
}

#[test]
fn results_are_not_taken_for_findings() {
    let campaign = three_findings();
    for _ in 0..2 {
        campaign.run(&[".", "in/a.ptx", "-o", "out", "--test", TEST], 0);
        assert_eq!(campaign.outline(), "a b | c | failed: ");
    }
}

#[test]
fn bad_usage_is_refused_before_any_work() {
    let campaign = three_findings();
    campaign.write("mine/index.html", "mine");
    let cases = [
        (&["in", "-o", "mine"][..], "index.html is not from a batch"),
        (&["missing", "-o", "out"], "cannot read missing"),
        (&["mine", "-o", "out"], "no .ptx file"),
        (&["in", "-o", "out", "--shard", "3/2"], "not a shard"),
        (&["in", "-o", "out", "--launch", "missing.toml"], "missing.toml"),
    ];
    for (arguments, cause) in cases {
        assert!(String::from_utf8_lossy(&campaign.run(arguments, 2).stderr).contains(cause), "{arguments:?}");
    }
    assert_eq!((campaign.read("mine/index.html").as_str(), campaign.0.path().join("out").exists()), ("mine", false));
}

#[test]
fn with_no_group_the_status_says_whose_problem_it_is() {
    let campaign = three_findings();
    campaign.write("in/empty.ptx", "");
    campaign.run(&["in", "-o", "out", "--test", "false"], 1);
    assert_eq!(campaign.outline(), "failed: a b c empty");
    campaign.write("in/future.ptx", ".version 99.0\n.target sm_90\n");
    campaign.run(&["in/future.ptx", "-o", "out", "--compiler", "13.0.88"], 4);
}
