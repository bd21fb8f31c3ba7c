//! A new kernel of one thread that repeats some of the steps that a thread took, in a straight line.
//!
//! Whatever those steps read and do not compute is loaded from the kernel's one buffer, where its outputs go too.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::{fresh::Fresh, recorded, values::width_of};
use crate::{
    Edit, Subject,
    cpu::{self, Path, Quality, Step},
    launch::{Argument, Buffer, Launch, Pointer},
    ptx::{
        Declaration, Effect, Header, Instruction, Module, Name, Operand, Place, Signature, Space, Statement, SymbolId,
        SymbolKind, Type, is_special_register,
    },
};

/// A value of the run: the step that wrote it, and the register.
pub type Source = (usize, SymbolId);

/// The steps up to a wrong output, with where each got its values.
pub struct History<'a> {
    pub module: &'a Module,
    pub steps: &'a [Step],
    sources: Vec<Vec<Source>>,
}

impl<'a> History<'a> {
    pub fn new(module: &'a Module, path: &'a Path) -> History<'a> {
        let steps = recorded::steps(path);
        let mut latest: FxHashMap<(u32, SymbolId), usize> = FxHashMap::default();
        let of_step = |(number, step): (usize, &Step)| {
            let sources = step
                .reads
                .iter()
                .filter_map(|read| Some((*latest.get(&(step.frame, read.symbol))?, read.symbol)))
                .collect();
            latest.extend(step.writes.iter().filter(|_| step.ran).map(|write| ((step.frame, write.symbol), number)));
            sources
        };
        History { module, steps, sources: steps.iter().enumerate().map(of_step).collect() }
    }

    pub fn instruction(&self, step: usize) -> Option<&'a Instruction> {
        self.module[self.steps[step].statement].instruction()
    }

    /// Every value that a step reads.
    pub fn sources(&self, step: usize) -> &[Source] {
        &self.sources[step]
    }

    /// The values that a step reads as data, and not as a guard or an address. Each comes with whether the compiler
    /// can see where it is from.
    pub fn operands(&self, step: usize) -> impl Iterator<Item = (Source, bool)> {
        let statement = self.steps[step].statement;
        let references = self.module.symbols().references(statement).iter().enumerate();
        let data =
            references.filter(|(_, used)| matches!(used.place, Place::Operand(_) | Place::Other) && !used.writes());
        data.filter_map(move |(nth, used)| {
            Some((self.source(step, used.symbol())?, self.module.sole_definition(statement, nth).is_some()))
        })
    }

    fn source(&self, step: usize, symbol: SymbolId) -> Option<Source> {
        self.sources[step].iter().copied().find(|(_, read)| *read == symbol)
    }

    /// Whether a step can be repeated as it is, with nothing but registers.
    pub fn is_computed(&self, step: usize) -> bool {
        let symbols = self.module.symbols();
        let is_register =
            |symbol: SymbolId| symbols[symbol].register_type().is_some() || symbols[symbol].kind == SymbolKind::Carry;
        let is_plain = |found: &Instruction| {
            found.effect() == Effect::Pure
                && !found.operands.iter().filter_map(Operand::own_name).any(|name| is_special_register(name))
        };
        self.steps[step].ran
            && self.instruction(step).is_some_and(is_plain)
            && symbols.references(self.steps[step].statement).iter().all(|used| is_register(used.symbol()))
            && self.steps[step].reads.iter().all(|read| matches!(read.quality, Quality::Exact | Quality::Inexact))
    }

    /// The store whose whole value a load reads back.
    pub fn forwarded(&self, step: usize) -> Option<usize> {
        let memory = self.steps[step].memory.as_ref().filter(|memory| memory.supplier.is_none())?;
        let [writer] = memory.writers[..] else { return None };
        let is_whole = |at: usize, opcode: &str, data: usize| {
            let access = self.instruction(at).filter(|access| access.opcode.name() == opcode)?;
            let width = width_of(
                self.module,
                self.module.symbols().lookup(self.steps[at].statement, access.operands.get(data)?.name()?)?,
            )?;
            (width != Type::B8 && width.bytes() == memory.bytes && access.opcode.ty()?.bytes() == memory.bytes)
                .then_some(writer)
        };
        is_whole(step, "ld", 0).and(is_whole(writer, "st", 1))
    }

    /// Some steps, and those that their data comes from. `follow` is given a reading step, the writing one, and whether
    /// the compiler can see the connection.
    pub fn slice(
        &self,
        roots: impl IntoIterator<Item = usize>,
        follow: impl Fn(usize, usize, bool) -> bool,
    ) -> BTreeSet<usize> {
        let (mut slice, mut work) = (BTreeSet::new(), Vec::from_iter(roots));
        while let Some(step) = work.pop() {
            let reader = self
                .forwarded(step)
                .filter(|&store| follow(step, store, false))
                .or(self.is_computed(step).then_some(step));
            if let Some(reader) = reader.filter(|_| slice.insert(step)) {
                // A carry cannot be loaded.
                let is_carry = |symbol: SymbolId| self.module.symbols()[symbol].kind == SymbolKind::Carry;
                let followed = self
                    .operands(reader)
                    .filter(|&((writer, symbol), is_seen)| is_carry(symbol) || follow(reader, writer, is_seen));
                work.extend(followed.map(|((writer, _), _)| writer));
            }
        }
        slice
    }
}

