//! The instruction table: what each opcode does with its operands, and what else it does.

use super::{Instruction, Name, Operand, Type};

/// What an instruction does with its first operand. The others, and anything in brackets, are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    Written,
    /// Read, then written: an accumulator.
    Updated,
    /// There is no destination.
    None,
    /// The opcode is not in the table, so it may read and write every operand.
    Unknown,
}

/// What an instruction does besides computing its destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Pure,
    /// Computes from the registers of other threads of the warp.
    Collective,
    Load,
    Store,
    /// Reads and writes memory: atomics and asynchronous copies.
    Modify,
    /// Orders or waits for other threads or asynchronous work.
    Barrier,
    Branch,
    Call,
    /// Leaves the function or ends the thread.
    Exit,
    /// Something else that must be kept, or something unknown.
    Other,
}

impl Effect {
    /// Whether the instruction can go once nothing reads its destination.
    pub fn is_removable(self) -> bool {
        matches!(self, Effect::Pure | Effect::Collective | Effect::Load)
    }

    pub fn may_load(self) -> bool {
        matches!(self, Effect::Load | Effect::Modify | Effect::Other)
    }

    pub fn may_store(self) -> bool {
        matches!(self, Effect::Store | Effect::Modify | Effect::Other)
    }
}

/// A row of the table.
#[derive(Debug)]
pub struct Spec {
    /// Opcodes, each a name and the modifiers that it must have.
    opcodes: &'static str,
    pub destination: Destination,
    pub effect: Effect,
    /// A letter for each operand's type; a capital where a literal may stand. `t` is the opcode's last type, `f` its
    /// first, `w` the last but doubled by `.wide`, `u` is `.u32`, `b` is `.b32`, `p` a predicate, and
    /// `-` is not stated. `o` is a `.u32` of which one byte counts, and ptxas refuses a larger literal there.
    operands: &'static str,
    /// How many operands there are at least.
    pub arity: usize,
}

const fn row(
    opcodes: &'static str,
    destination: Destination,
    effect: Effect,
    operands: &'static str,
    arity: usize,
) -> Spec {
    Spec { opcodes, destination, effect, operands, arity }
}

static UNKNOWN: Spec = row("", Destination::Unknown, Effect::Other, "", 0);

/// The first row that matches counts.
static TABLE: &[Spec] = {
    use Destination::{None, Unknown, Updated, Written};
    use Effect::*;
    &[
        row("mov abs neg not cnot brev rcp sqrt rsqrt sin cos lg2 ex2 tanh", Written, Pure, "tT", 2),
        row("add sub addc subc div rem mul24 and or xor copysign", Written, Pure, "tTT", 3),
        row("min max", Written, Pure, "tTTT", 3),
        row("mul", Written, Pure, "wTT", 3),
        row("mad", Written, Pure, "wTTW", 4),
        row("madc mad24 fma sad", Written, Pure, "tTTT", 4),
        row("lop3", Written, Pure, "tTTT-P", 5),
        row("prmt", Written, Pure, "tTTT", 4),
        row("shl shr", Written, Pure, "tTU", 3),
        row("shf", Written, Pure, "tTTU", 4),
        row("popc clz bfind", Written, Pure, "uT", 2),
        row("bfe", Written, Pure, "tTOO", 4),
        row("bfi", Written, Pure, "tTTOO", 5),
        row("bmsk szext", Written, Pure, "tUU", 3),
        row("fns", Written, Pure, "bBBB", 4),
        row("dp4a dp2a", Written, Pure, "uUUU", 4),
        row("setp", Written, Pure, "pTTP", 3),
        row("set", Written, Pure, "fTTP", 3),
        row("testp", Written, Pure, "pT", 2),
        row("selp", Written, Pure, "tTTP", 4),
        row("slct", Written, Pure, "fFFT", 4),
        row("cvt.pack", Written, Pure, "uUUU", 3),
        row("cvt", Written, Pure, "fTT", 2),
        row("cvta", Written, Pure, "tt", 2),
        row("isspacep istypep", Written, Pure, "p", 2),
        row("mapa getctarank createpolicy txq suq stacksave clusterlaunchcontrol.query_cancel", Written, Pure, "", 1),
        row("vadd vsub vabsdiff vmin vmax vshl vshr vmad vset", Written, Pure, "uUUU", 3),
        row("vadd2 vsub2 vavrg2 vabsdiff2 vmin2 vmax2 vset2", Written, Pure, "u", 4),
        row("vadd4 vsub4 vavrg4 vabsdiff4 vmin4 vmax4 vset4", Written, Pure, "u", 4),
        row("shfl", Written, Collective, "tTBBU", 4),
        row("vote", Written, Collective, "tPU", 2),
        row("match", Written, Collective, "uTU", 3),
        row("redux", Written, Collective, "tTU", 3),
        row("activemask", Written, Collective, "b", 1),
        row("elect", Written, Collective, "-U", 2),
        row("mma wmma.mma movmatrix", Written, Collective, "", 2),
        // These may have a second destination.
        row("tcgen05.ld.red tcgen05.ld.spcompress", Unknown, Load, "", 2),
        row("mbarrier.phase_type::primary", Unknown, Barrier, "", 2),
        row("ld ldu", Written, Load, "t", 2),
        row("ldmatrix wmma.load tex tld4 suld multimem.ld_reduce tcgen05.ld", Written, Load, "", 2),
        row("st.async st.bulk", None, Modify, "", 2),
        row("st", None, Store, "-T", 2),
        row("stmatrix wmma.store sust multimem.st tcgen05.st", None, Store, "", 2),
        row("atom.cas", Written, Modify, "t-TT", 4),
        row("atom", Written, Modify, "t-T", 3),
        row("red.async", None, Modify, "", 2),
        row("red", None, Modify, "-T", 2),
        row("cp.commit_group cp.wait_group cp.wait_all cp.mbarrier.arrive", None, Barrier, "", 0),
        row("tensormap.query", Written, Load, "", 2),
        row("cp sured multimem.red multimem.cp tensormap clusterlaunchcontrol.try_cancel", None, Modify, "", 1),
        row("wgmma.mma_async", Updated, Modify, "", 3),
        row("bar.red barrier.red", Written, Barrier, "t", 3),
        row("mbarrier", Written, Barrier, "", 1),
        row("bar barrier membar fence wgmma griddepcontrol tcgen05.wait::ld tcgen05.wait::st", None, Barrier, "", 0),
        row("bra", None, Branch, "", 1),
        row("brx", None, Branch, "u", 2),
        row("call", Written, Call, "", 1),
        row("ret exit trap", None, Exit, "", 0),
        row("alloca", Written, Pure, "tT", 2),
        row("nanosleep", None, Other, "U", 1),
        row("stackrestore prefetch prefetchu applypriority discard", None, Other, "", 1),
        row("brkpt pmevent setmaxnreg tcgen05 fabric", None, Other, "", 0),
    ]
};

