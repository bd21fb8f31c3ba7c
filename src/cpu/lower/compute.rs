//! Pure instructions. One that is packed or has two results becomes several assignments through temporaries, so that
//! each formula stays scalar and doubt about one half does not spread to the other.

use super::{Lowered, Lowering, Refusal, invalid, supported};
use crate::{
    cpu::{
        code::{Assignment, Slot, Source},
        formula::{Formula, Rule, convert, float, integer, integer::Integer, video},
        value::{Format, Rounding, low_bits},
    },
    ptx::{Operand, SymbolKind, Type},
};

/// The type of each half of a packed type, and how many there are.
pub fn unpacked(ty: Type) -> (Type, usize) {
    match ty {
        Type::U16x2 => (Type::U16, 2),
        Type::S16x2 => (Type::S16, 2),
        Type::F16x2 => (Type::F16, 2),
        Type::Bf16x2 => (Type::Bf16, 2),
        Type::F32x2 => (Type::F32, 2),
        Type::E4m3x2 => (Type::E4m3, 2),
        Type::E5m2x2 => (Type::E5m2, 2),
        _ => (ty, 1),
    }
}

impl Lowering<'_, '_> {
    fn assign(&mut self, target: Slot, formula: Formula, inputs: &[Source]) {
        let sources = std::array::from_fn(|index| inputs.get(index).copied().unwrap_or(Source::Constant(0)));
        self.assignments.push(Assignment { target, formula, sources, count: inputs.len() });
    }

    fn intermediate(&mut self, formula: Formula, inputs: &[Source]) -> Source {
        let slot = self.temporary();
        self.assign(slot, formula, inputs);
        Source::Register(slot)
    }

    /// Assigns to the first operand, after checking how many operands the instruction has.
    fn finish(&mut self, formula: Formula, inputs: &[Source], operands: usize) -> Lowered<()> {
        supported((self.instruction.operands.len() == operands).then_some(()))?;
        let target = self.target(self.operand(0)?, formula.bits)?;
        self.assign(target, formula, inputs);
        Ok(())
    }

    fn inputs(&mut self, count: usize) -> Lowered<Vec<Source>> {
        (1..=count).map(|index| self.input(index)).collect()
    }

    /// One half of each input, if their type is packed.
    fn halves(&mut self, inputs: &[Source], ty: Type, half: usize) -> Vec<Source> {
        let (element, count) = unpacked(ty);
        let part =
            |&input: &Source| self.intermediate(Formula::slice(half * element.bytes(), element.bits()), &[input]);
        if count == 1 { inputs.to_vec() } else { inputs.iter().map(part).collect() }
    }

    pub(super) fn compute(&mut self) -> Lowered<()> {
        let (name, types) = (self.name(), self.instruction.opcode.types());
        match (name, types) {
            ("mov", &[ty]) => self.copy_value(ty),
            ("cvt", _) if self.modifiers.take("pack") => self.pack(),
            ("cvt", &[to, from]) => self.convert(to, from),
            ("setp", &[ty]) => self.set_predicates(ty),
            ("set", &[to, from]) => self.set(to, from),
            ("selp", &[ty]) => self.inputs(3).and_then(|inputs| self.finish(Formula::select(ty.bits()), &inputs, 4)),
            ("slct", &[ty, by]) => self.select_by_sign(ty, by),
            ("dp4a" | "dp2a", &[a, b]) => {
                let first = if name == "dp2a" { 2 * supported(self.modifiers.choose(&["lo", "hi"]))? } else { 0 };
                let count = if name == "dp4a" { 4 } else { 2 };
                let inputs = self.inputs(3)?;
                self.finish(integer::dot_product(count, first as u32, [a.is_signed(), b.is_signed()]), &inputs, 4)
            }
            ("createpolicy", _) => {
                self.modifiers.ignore(|_| true);
                let token = Formula::new(64, Rule::Whole, |_| 0).unspecified_if(|_| true);
                self.finish(token, &[], self.instruction.operands.len())
            }
            _ if name.starts_with('v') => self.video(),
            (_, &[ty]) if self.instruction.reads_carry() || self.instruction.writes_carry() => self.with_carry(ty),
            ("lop3", _) if self.instruction.operands.len() == 6 => self.look_up_and_test(),
            (_, &[ty]) => self.arithmetic(ty),
            _ => Err(Refusal::Unsupported),
        }
    }

