//! Finding what nothing needs, and clearing away what an edit has just left in that state.

use rustc_hash::FxHashSet;

use super::Case;
use crate::ptx::{Effect, Kind, Module, Slice, Space, SymbolKind};

/// How much goes with an edit. What was already unneeded before it stays, since the bug may live there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sweep {
    /// Declarations, labels and braces that the edit left unused.
    #[default]
    Names,
    /// Also instructions that it left dead, and functions that it left uncalled.
    Code,
}

pub(super) fn sweep(before: &Case, mut case: Case, sweep: Sweep) -> Case {
    if sweep == Sweep::Code {
        case = without(&case, &dead_code(&case, before.derived.dead.get_or_init(|| dead_ends(before))));
    }
    let unused_before =
        || unused_names(&before.module).into_iter().flatten().map(|index| before.module[index].origin()).collect();
    let kept = before.derived.unused.get_or_init(unused_before);
    let is_new = |group: &Vec<usize>| {
        group.iter().any(|&index| !kept.contains(&case.module[index].origin()))
            && group.iter().all(|&index| !before.protected().contains(&case.module[index]))
    };
    let unused: Vec<usize> = unused_names(&case.module).into_iter().filter(is_new).flatten().collect();
    without(&case, &unused)
}

/// The origins of the dead statements that not even dead code reads.
fn dead_ends(case: &Case) -> FxHashSet<u64> {
    let dead = dead_code(case, &FxHashSet::default());
    let mut read = Slice::new(&case.module);
    dead.iter().for_each(|&index| read.add_inputs(index, |_| true));
    let is_end = |&index: &usize| !read.contains(index) || case.module[index].instruction().is_none();
    dead.into_iter().filter(is_end).map(|index| case.module[index].origin()).collect()
}

fn without(case: &Case, indices: &[usize]) -> Case {
    if indices.is_empty() {
        return case.clone();
    }
    let mut stays = vec![true; case.module.statements().len()];
    indices.iter().for_each(|&index| stays[index] = false);
    let statements = case.module.statements().iter().zip(stays).filter(|(_, stays)| *stays);
    case.with_module(Module::new(statements.map(|(statement, _)| statement.clone()).collect()))
}

/// The instructions that no effect depends on, and all of each function that nothing can call, in order.
/// Statements whose origin is in `kept` count as effects.
pub(crate) fn dead_code(case: &Case, kept: &FxHashSet<u64>) -> Vec<usize> {
    let (module, symbols, flow) = (case.module(), case.module().symbols(), case.module().flow());
    let is_kept = |index: usize| kept.contains(&module[index].origin()) || case.protected().contains(&module[index]);
    let mut live = Slice::new(module);
    let mut branches = Vec::new();
    for (index, instruction) in module.instructions() {
        let writes_parameter = || {
            symbols
                .references(index)
                .iter()
                .any(|used| used.writes() && symbols[used.symbol()].space() == Some(Space::Param))
        };
        match instruction.effect() {
            _ if is_kept(index) => live.add(index),
            _ if !flow.is_reachable(index) => {}
            Effect::Branch => branches.push(index),
            Effect::Store if writes_parameter() => {}
            effect
                if effect.is_removable()
                    && !instruction.opcode.has("volatile")
                    && !instruction.opcode.has("acquire") => {}
            _ => live.add(index),
        }
    }
    // A function's results are read where it ends.
    module
        .functions()
        .iter()
        .filter(|function| function.body.end < module.statements().len())
        .for_each(|function| live.add(function.body.end));
    keep_branches_over(module, &mut live, branches);

    let mut dead: Vec<usize> =
        module.instructions().map(|(index, _)| index).filter(|&index| !live.contains(index)).collect();
    let has_kernel = module.functions().iter().any(|function| module.header(function).is_kernel);
    let is_root =
        |function: &crate::ptx::Function| !has_kernel || module.header(function).is_kernel || is_kept(function.header);
    let mut called: FxHashSet<usize> =
        module.functions().iter().filter(|function| is_root(function)).map(|function| function.header).collect();
    let outside = (0..module.statements().len())
        .filter(|&index| module[index].declaration().is_some())
        .map(|index| index..index + 1);
    let mut work: Vec<_> = module
        .functions()
        .iter()
        .filter(|function| is_root(function))
        .map(|function| function.body.clone())
        .chain(outside)
        .collect();
    while let Some(range) = work.pop() {
        // A list of targets counts only through a live call.
        let users = range.filter(|&index| match module[index].kind() {
            Kind::Instruction(_) => live.contains(index),
            Kind::Targets(_) => is_kept(index),
            _ => true,
        });
        for symbol in users.flat_map(|index| module.named_by(index)).map(|symbol| &symbols[symbol]) {
            if symbol.kind == SymbolKind::Function && called.insert(symbol.declared_at) {
                work.extend(module.function_at(symbol.declared_at).map(|function| function.body.clone()));
            }
        }
    }
    dead.extend(
        module
            .functions()
            .iter()
            .filter(|function| !called.contains(&function.header))
            .flat_map(|function| module.extent(function)),
    );
    dead.sort_unstable();
    dead.dedup();
    dead
}

