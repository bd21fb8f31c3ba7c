//! Matrix instructions: `ldmatrix` and its kin, `mma`, `wmma` and `wgmma`.

use super::{Lowered, Lowering, Refusal, invalid, supported};
use crate::{
    cpu::{
        code::{
            Action, Asynchronous, Collective, Element, Factor, Fragment, Matrix, Meeting, Members, Pipeline, Product,
            Role, Slot, Source,
        },
        value::Format,
    },
    ptx::{Operand, Type},
};

/// `m`, `n` and `k`.
type Shape = [usize; 3];
type Parts = (Matrix, Vec<Source>, Vec<Slot>);

fn shape(modifier: &str) -> Option<Shape> {
    let (m, rest) = modifier.strip_prefix('m')?.split_once('n')?;
    let (n, k) = rest.split_once('k')?;
    let size = |text: &str| text.parse().ok().filter(|size| (4..=256).contains(size));
    Some([size(m)?, size(n)?, size(k)?]).filter(|[m, n, _]| m % 8 == 0 && n % 8 == 0)
}

fn element(modifier: &str) -> Option<Element> {
    match modifier {
        "b1" => Some(Element::Integer { bits: 1, signed: false }),
        "u4" | "s4" => Some(Element::Integer { bits: 4, signed: modifier == "s4" }),
        _ => modifier.parse().ok().filter(|ty: &Type| !ty.is_packed() && ty.bits() <= 64).map(Element::of),
    }
}

fn fragment(role: Role, [m, n, k]: Shape, element: Element) -> Fragment {
    let (rows, columns) = [(m, k), (k, n), (m, n)][role as usize];
    Fragment { role, rows, columns, element }
}

fn register_type(fragment: Fragment) -> Type {
    match fragment.element {
        Element::Float(Format::F64) => Type::F64,
        Element::Float(Format::F32) => Type::F32,
        _ => Type::B32,
    }
}

impl Lowering<'_, '_> {
    pub(super) fn matrix(&mut self) -> Lowered<Action> {
        let m = &self.modifiers;
        m.ignore(|modifier| matches!(modifier, "sync" | "aligned"));
        let (matrix, sources, targets) = match self.name() {
            "wgmma" if m.take("mma_async") => self.warpgroup_product()?,
            "wgmma" => {
                let step = match supported(m.choose(&["fence", "commit_group", "wait_group"]))? {
                    0 => Pipeline::Fence,
                    1 => Pipeline::Commit,
                    _ => Pipeline::Wait(supported(self.operand(0)?.integer())? as usize),
                };
                return Ok(Action::Asynchronous(Box::new(Asynchronous::Products(step))));
            }
            "wmma" if !m.take("mma") => self.tile()?,
            "mma" | "wmma" => self.product()?,
            _ if m.take("m8n8") && self.ty()? == Type::B16 => self.rows()?,
            _ => return Err(Refusal::Unsupported),
        };
        let (kind, members) = (Meeting::Matrix(matrix), Members::Warp);
        Ok(Action::Collective(Box::new(Collective { kind, members, aligned: true, sources, targets })))
    }

    fn rows(&mut self) -> Lowered<Parts> {
        let transposes = self.modifiers.take("trans");
        if self.name() == "movmatrix" {
            return Ok((
                Matrix::Transpose,
                vec![self.input_as(1, Type::B32)?],
                vec![self.target(self.operand(0)?, 32)?],
            ));
        }
        let (count, stores) = (1 << supported(self.modifiers.choose(&["x1", "x2", "x4"]))?, self.name() == "stmatrix");
        let address = self.address(usize::from(!stores), self.space())?;
        let (sources, targets) = match stores {
            true => (self.sources(self.operand(1)?, Type::B32)?, Vec::new()),
            false => (Vec::new(), self.targets(self.operand(0)?, 32)?),
        };
        if sources.len() + targets.len() != count {
            return invalid("the vector has the wrong number of elements");
        }
        Ok((Matrix::Rows { address, stores, transposes }, sources, targets))
    }

    /// The registers must hold the whole fragment, once or several times over.
    fn fits<T>(&self, fragment: Fragment, registers: Vec<T>) -> Lowered<Vec<T>> {
        let needed = supported(fragment.registers())?;
        let fits = registers.len() == needed || self.name() == "wmma" && registers.len().is_multiple_of(needed);
        supported((fits && !registers.is_empty()).then_some(registers))
    }

    fn fragment_sources(&mut self, operand: usize, fragment: Fragment) -> Lowered<Vec<Source>> {
        let sources = self.sources(self.operand(operand)?, register_type(fragment))?;
        self.fits(fragment, sources)
    }

