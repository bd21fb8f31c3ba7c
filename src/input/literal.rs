//! Modules held in the string literals of a C or C++ source.

use std::{path::Path, sync::LazyLock};

use bstr::ByteSlice;
use regex::bytes::{Captures, Regex};
use rustc_hash::FxHashMap;

use super::{Source, text};
use crate::{Error, Result};

static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    text::pattern(
        r#"(?x)
          (?<blank> [\ \t]+ | \\\n | //.* | /\*(?s:.*?)(?:\*/|\z) )
        | (?:u8|[uUL])? R" (?<delimiter> [^\s()\\]{0,16} ) \(
        | (?:u8|[uUL])? " (?<string> (?:[^"\\\n] | \\(?s:.))* ) (?:"(?:sv?\b)?)?
        | \#[\ \t]*define[\ \t]+ (?<define> \w+ )
        | '(?:[^'\\\n] | \\.)' | \w+ | (?s:.)"#,
    )
});

/// Every run of adjacent literals that spells a module. Macros that stand for literals are expanded.
pub fn modules(name: &Path, source: &[u8]) -> Result<Vec<Source>> {
    // Lexing is slow, and most text that gets here is PTX under a banner.
    static SIGN: LazyLock<Regex> = LazyLock::new(|| text::pattern(r#"R"[^\s()]*\(|(?:"|\\\n).*\.version"#));
    if !SIGN.is_match(source) {
        return Ok(Vec::new());
    }
    let mut lines = text::LineCounter::new(source);
    let mut macros: FxHashMap<&[u8], Vec<u8>> = FxHashMap::default();
    let mut modules = Vec::new();
    let (mut run, mut line, mut defining) = (Vec::new(), 1, None);
    // Macros that repeat each other grow exponentially.
    let mut budget = 16 * source.len();
    let mut at = 0;
    loop {
        let token = TOKEN.captures_at(source, at);
        let start = at;
        let word = token.as_ref().map_or(&[][..], |token| token.get_match().as_bytes());
        at += word.len();
        let part = |part: &str| token.as_ref()?.name(part).map(|found| found.as_bytes());
        if part("blank").is_some() || word == b"\n" && defining.is_none() {
            continue;
        }
        let literal = if let Some(delimiter) = part("delimiter") {
            let closing = [b")", delimiter, b"\""].concat();
            let inside = source[at..].split_str(&closing).next().unwrap_or_default();
            at = source.len().min(at + inside.len() + closing.len());
            Some(inside.to_vec())
        } else {
            part("string").map(unescape).or_else(|| macros.get(word).filter(|text| text.len() <= budget).cloned())
        };
        if let Some(literal) = literal {
            if run.is_empty() {
                line = lines.line_at(start);
            }
            budget = budget.saturating_sub(literal.len());
            run.extend(literal);
            continue;
        }

        let run = std::mem::take(&mut run);
        let goes_on = matches!(word, [b'+' | b'<' | b'_' | b'A'..=b'Z', ..]);
        if goes_on && text::starts_as_ptx(&run) && run.contains_str(".version") && !run.contains(&b'}') {
            return Err(Error::Input(format!(
                "{}:{}: the rest of this PTX is not a string literal. Have the program write the whole string to a \
                 file, or expand its macros with `cc -E`.",
                name.display(),
                lines.line_at(start),
            )));
        }
        if text::is_module(&run) && run.find_byteset(b";{").is_some() {
            modules.push(Source::new(format!("{}, line {line}", name.display()), text::decode(&run), line));
        }
        if let Some(defined) = defining.filter(|_| word == b"\n" && !run.is_empty()) {
            macros.insert(defined, run);
        }
        defining = part("define");
        if token.is_none() {
            return Ok(modules);
        }
    }
}

fn unescape(literal: &[u8]) -> Vec<u8> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| text::pattern(r"\\([0-7]{1,3}|x[[:xdigit:]]+|(?s:.))"));
    let number = |digits: &[u8], radix| u32::from_str_radix(&digits.to_str_lossy(), radix).unwrap_or_default() as u8;
    let value = |escape: &Captures| match &escape[1] {
        b"\n" => Vec::new(),
        digits @ [b'0'..=b'7', ..] => vec![number(digits, 8)],
        [b'x', digits @ ..] => vec![number(digits, 16)],
        other => b"abfnrtv".find(other).map_or(other.to_vec(), |index| vec![b"\x07\x08\x0c\n\r\t\x0b"[index]]),
    };
    ESCAPE.replace_all(literal, value).into_owned()
}