/// A branch matters if a live instruction lies between it and a target. Otherwise, falling through ends the same.
fn keep_branches_over(module: &Module, live: &mut Slice, branches: Vec<usize>) {
    let mut spans: Vec<_> = branches.into_iter().map(|branch| (branch, module.span(branch))).collect();
    while !spans.is_empty() {
        let marked: Vec<usize> =
            module.instructions().map(|(index, _)| index).filter(|&index| live.contains(index)).collect();
        let waiting = spans.len();
        spans.retain(|(branch, span)| {
            let matters = marked
                .get(marked.partition_point(|&index| index < span.start))
                .is_some_and(|index| span.contains(index));
            if matters {
                live.add(*branch);
            }
            !matters
        });
        if spans.len() == waiting {
            break;
        }
    }
}

/// Declarations, labels and lists that nothing uses, and braces that scope nothing; each as the statements to remove.
pub(crate) fn unused_names(module: &Module) -> Vec<Vec<usize>> {
    let symbols = module.symbols();
    let mut used = vec![false; module.statements().len()];
    let mut first_uses = vec![usize::MAX; module.statements().len()];
    let mut functions = rustc_hash::FxHashMap::default();
    for (index, symbol) in (0..used.len())
        .flat_map(|index| symbols.references(index).iter().map(move |reference| (index, &symbols[reference.symbol()])))
    {
        used[symbol.declared_at] = true;
        if symbol.kind == SymbolKind::Function {
            first_uses[symbol.declared_at] = first_uses[symbol.declared_at].min(index);
            functions.insert(&symbol.name, symbol.declared_at);
        }
    }
    let mut unused = Vec::new();
    // Each open brace with the unused names after it, and whether it must stay. Without it, those names could clash.
    let mut blocks: Vec<(Vec<usize>, bool)> = Vec::new();
    for (index, statement) in module.statements().iter().enumerate() {
        let is_used = match statement.kind() {
            Kind::Open => {
                blocks.push((vec![index], blocks.is_empty()));
                continue;
            }
            Kind::Close => {
                unused.extend(blocks.pop().filter(|(_, stays)| !stays).map(|(start, _)| [start, vec![index]].concat()));
                continue;
            }
            // A prototype serves while the function has no body, or is used before it.
            Kind::Header(header) if !header.has_body => {
                functions.get(&header.signature.name).is_some_and(|&at| at == index || first_uses[at] < at)
            }
            Kind::Declaration(_) | Kind::Label(_) | Kind::Targets(_) | Kind::Prototype(_) => used[index],
            _ => continue,
        };
        unused.extend((!is_used).then(|| vec![index]));
        if let Some((start, stays)) = blocks.last_mut() {
            start.extend((!is_used).then_some(index));
            *stays |= is_used;
        }
    }
    unused
}
