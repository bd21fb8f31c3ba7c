//! From bytes to statements. This is the only module that uses tree-sitter.
//!
//! The text is parsed in pieces. That bounds the size of a syntax tree, lets pieces be parsed in parallel, and
//! keeps an error from spreading: a piece with an error is cut smaller until only the bad line is left.

mod cut;
mod initialiser;
mod lower;
mod operand;

use std::ops::Range;

use bstr::ByteSlice;
use rayon::prelude::*;

use self::{cut::Cuts, lower::Lowering};
use super::{Kind, Statement};

/// Statements and where their code lies.
type Found = Vec<(Kind, Range<usize>)>;

const PIECE_BYTES: usize = 16 << 10;

/// A statement of more lines than this is not recovered when it follows a bad line with no `;` between them.
const RECOVERED_LINES: usize = 32;

pub(super) fn statements(text: &[u8]) -> Vec<Statement> {
    let pieces = cut::pieces(text, 0..text.len(), Cuts::Statements, PIECE_BYTES);
    let parse_piece = |lowering: &mut Lowering, piece: Range<usize>| {
        let found = initialiser::parse_in_parts(lowering, text, piece.clone())
            .or_else(|| lowering.parse(text, piece.clone()))
            .unwrap_or_else(|| recover(lowering, text, piece.clone()));
        attach_blank_space(text, piece, found)
    };
    // `L<60000>` must not cost more than the labels themselves would.
    let most_targets = 64 + text.len() / (1 + text.find_iter(".branchtargets").count()) / 2;
    pieces.into_par_iter().map_init(|| Lowering::new(most_targets), parse_piece).flatten_iter().collect()
}

fn recover(lowering: &mut Lowering, text: &[u8], piece: Range<usize>) -> Found {
    let mut found = Found::new();
    for part in cut::pieces(text, piece, Cuts::Statements, 0) {
        let lines = cut::pieces(text, part.clone(), Cuts::Lines, 0);
        for (index, line) in lines.iter().enumerate() {
            let try_rest = line.end < part.end && (index == 0 || lines.len() - index <= RECOVERED_LINES);
            if let Some(rest) = try_rest.then(|| lowering.parse(text, line.start..part.end)).flatten() {
                found.extend(rest);
                break;
            }
            found.extend(lowering.parse(text, line.clone()).unwrap_or_else(|| opaque(text, line.clone())));
        }
    }
    // A header that was parsed apart from its body did not know of it.
    for index in 1..found.len() {
        if let [(Kind::Header(header), _), (Kind::Open, _)] = &mut found[index - 1..=index] {
            header.has_body = true;
        }
    }
    found
}

/// A line that does not parse. Its unmatched braces still open and close blocks.
fn opaque(text: &[u8], line: Range<usize>) -> Found {
    let mut found = Found::new();
    let mut start = line.start;
    for brace in cut::unmatched_braces(text, line.clone()).into_iter().map(Some).chain([None]) {
        let between = &text[start..brace.unwrap_or(line.end)];
        let code = start + between.len() - between.trim_ascii_start().len();
        if !between.trim_ascii().is_empty() {
            found.push((Kind::Opaque, code..code + between.trim_ascii().len()));
        }
        if let Some(at) = brace {
            found.push((if text[at] == b'{' { Kind::Open } else { Kind::Close }, at..at + 1));
            start = at + 1;
        }
    }
    found
}

/// Gives each byte between statements an owner: a statement has its indentation and the rest of its line, and
/// comments on lines of their own are statements too.
fn attach_blank_space(text: &[u8], piece: Range<usize>, found: Found) -> Vec<Statement> {
    let mut statements = Vec::with_capacity(found.len());
    let comment = |range: Range<usize>| {
        let lead = range.len() - text[range.clone()].trim_ascii_start().len();
        Statement::written(Kind::Comment, &text[range.clone()], lead..lead + text[range].trim_ascii().len())
    };
    let mut start = piece.start;
    let mut found = found.into_iter().peekable();
    while let Some((kind, code)) = found.next() {
        let comment_end = start + text[start..code.start].trim_ascii_end().len();
        if comment_end > start {
            let end = cut::end_of_line(text, comment_end..code.start);
            statements.push(comment(start..end));
            start = end;
        }
        let end = cut::end_of_line(text, code.end..found.peek().map_or(piece.end, |(_, next)| next.start));
        statements.push(Statement::written(kind, &text[start..end], code.start - start..code.end - start));
        start = end;
    }
    if start < piece.end {
        statements.push(comment(start..piece.end));
    }
    statements
}
