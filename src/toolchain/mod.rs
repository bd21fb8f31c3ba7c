//! Finding, fetching and running NVIDIA's tools.

mod store;

pub(crate) use store::toolkits;
pub use store::{Installed, PINNED_VERSION, Tool, installed, locate};