pub struct Replay<'a> {
    history: &'a History<'a>,
    fresh: Fresh,
    base: Name,
    data: Vec<u8>,
    names: FxHashMap<Source, Name>,
    declarations: Vec<Statement>,
    code: Vec<Instruction>,
}

impl<'a> Replay<'a> {
    pub fn new(history: &'a History) -> Replay<'a> {
        let mut fresh = Fresh::unrelated();
        let (base, declaration) = fresh.register(Type::B64);
        Replay {
            history,
            fresh,
            base,
            data: Vec::new(),
            names: FxHashMap::default(),
            declarations: vec![declaration],
            code: Vec::new(),
        }
    }

    fn register(&mut self, ty: Type) -> Name {
        let (name, declaration) = self.fresh.register(ty);
        self.declarations.push(declaration);
        name
    }

    /// A new register that is loaded with a recorded value.
    fn load(&mut self, value: &cpu::Value) -> Option<Name> {
        let ty = width_of(self.history.module, value.symbol).filter(|ty| *ty != Type::B128)?;
        let stored = if ty == Type::Pred { Type::B32 } else { ty };
        let (loaded, offset) = (self.register(stored), recorded::append(&mut self.data, stored, value.bits));
        self.code.push(Instruction::new(
            &format!("ld.global.{stored}"),
            [Operand::Name(loaded.clone()), Operand::at(self.base.clone(), offset as i64)],
        ));
        if ty != Type::Pred {
            return Some(loaded);
        }
        let predicate = self.register(ty);
        self.code.push(Instruction::new(
            "setp.ne.b32",
            [Operand::Name(predicate.clone()), Operand::Name(loaded), Operand::Integer(0)],
        ));
        Some(predicate)
    }

    /// An operand of a step, in the new registers. `is_cut` picks the values to load even if they were computed here.
    pub fn operand(
        &mut self,
        step: usize,
        operand: &Operand,
        is_cut: &dyn Fn(usize, Source) -> bool,
    ) -> Option<Operand> {
        let history = self.history;
        let mut new_name = |name: &Name| {
            let symbol = history.module.symbols().lookup(history.steps[step].statement, name)?;
            let read = history.steps[step].reads.iter().find(|read| read.symbol == symbol)?;
            match history.source(step, symbol).filter(|&source| !is_cut(step, source)) {
                Some(source) if self.names.contains_key(&source) => self.names.get(&source).cloned(),
                Some(source) => self.load(read).inspect(|loaded| drop(self.names.insert(source, loaded.clone()))),
                None => self.load(read),
            }
        };
        let (mut operand, mut is_whole) = (operand.clone(), true);
        operand.rename(&mut |name| match new_name(name) {
            Some(new) => *name = new,
            None => is_whole = false,
        });
        is_whole.then_some(operand)
    }

    /// Repeats a step of a slice.
    pub fn repeat(&mut self, step: usize, is_cut: &dyn Fn(usize, Source) -> bool) -> Option<()> {
        let (history, symbols) = (self.history, self.history.module.symbols());
        let (instruction, writes) = (history.instruction(step)?, &history.steps[step].writes);
        if let Some(store) = history.forwarded(step) {
            let stored = self.operand(store, &history.instruction(store)?.operands[1], is_cut)?;
            self.names.insert((step, writes.first()?.symbol), stored.name()?.clone());
            return Some(());
        }
        let mut copy = instruction.clone().guarded(None);
        for (position, source) in instruction.sources() {
            copy.operands[position] = self.operand(step, source, is_cut)?;
        }
        for write in writes.iter().filter(|write| symbols[write.symbol].kind != SymbolKind::Carry) {
            let new = self.register(width_of(history.module, write.symbol)?);
            copy.operands.first_mut()?.rename(&mut |name| {
                if *name == symbols[write.symbol].name {
                    *name = new.clone()
                }
            });
            self.names.insert((step, write.symbol), new);
        }
        self.code.push(copy);
        Some(())
    }

    /// Stores some values of a type to a place of their own.
    pub fn store(&mut self, ty: Type, lanes: usize, value: Operand) {
        let size = ty.bytes() * lanes;
        let offset = self.data.len().next_multiple_of(size.max(4));
        self.data.resize(offset + size, 0);
        let vector = if lanes > 1 { format!(".v{lanes}") } else { String::new() };
        self.code.push(Instruction::new(
            &format!("st.global{vector}.{ty}"),
            [Operand::at(self.base.clone(), offset as i64), value],
        ));
    }

    /// Makes a repeated step's value an output.
    pub fn expose(&mut self, source: Source) -> Option<()> {
        let (mut value, mut ty) =
            (Operand::Name(self.names.get(&source)?.clone()), width_of(self.history.module, source.1)?);
        if ty == Type::Pred {
            let number = Operand::Name(self.register(Type::B32));
            self.code
                .push(Instruction::new("selp.b32", [number.clone(), Operand::Integer(1), Operand::Integer(0), value]));
            (value, ty) = (number, Type::B32);
        }
        self.store(ty, 1, value);
        Some(())
    }

    /// The edit that makes this kernel the whole module.
    pub fn into_edit(mut self, subject: &Subject) -> Option<Edit> {
        let (module, old) = (subject.module(), subject.case.launch()?);
        let output = self.history.steps.last()?.memory.as_ref()?.pointer;
        let element = output.map_or(Type::U32, |output| old.buffers[output.buffer].element);
        let arguments = vec![Argument::Pointer(Pointer { buffer: 0, offset: 0 })];
        let mut launch = Launch {
            arguments,
            buffers: vec![Buffer::new(element, Vec::new())],
            tolerance: old.tolerance,
            ..Launch::new(&old.kernel)
        };
        recorded::refill(&mut launch, 0, self.data);

        let parameter = self.fresh.name();
        self.code
            .insert(0, Instruction::new("ld.param.u64", [Operand::Name(self.base), Operand::at(parameter.clone(), 0)]));
        let signature = Signature {
            name: old.kernel.as_str().into(),
            parameters: vec![Declaration::scalar(Space::Param, Type::U64, parameter)],
            ..Signature::default()
        };
        let header = Header {
            linkage: Some(".visible".into()),
            is_kernel: true,
            signature,
            has_body: true,
            ..Header::default()
        };
        let kernel = super::fresh::function(
            header,
            self.declarations.into_iter().chain(self.code.into_iter().map(Statement::from)),
        );
        let at = recorded::kernel(&subject.case)?.header;
        let rest = (0..module.statements().len())
            .filter(|&index| index != at && !module[index].directive().is_some_and(|found| found.is_preamble()));
        Some(Edit::removing(module, rest).replace(&module[at], kernel).relaunch(&subject.case, launch))
    }
}
