//! Names that a module does not use, and new statements.

use rustc_hash::FxHashSet;

use crate::{
    Edit,
    ptx::{Declaration, Function, Header, Kind, Module, Name, Space, Statement, Type},
};

/// Names differ from the module's and from each other, so the edits of one listing can be combined.
#[derive(Clone)]
pub struct Fresh {
    prefix: String,
    count: usize,
}

impl Fresh {
    pub fn new(module: &Module) -> Fresh {
        let number = |name: &Name| name.trim_start_matches('%').strip_prefix("new")?.split_once('_')?.0.parse().ok();
        let taken: FxHashSet<usize> = module.symbols().all().iter().filter_map(|symbol| number(&symbol.name)).collect();
        Fresh {
            prefix: format!("new{}_", (0..=taken.len()).find(|number| !taken.contains(number)).unwrap_or(0)),
            count: 0,
        }
    }

    /// For a module that keeps none of the old names.
    pub fn unrelated() -> Fresh {
        Fresh { prefix: "new0_".into(), count: 0 }
    }

    pub fn name(&mut self) -> Name {
        self.count += 1;
        format!("{}{}", self.prefix, self.count).into()
    }

    /// A register's name and its declaration.
    pub fn register(&mut self, ty: Type) -> (Name, Statement) {
        let name = Name::from(format!("%{}", self.name()));
        (name.clone(), declare(Declaration::scalar(Space::Reg, ty, name)))
    }
}

/// An array of bytes.
pub fn array(space: Space, name: Name, align: u32, bytes: usize) -> Declaration {
    let mut array = Declaration { align: Some(align), ..Declaration::scalar(space, Type::B8, name) };
    array.declarators[0].dimensions = vec![Some(bytes as u64)];
    array
}

pub fn declare(declaration: Declaration) -> Statement {
    in_body(Kind::Declaration(Box::new(declaration)))
}

/// A declaration outside any function.
pub fn declare_in_module(declaration: Declaration) -> Statement {
    Statement::new(Kind::Declaration(Box::new(declaration)), false)
}

pub fn function(header: Header, body: impl IntoIterator<Item = Statement>) -> impl Iterator<Item = Statement> {
    let outer = |kind| Statement::new(kind, false);
    [Kind::Header(Box::new(header)), Kind::Open].map(outer).into_iter().chain(body).chain([outer(Kind::Close)])
}

pub fn in_body(kind: Kind) -> Statement {
    Statement::new(kind, true)
}

/// Adds statements at the top of a function.
pub fn prepend(
    edit: Edit,
    module: &Module,
    function: &Function,
    statements: impl IntoIterator<Item = Statement>,
) -> Edit {
    match module.statements().get(function.body.start) {
        Some(first) => edit.insert(first, statements),
        None => edit,
    }
}
