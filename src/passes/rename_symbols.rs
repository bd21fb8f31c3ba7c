//! Gives kernels, functions, parameters, variables and labels plain names, in order.
//!
//! ```text
//! .entry attention_fwd(.param .u64 query)  ->  .entry k(.param .u64 p0)
//! $L__BB0_17:                                  L0:
//! ```

use super::support::copy::{Names, label_mut, with_uses_renamed};
use crate::{
    Edit, Pass, Subject,
    ptx::{Kind, Name, Signature, Space, Symbol, SymbolKind},
};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

pub fn pass() -> Pass {
    Pass::new(
        "rename-symbols",
        "Gives kernels, functions, parameters, variables and labels plain names, in order",
        edits,
    )
    .keeping_behaviour()
    .tidying()
}

/// The system provides these under their own names.
const PROVIDED: [&str; 4] = ["vprintf", "malloc", "free", "__assertfail"];

fn edits(subject: &Subject) -> Vec<Edit> {
    // A script may launch the kernel, or read a variable, by its name.
    [true, false].into_iter().map(|renames_public| rename(subject, &new_names(subject, renames_public))).collect()
}

fn new_names(subject: &Subject, renames_public: bool) -> Names {
    let (module, symbols) = (subject.module(), subject.module().symbols());
    let is_protected = |index: usize| subject.case.protected().contains(&module[index]);
    let pinned: FxHashSet<usize> = (0..module.statements().len())
        .filter(|&index| is_protected(index))
        .flat_map(|index| symbols.references(index))
        .map(|used| used.symbol())
        .collect();
    let prefix = |symbol: &Symbol| {
        let (header, is_global) =
            (module[symbol.declared_at].header(), module.function_at(symbol.declared_at).is_none());
        match symbol.kind {
            SymbolKind::Function if header?.is_kernel => renames_public.then_some("k"),
            SymbolKind::Function => (!PROVIDED.contains(&symbol.name.as_str())).then_some("f"),
            SymbolKind::Label => Some("L"),
            SymbolKind::Variable { .. } if header.is_some() => {
                Some(if symbol.is_input(module) { "p" } else { "result" })
            }
            SymbolKind::Variable { .. } if symbol.declaration(module)?.1.count.is_some() => None,
            SymbolKind::Variable { space: Space::Param, .. } => Some("a"),
            SymbolKind::Variable { space: Space::Reg, .. } => symbol.register_type().is_none().then_some("v"),
            SymbolKind::Variable { .. } => (renames_public || !is_global).then_some("v"),
            SymbolKind::Carry => None,
        }
    };
    let ordered = symbols.all().iter().enumerate().sorted_by_key(|(_, symbol)| (symbol.declared_at, symbol.position));
    let (renamed, kept): (Vec<_>, Vec<_>) = ordered
        .map(|(id, symbol)| {
            (id, symbol, prefix(symbol).filter(|_| !pinned.contains(&id) && !is_protected(symbol.declared_at)))
        })
        .partition(|(.., prefix)| prefix.is_some());
    let taken: FxHashSet<&Name> = kept
        .iter()
        .map(|(_, symbol, _)| &symbol.name)
        .chain(symbols.undeclared().iter().map(|(_, name)| name))
        .collect();
    let mut counts: FxHashMap<(&str, usize), usize> = FxHashMap::default();
    let name = |(id, symbol, prefix): (usize, &Symbol, Option<&'static str>)| {
        let prefix = prefix?;
        let count =
            counts.entry((prefix, if matches!(prefix, "p" | "result") { symbol.declared_at } else { 0 })).or_default();
        let next = || {
            Name::from(match std::mem::replace(count, *count + 1) {
                0 if matches!(prefix, "k" | "result") => prefix.to_owned(),
                number => format!("{prefix}{number}"),
            })
        };
        Some((id, std::iter::repeat_with(next).find(|name| !taken.contains(name))?))
    };
    renamed.into_iter().filter_map(name).collect()
}

fn rename(subject: &Subject, names: &Names) -> Edit {
    let (module, symbols) = (subject.module(), subject.module().symbols());
    let is_function = |symbol: &Symbol| symbol.kind == SymbolKind::Function;
    let declared: FxHashMap<(usize, usize), &Name> = names
        .iter()
        .filter(|(id, _)| !is_function(&symbols[**id]))
        .map(|(&id, name)| ((symbols[id].declared_at, symbols[id].position), name))
        .collect();
    let is_public = |symbol: &Symbol| {
        is_function(symbol) || symbol.kind != SymbolKind::Label && module.function_at(symbol.declared_at).is_none()
    };
    let public: FxHashMap<&str, &Name> = names
        .iter()
        .filter(|(id, _)| is_public(&symbols[**id]))
        .map(|(&id, name)| (symbols[id].name.as_str(), name))
        .collect();
    let mut edit = Edit::new();
    for index in (0..module.statements().len()).filter(|&index| !subject.case.protected().contains(&module[index])) {
        let mut kind = with_uses_renamed(module, index, names);
        let new = |position: usize| declared.get(&(index, position)).map(|name| (*name).clone());
        let parameters = |signature: &mut Signature, new: &dyn Fn(usize) -> Option<Name>| {
            for (position, parameter) in signature.results.iter_mut().chain(&mut signature.parameters).enumerate() {
                parameter.declarators[0].name = new(position).unwrap_or(parameter.name().clone());
            }
        };
        match &mut kind {
            Kind::Header(header) => {
                header.signature.name = public
                    .get(header.signature.name.as_str())
                    .map_or(header.signature.name.clone(), |name| (*name).clone());
                let has_body = header.has_body;
                parameters(&mut header.signature, &|position| {
                    if has_body { new(position) } else { Some(format!("p{position}").into()) }
                });
            }
            Kind::Declaration(declaration) => {
                for (position, declarator) in declaration.declarators.iter_mut().enumerate() {
                    let announced = || {
                        public
                            .get(declarator.name.as_str())
                            .filter(|_| module.function_at(index).is_none())
                            .map(|name| (*name).clone())
                    };
                    declarator.name = new(position).or_else(announced).unwrap_or(declarator.name.clone());
                }
            }
            Kind::Prototype(signature) => parameters(signature, &|_| Some("_".into())),
            _ => {}
        }
        if let Some((label, name)) = label_mut(&mut kind).zip(new(0)) {
            *label = name;
        }
        edit = edit.change(&module[index], kind);
    }
    let Some(mut launch) = subject.case.launch().cloned() else { return edit };
    for name in launch.buffers.iter_mut().filter_map(|buffer| buffer.variable.as_mut()).chain([&mut launch.kernel]) {
        *name = public.get(name.as_str()).map_or(name.clone(), |new| new.to_string());
    }
    edit.relaunch(&subject.case, launch)
}
