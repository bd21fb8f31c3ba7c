//! A module: its statements, its functions, and the analyses that are kept with it.

use std::{
    fmt,
    ops::Range,
    sync::{Arc, OnceLock},
};

use super::{DefUse, Flow, Header, Instruction, Kind, Operand, Statement, Symbols, parse};

/// An immutable PTX module. Cloning is cheap. Analyses address statements by their index in it.
#[derive(Clone)]
pub struct Module(Arc<Contents>);

#[derive(Default)]
struct Contents {
    statements: Vec<Statement>,
    functions: OnceLock<Vec<Function>>,
    symbols: OnceLock<Symbols>,
    flow: OnceLock<Flow>,
    def_use: OnceLock<DefUse>,
    starts: OnceLock<Vec<Position>>,
}

/// A function or kernel that has a body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Function {
    pub header: usize,
    /// The statements between the outer braces. The closing brace is at `body.end`, unless the file is cut short.
    pub body: Range<usize>,
}

/// A place in a module's text. Lines and columns count from 1, and columns count bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub offset: usize,
    pub line: usize,
    pub column: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub kernels: usize,
    pub functions: usize,
    pub instructions: usize,
    pub statements: usize,
    pub opaque: usize,
}

impl Module {
    /// How deep operands may nest; a deeper one makes its statement opaque.
    pub const MAX_OPERAND_DEPTH: usize = 64;

    /// Reads any bytes shorter than 4 GiB. What the grammar does not understand becomes [`Kind::Opaque`].
    pub fn parse(text: impl AsRef<[u8]>) -> Module {
        Module::new(parse::statements(text.as_ref()))
    }

    pub fn new(statements: Vec<Statement>) -> Module {
        Module(Arc::new(Contents { statements, ..Contents::default() }))
    }

    pub fn statements(&self) -> &[Statement] {
        &self.0.statements
    }

    /// Every instruction, with its index.
    pub fn instructions(&self) -> impl DoubleEndedIterator<Item = (usize, &Instruction)> {
        self.instructions_in(0..self.0.statements.len())
    }

    pub fn instructions_in(&self, range: Range<usize>) -> impl DoubleEndedIterator<Item = (usize, &Instruction)> {
        range.filter_map(|index| Some((index, self[index].instruction()?)))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.statements().iter().map(|statement| statement.text().len()).sum());
        self.statements().iter().for_each(|statement| bytes.extend_from_slice(statement.text()));
        bytes
    }

    pub fn functions(&self) -> &[Function] {
        self.0.functions.get_or_init(|| {
            let mut functions = Vec::new();
            let mut index = 0;
            while index < self.statements().len() {
                if let Some(body) = self[index].header().filter(|header| header.has_body).and(self.block_after(index)) {
                    functions.push(Function { header: index, body: body.clone() });
                    index = body.end;
                }
                index += 1;
            }
            functions
        })
    }

    /// The inside of the braces that follow a header or a `.section`.
    pub fn block_after(&self, index: usize) -> Option<Range<usize>> {
        let end = self.statements().len();
        let open = (index + 1..end).find(|&next| !matches!(self[next].kind(), Kind::Comment))?;
        matches!(self[open].kind(), Kind::Open).then(|| open + 1..self.closing_brace(open).unwrap_or(end))
    }

    /// A statement, with the braces that follow it if there are any.
    pub fn with_block(&self, index: usize) -> Range<usize> {
        index..self.block_after(index).map_or(index + 1, |body| (body.end + 1).min(self.statements().len()))
    }

    pub fn closing_brace(&self, open: usize) -> Option<usize> {
        let mut depth = 0;
        (open..self.statements().len()).find(|&index| {
            match self[index].kind() {
                Kind::Open => depth += 1,
                Kind::Close => depth -= 1,
                _ => {}
            }
            depth == 0
        })
    }

    /// The function whose header, body or closing brace is at an index.
    pub fn function_at(&self, index: usize) -> Option<&Function> {
        let functions = self.functions();
        functions.get(functions.partition_point(|function| function.body.end < index)).filter(|f| f.header <= index)
    }

    /// All of a function's statements, from its header to its closing brace.
    pub fn extent(&self, function: &Function) -> Range<usize> {
        function.header..(function.body.end + 1).min(self.statements().len())
    }

    pub fn function_named(&self, name: &str) -> Option<&Function> {
        self.functions().iter().find(|function| self.header(function).signature.name == name)
    }

    pub fn header(&self, function: &Function) -> &Header {
        self[function.header].header().expect("a function starts at its header")
    }

    /// The words of the first directive of a name: `sm_90` and `debug` for `.target sm_90, debug`.
    pub fn directive_words(&self, name: &str) -> Vec<String> {
        let directive = self.statements().iter().filter_map(Statement::directive).find(|found| found.name == name);
        directive.iter().flat_map(|found| &found.tokens).map(Operand::to_string).filter(|word| word != ",").collect()
    }

    pub fn symbols(&self) -> &Symbols {
        self.0.symbols.get_or_init(|| Symbols::of(self))
    }

    pub fn flow(&self) -> &Flow {
        self.0.flow.get_or_init(|| Flow::of(self))
    }

    pub fn def_use(&self) -> &DefUse {
        self.0.def_use.get_or_init(|| DefUse::of(self))
    }

    /// Where a statement's code starts.
    pub fn position(&self, index: usize) -> Position {
        let starts = self.0.starts.get_or_init(|| {
            let mut at = Position { offset: 0, line: 1, column: 1 };
            let start_of = |statement: &Statement| {
                let (lead, rest) = statement.text().split_at(statement.code().start);
                let start = at.after(lead);
                at = start.after(rest);
                start
            };
            self.statements().iter().map(start_of).collect()
        });
        starts.get(index).copied().unwrap_or(Position { offset: 0, line: 1, column: 1 })
    }

    pub fn counts(&self) -> Counts {
        let kernels = self.functions().iter().filter(|function| self.header(function).is_kernel).count();
        let count = |wanted: fn(&Kind) -> bool| self.statements().iter().filter(|found| wanted(found.kind())).count();
        Counts {
            kernels,
            functions: self.functions().len() - kernels,
            instructions: self.instructions().count(),
            statements: count(|kind| !matches!(kind, Kind::Comment)),
            opaque: count(|kind| matches!(kind, Kind::Opaque)),
        }
    }
}

impl Position {
    /// The position at the end of some text that starts here.
    pub fn after(self, text: &[u8]) -> Position {
        let line = self.line + text.iter().filter(|&&byte| byte == b'\n').count();
        let column =
            text.iter().rposition(|&byte| byte == b'\n').map_or(self.column + text.len(), |at| text.len() - at);
        Position { offset: self.offset + text.len(), line, column }
    }
}

impl std::ops::Index<usize> for Module {
    type Output = Statement;

    fn index(&self, index: usize) -> &Statement {
        &self.0.statements[index]
    }
}

/// The module's text, with any bytes that are not UTF-8 replaced.
impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.to_bytes()))
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
