//! Places where the text can be cut without splitting a statement, a comment or a string.

use std::ops::Range;

#[derive(Clone, Copy, PartialEq)]
pub enum Cuts {
    Statements,
    /// Also at each line's end outside parentheses.
    Lines,
}

/// The positions of the bytes outside comments and strings.
fn code(text: &[u8], range: Range<usize>) -> impl Iterator<Item = usize> {
    let mut at = range.start;
    std::iter::from_fn(move || {
        loop {
            let rest = &text[at..range.end];
            let line = || rest.iter().position(|&byte| byte == b'\n').unwrap_or(rest.len());
            at += match rest {
                [] => return None,
                [b'/', b'/', ..] => line(),
                [b'/', b'*', inside @ ..] => {
                    inside.windows(2).position(|end| end == b"*/").map_or(rest.len(), |n| n + 4)
                }
                [b'"', inside @ ..] => {
                    let mut escaped = false;
                    let ends = |&byte: &u8| {
                        let ends = byte == b'\n' || byte == b'"' && !escaped;
                        escaped = byte == b'\\' && !escaped;
                        ends
                    };
                    inside.iter().position(ends).map_or(rest.len(), |n| n + 1 + usize::from(inside[n] == b'"'))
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
    let (mut start, mut parentheses) = (range.start, 0);
    for at in code(text, range.clone()) {
        parentheses += i32::from(text[at] == b'(') - i32::from(text[at] == b')');
        if at < start + bytes {
            continue;
        }
        let end = match &text[at..range.end] {
            [b';', ..] => end_of_line(text, at + 1..range.end),
            // Debug sections run for megabytes without a `;`.
            [b'\n', b'.', b'b', b'8', b' ', b'0'..=b'9', ..] => at + 1,
            [b'\n', ..] if cuts == Cuts::Lines && parentheses <= 0 => at + 1,
            _ => continue,
        };
        pieces.push(start..end);
        start = end;
    }
    pieces.extend((start < range.end).then_some(start..range.end));
    pieces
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
