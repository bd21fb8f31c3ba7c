//! Finding, fetching and running NVIDIA's tools.

mod build;
mod compile;
mod store;
mod target;

pub use build::{Build, Compiler};
pub use compile::{Compiled, disassemble};
pub(crate) use store::toolkits;
pub use store::{Installed, PINNED_VERSION, Tool, installed, locate};
pub(crate) use target::explain_too_new;
