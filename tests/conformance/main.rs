//! `bundled` against a GPU, on every form in `forms.txt`.
//!
//! `recording.txt` keeps the GPU's answers in little space. For each form it has a hash of them, and the words in
//! which they differ from ours, such as the last bits of an approximation. To renew it, run `the_gpu_agrees` with
//! `RECORDING` set to its path. With `ANSWERS` set to a path, that test keeps the raw answers there, and on later runs
//! takes them from there and needs no GPU.

mod form;
mod values;

use std::{collections::BTreeMap, env, fs, time::Duration};

use form::Form;
use itertools::Itertools;
use ptx_reduce::{
    Cancel,
    cpu::{self, Execution, Options},
    gpu::{self, Gpu, Image, Run},
    launch::{Launch, compare},
    ptx::Module,
};
use rayon::prelude::*;

fn hash(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..8].into()
}

fn on_bundled(form: &Form, launch: &Launch) -> Result<Execution, String> {
    let module = Module::parse(form.kernel());
    cpu::run(&module, launch, &Options::default()).map_err(|stop| format!("{}: {}", form.0, stop.describe(&module)))
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word))
}

/// Checks that the GPU's answers are among those that our run allows.
fn judge(form: &Form, launch: &Launch, ours: &Execution, answers: &[u8]) -> Result<(), String> {
    let mut theirs = ours.outputs.clone();
    theirs.buffers[1] = answers.to_vec();
    let Some(difference) = compare(launch, &ours.outputs, Some(&ours.certainty), &theirs) else { return Ok(()) };
    let threads = (launch.grid[0] * launch.block[0]) as usize;
    let [inputs, results] = [0, 1].map(|buffer| launch.buffers[buffer].data.len() / 8 / threads);
    let shown = difference.elements.iter().step_by(difference.elements.len().div_ceil(3)).map(|wrong| {
        let given = words(&launch.buffers[0].data).skip(wrong.index / results * inputs).take(inputs.min(4));
        format!(
            "\n  {:x}: d{} is {:x}, not {:x}",
            given.format(" "),
            wrong.index % results,
            wrong.actual,
            wrong.expected
        )
    });
    Err(format!("{}: {} wrong{}", form.0, difference.count, shown.format("")))
}

/// `FORM ANSWERS INDEX:FLIPS...`, where the first two are hashes and an index counts from the one before.
fn line(form: &Form, ours: &[u8], answers: &[u8]) -> String {
    let flips =
        words(ours).zip(words(answers)).map(|(own, theirs)| own ^ theirs).enumerate().filter(|(_, flips)| *flips != 0);
    let patches =
        flips.scan(0, |last, (index, flips)| Some(format!(" {}:{flips:x}", index - std::mem::replace(last, index))));
    format!("{} {}{}\n", hash(form.0.as_bytes()), hash(answers), patches.format(""))
}

fn report(problems: Vec<String>) {
    assert!(problems.is_empty(), "{} forms differ:\n{}", problems.len(), problems.join("\n"));
}

#[test]
fn the_recording_agrees() {
    let forms: BTreeMap<String, Form> = form::all().into_iter().map(|form| (hash(form.0.as_bytes()), form)).collect();
    let check = |line: &str| {
        let fields = line.split(' ').collect_vec();
        let form = forms.get(fields[0]).ok_or("`forms.txt` has changed, so the recording must be renewed")?;
        let launch = form.launch();
        let ours = on_bundled(form, &launch)?;
        let (mut answers, mut index) = (words(&ours.outputs.buffers[1]).collect_vec(), 0);
        for (step, flips) in fields[2..].iter().filter_map(|patch| patch.split_once(':')) {
            index += step.parse::<usize>().unwrap();
            answers[index] ^= u64::from_str_radix(flips, 16).unwrap();
        }
        let answers = answers.into_iter().flat_map(u64::to_le_bytes).collect_vec();
        if hash(&answers) == fields[1] {
            judge(form, &launch, &ours, &answers)
        } else {
            Err(format!("{}: other results", form.0))
        }
    };
    let recording = include_str!("recording.txt");
    assert!(recording.lines().count() > 2000);
    report(recording.par_lines().filter_map(|line| check(line).err()).collect());
}

/// `None` if the driver's compiler refuses the form.
fn on_gpu(form: &Form) -> Option<Vec<u8>> {
    gpu::set_worker_program(env!("CARGO_BIN_EXE_ptx-reduce"));
    let image = Image::Jit { ptx: form.kernel().into(), flags: Vec::new() };
    match Gpu::shared().unwrap().run(&image, &form.launch(), Duration::from_secs(5), &Cancel::new()).unwrap() {
        Run::Finished { mut outputs, .. } => Some(outputs.buffers.swap_remove(1)),
        Run::Refused(_) => None,
        // No answers, which differs from any of ours.
        Run::Fault(_) | Run::Hang => Some(Vec::new()),
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_gpu_agrees() {
    let (forms, kept) = (form::all(), env::var_os("ANSWERS"));
    let answers: BTreeMap<String, Vec<u8>> = match kept.as_ref().and_then(|path| fs::read(path).ok()) {
        Some(bytes) => postcard::from_bytes(&bytes).unwrap(),
        None => forms.par_iter().filter_map(|form| Some((form.0.clone(), on_gpu(form)?))).collect(),
    };
    kept.iter().for_each(|path| fs::write(path, postcard::to_stdvec(&answers).unwrap()).unwrap());
    let record = |form: &Form| {
        let (launch, answers) = (form.launch(), &answers[&form.0]);
        let ours = on_bundled(form, &launch)?;
        judge(form, &launch, &ours, answers).map(|()| line(form, &ours.outputs.buffers[1], answers))
    };
    let results: Vec<_> = forms.par_iter().filter(|form| answers.contains_key(&form.0)).map(record).collect();
    let (lines, problems): (Vec<String>, _) = results.into_iter().partition_result();
    env::var_os("RECORDING").iter().for_each(|path| fs::write(path, lines.concat()).unwrap());
    report(problems);
}
