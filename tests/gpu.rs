//! Workers, the compiler libraries and runs on a GPU. Run those that need one with `--include-ignored`.

use std::{
    fs,
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use ptx_reduce::{
    Cancel, Error,
    gpu::{self, Gpu, Image, Library, Run},
    launch::{Launch, Outputs},
    process::{End, Limits},
    ptx::Module,
    toolchain::{Compiled, Tool, locate},
};
use tempfile::tempdir;

const LONG: Duration = Duration::from_secs(60);
const ONE_THREAD: &str = "grid = [1]\nblock = [1]\n";
const OUT: &str = "[[arg]]\nbuffer = 'u32'\ncount = 4\n";
const STORE_SEVEN: &str = "st.global.u32 [out], 7;";

fn use_workers() {
    gpu::set_worker_program(env!("CARGO_BIN_EXE_ptx-reduce"));
}

fn gpu() -> &'static Gpu {
    use_workers();
    Gpu::shared().unwrap()
}

fn tool(tool: Tool) -> std::path::PathBuf {
    locate(tool, Some("13.0.88"), &|_| {}, &Cancel::new()).unwrap().path
}

/// A kernel `k` whose first parameter is in the register `out`.
fn module(declarations: &str, more_parameters: &str, body: &str) -> String {
    format!(
        ".version 8.0\n.target sm_90\n.address_size 64\n{declarations}\n\
         .visible .entry k(.param .u64 first{more_parameters}) {{\n\
         .reg .b64 out, %rd<4>;\n.reg .b32 %r<4>;\n.reg .pred p;\nld.param.u64 out, [first];\n{body}\nret;\n}}\n"
    )
}

fn launch(text: &str) -> Launch {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("launch.toml"), format!("kernel = 'k'\n{text}")).unwrap();
    Launch::load(&folder.path().join("launch.toml")).unwrap()
}

fn cubin(ptx: &str, level: &str) -> Image {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("k.ptx"), ptx).unwrap();
    let suffix = if ptx.contains(".target sm_90a") { "a" } else { "" };
    let mut ptxas = Command::new(tool(Tool::Ptxas));
    ptxas.args([level, &format!("-arch={}{suffix}", gpu().architecture()), "k.ptx", "-o", "k.cubin"]);
    assert!(ptxas.current_dir(&folder).status().unwrap().success());
    Image::Cubin(fs::read(folder.path().join("k.cubin")).unwrap())
}

fn finish(image: &Image, launch: &Launch) -> Outputs {
    match gpu().run(image, launch, LONG, &Cancel::new()).unwrap() {
        Run::Finished { outputs, .. } => outputs,
        other => panic!("{other:?}"),
    }
}

fn run(ptx: &str, launch_text: &str) -> Outputs {
    let launch = launch(launch_text);
    launch.check(&Module::parse(ptx)).unwrap();
    finish(&cubin(ptx, "-O3"), &launch)
}

fn plain(body: &str) -> (Image, Launch) {
    (cubin(&module("", "", body), "-O3"), launch(&format!("{ONE_THREAD}{OUT}")))
}

fn words(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
}

fn assert_gpu_still_works() {
    let (image, launch) = plain(STORE_SEVEN);
    assert_eq!(words(&finish(&image, &launch).buffers[0]), [7, 0, 0, 0]);
}

fn compile(library: &Library, ptx: &str, flags: &[&str], timeout: Duration) -> ptx_reduce::Result<Compiled> {
    use_workers();
    let flags: Vec<String> = flags.iter().map(ToString::to_string).collect();
    gpu::compile(
        library.clone(),
        ptx.as_bytes(),
        &flags,
        "sm_90",
        Limits { timeout: Some(timeout), ..Limits::default() },
        &Cancel::new(),
    )
}

fn assert_compiles_and_reports(library: &Library) -> Compiled {
    let failed = compile(library, &module("", "", "bogus;"), &[], LONG).unwrap();
    assert_eq!((failed.finished.end, failed.cubin), (End::Exited(255), None));
    assert!(failed.finished.output.contains("bogus"), "{}", failed.finished.output);
    let ptx = module("", "", STORE_SEVEN);
    assert!(matches!(compile(library, &ptx, &["--bogus"], LONG), Err(Error::Input(_))));
    let built = compile(library, &ptx, &["-O1", "-v", "-lineinfo", "-maxrregcount=32", "-dlcm=cg"], LONG).unwrap();
    assert!(built.finished.end.is_success() && built.finished.output.contains("registers"), "{built:?}");
    assert!(built.finished.cpu_time > Duration::ZERO && built.finished.peak_memory > 0);
    built
}

