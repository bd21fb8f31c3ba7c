//! Rewrites the module as the straight line of instructions that made one wrong output.
//!
//! Calls are followed, stores are forwarded to their loads, and whatever came from outside the thread is loaded from one buffer.
//!
//! ```text
//! @%p bra A;               ->  ld.global.b32 %a, [%base+4];
//! A: call (r), f, (a);         min.u32 %b, %a, 7;
//! st.global.u32 [%q], %b;      st.global.b32 [%base], %b;
//! ```

use rustc_hash::FxHashMap;
use super::support::{fresh::{Fresh, in_body}, recorded};
use crate::{Edit, Pass, Subject, cpu::{self, Path, Quality, Step}, launch::{Argument, Buffer, Launch, Pointer},
    ptx::{Declaration, Effect, Header, Instruction, Kind, Module, Name, Operand, Signature, Space, Statement, SymbolId, SymbolKind, Type, is_special_register}};

pub fn pass() -> Pass {
    Pass::new("straighten-path", "Rewrites the module as the straight line of instructions that made one wrong output", edits)
}

/// The output's place at the start of the buffer holds the widest store.
const OUTPUT_BYTES: usize = 32;

fn edits(subject: &Subject) -> Vec<Edit> {
    subject.paths().iter().filter_map(|path| straighten(subject, path)).collect()
}

/// Where a value that a step reads was made: the step, and the symbol that it wrote.
type Source = (usize, SymbolId);

struct Line<'a> {
    module: &'a Module,
    steps: &'a [Step],
    /// For each step, the source of each symbol that it reads.
    sources: Vec<Vec<(SymbolId, usize)>>,
    fresh: Fresh,
    base: Name,
    data: Vec<u8>,
    names: FxHashMap<Source, Name>,
    declarations: Vec<Statement>,
    code: Vec<Statement>,
}

fn straighten(subject: &Subject, path: &Path) -> Option<Edit> {
    let (module, steps) = (subject.module(), recorded::steps(path));
    let mut fresh = Fresh::new(module);
    let (parameter, (base, declaration)) = (fresh.name(), fresh.register(Type::B64));
    let code = vec![Instruction::new("ld.param.u64", [Operand::Name(base.clone()), Operand::at(parameter.clone(), 0)]).into()];
    let mut line = Line { module, steps, sources: sources(steps), fresh, base, data: Vec::new(), names: FxHashMap::default(), declarations: vec![declaration], code };

    let store = line.instruction(path.store).filter(|store| store.opcode.name() == "st")?;
    let ty = store.opcode.ty()?;
    line.data.resize((ty.bytes() * store.opcode.vector()).min(OUTPUT_BYTES), 0);
    for step in line.needed(path.store) {
        line.emit(step)?;
    }
    let value = line.renamed(path.store, store.operands.get(1)?)?;
    let vector = Some(store.opcode.vector()).filter(|&lanes| lanes > 1).map_or(String::new(), |lanes| format!(".v{lanes}"));
    line.code.push(Instruction::new(&format!("st.global{vector}.{ty}"), [Operand::at(line.base.clone(), 0), value]).into());

    let old = subject.case.launch()?;
    let element = old.buffers[steps[path.store].memory.as_ref()?.pointer?.buffer].element;
    let arguments = vec![Argument::Pointer(Pointer { buffer: 0, offset: 0 })];
    let mut launch = Launch { arguments, buffers: vec![Buffer::new(element, Vec::new())], tolerance: old.tolerance, ..Launch::new(&old.kernel) };
    recorded::refill(&mut launch, 0, line.data);
    let signature = Signature { name: old.kernel.as_str().into(), parameters: vec![Declaration::scalar(Space::Param, Type::U64, parameter)], ..Signature::default() };
    let header = Kind::Header(Box::new(Header { linkage: Some(".visible".into()), is_kernel: true, signature, has_body: true, ..Header::default() }));
    let kernel = [header, Kind::Open].map(|kind| Statement::new(kind, false)).into_iter().chain(line.declarations).chain(line.code).chain([Statement::new(Kind::Close, false)]);
    let at = recorded::kernel(&subject.case)?.header;
    let is_plain = |index: usize| module[index].directive().is_some_and(|found| found.is_preamble());
    let rest = (0..module.statements().len()).filter(|&index| index != at && !is_plain(index));
    Some(Edit::removing(module, rest).replace(&module[at], kernel).relaunch(&subject.case, launch))
}

fn sources(steps: &[Step]) -> Vec<Vec<(SymbolId, usize)>> {
    let mut latest: FxHashMap<(u32, SymbolId), usize> = FxHashMap::default();
    let of_step = |(number, step): (usize, &Step)| {
        let sources = step.reads.iter().filter_map(|read| Some((read.symbol, *latest.get(&(step.frame, read.symbol))?))).collect();
        latest.extend(step.writes.iter().filter(|_| step.ran).map(|write| ((step.frame, write.symbol), number)));
        sources
    };
    steps.iter().enumerate().map(of_step).collect()
}

