//! Why a run did not finish, and how that is put to the user.

use std::fmt::Write;

use itertools::Itertools;
use strum::Display;

use super::ThreadId;
use crate::{Error, ptx::Module};

/// The longest piece of source that a message quotes.
const QUOTED: usize = 120;

#[derive(Clone, Debug, PartialEq)]
pub enum Stop {
    /// The kernel is at fault.
    Fault(Fault),
    /// `bundled` cannot tell what the kernel does.
    Unsupported {
        statement: usize,
        what: String,
    },
    /// The program is malformed, or the launch does not fit it.
    Invalid(String),
    Cancelled,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub kind: FaultKind,
    pub statement: usize,
    pub thread: ThreadId,
    /// What happened, as a clause.
    pub detail: String,
    /// The other access of a race, the first read of an unwritten value, or where other threads wait.
    pub related: Option<Related>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Related {
    pub statement: usize,
    pub note: String,
}

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq, Hash)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum FaultKind {
    OutOfBounds,
    Misaligned,
    /// An address in the wrong state space, in freed memory, or in memory that cannot be written.
    BadAddress,
    UnwrittenValue,
    DataRace,
    /// Threads that must execute an instruction together do not.
    DivergentBarrier,
    /// A `.uni` branch or call that is not uniform.
    DivergentBranch,
    Deadlock,
    BadCall,
    /// An operand outside the range that the ISA allows.
    BadOperand,
    StackOverflow,
    /// `trap`, or a failed assertion.
    Trap,
    /// A loop that is proven never to end.
    EndlessLoop,
    /// The kernel was still running when its steps ran out.
    StepBudget,
}

impl FaultKind {
    pub fn is_hang(self) -> bool {
        matches!(self, FaultKind::EndlessLoop | FaultKind::StepBudget)
    }
}

/// `line 12: st.global.u32 [%rd1], %r1;`
pub(super) fn cite(module: &Module, statement: usize) -> String {
    let Some(found) = module.statements().get(statement) else { return "the end of the file".into() };
    let code = String::from_utf8_lossy(&found.text()[found.code()]).split_whitespace().join(" ");
    let (shown, rest) = code.split_at(code.floor_char_boundary(QUOTED));
    format!("line {}: {shown}{}", module.position(statement).line, if rest.is_empty() { "" } else { " ..." })
}

impl Fault {
    fn describe(&self, module: &Module) -> String {
        let Fault { kind, thread, detail, .. } = self;
        let mut text = format!("{kind}: {thread} {detail}\n  {}", cite(module, self.statement));
        if let Some(Related { statement, note }) = &self.related {
            _ = write!(text, "\n{note}\n  {}", cite(module, *statement));
        }
        text
    }
}

impl Stop {
    /// Whether the kernel is shown to be at fault. One that ran out of steps may only be slow.
    pub fn is_proven_fault(&self) -> bool {
        matches!(self, Stop::Fault(fault) if fault.kind != FaultKind::StepBudget)
    }

    pub fn describe(&self, module: &Module) -> String {
        match self {
            Stop::Fault(fault) => fault.describe(module),
            Stop::Unsupported { statement, what } => {
                format!("`bundled` does not support {what}\n  {}", cite(module, *statement))
            }
            Stop::Invalid(problem) => problem.clone(),
            Stop::Cancelled => Error::Cancelled.to_string(),
        }
    }

    pub fn into_error(self, module: &Module) -> Error {
        let text = self.describe(module);
        match self {
            Stop::Fault(_) => Error::Kernel(text),
            Stop::Unsupported { .. } => Error::Environment(text),
            Stop::Invalid(_) => Error::Input(text),
            Stop::Cancelled => Error::Cancelled,
        }
    }
}
