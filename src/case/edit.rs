//! An all-or-nothing change to a case.

use std::{ops::Range, sync::Arc};

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Case;
use crate::{
    launch::Launch,
    ptx::{Instruction, Kind, Module, Name, Operand, Statement},
};

/// Edits name statements by identity, so one stays usable while other parts of the case change.
///
/// Two edits conflict if they change one statement, or the launch, in different ways. Edits that were cloned from one
/// start share its changes, which are then made once.
#[derive(Clone, Debug, Default)]
pub struct Edit {
    removed: Vec<Statement>,
    replaced: Vec<(Statement, Vec<Statement>)>,
    inserted: Vec<(Statement, Vec<Statement>)>,
    substituted: Vec<(Statement, Name, Operand)>,
    /// The launch as it must be, and as it becomes.
    launch: Option<(Arc<Launch>, Arc<Launch>)>,
    dropped_flag: Option<String>,
    /// The key of the only case that it suits.
    only_for: Option<blake3::Hash>,
    /// Statements of that case to remove.
    cut: Vec<Range<usize>>,
}

impl Edit {
    pub fn new() -> Edit {
        Edit::default()
    }

    /// Removes the statements at some indices.
    pub fn removing(module: &Module, indices: impl IntoIterator<Item = usize>) -> Edit {
        Edit::new().remove(module, indices)
    }

    /// Removes the statements at some rising indices, which may be nearly all of a huge case. It is an alternative to
    /// all other edits: it suits only the case as it is now, and combines with none.
    pub fn cutting(case: &Case, indices: impl IntoIterator<Item = usize>) -> Edit {
        let join = |one: Range<usize>, next: Range<usize>| {
            if one.end == next.start { Ok(one.start..next.end) } else { Err((one, next)) }
        };
        let cut = indices.into_iter().map(|index| index..index + 1).coalesce(join).collect();
        Edit { only_for: Some(case.key()), cut, ..Edit::new() }
    }

    /// Rewrites the instruction at an index.
    pub fn rewriting(module: &Module, index: usize, instruction: Instruction) -> Edit {
        Edit::new().change_instruction(&module[index], instruction)
    }

    pub fn remove(mut self, module: &Module, indices: impl IntoIterator<Item = usize>) -> Edit {
        self.removed.extend(indices.into_iter().map(|index| module[index].clone()));
        self
    }

    /// Puts new statements, at least one, in the place of an old one.
    pub fn replace(mut self, old: &Statement, new: impl IntoIterator<Item = Statement>) -> Edit {
        self.replaced.push((old.clone(), new.into_iter().collect()));
        self
    }

    /// Rewrites a statement in its place. Nothing happens if it already says this.
    pub fn change(self, old: &Statement, kind: Kind) -> Edit {
        if *old.kind() == kind { self } else { self.replace(old, [old.with_kind(kind)]) }
    }

    pub fn change_instruction(self, old: &Statement, instruction: Instruction) -> Edit {
        self.change(old, Kind::Instruction(instruction))
    }

    /// Adds new statements before one, which other edits remain free to change.
    pub fn insert(mut self, before: &Statement, new: impl IntoIterator<Item = Statement>) -> Edit {
        self.inserted.push((before.clone(), new.into_iter().collect()));
        self
    }

    /// Has an instruction read a value that a register is known to hold, as [`Instruction::replace_reads`] does.
    /// This is an offer: it conflicts with nothing, and lapses if the instruction is changed otherwise.
    pub fn substitute(mut self, reader: &Statement, register: Name, value: Operand) -> Edit {
        self.substituted.push((reader.clone(), register, value));
        self
    }

    /// Replaces a case's launch.
    pub fn relaunch(self, case: &Case, launch: Launch) -> Edit {
        Edit { launch: case.launch.clone().filter(|old| **old != launch).map(|old| (old, Arc::new(launch))), ..self }
    }

    pub fn drop_flag(self, flag: &str) -> Edit {
        Edit { dropped_flag: Some(flag.to_owned()), ..self }
    }

    /// Both edits as one. They must not conflict.
    pub fn and(mut self, other: Edit) -> Edit {
        self.removed.extend(other.removed);
        self.replaced.extend(other.replaced);
        self.inserted.extend(other.inserted);
        self.substituted.extend(other.substituted);
        self.cut.extend(other.cut);
        self.only_for = self.only_for.or(other.only_for);
        Edit { launch: self.launch.or(other.launch), dropped_flag: self.dropped_flag.or(other.dropped_flag), ..self }
    }