#[test]
fn nvjitlink_needs_no_gpu() {
    let library = Library::NvJitLink(tool(Tool::NvJitLink));
    assert!(assert_compiles_and_reports(&library).cubin.unwrap().starts_with(b"\x7fELF"));
    let at_level = |level| compile(&library, &module("", "", STORE_SEVEN), &[level], LONG).unwrap().cubin.unwrap();
    assert!(at_level("-O0").len() > at_level("-O3").len());
    let slow = module("", "", &"ld.volatile.u64 out, [out];\n".repeat(200_000));
    assert_eq!(compile(&library, &slow, &[], Duration::ZERO).unwrap().finished.end, End::TimedOut);
}

#[test]
fn a_missing_library_is_the_environments_fault() {
    let error = compile(&Library::NvJitLink("/absent/libnvJitLink.so".into()), "", &[], LONG).unwrap_err();
    assert!(matches!(&error, Error::Environment(text) if text.contains("/absent/libnvJitLink.so")), "{error}");
}

#[test]
fn a_library_that_misbehaves_ends_only_its_worker() {
    let folder = tempdir().unwrap();
    let with_body = |body: &str, cancel: &Cancel| {
        let includes = ["signal", "stdlib", "string", "unistd"].map(|name| format!("#include <{name}.h>\n")).concat();
        fs::write(folder.path().join("mock.c"), format!("{includes}void nvJitLinkCreate(void) {{ {body} }}")).unwrap();
        let mut cc = Command::new("cc");
        assert!(
            cc.args(["-shared", "-fPIC", "mock.c", "-o", "mock.so"]).current_dir(&folder).status().unwrap().success()
        );
        use_workers();
        let library = Library::NvJitLink(folder.path().join("mock.so"));
        gpu::compile(library, b"", &[], "sm_90", Limits::default(), cancel).map(|build| build.finished.end)
    };
    let never = Cancel::new();
    assert_eq!(with_body("*(volatile int *)8 = 0;", &never).unwrap(), End::Signalled(libc::SIGSEGV));
    assert!(matches!(with_body("raise(SIGKILL);", &never), Err(Error::Environment(text)) if text.contains("outside")));
    assert!(matches!(with_body("pause();", &never.within(Some(Duration::from_millis(300)))), Err(Error::Cancelled)));
    ptx_reduce::process::set_memory_budget(400 << 20);
    let runaway = "memset(malloc(500 << 20), 1, 500 << 20); pause();";
    assert_eq!(with_body(runaway, &never).unwrap(), End::OutOfMemory);
}