impl Spec {
    pub(super) fn find(name: &str, modifiers: &[Name]) -> &'static Spec {
        let matches = |pattern: &str| {
            let mut words = pattern.split('.');
            words.next() == Some(name) && words.all(|word| modifiers.iter().any(|modifier| modifier == word))
        };
        TABLE.iter().find(|spec| spec.opcodes.split(' ').any(matches)).unwrap_or(&UNKNOWN)
    }
}

impl Instruction {
    fn letter(&self, operand: usize) -> u8 {
        self.opcode.spec().operands.as_bytes().get(operand).copied().unwrap_or(b'-')
    }

    /// The type of an operand, or of each element of a vector, where the table states one.
    pub fn operand_type(&self, operand: usize) -> Option<Type> {
        // Mixed precision has more types than its row, and a format that `Type` lacks, such as `.e2m1x2`, leaves
        // fewer. Either way it is unclear which operand has which.
        let types = Some(self.opcode.types()).filter(|types| types.len() == 1 + usize::from(self.letter(0) == b'f'));
        let last = types.and_then(<[Type]>::last).copied();
        match self.letter(operand).to_ascii_lowercase() {
            b'w' if self.opcode.has("wide") => Some(match last? {
                Type::U16 => Type::U32,
                Type::S16 => Type::S32,
                Type::S32 => Type::S64,
                _ => Type::U64,
            }),
            // A `mov` with a vector packs or unpacks its type.
            b't' if self.opcode.name() == "mov" && self.opcode.vector() == 1 => match self.operands.get(operand)? {
                Operand::Vector(parts) => Type::of_bits(last?.bits() / parts.len().max(1) as u32),
                _ => last,
            },
            b't' | b'w' => last,
            b'f' => types?.first().copied(),
            b'u' | b'o' => Some(Type::U32),
            b'b' => Some(Type::B32),
            b'p' => Some(Type::Pred),
            _ => None,
        }
    }

    /// The type of the literal that may stand for an operand, or for an element of it. Narrow floats have no literals.
    pub fn literal_type(&self, operand: usize) -> Option<Type> {
        if self.letter(operand) == b'O' {
            return Some(Type::U8);
        }
        // The place of `scale-d` depends on the form, which a row cannot say. ptxas takes literal descriptors too.
        if self.opcode.name() == "wgmma" {
            let scale_d = if self.opcode.has("sp") { 5 } else { 3 };
            return [(1, Type::U64), (2, Type::U64), (scale_d, Type::Pred)]
                .into_iter()
                .find(|(at, _)| *at == operand)
                .map(|(_, ty)| ty);
        }
        let has_literals = |ty: &Type| match ty {
            Type::F32 | Type::F64 => {
                self.opcode.types().iter().all(|ty| !ty.is_float() || ty.bits() >= 32 || self.opcode.name() == "cvt")
            }
            _ => !ty.is_float() && !ty.is_packed() && *ty != Type::B128,
        };
        self.operand_type(operand).filter(has_literals).filter(|_| self.letter(operand).is_ascii_uppercase())
    }

    /// Whether a register must be exactly as wide as its operand's type. Loads, stores and conversions allow wider
    /// ones, and mixed-precision arithmetic has a type for each operand.
    pub fn has_exact_widths(&self) -> bool {
        self.opcode.types().len() == 1 && !matches!(self.opcode.name(), "ld" | "ldu" | "st" | "cvta" | "atom" | "red")
    }

    pub fn effect(&self) -> Effect {
        self.opcode.spec().effect
    }

    pub fn writes_carry(&self) -> bool {
        self.opcode.has("cc")
    }

    pub fn reads_carry(&self) -> bool {
        matches!(self.opcode.name(), "addc" | "subc" | "madc")
    }
}
