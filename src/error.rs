//! Why a job could not be done. A verdict about a candidate is never an error, and an error is never a verdict.

use std::{io, path::Path};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each variant says whose problem it is, and its text names the cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The input does not show the symptom.
    #[error("{0}")]
    NoSymptom(String),
    /// A file or an option is wrong, or past a limit.
    #[error("{0}")]
    Input(String),
    /// The kernel is at fault: it is undefined, or it does not end.
    #[error("{0}")]
    Kernel(String),
    /// This machine cannot do it: no GPU, no compiler, a full disk, an instruction that `bundled` lacks.
    #[error("{0}")]
    Environment(String),
    /// A caller's predicate or pass panicked.
    #[error("the predicate or a pass panicked: {0}")]
    Panicked(String),
    #[error("interrupted")]
    Cancelled,
}

impl Error {
    /// For `map_err` on reading a file that the user named.
    pub fn reading(path: &Path) -> impl FnOnce(io::Error) -> Error {
        move |cause| Error::Input(format!("cannot read {}: {cause}", path.display()))
    }

    /// For `map_err` on writing a file.
    pub fn writing(path: &Path) -> impl FnOnce(io::Error) -> Error {
        move |cause| Error::Environment(format!("cannot write {}: {cause}", path.display()))
    }

    /// For `map_err` on anything else that the machine refuses: `Error::cannot("start ptxas")`.
    pub fn cannot<E: std::fmt::Display>(action: impl std::fmt::Display) -> impl FnOnce(E) -> Error {
        move |cause| Error::Environment(format!("cannot {action}: {cause}"))
    }
}
