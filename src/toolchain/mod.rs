//! Finding, fetching and running NVIDIA's tools.

mod build;
mod compile;
mod published;
mod store;
mod target;

pub use build::{Build, Compiler};
pub use compile::{Compiled, disassemble};
pub use published::published;
pub use store::{Installed, PINNED_VERSION, Tool, installed, locate};
pub(crate) use store::{numbers, toolkits};
pub(crate) use target::explain_too_new;
