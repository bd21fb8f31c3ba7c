//! Workers with contexts, lent to one thread at a time.
//!
//! Contexts are made one after another and share a GPU by taking turns, so a worker is added only when a thread has
//! waited a while for one, and short runs all go to the same worker.

use std::{
    collections::VecDeque,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};

use super::worker::Worker;
use crate::{Cancel, Error, Result};

const PATIENCE: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Pool(Arc<(Mutex<State>, Condvar)>);

struct State {
    /// The last was used last, and is lent first.
    idle: Vec<Worker>,
    /// The device of each worker that is at work, and since when.
    lent: Vec<(Option<usize>, Instant)>,
    /// How long a worker has its GPU to itself.
    turn: Duration,
    /// The device of each worker that may still be started.
    vacant: VecDeque<usize>,
    is_starting: bool,
    /// Why no worker could be started, until a thread has been told.
    failure: Option<Error>,
}

impl Pool {
    pub fn new(first: Option<Worker>, vacant: VecDeque<usize>, turn: Duration) -> Pool {
        let idle = first.into_iter().collect();
        let state = State { idle, lent: Vec::new(), turn, vacant, is_starting: false, failure: None };
        Pool(Arc::new((Mutex::new(state), Condvar::new())))
    }

    /// Does some work on a worker, which is replaced if the work leaves it unfit.
    pub fn lend<T>(&self, cancel: &Cancel, work: impl FnOnce(&mut Worker) -> Result<T>) -> Result<T> {
        let (mut worker, since) = self.take(cancel)?;
        let result = work(&mut worker);
        let (state, changed) = &*self.0;
        let mut state = state.lock();
        let loan = state.lent.iter().position(|&loan| loan == (worker.device, since));
        state.lent.swap_remove(loan.expect("it was lent"));
        if worker.is_reusable {
            state.idle.push(worker);
        } else {
            state.vacant.extend(worker.device);
            self.grow(&mut state);
        }
        changed.notify_one();
        cancel.check().and(result)
    }

    fn take(&self, cancel: &Cancel) -> Result<(Worker, Instant)> {
        let ((state, changed), asked) = (&*self.0, Instant::now());
        let mut state = state.lock();
        loop {
            cancel.check()?;
            let is_taken = |device| state.lent.iter().any(|loan| loan.0 == device && loan.1.elapsed() < state.turn);
            if let Some(free) = state.idle.iter().rposition(|worker| !is_taken(worker.device)) {
                let (worker, now) = (state.idle.remove(free), Instant::now());
                state.lent.push((worker.device, now));
                return Ok((worker, now));
            }
            if let Some(failure) = state.failure.take() {
                return Err(failure);
            }
            if state.idle.is_empty() && (state.lent.is_empty() || asked.elapsed() >= PATIENCE) {
                self.grow(&mut state);
            }
            changed.wait_for(&mut state, PATIENCE / 4);
        }
    }

    fn grow(&self, state: &mut State) {
        let Some(device) = (!state.is_starting).then(|| state.vacant.pop_front()).flatten() else { return };
        state.is_starting = true;
        let pool = self.clone();
        thread::spawn(move || {
            let started = Worker::start(None).and_then(|mut new| new.open(device, &Cancel::new()).map(|_| new));
            let (state, changed) = &*pool.0;
            let mut state = state.lock();
            state.is_starting = false;
            match started {
                Ok(worker) => state.idle.insert(0, worker),
                // A full or exclusive GPU has no room for another context, and the pool does with fewer.
                Err(_) if state.lent.len() + state.idle.len() > 0 => {}
                Err(failure) => {
                    state.vacant.push_back(device);
                    state.failure = Some(failure);
                }
            }
            changed.notify_all();
        });
    }
}