#[test]
fn there_is_a_gpu_or_a_reason() {
    use_workers();
    match Gpu::shared() {
        Ok(gpu) => assert!(gpu.architecture().starts_with("sm_")),
        Err(error) => assert!(matches!(&error, Error::Environment(text) if text.contains("no NVIDIA GPU")), "{error}"),
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_drivers_compiler_works_both_ways() {
    let launch = launch(&format!("{ONE_THREAD}{OUT}"));
    assert_eq!(assert_compiles_and_reports(&Library::JitLoad).cubin, None);
    let linked = Image::Cubin(assert_compiles_and_reports(&Library::JitLink).cubin.unwrap());
    let jit = |body| Image::Jit { ptx: module("", "", body).into(), flags: vec!["-O4".into()] };
    for image in [linked, jit(STORE_SEVEN)] {
        assert_eq!(words(&finish(&image, &launch).buffers[0]), [7, 0, 0, 0]);
    }
    let refused = gpu().run(&jit("bogus;"), &launch, LONG, &Cancel::new()).unwrap();
    assert!(matches!(&refused, Run::Refused(log) if log.contains("bogus")), "{refused:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn printed_text_belongs_to_its_own_run() {
    let declarations = ".extern .func (.param .b32 n) vprintf(.param .b64 text, .param .b64 values);\n\
                        .global .u8 text[6] = {110, 61, 37, 100, 10, 0};";
    let body = "st.u32 [out], 7; cvta.global.u64 %rd0, text;\n{ .param .b64 a; .param .b64 b; .param .b32 n;\n\
                st.param.b64 [a], %rd0; st.param.b64 [b], out; call (n), vprintf, (a, b); }";
    for _ in 0..2 {
        assert_eq!(run(&module(declarations, "", body), &format!("{ONE_THREAD}{OUT}")).printed, "n=7\n");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn variables_structs_and_inner_pointers_reach_the_kernel() {
    let body = "ld.param.u32 %r0, [s]; ld.param.u64 %rd0, [s+8]; ld.u64 %rd1, [%rd0]; ld.u32 %r1, [%rd1];\n\
                ld.const.u32 %r2, [c]; atom.global.add.u32 %r3, [g], 1; st.v4.u32 [out], {%r0, %r1, %r2, %r3};";
    let ptx = module(".global .u32 g;\n.const .u32 c;\n.global .u32 unused;", ", .param .align 8 .b8 s[16]", body);
    let text = format!(
        "{ONE_THREAD}{OUT}[[arg]]\nstruct = [{{ type = 'u32', value = 1 }}, {{ pointer = 'table' }}]\n\
         [[memory]]\nname = 'table'\nbuffer = 'u64'\ncount = 1\npointers = [{{ at = 0, pointer = 'data', offset = 4 }}]\n\
         [[memory]]\nname = 'data'\nbuffer = 'u32'\nvalues = [9, 2]\n\
         [[memory]]\nvariable = 'c'\nbuffer = 'u32'\nvalues = [3]\n\
         [[memory]]\nvariable = 'g'\nbuffer = 'u32'\nvalues = [4]\n\
         [[memory]]\nvariable = 'unused'\nbuffer = 'u32'\nvalues = [6]\n\
         [[memory]]\nname = 'empty'\nbuffer = 'u32'\ncount = 0"
    );
    let buffers: Vec<_> = run(&ptx, &text).buffers.iter().map(|bytes| words(bytes)).collect();
    assert_eq!(buffers, [&[1, 2, 3, 4][..], &[0, 0], &[9, 2], &[3], &[5], &[6], &[]]);
}

#[test]
#[ignore = "needs a GPU"]
fn clusters_cooperation_and_large_shared_memory_are_asked_for() {
    let body = "mov.u32 %r0, %cluster_nctarank; mov.u32 %r1, %dynamic_smem_size; mov.u32 %r2, %envreg2;\n\
                st.v2.u32 [out], {%r0, %r1}; st.u32 [out+8], %r2;";
    let seen = |keys| words(&run(&module("", "", body), &format!("grid = [4]\nblock = [1]\n{keys}\n{OUT}")).buffers[0]);
    assert_eq!(seen("cluster = [2]\nshared = 100000")[..2], [2, 100_000]);
    // The driver passes a cooperative launch its workspace in this register.
    assert_ne!(seen("cooperative = true")[2], 0);
}

#[test]
#[ignore = "needs a GPU"]
fn a_tensor_map_loads_its_tile() {
    let declarations = ".shared .align 128 .b8 tile[16];\n.shared .align 8 .b64 barrier;";
    let body = "mov.u64 %rd0, map; cvta.param.u64 %rd0, %rd0; mov.u32 %r0, 4; mov.u32 %r1, 1;\n\
        mbarrier.init.shared.b64 [barrier], 1; fence.proxy.async;\n\
        mbarrier.arrive.expect_tx.shared.b64 _, [barrier], 16;\n\
        cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [%rd0, {%r0, %r1}], [barrier];\n\
        wait: mbarrier.try_wait.parity.shared.b64 p, [barrier], 0; @!p bra wait;\n\
        ld.shared.v2.u64 {%rd1, %rd2}, [tile]; st.v2.u64 [out], {%rd1, %rd2};";
    let map =
        "[[arg]]\nbuffer = 'u32'\ncount = 16\nfill = 'counting'\ntensor_map = { dimensions = [8, 2], box = [4, 1] }";
    let ptx = module(declarations, ", .param .align 64 .b8 map[128]", body);
    assert_eq!(words(&run(&ptx, &format!("{ONE_THREAD}{OUT}{map}")).buffers[0]), [12, 13, 14, 15]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_run_leaves_nothing_for_the_next_and_addresses_repeat() {
    let (image, launch) = plain("atom.add.u32 %r0, [out+64], 1; st.u32 [out], %r0; st.u64 [out+8], out;");
    let first = finish(&image, &launch);
    let by_another_worker = Image::Jit { ptx: module("", "", "st.u64 [out+8], out;").into(), flags: Vec::new() };
    assert_eq!(finish(&by_another_worker, &launch), first);
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| (0..50).for_each(|_| assert_eq!(finish(&image, &launch), first)));
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn faults_and_refusals_are_results() {
    let (image, mut launch) = plain("st.u32 [out+1], 7;");
    let outcome = |launch: &Launch| gpu().run(&image, launch, LONG, &Cancel::new()).unwrap();
    assert_eq!(outcome(&launch), Run::Fault("CUDA_ERROR_MISALIGNED_ADDRESS".into()));
    launch.shared = 1 << 20;
    assert!(matches!(outcome(&launch), Run::Refused(reason) if reason.contains("shared memory")));
    assert_gpu_still_works();
}

#[test]
#[ignore = "needs a GPU"]
fn a_hang_ends_by_timeout_or_by_cancelling() {
    let (image, launch) = plain("spin: ld.volatile.u32 %r0, [out]; setp.eq.u32 p, %r0, 0; @p bra spin;");
    let soon = Duration::from_millis(200);
    assert_eq!(gpu().run(&image, &launch, soon, &Cancel::new()).unwrap(), Run::Hang);
    assert_gpu_still_works();
    let started = Instant::now();
    assert!(matches!(gpu().run(&image, &launch, LONG, &Cancel::new().within(Some(soon))), Err(Error::Cancelled)));
    assert!(started.elapsed() < LONG);
    assert_gpu_still_works();
}

#[test]
#[ignore = "needs a GPU"]
fn the_sanitizer_reports_an_overrun_and_a_race() {
    let reports = |(image, launch): &_, tool| gpu::sanitize(image, launch, tool, LONG, &Cancel::new()).unwrap();
    assert_eq!(reports(&plain(STORE_SEVEN), "memcheck"), [""; 0]);
    let overrun = reports(&plain("st.global.u32 [out+16], 7;"), "memcheck");
    assert!(overrun.len() == 1 && overrun[0].starts_with("Invalid __global__ write of size 4"), "{overrun:?}");
    let mut racy = plain(".shared .u32 s; mov.u32 %r0, %tid.x; st.volatile.shared.u32 [s], %r0;");
    racy.1.block = [64, 1, 1];
    let races = reports(&racy, "racecheck");
    assert!(!races.is_empty() && races.iter().all(|race| race.contains("Race reported")), "{races:?}");
}

#[test]
#[ignore = "needs a GPU and ../shared"]
fn recorded_cases_give_their_expected_bytes() {
    let folders = ["run", "wrong-code"].map(|kind| fs::read_dir(Path::new("../shared/cases").join(kind)));
    for case in folders.into_iter().flatten().flatten().map(|entry| entry.unwrap().path()) {
        let ptx = fs::read_to_string(case.join("kernel.ptx")).unwrap();
        let launch = Launch::load(&case.join("launch.toml")).unwrap();
        launch.check(&Module::parse(&ptx)).unwrap();
        let outputs = finish(&cubin(&ptx, "-O0"), &launch);
        let expected = |index| Some((index, fs::read(case.join(format!("expected.{index}.bin"))).ok()?));
        let (index, expected) = (0..launch.arguments.len()).find_map(expected).unwrap();
        let buffer = launch.arguments[index].pointer().unwrap().buffer;
        let close =
            |(a, b): (u32, u32)| (f32::from_bits(a) - f32::from_bits(b)).abs() <= 1e-5 * f32::from_bits(b).abs();
        let are_close = || words(&outputs.buffers[buffer]).into_iter().zip(words(&expected)).all(close);
        let is_inexact = launch.buffers[buffer].element == ptx_reduce::ptx::Type::F32;
        assert!(outputs.buffers[buffer] == expected || is_inexact && are_close(), "{}", case.display());
    }
}
