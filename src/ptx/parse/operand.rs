//! Operands and constant expressions.

use tree_sitter::Node;

use super::lower::{children, kind};
use crate::ptx::{Module, Name, Operand};

/// The text that a tree was parsed from.
#[derive(Clone, Copy)]
pub struct Source<'a>(pub &'a [u8]);

impl Source<'_> {
    pub fn name(self, node: Node) -> Name {
        Name::new(String::from_utf8_lossy(&self.0[node.byte_range()]))
    }

    /// The value of a node's last named child.
    pub fn number_in(self, node: Node) -> Option<u64> {
        self.operand(children(node).filter(Node::is_named).last()?, 0)?.integer()?.try_into().ok()
    }

    pub fn operand(self, node: Node, depth: usize) -> Option<Operand> {
        if depth > Module::MAX_OPERAND_DEPTH {
            return None;
        }
        let parts = || children(node).map(|part| self.operand(part, depth + 1)).collect::<Option<Vec<_>>>();
        let elements = || {
            let inside = children(node).take_while(|part| !matches!(kind(*part), "]" | "}"));
            let elements = inside.filter(Node::is_named).map(|part| self.operand(part, depth + 1));
            elements.collect::<Option<Vec<_>>>().map(compact)
        };
        let last = || children(node).last();
        Some(match kind(node) {
            "identifier" => Operand::Name(self.name(node)),
            "integer" => integer(&self.name(node)).map_or_else(|| Operand::Token(self.name(node)), Operand::Integer),
            "float" => float(&self.name(node))?,
            "part" => Operand::Part(self.name(node.child(0)?), self.name(last()?)[1..].into()),
            "element" => Operand::Element(self.name(node.child(0)?), Box::new(elements()?.pop()?)),
            "list" => Operand::List(elements()?),
            "address" if self.0[node.end_byte() - 1] == b']' => Operand::Address(elements()?),
            "address" => Operand::Sequence(vec![Operand::Address(elements()?), Operand::Token(self.name(last()?))]),
            "vector" if self.0[node.end_byte() - 1] == b'}' => Operand::Vector(elements()?),
            "vector" => Operand::Pair(Box::new([Operand::Vector(elements()?), Operand::Name(self.name(last()?))])),
            "application" => {
                Operand::Sequence(vec![Operand::Token(self.name(node.child(0)?)), self.operand(last()?, depth + 1)?])
            }
            "field" => Operand::Token(self.name(node)),
            "unary" | "binary" | "conditional" | "cast" => fold(parts()?),
            _ => Operand::Token(self.name(node)),
        })
    }
}

/// The same elements with no spare room. Shrinking in place would leave holes too small for the next vector.
pub fn compact<T>(mut elements: Vec<T>) -> Vec<T> {
    let mut exact = Vec::with_capacity(elements.len());
    exact.append(&mut elements);
    exact
}

fn integer(text: &str) -> Option<i64> {
    let (digits, radix) = match text.trim_end_matches('U') {
        "WARP_SZ" => return Some(32),
        digits if digits.starts_with("0x") || digits.starts_with("0X") => (&digits[2..], 16),
        digits if digits.starts_with("0b") || digits.starts_with("0B") => (&digits[2..], 2),
        digits => (digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    u64::from_str_radix(digits, radix).ok().map(|value| value as i64)
}

fn float(text: &str) -> Option<Operand> {
    Some(match text.as_bytes() {
        [b'0', b'f' | b'F', ..] => Operand::F32(u32::from_str_radix(&text[2..], 16).ok()?),
        [b'0', b'd' | b'D', ..] => Operand::F64(u64::from_str_radix(&text[2..], 16).ok()?),
        _ => Operand::F64(text.parse::<f64>().ok()?.to_bits()),
    })
}

/// Evaluates an operator where that is certain, and otherwise keeps the expression's parts.
fn fold(mut parts: Vec<Operand>) -> Operand {
    use Operand::*;
    for part in &mut parts {
        while let List(inside) = part
            && let [value @ Integer(_)] = inside.as_slice()
        {
            *part = value.clone();
        }
    }
    let folded = match parts.as_slice() {
        [Token(operator), value] => match (operator.as_str(), value) {
            ("+", _) => Some(value.clone()),
            ("-", Integer(value)) => Some(Integer(value.wrapping_neg())),
            ("-", F32(bits)) => Some(F32(bits ^ 1 << 31)),
            ("-", F64(bits)) => Some(F64(bits ^ 1 << 63)),
            ("-", _) => Some(Negated(Box::new(value.clone()))),
            ("~", Integer(value)) => Some(Integer(!value)),
            ("!", Integer(value)) => Some(Integer((*value == 0).into())),
            ("!", _) => Some(Not(Box::new(value.clone()))),
            _ => None,
        },
        [left, Token(operator), right] => match (left, operator.as_str(), right) {
            (Integer(left), operator, Integer(right)) => arithmetic(*left, operator, *right).map(Integer),
            (Name(base), "+" | "-", Integer(step)) => {
                arithmetic(0, operator, *step).map(|sum| Offset(base.clone(), sum))
            }
            (Offset(base, offset), "+" | "-", Integer(step)) => {
                arithmetic(*offset, operator, *step).map(|sum| Offset(base.clone(), sum))
            }
            (Name(_), "|", Name(_)) => Some(Pair(Box::new([left.clone(), right.clone()]))),
            _ => None,
        },
        [Integer(condition), _, yes, Token(colon), no] if colon == ":" => {
            Some(if *condition == 0 { no } else { yes }.clone())
        }
        _ => None,
    };
    folded.unwrap_or(Sequence(parts))
}

fn arithmetic(left: i64, operator: &str, right: i64) -> Option<i64> {
    Some(match operator {
        "+" => left.wrapping_add(right),
        "-" => left.wrapping_sub(right),
        "*" => left.wrapping_mul(right),
        "&" => left & right,
        "|" => left | right,
        "^" => left ^ right,
        "==" => (left == right).into(),
        "!=" => (left != right).into(),
        "&&" => (left != 0 && right != 0).into(),
        "||" => (left != 0 || right != 0).into(),
        "<<" => left.checked_shl(right.try_into().ok()?)?,
        // The rest depend on signedness, which is not kept.
        _ if left < 0 || right < 0 => return None,
        "/" => left.checked_div(right)?,
        "%" => left.checked_rem(right)?,
        ">>" => left.checked_shr(right.try_into().ok()?)?,
        "<" => (left < right).into(),
        ">" => (left > right).into(),
        "<=" => (left <= right).into(),
        ">=" => (left >= right).into(),
        _ => return None,
    })
}
