//! `ptx-reduce check`

use std::path::PathBuf;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use ptx_reduce::{
    Cancel, Result,
    input::{self, Source},
    ptx::{self, Module, Problem},
};

use super::{count, note, print};

/// How many errors, and how many unwritten reads, are shown for one module.
const SHOWN: usize = 20;
const LONGEST_QUOTED_LINE: usize = 400;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub fn run(arguments: Arguments, cancel: &Cancel) -> Result<u8> {
    let mut is_valid = true;
    for file in &arguments.files {
        cancel.check()?;
        match input::read(file) {
            Ok(input) => input.modules.iter().try_for_each(|source| check(source).map(|valid| is_valid &= valid))?,
            Err(error) => {
                note(format_args!("error: {error}"));
                is_valid = false;
            }
        }
    }
    Ok(if is_valid { 0 } else { 2 })
}

fn check(source: &Source) -> Result<bool> {
    let module = Module::parse(&source.text);
    let (errors, unwritten, counts) = (ptx::verify(&module), ptx::unwritten_reads(&module), module.counts());
    for (level, problems) in [(Level::ERROR, &errors), (Level::WARNING, &unwritten)] {
        problems.iter().take(SHOWN).for_each(|problem| note(render(source, &module, level.clone(), problem)));
        if problems.len() > SHOWN {
            note(format_args!("... and {} more", problems.len() - SHOWN));
        }
    }
    let figures = [
        count(counts.kernels, "kernel"),
        count(counts.functions, "function"),
        count(counts.instructions, "instruction"),
        count(counts.statements, "statement"),
        format!("{} opaque", counts.opaque),
        count(unwritten.len(), "unwritten read"),
        count(errors.len(), "error"),
    ];
    print(format!("{}: {}\n", source.label, figures.join(", ")))?;
    // A large module takes longer to free than to check.
    std::thread::spawn(move || drop(module));
    Ok(errors.is_empty())
}

fn render(source: &Source, module: &Module, level: Level, problem: &Problem) -> String {
    let position = problem.position(module);
    let (column, number) = (position.column - 1, position.line + source.first_line - 1);
    let line = source.text[position.offset - column..].split(|&byte| byte == b'\n').next().unwrap_or_default();
    let group = Group::with_title(level.primary_title(problem.kind.to_string()));
    let group = match str::from_utf8(line)
        .ok()
        .filter(|line| line.len() <= LONGEST_QUOTED_LINE && line.is_char_boundary(column))
    {
        Some(line) => {
            let length = line[column..].find([' ', '\t', ',', ';', ']']).unwrap_or(line.len() - column);
            group.element(
                Snippet::source(line)
                    .line_start(number)
                    .path(&source.label)
                    .annotation(AnnotationKind::Primary.span(column..column + length)),
            )
        }
        None => group.element(Origin::path(&source.label).line(number).char_column(position.column)),
    };
    Renderer::styled().render(&[group])
}
