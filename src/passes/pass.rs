//! A pass: a pure function from a case to the edits that might shrink it.

use std::{fmt, sync::Arc};

use super::Subject;
use crate::{Case, Edit, Sweep};

type Lister = dyn Fn(&Subject) -> Vec<Edit> + Send + Sync;

/// A pass knows nothing of threads, chunks or oracles. Edits that are likely to succeed together should be neighbours.
#[derive(Clone)]
pub struct Pass {
    name: &'static str,
    summary: &'static str,
    edits: Arc<Lister>,
    sweep: Sweep,
    keeps_behaviour: bool,
    grows: bool,
    tidies: bool,
}

impl Pass {
    pub fn new(
        name: &'static str,
        summary: &'static str,
        edits: impl Fn(&Subject) -> Vec<Edit> + Send + Sync + 'static,
    ) -> Pass {
        Pass {
            name,
            summary,
            edits: Arc::new(edits),
            sweep: Sweep::Names,
            keeps_behaviour: false,
            grows: false,
            tidies: false,
        }
    }

    /// Code that an edit leaves dead goes with it.
    pub fn sweeping_code(self) -> Pass {
        Pass { sweep: Sweep::Code, ..self }
    }

    /// A defined kernel gives the same outputs after any of the edits.
    pub fn keeping_behaviour(self) -> Pass {
        Pass { keeps_behaviour: true, ..self }
    }

    /// The edits enlarge a case, and pay off only through the shrinking that follows.
    pub fn growing(self) -> Pass {
        Pass { grows: true, ..self }
    }

    /// The edits bring a case to a normal form, and count even where its size stays the same.
    pub fn tidying(self) -> Pass {
        Pass { tidies: true, ..self }
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn summary(&self) -> &'static str {
        self.summary
    }

    pub fn sweep(&self) -> Sweep {
        self.sweep
    }

    pub fn keeps_behaviour(&self) -> bool {
        self.keeps_behaviour
    }

    pub fn grows(&self) -> bool {
        self.grows
    }

    pub fn tidies(&self) -> bool {
        self.tidies
    }

    pub fn edits(&self, subject: &Subject) -> Vec<Edit> {
        (self.edits)(subject)
    }

    /// A case with as many of this pass's edits as go together and leave it valid. No oracle is asked.
    pub fn apply(&self, subject: &Subject) -> Case {
        fn apply_some(case: Case, edits: &[Edit], sweep: Sweep) -> Case {
            match case.apply(edits, sweep) {
                Some(edited) => edited,
                None if edits.len() <= 1 || !edits.iter().any(|edit| edit.applies_to(&case)) => case,
                None => edits.chunks(edits.len().div_ceil(2)).fold(case, |case, half| apply_some(case, half, sweep)),
            }
        }
        apply_some(subject.case.clone(), &self.edits(subject), self.sweep)
    }
}

impl fmt::Debug for Pass {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}