impl<'a> Line<'a> {
    fn instruction(&self, step: usize) -> Option<&'a Instruction> {
        self.module[self.steps[step].statement].instruction()
    }

    /// Whether a step can be repeated as it is, with nothing but registers.
    fn is_computed(&self, step: usize) -> bool {
        let symbols = self.module.symbols();
        let is_register = |symbol: SymbolId| symbols[symbol].register_type().is_some() || symbols[symbol].kind == SymbolKind::Carry;
        self.instruction(step).is_some_and(|found| found.effect() == Effect::Pure && !found.operands.iter().filter_map(Operand::own_name).any(|name| is_special_register(name)))
            && symbols.references(self.steps[step].statement).iter().all(|used| is_register(used.symbol()))
            && self.steps[step].reads.iter().all(|read| read.quality != Quality::Address)
    }

    /// The store whose whole value a load reads back.
    fn forwarded(&self, step: usize) -> Option<usize> {
        let (memory, load) = (self.steps[step].memory.as_ref()?, self.instruction(step)?);
        let [writer] = memory.writers[..] else { return None };
        let is_whole = |access: &Instruction, data: usize, at: usize| {
            let width = access.operands.get(data).and_then(Operand::name).and_then(|name| super::support::values::width_of(self.module, self.module.symbols().lookup(self.steps[at].statement, name)?));
            access.opcode.vector() == 1 && width.is_some_and(|ty| ty.bytes() == memory.bytes && ty != Type::B8) && access.opcode.ty().is_some_and(|ty| ty.bytes() == memory.bytes)
        };
        let store = self.instruction(writer)?;
        (load.opcode.name() == "ld" && store.opcode.name() == "st" && !memory.foreign && is_whole(load, 0, step) && is_whole(store, 1, writer)).then_some(writer)
    }

    /// The steps whose data flows into a store, in order.
    fn needed(&self, store: usize) -> Vec<usize> {
        let mut is_needed = vec![false; store + 1];
        let mark = |is_needed: &mut Vec<bool>, step: usize| {
            let symbols = self.module.symbols();
            let data = symbols.references(self.steps[step].statement).iter().filter(|used| matches!(used.place, crate::ptx::Place::Operand(_) | crate::ptx::Place::Other) && !used.writes());
            data.filter_map(|used| self.source(step, used.symbol())).for_each(|(source, _)| is_needed[source] = true);
        };
        mark(&mut is_needed, store);
        for step in (0..store).rev() {
            if let Some(reader) = is_needed[step].then(|| self.forwarded(step).or(self.is_computed(step).then_some(step))).flatten() {
                mark(&mut is_needed, reader);
            }
        }
        (0..store).filter(|&step| is_needed[step]).collect()
    }

    fn source(&self, step: usize, symbol: SymbolId) -> Option<Source> {
        self.sources[step].iter().find(|(read, _)| *read == symbol).map(|&(_, source)| (source, symbol))
    }

    /// An operand of a step, reading the new registers.
    fn renamed(&mut self, step: usize, operand: &Operand) -> Option<Operand> {
        let (mut operand, mut is_whole) = (operand.clone(), true);
        operand.rename(&mut |name| {
            let symbol = self.module.symbols().lookup(self.steps[step].statement, name);
            let written = symbol.and_then(|symbol| self.names.get(&self.source(step, symbol)?)).cloned();
            // A register parameter has no writing step.
            let read = self.steps[step].reads.iter().find(|read| Some(read.symbol) == symbol);
            match written.or_else(|| self.load(read?)) {
                Some(new) => *name = new,
                None => is_whole = false,
            }
        });
        is_whole.then_some(operand)
    }

    fn register(&mut self, symbol: SymbolId) -> Option<Name> {
        let (name, declaration) = self.fresh.register(self.module.symbols()[symbol].register_type()?.untyped());
        self.declarations.push(declaration);
        Some(name)
    }

    /// A new register that is loaded with a recorded value.
    fn load(&mut self, value: &cpu::Value) -> Option<Name> {
        let ty = self.module.symbols()[value.symbol].register_type()?.untyped();
        let name = self.register(value.symbol).filter(|_| ty != Type::B128)?;
        let instruction = match ty {
            Type::Pred => Instruction::mov(ty, name.clone(), Operand::Integer((value.bits & 1) as i64)),
            _ => Instruction::new(&format!("ld.global.{ty}"), [Operand::Name(name.clone()), Operand::at(self.base.clone(), recorded::append(&mut self.data, ty, value.bits) as i64)]),
        };
        self.code.push(instruction.into());
        Some(name)
    }

    fn emit(&mut self, step: usize) -> Option<()> {
        let (instruction, steps) = (self.instruction(step)?, self.steps);
        let writes = steps[step].writes.iter().filter(|write| self.module.symbols()[write.symbol].kind != SymbolKind::Carry);
        if let Some(store) = self.forwarded(step) {
            let stored = self.renamed(store, &self.instruction(store)?.operands[1])?;
            self.names.insert((step, steps[step].writes.first()?.symbol), stored.name()?.clone());
        } else if self.is_computed(step) {
            let mut copy = instruction.clone().guarded(None);
            for (position, source) in instruction.sources() {
                copy.operands[position] = self.renamed(step, source)?;
            }
            for write in writes {
                let (old, new) = (&self.module.symbols()[write.symbol].name, self.register(write.symbol)?);
                copy.operands.first_mut()?.rename(&mut |name| if name == old { *name = new.clone() });
                self.names.insert((step, write.symbol), new);
            }
            self.code.push(in_body(Kind::Instruction(copy)));
        }
        // Anything else is loaded where it is first read.
        Some(())
    }
}
