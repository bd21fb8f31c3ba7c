//! An instruction's name and modifiers, split once and shared by every instruction that spells them alike.

use std::{fmt, sync::Arc};

use super::{Name, Space, Spec, Type};

/// Such as `ld.global.v2.u32`. Modifiers are kept without their dots.
#[derive(Clone, Debug)]
pub struct Opcode(Arc<Parts>);

#[derive(Debug)]
struct Parts {
    name: Name,
    modifiers: Vec<Name>,
    types: Vec<Type>,
    space: Option<Space>,
    spec: &'static Spec,
}

impl Opcode {
    pub fn new(text: &str) -> Opcode {
        let mut words = text.split('.').map(|word| Name::new(word.trim()));
        let name = words.next().unwrap_or_default();
        let modifiers: Vec<Name> = words.collect();
        Opcode(Arc::new(Parts {
            types: modifiers.iter().filter_map(|modifier| modifier.parse().ok()).collect(),
            space: modifiers.iter().find_map(|modifier| Space::of_modifier(modifier)),
            spec: Spec::find(&name, &modifiers),
            name,
            modifiers,
        }))
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn modifiers(&self) -> &[Name] {
        &self.0.modifiers
    }

    pub fn has(&self, modifier: &str) -> bool {
        self.0.modifiers.iter().any(|own| own == modifier)
    }

    /// The modifiers that are types, in order.
    pub fn types(&self) -> &[Type] {
        &self.0.types
    }

    /// The last type, which is that of the sources.
    pub fn ty(&self) -> Option<Type> {
        self.0.types.last().copied()
    }

    /// The first state space named.
    pub fn space(&self) -> Option<Space> {
        self.0.space
    }

    /// The `N` of a `.vN` modifier, or 1.
    pub fn vector(&self) -> usize {
        self.0.modifiers.iter().find_map(|modifier| modifier.strip_prefix('v')?.parse().ok()).unwrap_or(1)
    }

    /// This opcode's row of the instruction table.
    pub fn spec(&self) -> &'static Spec {
        self.0.spec
    }

    /// This opcode with another state space in place of the one that it names.
    pub fn in_space(&self, space: Space) -> Opcode {
        self.map_modifiers(|modifier| {
            Some(Space::of_modifier(modifier).map_or(modifier.clone(), |_| space.to_string().into()))
        })
    }

    /// This opcode with each modifier replaced or dropped.
    pub fn map_modifiers(&self, change: impl FnMut(&Name) -> Option<Name>) -> Opcode {
        let words = std::iter::once(self.0.name.clone()).chain(self.0.modifiers.iter().filter_map(change));
        Opcode::new(&itertools::join(words, "."))
    }
}

impl PartialEq for Opcode {
    fn eq(&self, other: &Opcode) -> bool {
        self.0.name == other.0.name && self.0.modifiers == other.0.modifiers
    }
}

impl fmt::Display for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())?;
        self.modifiers().iter().try_for_each(|modifier| write!(f, ".{modifier}"))
    }
}
