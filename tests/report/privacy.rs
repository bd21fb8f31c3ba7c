//! A bundle reveals nothing that the bug can spare, keeps the user's text as text, and replaces nothing.

use super::*;

const PRIVATE: &str = ".file 1 \"/home/secretuser/secret.cu\"\n// a secret comment\n.global .u32 secret_table;\n\
    .visible .entry secret_kernel(.param .u64 secret_input) {\n.reg .b32 %secret_sum;\n.loc 1 42 3\nsecret_label:\n\
    ld.global.u32 %secret_sum, [secret_table]; // secret too\n.loc 1 57 1\ntrap;\n}\n";

#[test]
fn nothing_of_the_original_is_left() {
    let desk = Desk::new(PRIVATE);
    let said = "fatal : Internal error of $USER on $(uname -n) in /home/secret/lib.so and '$0'";
    desk.script("secret-ptxas", &format!("grep -q trap input.ptx || exit 0\necho \"{said}\"; exit 255"));
    let said = desk.report(&["--compiler", "./secret-ptxas"]);
    for private in ["secret", "desk of"] {
        assert_eq!(desk.files_with(private), [""; 0], "{}", desk.read("bundle/README.md"));
    }
    assert!(said.contains("/home/secretuser/secret.cu: 42, 57") && !said.contains("reveals"), "{said}");
}

#[test]
fn surviving_source_lines_go_in_on_request() {
    let desk = Desk::new(PRIVATE);
    desk.run(&["k.ptx", "--test", "grep -q trap @@", "--report", "bundle", "--source-lines"], 0);
    assert!(desk.read("bundle/README.md").contains("\n/home/secretuser/secret.cu: 57\n"));
}

#[test]
fn only_what_the_bug_needs_is_kept_and_the_user_is_told() {
    let desk = Desk::new(PRIVATE);
    desk.script("bad", "grep -q secret_table input.ptx && grep -q 'secret too' input.ptx && kill -SEGV $$; true");
    let said = desk.report(&["--compiler", "./bad"]);
    assert!(said.contains("needs:\n  the name secret_table\n  the comment // secret too\nwrote"), "{said}");
    assert!(!desk.read("bundle/input.ptx").replace("secret_table", "").replace("secret too", "").contains("secret"));
}

#[test]
fn code_that_the_reduction_had_to_keep_loses_its_names_too() {
    let desk = Desk::new(&format!("// ptx-reduce: keep\n{PRIVATE}// ptx-reduce: end\n"));
    desk.report(&["--test", "grep -q trap @@"]);
    assert_eq!(desk.files_with("secret"), [""; 0]);
}

#[test]
fn hostile_flags_patterns_and_messages_stay_text() {
    let desk = Desk::new(CRASH);
    let hostile = format!("'\"$(touch {0})`touch {0}`</pre><script>|```", "$MARK");
    desk.write("message", &hostile);
    let bad = desk.script("bad", "grep -q trap input.ptx && printf '%s\\n' \"$@\"; true");
    let compiler = format!("./bad {}", shlex::try_quote(&format!("-x{hostile}\n;touch $MARK")).unwrap());
    desk.report(&["--compiler", &compiler, "--message", &regex::escape(&hostile)]);
    assert_eq!(desk.repro_with(&[], &[("PTXAS", &bad), ("MARK", &desk.path("mark"))]).0, 1);
    assert!(!desk.path("mark").exists());
    assert!(!desk.read("bundle/report.html").contains("<script"));
    let title = desk.read("bundle/README.md").lines().next().unwrap().to_owned();
    assert!(title.contains(r"\<script\>") && !title.contains("><"), "{title}");
}

#[test]
fn nothing_is_replaced_and_that_is_known_before_reducing() {
    let desk = Desk::new(CRASH);
    desk.write("bundle/README.md", "mine");
    desk.write("other.tar.gz", "mine");
    let test = ["k.ptx", "--test", "grep -q trap @@"];
    for destination in [&["bundle"][..], &["k.ptx"], &["other/", "--archive"]] {
        assert!(desk.run(&[&test[..], &["--report"], destination].concat(), 2).contains("already exists"));
        desk.run(&[&["report"], &test[..], &["-o"], destination].concat(), 2);
    }
    assert_eq!([desk.read("bundle/README.md"), desk.read("other.tar.gz")], ["mine"; 2]);
    assert!(!desk.path("k.reduced.ptx").exists());
    fs::create_dir(desk.path("empty")).unwrap();
    desk.run(&[&["report"], &test[..], &["-o", "empty"]].concat(), 0);
}

#[test]
fn data_from_outside_the_launch_files_folder_needs_consent() {
    let desk =
        Desk::new(".entry k(.param .u64 p) {\n.reg .b64 %p;\nld.param.u64 %p, [p];\nst.global.u8 [%p+99], 1;\n}\n");
    desk.write("key", "private");
    desk.write(
        "theirs/launch.toml",
        "kernel = 'k'\ngrid = [1, 1, 1]\nblock = [1, 1, 1]\n[[arg]]\nbuffer = 'u8'\nfile = 'link'\n",
    );
    std::os::unix::fs::symlink("../key", desk.path("theirs/link")).unwrap();
    let symptom = ["--launch", "theirs/launch.toml", "--kernel-fault"];
    for command in [&["report", "k.ptx", "-o", "bundle"][..], &["k.ptx", "--report", "bundle"]] {
        assert!(
            desk.run(&[command, &symptom].concat(), 2).contains("/key\nIf that may be shared, add --outside-files")
        );
    }
    assert!(!desk.path("bundle").exists());
    let batch =
        Command::new(PROGRAM).args(["batch", "k.ptx", "-o", "batch"]).args(symptom).current_dir(&desk.0).output();
    assert!(desk.read("batch/summary.json").contains("outside its folder"), "{batch:?}");
    assert!(desk.report(&[&symptom[..], &["--outside-files"]].concat()).contains("/key\n"));
}
