//! One thread that stops any child that is cancelled or passes a limit.

use std::{
    fs::File,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    thread::{self, Thread},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use procfs::Current;
use rustc_hash::FxHashMap;

use super::{Limits, OUTPUT_BYTES, wait::kill_group};
use crate::Cancel;

const TICK: Duration = Duration::from_millis(2);

/// Most children end before their first sample, so `/proc` is seldom read.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(100);

/// Why the supervisor killed a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stopped {
    Cancelled,
    Time,
    Memory,
    /// It was the largest of several that together passed the budget.
    Crowded,
}

struct Child {
    limits: Limits,
    cancel: Cancel,
    started: Instant,
    log: Option<File>,
    peak_memory: u64,
    stopped: Option<Stopped>,
}

#[derive(Clone, Copy, Default)]
struct Usage {
    memory: u64,
    cpu_time: Duration,
}

static CHILDREN: LazyLock<Mutex<FxHashMap<u32, Child>>> = LazyLock::new(Mutex::default);
static SUPERVISOR: LazyLock<Thread> = LazyLock::new(|| thread::spawn(supervise).thread().clone());
static BUDGET: LazyLock<AtomicU64> = LazyLock::new(|| AtomicU64::new(available_memory() / 2));

/// The resident bytes that all children together may use: by default, half of what was available at first use.
pub fn memory_budget() -> u64 {
    BUDGET.load(Ordering::Relaxed)
}

pub fn set_memory_budget(bytes: u64) {
    BUDGET.store(bytes, Ordering::Relaxed);
}

fn available_memory() -> u64 {
    let machine = procfs::Meminfo::current().map_or(u64::MAX, |memory| memory.mem_available.unwrap_or(memory.mem_free));
    // A container or a batch job may be allowed less than the machine has.
    let own_groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let groups = own_groups
        .lines()
        .filter_map(|line| line.strip_prefix("0::/"))
        .flat_map(|path| std::path::Path::new(path).ancestors());
    let limit = |group| {
        std::fs::read_to_string(std::path::Path::new("/sys/fs/cgroup").join(group).join("memory.max"))
            .ok()?
            .trim()
            .parse()
            .ok()
    };
    groups.filter_map(limit).fold(machine, u64::min)
}

/// While this lives, a process group is held to its limits and counts towards the memory budget.
pub struct Watch(u32);

impl Watch {
    /// `log` is the group's output, opened for appending; it is cut back whenever it grows long.
    pub fn start(leader: u32, limits: Limits, cancel: &Cancel, log: Option<File>) -> Watch {
        let child =
            Child { limits, cancel: cancel.clone(), started: Instant::now(), log, peak_memory: 0, stopped: None };
        CHILDREN.lock().insert(leader, child);
        SUPERVISOR.unpark();
        Watch(leader)
    }

    /// Why the group was killed, if it was, and the most memory that it was seen to use.
    pub fn finish(self) -> (Option<Stopped>, u64) {
        CHILDREN.lock().get(&self.0).map_or((None, 0), |child| (child.stopped, child.peak_memory))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        CHILDREN.lock().remove(&self.0);
    }
}

impl Child {
    fn stop(&mut self, leader: u32, reason: Stopped) {
        self.stopped.get_or_insert(reason);
        kill_group(leader);
    }
}

fn supervise() {
    let mut next_sample = Instant::now();
    loop {
        if CHILDREN.lock().is_empty() {
            thread::park();
        }
        thread::sleep(TICK);
        let mut any_old = false;
        for (&leader, child) in CHILDREN.lock().iter_mut() {
            let age = child.started.elapsed();
            any_old |= age > SAMPLE_INTERVAL;
            if child.cancel.is_cancelled() {
                child.stop(leader, Stopped::Cancelled);
            } else if child.limits.timeout.is_some_and(|timeout| age > timeout) {
                child.stop(leader, Stopped::Time);
            }
            if let Some(log) =
                child.log.as_ref().filter(|log| log.metadata().is_ok_and(|file| file.len() > 2 * OUTPUT_BYTES))
            {
                // A log that cannot be cut is still read only to its limit.
                let _ = log.set_len(OUTPUT_BYTES);
            }
        }
        let now = Instant::now();
        if any_old && now >= next_sample {
            enforce(&usage_by_group());
            next_sample = now + SAMPLE_INTERVAL.max(now.elapsed().min(SAMPLE_INTERVAL / 4) * 20);
        }
    }
}

fn usage_by_group() -> FxHashMap<u32, Usage> {
    let mut groups: FxHashMap<u32, Usage> = FxHashMap::default();
    for stat in procfs::process::all_processes().into_iter().flatten().filter_map(|process| process.ok()?.stat().ok()) {
        let ticks = stat.utime + stat.stime + (stat.cutime + stat.cstime) as u64;
        let group = groups.entry(stat.pgrp as u32).or_default();
        group.memory += stat.rss * procfs::page_size();
        group.cpu_time += Duration::from_secs_f64(ticks as f64 / procfs::ticks_per_second() as f64);
    }
    groups
}

fn enforce(groups: &FxHashMap<u32, Usage>) {
    let mut children = CHILDREN.lock();
    let mut running = Vec::new();
    for (&leader, child) in children.iter_mut() {
        let usage = groups.get(&leader).copied().unwrap_or_default();
        child.peak_memory = child.peak_memory.max(usage.memory);
        if usage.memory > child.limits.memory.unwrap_or(u64::MAX).min(memory_budget()) {
            child.stop(leader, Stopped::Memory);
        } else if child.limits.cpu_time.is_some_and(|limit| usage.cpu_time > limit) {
            child.stop(leader, Stopped::Time);
        } else if child.stopped.is_none() {
            running.push((usage.memory, leader, child));
        }
    }
    running.sort_by_key(|(memory, ..)| *memory);
    let mut total = 0;
    for (memory, leader, child) in running {
        total += memory;
        if total > memory_budget() {
            child.stop(leader, Stopped::Crowded);
        }
    }
}