    fn scalar(&self, ty: Type) -> Lowered<(Formula, usize)> {
        supported(match Format::of(ty) {
            Some(format) if format.is_tracked() => float::formula(self.name(), format, &self.modifiers),
            _ => Integer::of(ty).and_then(|int| integer::formula(self.name(), int, &self.modifiers)),
        })
    }

    fn arithmetic(&mut self, ty: Type) -> Lowered<()> {
        let (element, halves) = unpacked(ty);
        let (formula, count) = self.scalar(element)?;
        if let Some(inputs) = (ty == Type::F64 && count == 3).then(|| self.refined_reciprocal()).flatten() {
            return self.finish(float::refinement(), &inputs, 4);
        }
        let typed = |index| self.instruction.operand_type(index).unwrap_or(Type::U32);
        let types: Vec<Type> = (1..=count).map(typed).collect();
        let inputs = (1..).zip(types).map(|(index, ty)| self.input_as(index, ty)).collect::<Lowered<Vec<_>>>()?;
        if halves == 1 {
            return self.finish(formula, &inputs, count + 1);
        }
        supported((formula.bits == element.bits()).then_some(()))?;
        let [low, high] = [0, 1].map(|half| self.halves(&inputs, ty, half));
        let results = [self.intermediate(formula, &low), self.intermediate(self.scalar(element)?.0, &high)];
        self.finish(Formula::join(2, element.bits()), &results, count + 1)
    }

    fn copy_value(&mut self, ty: Type) -> Lowered<()> {
        self.modifiers.choose(&["v2", "v4"]);
        let (to, from) = (self.operand(0)?, self.operand(1)?);
        let [to_type, from_type] = [0, 1].map(|index| supported(self.instruction.operand_type(index)));
        let (to_bits, from_type) = (to_type?.bits().min(64), from_type?);
        let (targets, mut sources) = (self.targets(to, to_bits)?, self.sources(from, from_type)?);
        let from_bits = from_type.bits().min(64);
        let total = ty.bits() as usize * self.instruction.opcode.vector();
        if targets.len() * to_bits as usize != total || sources.len() * from_bits as usize != total {
            return Err(Refusal::Unsupported);
        }
        if targets.len() > 1 {
            // The targets may overlap the sources.
            sources =
                sources.into_iter().map(|part| self.intermediate(Formula::slice(0, from_bits), &[part])).collect();
        }
        for (index, target) in targets.into_iter().enumerate() {
            let (start, count) = (index as u32 * to_bits, to_bits / from_bits);
            let parts = &sources[(start / from_bits) as usize..];
            match count {
                0 | 1 => self.assign(target, Formula::slice((start % from_bits / 8) as usize, to_bits), &parts[..1]),
                2 | 4 if from_bits >= 8 => {
                    self.assign(target, Formula::join(count, from_bits), &parts[..count as usize])
                }
                _ => return Err(Refusal::Unsupported),
            }
        }
        Ok(())
    }

