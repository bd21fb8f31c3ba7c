//! A test case, its size, and the edits that make one case from another.

mod edit;
mod mend;
pub(crate) mod needs;
mod shape;
mod size;
mod sweep;

use std::{
    path::Path,
    sync::{Arc, OnceLock},
};

pub use edit::Edit;
use rustc_hash::FxHashSet;
pub use shape::Shape;
pub use size::Size;
pub use sweep::Sweep;
pub(crate) use sweep::{dead_code, unused_names};

use crate::{
    Result, input,
    launch::Launch,
    ptx::{self, Kind, Module, Statement},
};

/// Statements between comments that hold these two phrases are never changed.
const KEEP: [&[u8]; 2] = [b"ptx-reduce: keep", b"ptx-reduce: end"];

/// A program, the suspect's flags and, for a run, the launch. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Case {
    module: Module,
    flags: Vec<String>,
    launch: Option<Arc<Launch>>,
    /// Whether a launch that is not its own runs this case, so that it too must stay defined.
    is_guarded: bool,
    derived: Arc<Derived>,
}

#[derive(Debug, Default)]
struct Derived {
    size: OnceLock<Size>,
    key: OnceLock<blake3::Hash>,
    problems: OnceLock<Vec<ptx::ProblemKind>>,
    present: OnceLock<FxHashSet<Statement>>,
    protected: OnceLock<FxHashSet<Statement>>,
    /// The origins of what a sweep must leave, since it was unneeded already.
    dead: OnceLock<FxHashSet<u64>>,
    unused: OnceLock<FxHashSet<u64>>,
}

impl Case {
    pub fn new(module: Module) -> Case {
        Case { module, flags: Vec::new(), launch: None, is_guarded: false, derived: Arc::default() }
    }

    /// Any text is a case, whether it is valid PTX or not.
    pub fn from_text(text: impl AsRef<[u8]>) -> Case {
        Case::new(Module::parse(text))
    }

    /// The first module of a file, in any form that [`input::read`] knows.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Case> {
        Ok(Case::from_text(&input::read(path.as_ref())?.modules[0].text))
    }

    pub fn with_module(&self, module: Module) -> Case {
        Case { module, derived: Arc::default(), ..self.clone() }
    }

    pub fn with_launch(self, launch: Launch) -> Case {
        Case { launch: Some(Arc::new(launch)), derived: Arc::default(), ..self }
    }

    pub fn with_flags(self, flags: Vec<String>) -> Case {
        Case { flags, derived: Arc::default(), ..self }
    }

    pub(crate) fn guarded(self, is_guarded: bool) -> Case {
        Case { is_guarded, ..self }
    }

    pub fn module(&self) -> &Module {
        &self.module
    }

    pub fn launch(&self) -> Option<&Launch> {
        self.launch.as_deref()
    }

    /// The suspect's flags, without its architecture.
    pub fn flags(&self) -> &[String] {
        &self.flags
    }

    /// The program's text.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.module.to_bytes()
    }

    pub fn size(&self) -> Size {
        *self.derived.size.get_or_init(|| Size::of(self))
    }

    /// A hash of the text, the flags and the launch.
    pub fn key(&self) -> blake3::Hash {
        *self.derived.key.get_or_init(|| {
            let mut hasher = blake3::Hasher::new();
            let mut launch = self.launch().cloned();
            // Each buffer's hash stands for its bytes.
            for buffer in launch.iter_mut().flat_map(|launch| &mut launch.buffers) {
                buffer.data = crate::launch::Data::new(buffer.data.hash().to_vec());
            }
            postcard::to_io(&(&self.flags, launch), &mut hasher).expect("hashing cannot fail");
            // In batches: single statements are too short to hash quickly, and the whole text may be large.
            for batch in self.module.statements().chunks(1 << 12) {
                hasher.update(&batch.iter().map(Statement::text).collect::<Vec<_>>().concat());
            }
            hasher.finalize()
        })
    }

    /// This case's `.version`, `.target` and `.address_size`, and nothing else.
    pub fn emptied(&self) -> Case {
        let is_preamble = |statement: &&Statement| statement.directive().is_some_and(ptx::Directive::is_preamble);
        let plain = |statement: &Statement| Statement::new(statement.kind().clone(), false);
        self.with_module(Module::new(self.module.statements().iter().filter(is_preamble).map(plain).collect()))
    }

    /// The same case, holding on to none of the analyses.
    pub(crate) fn without_analyses(&self) -> Case {
        self.with_module(Module::new(self.module.statements().to_vec()))
    }

    /// The statements that the user asked to keep, with the comments that ask.
    pub fn protected(&self) -> &FxHashSet<Statement> {
        self.derived.protected.get_or_init(|| {
            let mut inside = false;
            let is_protected = |statement: &&Statement| {
                let comment = if *statement.kind() == Kind::Comment { statement.text() } else { &[] };
                let [start, end] = KEEP.map(|phrase| comment.windows(phrase.len()).rposition(|text| text == phrase));
                let was_inside = inside;
                inside = if start.or(end).is_some() { start > end } else { inside };
                inside || was_inside
            };
            self.module.statements().iter().filter(is_protected).cloned().collect()
        })
    }

    fn contains(&self, statement: &Statement) -> bool {
        self.derived.present.get_or_init(|| self.module.statements().iter().cloned().collect()).contains(statement)
    }

    fn problems(&self) -> &[ptx::ProblemKind] {
        self.derived
            .problems
            .get_or_init(|| ptx::verify(&self.module).into_iter().map(|problem| problem.kind).collect())
    }

    /// Applies edits, leaving out any that no longer applies or that conflicts with an earlier one. Uses of what was
    /// removed are repaired. `None` if no edit applies, or the result has an error that this case lacks.
    pub fn apply<'a>(&self, edits: impl IntoIterator<Item = &'a Edit>, sweep: Sweep) -> Option<Case> {
        let mut case = edit::splice(self, edits)?;
        case = mend::drop_dangling_uses(self, case);
        case = mend::drop_orphaned_arguments(self, case);
        case = sweep::sweep(self, case, sweep);
        if case.launch.is_some() || case.is_guarded {
            case = mend::define_new_reads(self, case);
        }
        let kinds = |case: &Case| itertools::Itertools::counts(case.problems().iter().map(std::mem::discriminant));
        let known = kinds(self);
        let is_valid = kinds(&case).iter().all(|(kind, count)| known.get(kind).is_some_and(|known| count <= known))
            && self.protected().iter().all(|statement| case.contains(statement))
            && case.launch().is_none_or(|launch| launch.check(&case.module).is_ok());
        is_valid.then_some(case)
    }
}
