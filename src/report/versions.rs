//! Which of the installed compilers have the bug, at each level of optimisation.

use itertools::Itertools;
use rayon::prelude::*;

use super::probe::{Presence, Probe};
use crate::{
    Result,
    toolchain::{self, Build, Compiler, Tool},
};

/// ptxas optimises at this level unless told otherwise, and the driver's JIT at the next.
const DEFAULT_LEVEL: u32 = 3;

/// Empty where the symptoms use no real compiler.
#[derive(Default)]
pub struct Table {
    pub levels: Vec<u32>,
    /// From the oldest version.
    pub rows: Vec<Row>,
    /// The suspect's row and column.
    pub own: (usize, usize),
}

pub struct Row {
    pub compiler: Compiler,
    pub cells: Vec<Presence>,
}

pub fn release(compiler: &Compiler) -> Option<Vec<u32>> {
    if let Compiler::Ptxas(ptxas) = compiler { ptxas.release() } else { None }
}

pub fn with_compiler(build: &Build, compiler: &Compiler) -> Build {
    Build { compiler: compiler.clone(), ..build.clone() }
}

pub fn survey(probe: &Probe) -> Result<Table> {
    if !probe.has_real_suspect() {
        return Ok(Table::default());
    }
    let suspect = probe.suspect();
    let is_jit = matches!(suspect.compiler, Compiler::Jit | Compiler::JitLink);
    let own_level = suspect.level().unwrap_or(DEFAULT_LEVEL + u32::from(is_jit));
    let levels = (0..=DEFAULT_LEVEL).chain([own_level]).unique().collect_vec();
    let installed = toolchain::installed(Tool::Ptxas, &probe.cancel).into_iter().map(Compiler::Ptxas);
    let others = probe.bug.control().map(|control| control.compiler.clone()).into_iter().chain(installed);
    let compilers = std::iter::once(suspect.compiler.clone()).chain(others.filter(|other| release(other).is_some()));
    let compilers = compilers.unique_by(release).sorted_by_key(release).collect_vec();
    let cell = |compiler: &Compiler, level: u32| match *compiler == suspect.compiler && level == own_level {
        true => Ok(Presence::Bug),
        false => probe.ask(&with_compiler(&suspect, compiler).at_level(level), probe.case()),
    };
    let row = |compiler: &Compiler| {
        let cells = levels.par_iter().map(|&level| cell(compiler, level)).collect::<Result<_>>()?;
        Ok(Row { compiler: compiler.clone(), cells })
    };
    let own_row = compilers.iter().take_while(|compiler| **compiler != suspect.compiler).count();
    let own = (own_row, levels.iter().take_while(|level| **level != own_level).count());
    Ok(Table { rows: compilers.par_iter().map(row).collect::<Result<_>>()?, levels, own })
}

impl Table {
    /// The suspect's compiler at each level below its own, from the highest.
    pub fn lower_levels(&self) -> impl Iterator<Item = (u32, Presence)> {
        (0..self.own.1).rev().map(|column| (self.levels[column], self.rows[self.own.0].cells[column]))
    }

    /// The other compilers at the suspect's level: the newer ones, then the older, each from the nearest.
    pub fn other_compilers(&self) -> impl Iterator<Item = (&Compiler, Presence)> {
        let rows = (self.own.0 + 1..self.rows.len()).chain((0..self.own.0).rev());
        rows.map(|row| (&self.rows[row].compiler, self.rows[row].cells[self.own.1]))
    }
}