    fn convert(&mut self, to: Type, from: Type) -> Lowered<()> {
        let ((to_element, count), (from_element, from_count)) = (unpacked(to), unpacked(from));
        let target = self.target(self.operand(0)?, to.bits())?;
        let bits = self.width(target);
        let formula = |this: &Self| supported(convert::formula(to_element, from_element, bits, &this.modifiers));
        let inputs = (1..=count / from_count).map(|index| self.input_as(index, from)).collect::<Lowered<Vec<_>>>()?;
        let halves = match (count, from_count) {
            (1, 1) => return self.finish(formula(self)?, &inputs, 2),
            (2, 1) => [inputs[1], inputs[0]],
            (2, 2) => [0, 1].map(|half| self.halves(&inputs, from, half)[0]),
            _ => return Err(Refusal::Unsupported),
        };
        supported(Format::of(to))?;
        let results =
            [self.intermediate(formula(self)?, &halves[..1]), self.intermediate(formula(self)?, &halves[1..])];
        self.finish(Formula::join(2, to_element.bits()), &results, inputs.len() + 1)
    }

    fn pack(&mut self) -> Lowered<()> {
        let narrow = supported(self.modifiers.choose(&["u2", "s2", "u4", "s4", "u8", "s8", "u16", "s16"]))?;
        self.modifiers.take("sat");
        let inputs = [self.input(1)?, self.input(2)?, self.input_or(3, Type::U32, 0)?];
        let formula = convert::pack(Integer::new(2 << (narrow / 2), narrow % 2 == 1));
        self.finish(formula, &inputs, self.instruction.operands.len())
    }

    fn comparison(&self, ty: Type) -> Lowered<Formula> {
        supported(match Format::of(ty) {
            Some(format) => float::compare(format, &self.modifiers),
            None => Integer::of(ty).and_then(|int| integer::compare(int, &self.modifiers)),
        })
    }

    /// Combines a predicate with an operand, if the instruction has `.and`, `.or` or `.xor`.
    fn combined(&mut self, test: Source, operand: usize) -> Lowered<Source> {
        let names = ["and", "or", "xor"];
        let Some(index) = self.modifiers.choose(&names) else { return Ok(test) };
        let (formula, _) = supported(integer::formula(names[index], Integer::new(1, false), &self.modifiers))?;
        let other = self.input_as(operand, Type::Pred)?;
        Ok(self.intermediate(formula, &[test, other]))
    }

    /// The outcome of comparing each half.
    fn tests(&mut self, ty: Type) -> Lowered<Vec<Source>> {
        let ((element, count), inputs) = (unpacked(ty), self.inputs(2)?);
        let test = |half| {
            let inputs = self.halves(&inputs, ty, half);
            Ok(self.intermediate(self.comparison(element)?, &inputs))
        };
        (0..count).map(test).collect()
    }

    fn set_predicates(&mut self, ty: Type) -> Lowered<()> {
        let targets = self.target_pair([1, 1])?;
        if targets.len() == 1 && self.instruction.operands.len() == 3 && !ty.is_packed() {
            let inputs = self.inputs(2)?;
            return self.finish(self.comparison(ty)?, &inputs, 3);
        }
        let mut tests = self.tests(ty)?;
        if let [Source::Register(slot)] = tests[..] {
            tests.push(Source::Not(slot));
        }
        let results = tests.into_iter().take(targets.len()).map(|test| self.combined(test, 3));
        for (result, target) in results.collect::<Lowered<Vec<_>>>()?.into_iter().zip(targets) {
            self.assign(target, Formula::slice(0, 1), &[result]);
        }
        Ok(())
    }

    fn set(&mut self, to: Type, from: Type) -> Lowered<()> {
        let tests = self.tests(from)?;
        let bits = to.bits() / tests.len() as u32;
        let truth = Format::of(to).map_or(low_bits(bits), |format| format.encode(1.0, Rounding::Nearest));
        let mut halves = Vec::new();
        for test in tests {
            let inputs = [Source::Constant(truth), Source::Constant(0), self.combined(test, 3)?];
            halves.push(self.intermediate(Formula::select(bits), &inputs));
        }
        let formula = if halves.len() == 2 && bits >= 8 { Formula::join(2, bits) } else { Formula::slice(0, bits) };
        self.finish(formula, &halves, self.instruction.operands.len())
    }

