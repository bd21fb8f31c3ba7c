//! `ptx-reduce batch DIR... -o DIR`

use std::{
    path::PathBuf,
    sync::atomic::{AtomicUsize, Ordering},
    time::Instant,
};

use ptx_reduce::{
    Cancel, Error, Result,
    batch::{self, Batch, Entry, Shard, Summary},
    gpu::Gpu,
};

use super::{count, events, note, print, search::SearchArguments, symptoms::SymptomArguments};

#[derive(clap::Args)]
pub struct Arguments {
    /// Folders of findings, or single ones: PTX files, and folders with kernel.ptx and launch.toml
    #[arg(value_name = "DIR", required = true)]
    findings: Vec<PathBuf>,
    /// The folder for results, bundles, summary.json and index.html. The same command resumes
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Reduce only this part of the findings, such as 3/8, and leave the grouping to --merge
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Reduce nothing, and group what the shards have left in the output folder
    #[arg(long, conflicts_with = "shard")]
    merge: bool,
    /// Print events as lines of JSON, and everything else to standard error
    #[arg(long)]
    events: bool,
    /// Show no progress
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    symptoms: SymptomArguments,
    #[command(flatten)]
    search: SearchArguments,
}

pub fn run(arguments: Arguments, cancel: &Cancel) -> Result<u8> {
    let Arguments { symptoms, search, .. } = &arguments;
    let started = Instant::now();
    let say = |line: &str| {
        if !arguments.quiet {
            note(line)
        }
    };
    let mut sources = batch::find(&arguments.findings)?;
    if let Some(shard) = arguments.shard {
        sources = shard.select(sources);
    }
    for source in sources.iter_mut().filter(|source| source.launch.is_none()) {
        source.launch = symptoms.launch.clone();
    }
    // A fault in the options is the whole batch's, and is reported once.
    symptoms.load_launch()?;
    symptoms.resolve("kernel.ptx".as_ref(), None, &say, cancel)?;
    if symptoms.uses_gpu() && sources.iter().any(|source| source.launch.is_some()) {
        Gpu::warm_up();
    }
    let (strategy, identity) = (search.strategy()?, symptoms.identity()?);
    let mut batch = Batch::with(&arguments.output, identity, |name, hint| symptoms.resolve(name, hint, &say, cancel))?
        .strategy(strategy)
        .jobs(search.jobs())
        .notify(|line| note(line))
        .program(std::env::current_exe().map_err(Error::cannot("find this program"))?)
        .cancel(cancel);
    if let Some(limit) = search.time_limit {
        batch = batch.time_limit(limit);
    }

    let ended = AtomicUsize::new(0);
    let on_entry = |entry: &Entry| {
        say(&format!("[{}/{}] {}", ended.fetch_add(1, Ordering::Relaxed) + 1, sources.len(), describe(entry)));
        if arguments.events {
            // The closing line meets the same trouble, and reports it.
            let _ = print(events::finding_line(entry));
        }
    };
    let entries = if arguments.merge { batch.collect(&sources)? } else { batch.reduce_all(&sources, &on_entry)? };
    let reduced = entries.iter().filter(|entry| entry.outcome.is_ok()).count();
    let tally = format!("{reduced} of {} reduced", count(entries.len(), "finding"));
    if arguments.shard.is_some() {
        say(&format!("{tally}; when every shard has ended, run this again with --merge in place of --shard"));
        return Ok(0);
    }

    say("grouping, and writing a bundle for each group");
    let summary = batch.summarise(&entries)?;
    let text = format!(
        "{}{tally} to {} in {:.1} s: {}",
        table(&summary),
        count(summary.groups.len(), "group"),
        started.elapsed().as_secs_f64(),
        arguments.output.join("index.html").display()
    );
    if arguments.events {
        print(events::closing_line(serde_json::to_value(&summary).map_err(Error::cannot("describe the batch"))?))?;
        note(text);
    } else {
        print(text + "\n")?;
    }
    Ok(match reduced {
        0 if entries.iter().any(Entry::is_untested) => 4,
        0 => 1,
        _ => 0,
    })
}

/// An error's first line often only introduces the second.
fn brief(text: &str) -> String {
    itertools::join(text.lines().take(2).map(str::trim), " ")
}

fn describe(entry: &Entry) -> String {
    match &entry.outcome {
        Ok(reduced) => format!(
            "{}: {}, {} -> {} in {:.1} s{}",
            entry.name,
            reduced.symptom,
            reduced.instructions_before,
            count(reduced.instructions_after, "instruction"),
            reduced.seconds,
            if reduced.stop_reason == "finished" { String::new() } else { format!(" ({})", reduced.stop_reason) },
        ),
        Err(reason) => format!("{}: {}", entry.name, brief(reason)),
    }
}

fn table(summary: &Summary) -> String {
    let mut lines = Vec::new();
    lines.extend(
        summary.groups.first().map(|_| "group  findings  instructions  symptom, shape and bundle\n".to_owned()),
    );
    for (number, group) in (1..).zip(&summary.groups) {
        let place = match &group.bundle_error {
            Some(error) => format!("{} (no bundle: {})", group.result.display(), brief(error)),
            None => group.bundle.as_ref().unwrap_or(&group.result).display().to_string(),
        };
        lines.push(format!("{number:5}  {:8}  {:12}  {}\n", group.members.len(), group.instructions, group.symptom));
        lines.extend([&group.shape, &place].map(|detail| format!("{:31}{detail}\n", "")));
    }
    lines
        .extend(summary.failed.iter().map(|failed| format!("failed: {}: {}\n", failed.finding, brief(&failed.reason))));
    lines.concat()
}
