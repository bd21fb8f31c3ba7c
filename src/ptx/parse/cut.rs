//! Places where the text can be cut without splitting a statement, a comment or a string.

use std::ops::Range;

use bstr::ByteSlice;

#[derive(Clone, Copy, PartialEq)]
pub enum Cuts {
    Statements,
    /// Also at each line's end outside parentheses.
    Lines,
}

/// The positions of the bytes outside comments, strings and the preprocessor's lines.
pub fn code(text: &[u8], range: Range<usize>) -> impl Iterator<Item = usize> {
    let mut at = range.start;
    std::iter::from_fn(move || {
        loop {
            let rest = &text[at..range.end];
            let line = || rest.find_byte(b'\n').unwrap_or(rest.len());
            at += match rest {
                [] => return None,
                [b'/', b'/', ..] | [b'#', ..] => line(),
                [b'/', b'*', inside @ ..] => inside.find("*/").map_or(rest.len(), |n| n + 4),
                [b'"', inside @ ..] => {
                    inside.find_byteset("\"\n").map_or(rest.len(), |n| n + 1 + usize::from(inside[n] == b'"'))
                }
                _ => {
                    at += 1;
                    return Some(at - 1);
                }
            };
        }
    })
}

/// Past the line's end if only blank space and comments lead there, else the range's start.
pub fn end_of_line(text: &[u8], range: Range<usize>) -> usize {
    match code(text, range.clone()).find(|&at| text[at] == b'\n' || !text[at].is_ascii_whitespace()) {
        Some(at) if text[at] == b'\n' => at + 1,
        _ => range.start,
    }
}

/// Cuts a range into pieces of at least `bytes`.
pub fn pieces(text: &[u8], range: Range<usize>, cuts: Cuts, bytes: usize) -> Vec<Range<usize>> {
    let mut pieces = Vec::new();
    let (mut start, mut parentheses, mut is_between_statements) = (range.start, 0, true);
    for at in code(text, range.clone()) {
        parentheses += i32::from(text[at] == b'(') - i32::from(text[at] == b')');
        if !text[at].is_ascii_whitespace() {
            // A `.pragma "...";` may stand in the middle of a header.
            let ends_pragma = || cuts == Cuts::Statements && text[..at].trim_ascii_end().ends_with(b"\"");
            is_between_statements = text[at] == b';' && !ends_pragma();
        }
        if at < start + bytes {
            continue;
        }
        let end = match &text[at..range.end] {
            [b';', ..] if is_between_statements => end_of_line(text, at + 1..range.end),
            // Comments and debug sections run for megabytes without a `;`.
            [b'\n', b'/', b'/', ..] if is_between_statements && bytes > 0 => at + 1,
            [b'\n', next @ ..] if is_data(next) => at + 1,
            [b'\n', ..] if cuts == Cuts::Lines && parentheses <= 0 => at + 1,
            _ => continue,
        };
        pieces.push(start..end);
        start = end;
    }
    pieces.extend((start < range.end).then_some(start..range.end));
    pieces
}

/// Whether a line starts as `.b32 7` does.
fn is_data(line: &[u8]) -> bool {
    let blank = |text: &[u8]| text.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
    let value =
        [".b8", ".b16", ".b32", ".b64"].iter().find_map(|size| line[blank(line)..].strip_prefix(size.as_bytes()));
    value.is_some_and(|value| value.get(blank(value)).is_some_and(u8::is_ascii_digit))
}

/// The braces with no partner in the range: closing ones, then opening ones.
pub fn unmatched_braces(text: &[u8], range: Range<usize>) -> Vec<usize> {
    let mut braces: Vec<usize> = Vec::new();
    for at in code(text, range) {
        match text[at] {
            b'}' if braces.last().is_some_and(|&open| text[open] == b'{') => drop(braces.pop()),
            b'{' | b'}' => braces.push(at),
            _ => {}
        }
    }
    braces
}
