//! The command line. It uses only the library's public API, and is the only code that prints.

mod batch;
mod capture;
mod check;
mod events;
mod init;
mod passes;
mod progress;
mod reduce;
mod report;
mod run;
mod search;
mod summary;
mod symptoms;
mod toolchain;

use std::{fmt::Display, io::Write, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};
use ptx_reduce::{Cancel, Error, Result, process};
use signal_hook::{
    consts::{SIGINT, SIGTERM},
    iterator::Signals,
};

const ABOUT: &str = "\
Reduces ptxas crashes, hangs and miscompiles to minimal PTX reproducers.

Examples:
  ptx-reduce crash.ptx                                 keep the way in which ptxas fails
  ptx-reduce crash.ptx --compiler '13.5.37 -O2'        with another ptxas, fetched if need be
  ptx-reduce kernel.ptx --launch launch.toml           keep a wrong result on the GPU
  ptx-reduce kernel.ptx --resource 'spill_stores>0'    keep a spill
  ptx-reduce kernel.ptx --test ./interesting.sh        keep whatever a script looks for
  ptx-reduce ./interesting.sh kernel.ptx               the same, in place, as with C-Reduce";

const EXIT_STATUSES: &str = "\
Exit status:
  0    done
  1    the input does not show the symptom
  2    bad usage or unreadable input
  3    the kernel itself is at fault
  4    this machine cannot do it
  130  interrupted; the best result so far is saved";

#[derive(Parser)]
#[command(name = "ptx-reduce", version, about = ABOUT, after_help = EXIT_STATUSES, arg_required_else_help = true)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true, disable_help_subcommand = true)]
#[group(skip)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    reduce: reduce::Arguments,
}

#[derive(Subcommand)]
enum Command {
    /// Reduce many findings, and group the duplicates
    Batch(Box<batch::Arguments>),
    /// Parse and verify files, and print their counts
    Check(check::Arguments),
    /// Run a kernel once
    Run(run::Arguments),
    /// Write a starter launch.toml from a kernel's signature
    Init(init::Arguments),
    /// Record a launch of a CUDA program as kernel.ptx and launch.toml
    Capture(capture::Arguments),
    /// Package a reproducer for a bug report
    Report(Box<report::Arguments>),
    /// List the passes
    Passes,
    /// Print a file with one pass's edits applied; no predicate is asked
    Apply(passes::Arguments),
    /// List, fetch and find versions of ptxas
    #[command(subcommand)]
    Toolchain(toolchain::Command),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the manual page, in roff
    Manual,
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let status = cancel_on_signals().and_then(|cancel| dispatch(arguments, &cancel)).unwrap_or_else(|error| {
        note(format_args!("{}{error}", if matches!(error, Error::Cancelled) { "" } else { "error: " }));
        status(&error)
    });
    process::shut_down();
    ExitCode::from(status)
}

fn dispatch(arguments: Arguments, cancel: &Cancel) -> Result<u8> {
    let mut text = Vec::new();
    match arguments.command {
        None => return reduce::run(arguments.reduce, cancel),
        Some(Command::Batch(arguments)) => return batch::run(*arguments, cancel),
        Some(Command::Check(arguments)) => return check::run(arguments, cancel),
        Some(Command::Run(arguments)) => run::run(arguments, cancel)?,
        Some(Command::Init(arguments)) => init::run(arguments)?,
        Some(Command::Capture(arguments)) => capture::run(arguments, cancel)?,
        Some(Command::Report(arguments)) => report::run(*arguments, cancel)?,
        Some(Command::Passes) => passes::list()?,
        Some(Command::Apply(arguments)) => passes::apply(arguments)?,
        Some(Command::Toolchain(command)) => toolchain::run(command, cancel)?,
        Some(Command::Completions { shell }) => {
            clap_complete::generate(shell, &mut Arguments::command(), "ptx-reduce", &mut text)
        }
        Some(Command::Manual) => {
            clap_mangen::Man::new(Arguments::command()).render(&mut text).map_err(Error::cannot("render the manual"))?
        }
    }
    print(text).map(|()| 0)
}

fn status(error: &Error) -> u8 {
    match error {
        Error::NoSymptom(_) => 1,
        Error::Input(_) => 2,
        Error::Kernel(_) => 3,
        Error::Cancelled => 130,
        _ => 4,
    }
}

fn cancel_on_signals() -> Result<Cancel> {
    let cancel = Cancel::new();
    let mut signals = Signals::new([SIGINT, SIGTERM]).map_err(Error::cannot("handle signals"))?;
    let raised = cancel.clone();
    std::thread::spawn(move || {
        signals.forever().next();
        raised.cancel();
        // Reading a pipe or analysing a huge file cannot be cancelled. What is on disk is whole at every moment.
        std::thread::sleep(std::time::Duration::from_millis(700));
        process::shut_down();
        std::process::exit(130);
    });
    Ok(cancel)
}

/// Writes to standard output. A reader that has gone away is no reason to stop.
fn print(bytes: impl AsRef<[u8]>) -> Result<()> {
    let mut out = std::io::stdout().lock();
    match out.write_all(bytes.as_ref()).and_then(|()| out.flush()) {
        Err(cause) if cause.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::cannot("write to standard output")(cause))
        }
        _ => Ok(()),
    }
}

/// Writes a line to standard error, in colour only where that is wanted.
fn note(line: impl Display) {
    // There is nowhere left to report a failure.
    let _ = writeln!(anstream::stderr(), "{line}");
}

/// `1 kernel`, `2 kernels`.
fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
