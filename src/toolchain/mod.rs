//! Finding, fetching and running NVIDIA's tools.

mod store;

pub use store::{Installed, PINNED_VERSION, Tool, installed, locate};
