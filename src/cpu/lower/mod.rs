//! Compiles a function to a [`Routine`]. An instruction that is unsupported or malformed becomes an operation that
//! says so, and matters only if it is reached.

mod access;
mod asynchronous;
mod collective;
mod compute;
mod control;
mod matrix;
mod newton;
mod operand;

pub use operand::literal_bits;

use std::cell::OnceCell;

use rustc_hash::FxHashMap;

use super::{
    code::{Action, Assignment, Interface, Op, Routine, Slot},
    modifiers::Modifiers,
};
use crate::ptx::{Effect, Function, Instruction, Kind, Module, Operand, SymbolId, SymbolKind, Symbols};

/// A module whose functions are compiled when they are first called.
pub struct Program<'a> {
    pub module: &'a Module,
    pub symbols: &'a Symbols,
    routines: Vec<OnceCell<Routine>>,
    /// Each header's results and parameters, in order.
    signatures: FxHashMap<usize, Vec<SymbolId>>,
}

enum Refusal {
    Unsupported,
    Invalid(String),
}

type Lowered<T> = Result<T, Refusal>;

/// For `?` on what is `None` when `bundled` lacks it.
fn supported<T>(found: Option<T>) -> Lowered<T> {
    found.ok_or(Refusal::Unsupported)
}

fn invalid<T>(problem: impl Into<String>) -> Lowered<T> {
    Err(Refusal::Invalid(problem.into()))
}

/// What is built up over a function.
struct Builder<'a> {
    program: &'a Program<'a>,
    routine: Routine,
    temporaries: Vec<Slot>,
    labels: FxHashMap<usize, usize>,
    is_kernel: bool,
}

/// The lowering of one instruction.
struct Lowering<'a, 'b> {
    builder: &'b mut Builder<'a>,
    statement: usize,
    instruction: &'a Instruction,
    modifiers: Modifiers<'a>,
    assignments: Vec<Assignment>,
    temporaries_used: usize,
}

impl<'a> Program<'a> {
    pub fn new(module: &'a Module) -> Program<'a> {
        let symbols = module.symbols();
        let mut signatures: FxHashMap<usize, Vec<SymbolId>> = FxHashMap::default();
        for (id, symbol) in symbols.all().iter().enumerate() {
            if matches!(symbol.kind, SymbolKind::Variable { .. }) && module[symbol.declared_at].header().is_some() {
                signatures.entry(symbol.declared_at).or_default().push(id);
            }
        }
        Program { module, symbols, signatures, routines: module.functions().iter().map(|_| OnceCell::new()).collect() }
    }

    pub fn signature(&self, header: usize) -> &[SymbolId] {
        self.signatures.get(&header).map_or(&[], Vec::as_slice)
    }

    /// `None` for a function without a body.
    pub fn routine(&'a self, header: usize) -> Option<&'a Routine> {
        let functions = self.module.functions();
        let index = functions.binary_search_by_key(&header, |function| function.header).ok()?;
        Some(self.routines[index].get_or_init(|| self.compile(&functions[index])))
    }

    pub fn compile(&'a self, function: &Function) -> Routine {
        let (module, header) = (self.module, self.module.header(function));
        let routine = Routine {
            header: function.header,
            ops: Vec::new(),
            owners: Vec::new(),
            widths: Vec::new(),
            slots: FxHashMap::default(),
            frame: FxHashMap::default(),
            frame_bytes: 0,
            frame_alignment: 16,
            interface: None,
        };
        let (mut labels, mut statements) = (FxHashMap::default(), Vec::new());
        for index in function.body.clone() {
            match module[index].kind() {
                Kind::Label(_) => drop(labels.insert(index, statements.len())),
                Kind::Instruction(_) | Kind::Opaque => statements.push(index),
                _ => {}
            }
        }
        let mut builder =
            Builder { program: self, routine, temporaries: Vec::new(), labels, is_kernel: header.is_kernel };
        // Each function needs a slot, since its registers' position tells its activations apart.
        builder.add_slot(None, 64);
        if !header.is_kernel {
            let holders = self.signature(function.header).iter().map(|&symbol| builder.holder(symbol).ok());
            builder.routine.interface = holders.collect::<Option<Vec<_>>>().map(|mut results| {
                let parameters = results.split_off(header.signature.results.len().min(results.len()));
                Interface { results, parameters }
            });
        }
        let mut ops: Vec<Op> = statements.into_iter().map(|statement| builder.op(statement)).collect();
        let statement = function.body.end.min(module.statements().len() - 1);
        ops.push(Op { statement, guard: None, action: Action::Return });
        Routine { ops, ..builder.routine }
    }
}

impl<'a> Builder<'a> {
    fn op(&mut self, statement: usize) -> Op {
        let Some(instruction) = self.program.module[statement].instruction() else {
            return Op { statement, guard: None, action: Action::Unsupported("this statement".into()) };
        };
        let modifiers = Modifiers::of(&instruction.opcode);
        let mut lowering =
            Lowering { builder: self, statement, instruction, modifiers, assignments: Vec::new(), temporaries_used: 0 };
        let (guard, action) = match lowering.guard() {
            Ok(guard) => (guard, lowering.action()),
            Err(refusal) => (None, Err(refusal)),
        };
        let action = match action {
            Ok(action) if lowering.modifiers.are_understood() => action,
            Err(Refusal::Invalid(problem)) => Action::Invalid(problem),
            _ => Action::Unsupported(format!("`{}`", instruction.opcode)),
        };
        Op { statement, guard, action }
    }
}

impl<'a> Lowering<'a, '_> {
    fn name(&self) -> &'a str {
        self.instruction.opcode.name()
    }

    fn operand(&self, index: usize) -> Lowered<&'a Operand> {
        self.instruction.operands.get(index).map_or_else(|| invalid("an operand is missing"), Ok)
    }

    fn action(&mut self) -> Lowered<Action> {
        match self.name() {
            "ld" | "ldu" => self.load(),
            "st" => self.store(),
            "atom" | "red" => self.atomic(),
            "cvta" | "isspacep" | "mapa" => self.convert_address(),
            "alloca" | "stacksave" | "stackrestore" => self.stack(),
            "bra" | "brx" | "call" | "ret" | "exit" | "trap" => self.control(),
            "shfl" | "vote" | "match" | "redux" | "elect" | "activemask" => self.exchange(),
            "bar" | "barrier" => self.barrier(),
            "cp" => self.copy(),
            "mbarrier" => self.mbarrier(),
            "mma" | "wmma" | "wgmma" | "ldmatrix" | "stmatrix" | "movmatrix" => self.matrix(),
            // Hints, and fences, which change nothing where accesses happen one at a time.
            "membar" | "fence" | "nanosleep" | "prefetch" | "prefetchu" | "applypriority" | "pmevent"
            | "setmaxnreg" | "griddepcontrol" => {
                self.modifiers.ignore(|_| true);
                Ok(Action::Nothing)
            }
            _ if self.instruction.effect() == Effect::Pure => {
                self.compute()?;
                Ok(Action::Compute(std::mem::take(&mut self.assignments)))
            }
            _ => Err(Refusal::Unsupported),
        }
    }
}
