//! An automatic test-case reducer for GPU compiler bugs.

mod cancel;
mod error;
pub mod launch;
pub mod ptx;

pub use cancel::Cancel;
pub use error::{Error, Result};
