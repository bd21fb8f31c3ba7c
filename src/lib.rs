//! An automatic test-case reducer for GPU compiler bugs.

mod cancel;
pub mod capture;
mod case;
pub mod cpu;
mod error;
pub mod generate;
pub mod gpu;
pub mod input;
pub mod launch;
pub mod oracle;
pub mod passes;
pub mod process;
pub mod ptx;
pub mod report;
pub mod save;
mod search;
pub mod toolchain;

pub use cancel::Cancel;
pub use case::{Case, Edit, Size, Sweep};
pub use error::{Error, Result};
pub use oracle::{Bug, Finding, Observation, Oracle, Reason, Symptoms, Verdict};
pub use passes::{Pass, Subject};
pub use search::{Event, Outcome, PassStatistics, Rate, Reducer, Statistics, StopReason, Strategy};
