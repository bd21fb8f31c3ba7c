//! Initialisers of megabytes, parsed a few elements at a time. A syntax tree takes fifty times the room of its text.

use std::ops::Range;

use super::{Found, PIECE_BYTES, cut, lower::Lowering};
use crate::ptx::{Kind, Operand};

/// The statements of a long piece that ends in `= {...};`, or `None` for any other piece.
pub fn parse_in_parts(lowering: &mut Lowering, text: &[u8], piece: Range<usize>) -> Option<Found> {
    if piece.len() < 4 * PIECE_BYTES {
        return None;
    }
    let ends = cut::code(text, piece.clone()).filter(|&at| text[at] == b';');
    let (statement, _) = ends.fold((piece.start, piece.start), |(_, last), end| (last, end));
    let mut code = cut::code(text, statement..piece.end).filter(|&at| !text[at].is_ascii_whitespace());
    let open = code.by_ref().skip_while(|&at| text[at] != b'=').nth(1).filter(|&at| text[at] == b'{')?;
    let (mut elements, mut start, mut depth) = (Vec::new(), open + 1, 0);
    for at in code {
        depth += match text[at] {
            b'{' | b'(' | b'[' => 1,
            b'}' | b')' | b']' => -1,
            _ => 0,
        };
        if depth < 0 || depth == 0 && text[at] == b',' && at >= start + PIECE_BYTES {
            let part = [b".const .b8 a = {", &text[start..at], b"};"].concat();
            let mut found = lowering.parse(&part, 0..part.len()).filter(|found| found.len() == 1)?;
            elements.append(last_initialiser(&mut found).filter(|part| !part.is_empty())?);
            start = at + 1;
        }
        if depth < 0 {
            break;
        }
    }

    // The rest is parsed with the elements left out, and what follows them is moved back to its place.
    let (close, gap) = (start - 1, (start - 1).checked_sub(open + 1).filter(|_| depth < 0)?);
    let hollow = [&text[piece.start..=open], &text[close..piece.end]].concat();
    let mut found = lowering.parse(&hollow, 0..hollow.len())?;
    let place = |at: usize| piece.start + at + if piece.start + at > open { gap } else { 0 };
    found.iter_mut().for_each(|(_, code)| *code = place(code.start)..place(code.end));
    *last_initialiser(&mut found)? = elements;
    found.last()?.1.contains(&open).then_some(found)
}

fn last_initialiser(found: &mut Found) -> Option<&mut Vec<Operand>> {
    let (Kind::Declaration(declaration), _) = found.last_mut()? else { return None };
    match declaration.declarators.as_mut_slice() {
        [only] => match &mut only.value {
            Some(Operand::Vector(elements)) => Some(elements),
            _ => None,
        },
        _ => None,
    }
}
