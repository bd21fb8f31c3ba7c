//! Reductions of many kinds of input, through the library and the CLI: `cargo bench --bench breadth [FILTER]`.
//!
//! The inputs stay in `target/tmp/breadth`. The corpus and the line deleter are left out where `../shared` is missing.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use ptx_reduce::{
    Cancel, Case, Reducer, Symptoms, generate,
    oracle::Failure,
    process::Limits,
    ptx::Module,
    toolchain::{Build, Compiler},
};

/// The seeds and sizes of generated kernels that crash ptxas 13.0.88.
const FINDINGS: [(u64, usize); 8] =
    [(200, 200), (353, 1500), (10045, 2200), (169, 3000), (349, 3000), (10482, 3400), (2038, 8000), (2078, 8000)];

const CORPUS: [&str; 5] = [
    "patrick-toulme+pyptx/tests__corpus__external__fastcu_k12_sm90a.ptx",
    "Rust-GPU+Rust-CUDA/examples__cuda__resources__path_tracer.ptx",
    "mitsuba-renderer+drjit-core/resources__kernels_70.ptx",
    "jialunzhang-psu+ptx-90-parser/tests__sample__matrix_free_device_matrix_vector_01.1.sm_80.ptx",
    "eunomia-bpf+bpftime/runtime__pos__cuda_impl__patcher__ptx__torch.ptx",
];

/// ptxas 13.2.78 has an internal error on a barrier whose count is known to be zero.
const OPERANDS: &str = ".shared .b64 far_barrier;\n.reg .b32 far_count;\nmov.u32 far_count, COUNT;\n";
const TRIGGER: &str = "mbarrier.init.shared::cta.b64 [far_barrier], far_count;\n";

struct Input {
    name: String,
    build: &'static str,
    text: String,
    /// The same with the trigger made harmless, where it was planted.
    good: Option<String>,
}

/// Puts the trigger three fifths of the way through a module, and its constant at the top of that function.
fn planted(name: &str, module: &Module) -> Input {
    let is_plain = |index: usize| module[index].instruction().is_some_and(|found| found.opcode.name() == "add");
    let place = (module.statements().len() * 3 / 5..).find(|&index| is_plain(index)).unwrap();
    let top = module.function_at(place).unwrap().body.start;
    let statement = |(index, statement): (usize, &ptx_reduce::ptx::Statement)| match statement.directive() {
        Some(found) if found.name == ".version" => ".version 8.7\n".into(),
        Some(found) if found.name == ".target" => ".target sm_90a\n".into(),
        _ => {
            let added = [(top, OPERANDS), (place, TRIGGER)].map(|(at, text)| if at == index { text } else { "" });
            added.concat() + &String::from_utf8_lossy(statement.text())
        }
    };
    let text: String = module.statements().iter().enumerate().map(statement).collect();
    let with_count = |count| text.replace("far_count, COUNT", &format!("far_count, {count}"));
    Input { name: name.into(), build: "13.2.78 -O3", text: with_count(0), good: Some(with_count(1)) }
}

fn inputs(shared: &Path) -> Vec<Input> {
    let finding = |(seed, size)| Input {
        name: format!("seed-{seed}"),
        build: "13.0.88 -O3",
        text: generate::kernel(seed, size).0.to_string(),
        good: None,
    };
    let from_corpus = |file: &str| {
        let name = file.trim_end_matches(".ptx").rsplit("__").next()?.split('.').next()?;
        Some(planted(name, &Module::parse(fs::read(shared.join("corpus").join(file)).ok()?)))
    };
    let one_kernel = planted("one-kernel", &generate::kernel(1, 60_000).0);
    FINDINGS.map(finding).into_iter().chain(CORPUS.into_iter().filter_map(from_corpus)).chain([one_kernel]).collect()
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let started = Instant::now();
    (work(), started.elapsed().as_secs_f64())
}

fn seconds_of(command: &mut Command) -> f64 {
    let (status, seconds) = timed(|| command.stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap());
    assert!(status.success(), "{command:?}");
    seconds
}

fn cli(file: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ptx-reduce"));
    command.arg(file).args(["--fresh", "-o"]).arg(folder().join("result.ptx"));
    command
}

