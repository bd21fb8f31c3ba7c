//! The progress display: one live line on a terminal, and plain lines elsewhere.

use std::{
    cell::Cell,
    io::IsTerminal,
    sync::mpsc::{self, RecvTimeoutError, Sender},
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use ptx_reduce::Event;

use super::{count, note};

/// Off a terminal: the least time between lines about new results, and the most between any two.
const LINE_INTERVAL: Duration = Duration::from_millis(250);
const HEARTBEAT: Duration = Duration::from_secs(15);

pub struct Progress {
    bar: ProgressBar,
    is_plain: bool,
    is_quiet: bool,
    instructions: Cell<usize>,
    last_line: Cell<Option<Instant>>,
    /// Dropping this ends the heartbeat.
    _alive: Sender<()>,
}

fn plain_line(bar: &ProgressBar) {
    note(format_args!("{:7.1} s  {}", bar.elapsed().as_secs_f64(), bar.message()));
}

impl Progress {
    pub fn start(is_quiet: bool) -> Progress {
        let is_plain = !std::io::stderr().is_terminal();
        let bar = ProgressBar::with_draw_target(
            None,
            if is_plain || is_quiet { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() },
        );
        bar.set_style(
            ProgressStyle::with_template("{spinner} {elapsed_precise}  {wide_msg}").expect("a valid template"),
        );
        bar.set_message("checking the input");
        let (alive, ended) = mpsc::channel();
        if is_plain && !is_quiet {
            let bar = bar.clone();
            std::thread::spawn(move || {
                while ended.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                    plain_line(&bar);
                }
            });
        } else if !is_quiet {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Progress { bar, is_plain, is_quiet, instructions: Cell::new(0), last_line: Cell::new(None), _alive: alive }
    }

    pub fn say(&self, line: &str) {
        if !self.is_quiet {
            self.bar.suspend(|| note(line));
        }
    }

    pub fn show(&self, event: Event) {
        let (pass, statistics) = match event {
            Event::Best { case, pass, statistics, .. } => {
                self.instructions.set(case.size().instructions);
                (pass.unwrap_or("the input"), statistics)
            }
            Event::Tested { pass, statistics } => (pass, statistics),
            Event::Flaky { tries } => {
                return self
                    .say(&format!("the symptom comes and goes, so each candidate now gets up to {tries} tries"));
            }
            _ => return,
        };
        let rate = statistics.tests as f64 / statistics.seconds.max(1e-3);
        self.bar.set_message(format!(
            "{}  {} ({rate:.0}/s)  {pass}",
            count(self.instructions.get(), "instruction"),
            count(statistics.tests, "test")
        ));
        let is_due = self.last_line.get().is_none_or(|last| last.elapsed() >= LINE_INTERVAL);
        if self.is_plain && !self.is_quiet && is_due && matches!(event, Event::Best { .. }) {
            self.last_line.set(Some(Instant::now()));
            plain_line(&self.bar);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
