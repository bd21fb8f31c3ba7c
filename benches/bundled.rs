//! The speed of `bundled` on one core with all checks on, and its coverage of the corpus: `cargo bench --bench bundled`.
//!
//! The parts that read `../shared` are left out where it is missing.

use std::{fs, path::PathBuf, process::Command, time::Duration};

use itertools::Itertools;
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};
use nix::time::ClockId;
use ptx_reduce::{
    Cancel,
    cpu::{self, Options},
    generate,
    launch::{Argument, Buffer, Launch, Pointer},
    ptx::{Module, SymbolKind, Type},
    toolchain::{Tool, locate},
};

const THREADS: u32 = 1 << 16;

/// Loop bodies, each run `turns` times by every thread. `a` starts as the thread's input and ends as its output.
const LOOPS: [(&str, u32, &str); 6] = [
    (
        "integer arithmetic",
        200,
        "mad.lo.u32 a, a, 33, i; shr.u32 b, a, 7; xor.b32 a, a, b; min.u32 b, a, t; add.u32 a, a, b;",
    ),
    (
        "divergent branches",
        100,
        "mad.lo.u32 a, a, 33, i; and.b32 b, a, 64; setp.eq.u32 p, b, 0; @p bra odd; xor.b32 a, a, t; bra on; odd: add.u32 a, a, 5; on:",
    ),
    ("exact floats", 200, "fma.rn.f32 a, a, 0.75, 0.3; max.f32 a, a, 0.1; add.f32 a, a, 0.2;"),
    ("inexact floats", 20, "mul.f32 b, a, 0.75; add.f32 a, b, 0.3; ex2.approx.f32 b, a; fma.rn.f32 a, b, 0.01, a;"),
    (
        "global memory",
        50,
        "add.u32 b, i, t; mad.wide.u32 x, b, 4, in; ld.global.u32 b, [x]; add.u32 a, a, b; st.global.u32 [out], a;",
    ),
    (
        "shared memory and barriers",
        50,
        "st.shared.u32 [mine], a; bar.sync 0; xor.b32 b, mine, 132; ld.shared.u32 b, [b]; add.u32 a, a, b; bar.sync 0;",
    ),
];

/// The least CPU time of a few tries.
fn cpu_time(now: fn() -> Duration, mut work: impl FnMut()) -> f64 {
    let once = |_| {
        let start = now();
        work();
        (now() - start).as_secs_f64()
    };
    (0..5).map(once).fold(f64::INFINITY, f64::min)
}

fn own() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap().into()
}

fn children() -> Duration {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64)
}

fn throughput(name: &str, module: &Module, launch: &Launch) {
    let coverage = cpu::trace(module, launch, None, &Options::default()).unwrap().coverage;
    let instructions: u64 = coverage.iter().map(|counts| counts.ran + counts.skipped).sum();
    let seconds = cpu_time(own, || drop(cpu::run(module, launch, &Options::default()).unwrap()));
    println!("{name:28} {:6.0} M thread-instructions/s {:9.2} ms", instructions as f64 / seconds / 1e6, seconds * 1e3);
}

fn looped(turns: u32, body: &str) -> (Module, Launch) {
    let module = Module::parse(format!(
        ".version 8.0\n.target sm_90\n.address_size 64\n.shared .align 1024 .b8 tile[1024];
         .entry k(.param .u64 src, .param .u64 dst) {{ .reg .pred p; .reg .b32 t, i, a, b, mine; .reg .b64 in, out, x;
         mov.u32 t, %tid.x; mov.u32 mine, tile; mad.lo.u32 mine, t, 4, mine; mov.u32 b, %ctaid.x; mad.lo.u32 t, b, 256, t;
         ld.param.u64 in, [src]; ld.param.u64 out, [dst]; mad.wide.u32 out, t, 4, out; mad.wide.u32 x, t, 4, in;
         ld.global.u32 a, [x]; mov.u32 i, 0;
         again: {body} add.u32 i, i, 1; setp.lt.u32 p, i, {turns}; @p bra again;
         st.global.u32 [out], a; ret; }}"
    ));
    let input = (0..THREADS + turns).flat_map(|index| (index as f32 / THREADS as f32).to_le_bytes()).collect();
    let launch = Launch {
        grid: [THREADS / 256, 1, 1],
        block: [256, 1, 1],
        arguments: (0..2).map(|buffer| Argument::Pointer(Pointer { buffer, offset: 0 })).collect(),
        buffers: vec![Buffer::new(Type::U32, input), Buffer::new(Type::U32, vec![0; 4 * THREADS as usize])],
        ..Launch::new("k")
    };
    (module, launch)
}

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let paths =
        walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten().map(walkdir::DirEntry::into_path);
    paths.filter(|path| path.extension().is_some_and(|own| own == extension)).collect()
}

