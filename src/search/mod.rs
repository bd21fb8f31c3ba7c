//! The search: a strategy's passes, delta debugging over their edits, and the checks before and after.

mod chunks;
mod engine;
mod event;
mod reducer;
mod repeat;
mod strategy;

pub use event::{Event, PassStatistics, Statistics};
pub(crate) use reducer::unwound;
pub use reducer::{Outcome, Reducer, StopReason};
pub use repeat::Rate;
pub use strategy::Strategy;