fn folder() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("breadth")
}

/// The instructions that the line deleter leaves, and its time. It is stopped after 30 s.
fn delete_lines(shared: &Path, input: &Input, build: &Build, failure: &Failure) -> Option<String> {
    let Compiler::Ptxas(ptxas) = &build.compiler else { return None };
    let work = tempfile::tempdir().unwrap();
    let (file, peers) = (work.path().join("k.ptx"), shared.join("peers"));
    fs::copy(peers.join("same-failure.sh"), work.path().join("t.sh")).ok()?;
    fs::write(&file, &input.text).unwrap();
    let (status, message) = if matches!(failure, Failure::Signal(..)) { ("139", "") } else { ("255", "C7907") };
    let mut command = Command::new("timeout");
    command.arg("30").arg(peers.join("delete-lines.py")).args(["./t.sh", "k.ptx"]).current_dir(&work);
    command
        .env("PTXAS", &ptxas.path)
        .env("ARCH", build.architecture.as_ref()?)
        .env("STATUS", status)
        .env("MESSAGE", message);
    let (_, seconds) = timed(|| command.status().unwrap());
    Some(format!("{}: {seconds:.2} s", Module::parse(fs::read(file).unwrap()).counts().instructions))
}

fn row(shared: &Path, input: &Input) {
    let (file, cancel) = (folder().join(format!("{}.ptx", input.name)), &Cancel::new());
    fs::write(&file, &input.text).unwrap();
    let build = Build::parse(input.build, &|_| {}, cancel).unwrap();
    let ((bug, outcome), library) = timed(|| {
        let symptoms = Symptoms { compiler: Some(build), ..Symptoms::default() };
        let bug = symptoms.establish(&Case::from_text(&input.text), &|_| {}, cancel).unwrap();
        let outcome = Reducer::new(&bug).reduce(bug.input().case.clone()).unwrap();
        (bug, outcome)
    });
    let (case, suspect) = (&bug.input().case, bug.suspect(&bug.input().case).unwrap());
    let good_compile = input.good.as_ref().map(|good| {
        let compiled = suspect
            .compile(good.as_bytes(), Limits { timeout: Some(Duration::from_secs(600)), ..Limits::default() }, cancel)
            .unwrap();
        assert!(compiled.finished.end.is_success(), "{}", compiled.finished.output);
        format!("{:.2} s", compiled.finished.time.as_secs_f64())
    });
    println!(
        "| `{}` | {} | {} | {} | {:.2} s | {library:.2} s | {} | {} |",
        input.name,
        case.size().instructions,
        outcome.case.size().instructions,
        outcome.statistics.tests,
        seconds_of(cli(&file).args(["--compiler", input.build])),
        good_compile.unwrap_or_default(),
        delete_lines(shared, input, &suspect, bug.failure().unwrap()).unwrap_or_default(),
    );
}

/// With a script that sleeps, the cores do not limit the workers.
fn workers() {
    let (file, cancel) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/crash.ptx"), &Cancel::new());
    let Compiler::Ptxas(ptxas) = Build::parse("13.0.88", &|_| {}, cancel).unwrap().compiler else { return };
    let script = r#"sleep 0.2 & "$PTXAS" -arch=sm_90 "$1" -o /dev/null; status=$?; wait; [ $status = 139 ]"#;
    let [one, sixteen] =
        ["1", "16"].map(|jobs| seconds_of(cli(&file).args(["--test", script, "-j", jobs]).env("PTXAS", &ptxas.path)));
    println!(
        "\nA script of 200 ms: {one:.1} s with 1 worker, {sixteen:.1} s with 16, {:.1} times faster",
        one / sixteen
    );
}

fn main() {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    let shared = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared");
    _ = fs::remove_dir_all(folder());
    fs::create_dir_all(folder()).unwrap();
    println!(
        "| Input | Instructions | Left | Tests | CLI | Library | One good compile | Line deleter |\n{}|",
        "| --- ".repeat(8)
    );
    inputs(&shared).iter().filter(|input| input.name.contains(&filter)).for_each(|input| row(&shared, input));
    if "workers".contains(&filter) {
        workers();
    }
}
