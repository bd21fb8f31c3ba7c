//! An opcode's modifiers, ticked off as they are understood. One that is left over makes the instruction
//! unsupported, so that a new modifier is never silently ignored.

use std::cell::Cell;

use crate::ptx::{Opcode, Space, Type};

pub struct Modifiers<'a> {
    opcode: &'a Opcode,
    taken: Cell<u64>,
}

impl<'a> Modifiers<'a> {
    pub fn of(opcode: &'a Opcode) -> Modifiers<'a> {
        Modifiers { opcode, taken: Cell::new(0) }
    }

    pub fn has(&self, name: &str) -> bool {
        self.opcode.has(name)
    }

    /// Takes each modifier that can be read, and gives their meanings in order.
    pub fn read<T>(&self, meaning: impl Fn(&'a str) -> Option<T>) -> impl Iterator<Item = T> {
        self.opcode.modifiers().iter().enumerate().filter_map(move |(index, modifier)| {
            let found = meaning(modifier)?;
            self.taken.set(self.taken.get() | 1u64.unbounded_shl(index as u32));
            Some(found)
        })
    }

    pub fn take(&self, name: &str) -> bool {
        self.choose(&[name]).is_some()
    }

    /// Which of some names is there.
    pub fn choose(&self, names: &[&str]) -> Option<usize> {
        self.read(|modifier| names.iter().position(|name| *name == modifier)).next()
    }

    /// Takes the modifiers that make no difference to a result.
    pub fn ignore(&self, is_harmless: impl Fn(&str) -> bool) {
        self.read(|modifier| is_harmless(modifier).then_some(())).for_each(drop);
    }

    pub fn spaces(&self) -> Vec<Space> {
        self.read(Space::of_modifier).collect()
    }

    pub fn are_understood(&self) -> bool {
        let modifiers = self.opcode.modifiers();
        let left = modifiers.len() - self.taken.get().count_ones() as usize;
        let is_known = |(index, name): (usize, &crate::ptx::Name)| {
            self.taken.get().unbounded_shr(index as u32) & 1 == 1 || name.parse::<Type>().is_ok()
        };
        left <= self.opcode.types().len() && modifiers.iter().enumerate().all(is_known)
    }
}
