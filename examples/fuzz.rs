//! A fuzzer for ptxas. It generates well-defined kernels and looks for crashes, and with a GPU for wrong results too.
//! Each finding is reduced in this process, and at the end the duplicates are grouped and one of each is packaged.
//!
//! ```text
//! cargo run --release --example fuzz -- OUTPUT [SECONDS] [BUILD] [FIRST_SEED]
//! ```

use std::{
    env,
    error::Error,
    sync::atomic::{AtomicU64, Ordering},
    thread,
    time::Duration,
};

use ptx_reduce::{
    Cancel, Case, Result, Symptoms,
    batch::{Batch, Entry},
    cpu, generate,
    gpu::{self, Gpu, Image, Run},
    launch,
    process::Limits,
    toolchain::Build,
};

const SIZES: [usize; 4] = [200, 400, 800, 1600];
const TIMEOUT: Duration = Duration::from_secs(20);

/// The case, if the build crashes on this seed's kernel or gets another answer than `bundled`.
fn test(seed: u64, build: &Build, gpu: Option<&Gpu>) -> Result<Option<Case>> {
    let cancel = &Cancel::new();
    let (module, launch) = generate::kernel(seed, SIZES[seed as usize % SIZES.len()]);
    let build = build.targeting(&module, gpu.map(Gpu::architecture).as_deref());
    let compiled = build.compile(&module.to_bytes(), Limits { timeout: Some(TIMEOUT), ..Limits::default() }, cancel)?;
    if !compiled.finished.end.is_success() {
        return Ok(Some(Case::new(module)));
    }
    let (Some(gpu), Some(cubin)) = (gpu, compiled.cubin) else { return Ok(None) };
    let expected = cpu::run(&module, &launch, &cpu::Options::default()).map_err(|stop| stop.into_error(&module))?;
    match gpu.run(&Image::Cubin(cubin), &launch, TIMEOUT, cancel)? {
        Run::Finished { outputs, .. } => {
            let difference = launch::compare(&launch, &expected.outputs, Some(&expected.certainty), &outputs);
            Ok(difference.map(|_| Case::new(module).with_launch(launch)))
        }
        // Reducing a fault or a hang would repeat it hundreds of times, which is not for a shared GPU.
        other => {
            eprintln!("seed {seed}: {other:?}; not reduced");
            Ok(None)
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    gpu::serve_if_worker();
    let output = env::args().nth(1).ok_or("usage: fuzz OUTPUT [SECONDS] [BUILD] [FIRST_SEED]")?;
    let argument = |index, default: &str| env::args().nth(index).unwrap_or(default.into());
    let (seconds, first_seed) = (argument(2, "60").parse()?, argument(4, "0").parse()?);
    let build = Build::parse(&argument(3, "13.0.88 -O3"), &|line| eprintln!("{line}"), &Cancel::new())?;
    let gpu = Gpu::shared().inspect_err(|lack| eprintln!("looking for crashes only: {lack}")).ok();
    let batch = Batch::new(&output, Symptoms { compiler: Some(build.clone()), ..Symptoms::default() })?;

    let (deadline, next_seed) = (Cancel::new().within(Some(Duration::from_secs(seconds))), AtomicU64::new(first_seed));
    let fuzz = || -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        while !deadline.is_cancelled() {
            let seed = next_seed.fetch_add(1, Ordering::Relaxed);
            let Some(case) = test(seed, &build, gpu)? else { continue };
            let entry = batch.reduce(&format!("seed-{seed}"), &case)?;
            match &entry.outcome {
                Ok(reduced) => {
                    eprintln!("seed {seed}: {} in {} instructions", reduced.symptom, reduced.instructions_after)
                }
                Err(reason) => eprintln!("seed {seed}: {reason}"),
            }
            entries.push(entry);
        }
        Ok(entries)
    };
    let cores = thread::available_parallelism()?.get();
    let entries = thread::scope(|scope| {
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(fuzz)).collect();
        threads.into_iter().map(|thread| thread.join().expect("fuzzing does not panic")).collect::<Result<Vec<_>>>()
    })?;

    for group in batch.summarise(&entries.concat())?.groups {
        println!("{:4} x {}: {}", group.members.len(), group.symptom, group.shape);
    }
    println!("{} kernels tried; see {output}/index.html", next_seed.into_inner() - first_seed);
    Ok(())
}