    fn select_by_sign(&mut self, ty: Type, by: Type) -> Lowered<()> {
        let opcode = crate::ptx::Opcode::new(if self.modifiers.take("ftz") { "setp.ge.ftz" } else { "setp.ge" });
        let modifiers = crate::cpu::modifiers::Modifiers::of(&opcode);
        let test = supported(match by {
            Type::F32 => float::compare(Format::F32, &modifiers),
            _ => integer::compare(Integer::new(32, true), &modifiers),
        })?;
        let mut inputs = self.inputs(3)?;
        inputs[2] = self.intermediate(test, &[inputs[2], Source::Constant(0)]);
        self.finish(Formula::select(ty.bits()), &inputs, 4)
    }

    /// `lop3.or` and `lop3.and`, which also say whether the result is zero.
    fn look_up_and_test(&mut self) -> Lowered<()> {
        let inputs = (1..=4).map(|index| self.input_as(index, Type::B32)).collect::<Lowered<Vec<_>>>()?;
        let value = self.intermediate(self.scalar(Type::B32)?.0, &inputs);
        let test = self.intermediate(Formula::new(1, Rule::Whole, |[a, ..]| (a != 0).into()), &[value]);
        let results = [(value, 32), (self.combined(test, 5)?, 1)];
        for (target, (result, bits)) in self.target_pair([32, 1])?.into_iter().zip(results) {
            self.assign(target, Formula::slice(0, bits), &[result]);
        }
        Ok(())
    }

    fn with_carry(&mut self, ty: Type) -> Lowered<()> {
        let (int, stem) = (supported(Integer::of(ty))?, self.name().trim_end_matches('c'));
        let symbols = self.builder.program.symbols;
        let mut used = symbols.references(self.statement).iter().map(|reference| reference.symbol());
        let flag = self.builder.slots(supported(used.find(|&symbol| symbols[symbol].kind == SymbolKind::Carry))?)?.0;
        let mut inputs = match stem {
            "add" | "sub" => self.inputs(2)?,
            "mad" if !self.modifiers.has("wide") => {
                let (factors, (product, _)) =
                    (self.inputs(2)?, supported(integer::formula("mul", int, &self.modifiers))?);
                vec![self.intermediate(product, &factors), self.input(3)?]
            }
            _ => return Err(Refusal::Unsupported),
        };
        let without_carry = Source::Constant((stem == "sub").into());
        inputs.push(if self.instruction.reads_carry() { Source::Register(flag) } else { without_carry });
        let [sum, carry] = integer::with_carry(int.bits, stem == "sub");
        let sum = self.intermediate(sum, &inputs);
        if self.modifiers.take("cc") {
            self.assign(flag, carry, &inputs);
        }
        self.finish(Formula::slice(0, int.bits), &[sum], if stem == "mad" { 4 } else { 3 })
    }

    fn video(&mut self) -> Lowered<()> {
        let (mut plain, mut shape) = (Vec::new(), video::Operands { selectors: [None; 3], negated: [false; 3] });
        if !(3..=4).contains(&self.instruction.operands.len()) {
            return invalid("a video instruction has three or four operands");
        }
        for (index, mut operand) in self.instruction.operands.iter().enumerate() {
            if let (Operand::Negated(inner), 1..) = (operand, index) {
                (operand, shape.negated[index - 1]) = (inner, true);
            }
            plain.push(match operand {
                Operand::Part(name, selector) if index < 3 => {
                    shape.selectors[index] = Some(selector);
                    Operand::Name(name.clone())
                }
                _ => operand.clone(),
            });
        }
        let formula = supported(video::formula(self.name(), self.instruction.opcode.types(), &shape, &self.modifiers))?;
        let inputs = plain[1..].iter().map(|operand| self.source(operand, Type::B32)).collect::<Lowered<Vec<_>>>()?;
        let target = self.target(&plain[0], 32)?;
        self.assign(target, formula, &inputs);
        Ok(())
    }
}