    fn fragment_targets(&mut self, fragment: Fragment) -> Lowered<Vec<Slot>> {
        let targets = self.targets(self.operand(0)?, register_type(fragment).bits())?;
        self.fits(fragment, targets)
    }

    fn tile(&mut self) -> Lowered<Parts> {
        let m = &self.modifiers;
        let stores = supported(m.choose(&["load", "store"]))? == 1;
        let role = [Role::Left, Role::Right, Role::Sum, Role::Sum][supported(m.choose(&["a", "b", "c", "d"]))?];
        let row_major = supported(m.choose(&["col", "row"]))? == 1;
        let element = supported(m.read(element).next().filter(|element| element.bits() >= 8))?;
        let fragment = fragment(role, supported(m.read(shape).next())?, element);
        let address = self.address(usize::from(!stores), self.space())?;
        let packed = if row_major { fragment.columns } else { fragment.rows };
        let mut sources = vec![self.input_or(2, Type::U32, packed as u64)?];
        let mut targets = Vec::new();
        match stores {
            true => sources.extend(self.fragment_sources(1, fragment)?),
            false => targets = self.fragment_targets(fragment)?,
        }
        Ok((Matrix::Tile { address, fragment, stores, row_major }, sources, targets))
    }

    fn describe(&self, factors: [Factor; 2], addend: (Fragment, Vec<Source>), result: Fragment) -> Box<Product> {
        let m = &self.modifiers;
        let counts_differences = m.take("popc") && m.choose(&["and", "xor"]) == Some(1);
        let (accumulates, saturates) = (Source::Constant(1), m.take("satfinite"));
        Box::new(Product { factors, addend, result, accumulates, negates: false, saturates, counts_differences })
    }

    fn product(&mut self) -> Lowered<Parts> {
        let m = &self.modifiers;
        m.ignore(|modifier| matches!(modifier, "row" | "col" | "rn"));
        let (shape, half) = (supported(m.read(shape).next())?, Element::Float(Format::F16));
        let [d, a, b, c] = match m.read(element).collect::<Vec<_>>()[..] {
            [d, c] if self.name() == "wmma" => [d, half, half, c],
            [d, a, b, c] => [d, a, b, c],
            _ => return Err(Refusal::Unsupported),
        };
        let [a, b] = [fragment(Role::Left, shape, a), fragment(Role::Right, shape, b)];
        let [c, d] = [c, d].map(|element| fragment(Role::Sum, shape, element));
        let factors =
            [Factor::Registers(a, self.fragment_sources(1, a)?), Factor::Registers(b, self.fragment_sources(2, b)?)];
        let addend = (c, self.fragment_sources(3, c)?);
        Ok((Matrix::Multiply(self.describe(factors, addend, d)), Vec::new(), self.fragment_targets(d)?))
    }

    /// Each warp of the four computes its own 16 rows.
    fn warpgroup_product(&mut self) -> Lowered<Parts> {
        let m = &self.modifiers;
        let (Some([64, n, k]), &[d, a, b]) = (m.read(shape).next(), &m.read(element).collect::<Vec<_>>()[..]) else {
            return Err(Refusal::Unsupported);
        };
        supported([a, b].iter().all(|element| k * element.bits() as usize == 256).then_some(()))?;
        let [a, b, d] =
            [(Role::Left, a), (Role::Right, b), (Role::Sum, d)].map(|(role, of)| fragment(role, [16, n, k], of));
        let in_registers = matches!(self.operand(1)?, Operand::Vector(_));
        let flags: Vec<i64> = self.instruction.operands.iter().skip(4).filter_map(Operand::integer).collect();
        let mut transposed = flags.iter().skip(2).map(|&flag| flag == 1 && a.element.bits() == 16);
        let mut described = |this: &mut Self, operand, fragment| {
            let descriptor = this.input_as(operand, Type::U64)?;
            Ok(Factor::Described { fragment, descriptor, transposed: transposed.next().unwrap_or(false) })
        };
        let left =
            if in_registers { Factor::Registers(a, self.fragment_sources(1, a)?) } else { described(self, 1, a)? };
        let (factors, addend) = ([left, described(self, 2, b)?], (d, self.fragment_sources(0, d)?));
        let mut product = self.describe(factors, addend, d);
        product.accumulates = self.input_as(3, Type::Pred)?;
        product.negates = flags.iter().take(2).filter(|&&scale| scale == -1).count() == 1;
        Ok((Matrix::Multiply(product), Vec::new(), self.fragment_targets(d)?))
    }
}