/// A candidate is a new module, so its analyses count too.
fn cases() {
    for path in ["run", "wrong-code"].iter().flat_map(|kind| files(&format!("../shared/cases/{kind}"), "toml")) {
        let (kernel, launch) = (path.with_file_name("kernel.ptx"), Launch::load(&path).unwrap());
        let (module, name) = (Module::parse(fs::read(&kernel).unwrap()), path.parent().unwrap().file_name().unwrap());
        throughput(&name.to_string_lossy(), &module, &launch);
        if name.to_string_lossy().starts_with("random") {
            let ptxas = locate(Tool::Ptxas, Some("13.0.88"), &|_| {}, &Cancel::new()).unwrap().path;
            let check = || drop(cpu::run(&Module::new(module.statements().to_vec()), &launch, &Options::default()));
            let compile =
                || drop(Command::new(&ptxas).args(["-arch=sm_90", "-O3", "-o", "/dev/null"]).arg(&kernel).output());
            let (check, compile) = (cpu_time(own, check), cpu_time(children, compile));
            println!("{:28} checking takes {:.2} ms, {:.1}% of compiling", "", check * 1e3, 100.0 * check / compile);
        }
    }
}

/// A kernel counts with every function that it can reach by name.
fn coverage() {
    let (mut kernels, mut lacks) = (0, Vec::new());
    for path in files("../shared/corpus", "ptx") {
        let module = Module::parse(fs::read(&path).unwrap());
        let target = module.directive_words(".target").concat();
        let architecture: u32 = target.chars().skip(3).take_while(char::is_ascii_digit).join("").parse().unwrap_or(0);
        for kernel in module.functions().iter().filter(|function| module.header(function).is_kernel) {
            let (mut reached, mut next) = (vec![kernel], 0);
            while let Some(function) = reached.get(next) {
                let named = function
                    .body
                    .clone()
                    .flat_map(|at| module.symbols().references(at))
                    .map(|found| &module.symbols()[found.symbol()]);
                let callees = named
                    .filter(|symbol| symbol.kind == SymbolKind::Function)
                    .filter_map(|symbol| module.function_named(&symbol.name));
                reached = reached.iter().copied().chain(callees).unique_by(|function| function.header).collect();
                next += 1;
            }
            let mut names = reached
                .iter()
                .flat_map(|function| module.instructions_in(function.body.clone()))
                .map(|(_, found)| found.opcode.name());
            if architecture <= 90
                && !names.any(|name| ["tex", "tld4", "txq", "suld", "sust", "sured", "suq"].contains(&name))
            {
                let lacking =
                    reached.iter().flat_map(|function| cpu::unsupported(&module, function)).unique().collect_vec();
                kernels += 1;
                lacks.extend(
                    (!lacking.is_empty())
                        .then(|| format!("{}: {}", path.display(), lacking.iter().take(3).format(", "))),
                );
            }
        }
    }
    lacks.iter().dedup_with_count().for_each(|(count, lack)| println!("{count:3} in {lack}"));
    println!("{} of {kernels} kernels for sm_90 and older without textures are supported", kernels - lacks.len());
}

fn main() {
    for (name, turns, body) in LOOPS {
        let (module, launch) = looped(turns, body);
        throughput(name, &module, &launch);
    }
    let (module, launch) = generate::kernel(1, 5000);
    throughput("a generated kernel", &module, &launch);
    cases();
    coverage();
}
