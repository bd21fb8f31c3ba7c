//! Telling work that it no longer matters.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use crate::{Error, Result};

/// A flag that any thread can raise. Clones share it, and a child is raised with its parent.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<Flag>);

#[derive(Debug, Default)]
struct Flag {
    raised: AtomicBool,
    deadline: Option<Instant>,
    parent: Option<Cancel>,
}

impl Cancel {
    pub fn new() -> Cancel {
        Cancel::default()
    }

    pub fn child(&self) -> Cancel {
        self.within(None)
    }

    /// A child that is also raised once some time has passed.
    pub fn within(&self, limit: Option<Duration>) -> Cancel {
        let deadline = limit.and_then(|limit| Instant::now().checked_add(limit));
        Cancel(Arc::new(Flag { raised: AtomicBool::new(false), deadline, parent: Some(self.clone()) }))
    }

    pub fn cancel(&self) {
        self.0.raised.store(true, Ordering::Relaxed);
    }

    /// Raises the flag when the returned value is dropped.
    pub(crate) fn on_drop(&self) -> impl Drop + use<> {
        struct Raise(Cancel);
        impl Drop for Raise {
            fn drop(&mut self) {
                self.0.cancel();
            }
        }
        Raise(self.clone())
    }

    pub fn is_cancelled(&self) -> bool {
        self.0.raised.load(Ordering::Relaxed)
            || self.0.deadline.is_some_and(|deadline| Instant::now() >= deadline)
            || self.0.parent.as_ref().is_some_and(Cancel::is_cancelled)
    }

    /// [`Error::Cancelled`] once the flag is raised.
    pub fn check(&self) -> Result<()> {
        if self.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }
}
