//! An automatic test-case reducer for GPU compiler bugs.

mod cancel;
pub mod capture;
pub mod cpu;
mod error;
pub mod generate;
pub mod gpu;
pub mod input;
pub mod launch;
pub mod process;
pub mod ptx;
pub mod toolchain;

pub use cancel::Cancel;
pub use error::{Error, Result};