    /// About how many statements this edit touches.
    pub(crate) fn weight(&self) -> usize {
        (self.removed.len() + self.replaced.len() + self.cut.iter().map(Range::len).sum::<usize>()).max(1)
    }

    /// Whether this edit has something left to do in a case, and may do it.
    pub fn applies_to(&self, case: &Case) -> bool {
        let has_launch = |launch: &Arc<Launch>| case.launch.as_ref().is_some_and(|own| Arc::ptr_eq(own, launch));
        let pending = || self.replaced.iter().chain(&self.inserted).filter(|(_, new)| !is_made(new, case));
        let may_change = |old: &Statement| !case.protected().contains(old);
        let is_possible = self.only_for.is_none_or(|key| key == case.key())
            && pending().all(|(old, _)| case.contains(old))
            && self.launch.as_ref().is_none_or(|(old, new)| has_launch(old) || has_launch(new))
            && (case.protected().is_empty()
                || self.replaced.iter().map(|(old, _)| old).chain(&self.removed).all(may_change));
        is_possible
            && (!self.cut.is_empty()
                || pending().next().is_some()
                || self.removed.iter().any(|old| case.contains(old))
                || self.substituted.iter().any(|(reader, ..)| case.contains(reader) && may_change(reader))
                || self.launch.as_ref().is_some_and(|(old, _)| has_launch(old))
                || self.dropped_flag.as_ref().is_some_and(|flag| case.flags.contains(flag)))
    }
}

fn is_made(new: &[Statement], case: &Case) -> bool {
    new.iter().any(|statement| case.contains(statement))
}

/// The case with every edit that applies and fits with those before it, and no repairs.
pub(super) fn splice<'a>(case: &Case, edits: impl IntoIterator<Item = &'a Edit>) -> Option<Case> {
    let mut changes: FxHashMap<&Statement, &[Statement]> = FxHashMap::default();
    let mut insertions: FxHashMap<&Statement, Vec<&Statement>> = FxHashMap::default();
    let mut substitutions: FxHashMap<&Statement, Vec<(&Name, &Operand)>> = FxHashMap::default();
    let mut is_cut = vec![false; case.module.statements().len()];
    let mut inserted = FxHashSet::default();
    let (mut launch, mut flags, mut any) = (None, case.flags.clone(), false);
    for edit in edits.into_iter().filter(|edit| edit.applies_to(case)) {
        let own = || {
            edit.removed.iter().map(|old| (old, &[][..])).chain(edit.replaced.iter().map(|(old, new)| (old, &new[..])))
        };
        let own_launch = edit.launch.as_ref().map(|(_, new)| new);
        if any && edit.only_for.is_some()
            || launch.zip(own_launch).is_some_and(|(one, other)| !Arc::ptr_eq(one, other))
            || own().any(|(old, new)| changes.get(old).is_some_and(|made| *made != new))
        {
            continue;
        }
        changes.extend(own());
        for (anchor, new) in edit.inserted.iter().filter(|(_, new)| !is_made(new, case)) {
            insertions.entry(anchor).or_default().extend(new.iter().filter(|statement| inserted.insert(*statement)));
        }
        for (reader, register, value) in
            edit.substituted.iter().filter(|(reader, ..)| !case.protected().contains(reader))
        {
            substitutions.entry(reader).or_default().push((register, value));
        }
        flags.retain(|flag| Some(flag) != edit.dropped_flag.as_ref());
        (launch, any) = (launch.or(own_launch), true);
        if edit.only_for.is_some() {
            edit.cut.iter().for_each(|range| is_cut[range.clone()].fill(true));
            break;
        }
    }
    let mut statements = Vec::new();
    for (statement, is_cut) in case.module.statements().iter().zip(is_cut) {
        statements.extend(insertions.get(statement).into_iter().flatten().copied().cloned());
        match changes.get(statement) {
            Some(new) => statements.extend_from_slice(new),
            None if is_cut => {}
            None => statements.push(
                substitutions
                    .get(statement)
                    .and_then(|values| substituted(statement, values))
                    .unwrap_or_else(|| statement.clone()),
            ),
        }
    }
    any.then(|| Case {
        module: Module::new(statements),
        flags,
        launch: launch.or(case.launch.as_ref()).cloned(),
        is_guarded: case.is_guarded,
        derived: Arc::default(),
    })
}

fn substituted(statement: &Statement, values: &[(&Name, &Operand)]) -> Option<Statement> {
    let old = statement.instruction()?;
    let mut new = old.clone();
    values.iter().for_each(|(register, value)| new.replace_reads(register, value));
    (new != *old).then(|| statement.with_kind(Kind::Instruction(new)))
}
