//! Copies of statements under new names.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::fresh::{Fresh, in_body};
use crate::ptx::{Declaration, Declarator, Kind, Module, Name, Space, Statement, SymbolId};

pub type Names = FxHashMap<SymbolId, Name>;

/// A statement with the names that it uses replaced.
pub fn with_uses_renamed(module: &Module, index: usize, names: &Names) -> Kind {
    let mut kind = module[index].kind().clone();
    kind.rename_uses(&mut |name| {
        if let Some(new) = module.symbols().lookup(index, name).and_then(|symbol| names.get(&symbol)) {
            *name = new.clone();
        }
    });
    kind
}

/// The name that a label, a target list or a prototype declares.
pub fn label_mut(kind: &mut Kind) -> Option<&mut Name> {
    match kind {
        Kind::Label(name) => Some(name),
        Kind::Targets(list) => Some(&mut list.name),
        Kind::Prototype(signature) => Some(&mut signature.name),
        _ => None,
    }
}

/// A copy of a range, each statement with the index of its original. The symbols that the range declares get fresh
/// names, which are added to `names`; those that `is_shared` picks are left to the original instead.
pub fn copy(
    module: &Module,
    range: Range<usize>,
    names: &mut Names,
    fresh: &mut Fresh,
    is_shared: impl Fn(SymbolId) -> bool,
) -> Vec<(usize, Kind)> {
    let symbols = module.symbols();
    let mut declared: FxHashMap<usize, Vec<SymbolId>> = FxHashMap::default();
    for symbol in range.clone().flat_map(|index| symbols.references(index)).map(|used| used.symbol()) {
        if range.contains(&symbols[symbol].declared_at) && !names.contains_key(&symbol) && !is_shared(symbol) {
            let sigil = if symbols[symbol].space() == Some(Space::Reg) { "%" } else { "" };
            names.insert(symbol, format!("{sigil}{}", fresh.name()).into());
            declared.entry(symbols[symbol].declared_at).or_default().push(symbol);
        }
    }
    let copy_of = |index: usize| {
        let (mut kind, own) = (with_uses_renamed(module, index, names), declared.get(&index));
        match &mut kind {
            Kind::Declaration(declaration) => {
                let renamed = |symbol: &SymbolId| Declarator {
                    name: names[symbol].clone(),
                    count: None,
                    ..declaration.declarators[symbols[*symbol].position].clone()
                };
                **declaration =
                    Declaration { declarators: own?.iter().map(renamed).collect(), ..(**declaration).clone() };
            }
            Kind::Comment | Kind::Opaque | Kind::Directive(_) => return None,
            other => {
                if let Some(label) = label_mut(other) {
                    *label = names[&own?[0]].clone();
                }
            }
        }
        Some((index, kind))
    };
    range.filter_map(copy_of).collect()
}

pub fn statements(copies: Vec<(usize, Kind)>) -> impl Iterator<Item = Statement> {
    copies.into_iter().map(|(_, kind)| in_body(kind))
}
