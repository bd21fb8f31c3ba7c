//! Undoes what editors, terminals and forum posts do to a module's text.

use std::{borrow::Cow, ops::Range, path::Path, sync::LazyLock};

use bstr::ByteSlice;
use encoding_rs::{Encoding, UTF_8};
use regex::bytes::Regex;

use super::Source;

/// A `.version` directive with whatever precedes it on its line. A diagnostic that quotes one does not match.
static VERSION: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^(.*?)\.version[ \t]+(\d+\.\d+)[ \t]*(?:$|//|/\*|\.target)"));

/// A pattern over bytes in any encoding.
pub fn pattern(source: &str) -> Regex {
    regex::bytes::RegexBuilder::new(source).unicode(false).build().expect("the pattern is valid")
}

/// Text without a byte order mark, carriage returns or a terminator. Other bytes stay, UTF-8 or not.
pub fn decode(bytes: &[u8]) -> Cow<'_, [u8]> {
    let mut text = match Encoding::for_bom(bytes) {
        Some((encoding, mark)) if encoding == UTF_8 => Cow::Borrowed(&bytes[mark..]),
        Some((encoding, _)) => Cow::Owned(encoding.decode_with_bom_removal(bytes).0.into_owned().into_bytes()),
        None => Cow::Borrowed(bytes),
    };
    if text.contains(&b'\r') {
        static LINE_END: LazyLock<Regex> = LazyLock::new(|| pattern(r"\r+\n|\r"));
        text = Cow::Owned(LINE_END.replace_all(&text, b"\n").into_owned());
    }
    // NVRTC ends its output with NUL, and DOS tools with Ctrl-Z.
    let blank = text.iter().rposition(|byte| !matches!(byte, 0 | 0x1a | b'\n' | b' ' | b'\t')).map_or(0, |at| at + 1);
    if let Some(terminator) = text[blank..].find_byteset(b"\0\x1a") {
        text.to_mut().truncate(blank + terminator);
    }
    text
}

/// Whether the first thing after any comments is a directive.
pub fn starts_as_ptx(mut text: &[u8]) -> bool {
    loop {
        text = match text.trim_ascii_start() {
            [b'/', b'/', rest @ ..] => rest.split_once_str("\n").map_or(&[], |(_, after)| after),
            [b'/', b'*', rest @ ..] => rest.split_once_str("*/").map_or(&[], |(_, after)| after),
            code => return matches!(code, [b'.', b'a'..=b'z', ..]),
        }
    }
}

/// Whether text is a whole module, rather than a fragment such as inline assembly.
pub fn is_module(text: &[u8]) -> bool {
    starts_as_ptx(text) && text.contains_str(".version") && text.contains_str(".target")
}

/// The number after `.version`.
pub fn isa_version(module: &[u8]) -> Option<&str> {
    VERSION.captures(module)?.get(2)?.as_bytes().to_str().ok()
}

/// Removes what a logger or a quotation puts before every line: `[rank0]: `, a time stamp, `> `.
pub fn strip_margin(text: &[u8]) -> Cow<'_, [u8]> {
    let Some(version) = VERSION.captures(text) else { return text.into() };
    let margin = &version[1];
    let alike = |(a, b): (&u8, &u8)| a == b || a.is_ascii_digit() && b.is_ascii_digit();
    let strip = |line: &'_ [u8]| {
        let width = line.iter().zip(margin).take_while(|pair| alike(*pair)).count();
        if width >= margin.trim_ascii_end().len() { width } else { 0 }
    };
    let following = text[version.get_match().end()..].lines().skip(1);
    let repeats =
        following.take(4).any(|line| strip(line) > 0 && line[strip(line)..].trim_ascii().starts_with(b".target"));
    if !repeats || margin.trim_ascii().is_empty() || margin.trim_ascii().starts_with(b"//") {
        return text.into();
    }
    bstr::concat(text.lines_with_terminator().map(|line| &line[strip(line)..])).into()
}

/// The modules in a report, a Markdown page, or a file with a banner.
pub fn quoted_modules(name: &Path, text: &[u8]) -> Vec<Source> {
    static FENCE: LazyLock<Regex> = LazyLock::new(|| pattern(r#"(?m)^[ \t]*(?:```|~~~).*\n?|"""|'''"#));
    let mut lines = LineCounter::new(text);
    let mut found: Vec<Source> = between(&FENCE, text)
        .filter_map(|part| module_in(text, part))
        .map(|module| Source::new(name.display().to_string(), &text[module.clone()], lines.line_at(module.start)))
        .collect();
    if found.len() > 1 {
        found.iter_mut().for_each(|source| source.label += &format!(", line {}", source.first_line));
    }
    found
}

/// The stretches of text before, between and after a pattern's matches.
pub fn between<'a>(separator: &'a Regex, text: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
    let mut start = 0;
    let separators = separator.find_iter(text).map(|found| found.range());
    separators
        .chain(std::iter::once(text.len()..text.len()))
        .map(move |gap| std::mem::replace(&mut start, gap.end)..gap.start)
}

/// The module in a stretch of text: from the comments above `.version` to the last line that could be PTX.
pub fn module_in(text: &[u8], part: Range<usize>) -> Option<Range<usize>> {
    let inside = &text[part.clone()];
    let version = VERSION.captures_iter(inside).find(|found| found[1].trim_ascii().is_empty())?.get_match();
    let mut start = version.start();
    loop {
        let above = inside[..start].trim_ascii_end();
        let line_start = |at: usize| above[..at].rfind_byte(b'\n').map_or(0, |newline| newline + 1);
        let opening = if above.ends_with(b"*/") { above.rfind("/*") } else { None };
        let comment = line_start(opening.unwrap_or(above.len()));
        if !matches!(above[comment..].trim_ascii_start(), [b'/', b'/' | b'*', ..]) {
            break;
        }
        start = comment;
    }
    let could_be_ptx = |line: &[u8]| {
        let code = line.split_str("//").next().unwrap_or_default().trim_ascii();
        matches!(code, [b'.', b'a'..=b'z', ..] | [b'@', ..] | [.., b';' | b'{' | b'}'] | [.., b'*', b'/'])
            || line.trim_ascii_start().starts_with(b"//")
    };
    let lines = inside[start..].lines_with_terminator();
    let trailer: usize = lines.rev().take_while(|line| !could_be_ptx(line)).map(<[u8]>::len).sum();
    Some(part.start + start..part.end - trailer)
}

/// The line numbers of offsets that never decrease, in one pass over the text.
pub struct LineCounter<'a> {
    text: &'a [u8],
    offset: usize,
    line: usize,
}

impl LineCounter<'_> {
    pub fn new(text: &[u8]) -> LineCounter<'_> {
        LineCounter { text, offset: 0, line: 1 }
    }

    pub fn line_at(&mut self, offset: usize) -> usize {
        self.line += self.text[self.offset..offset].find_iter("\n").count();
        self.offset = offset;
        self.line
    }
}
