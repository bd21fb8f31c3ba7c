//! A page as a list of blocks, which is set once as Markdown and once as HTML. Whatever a block holds stays text.

use std::sync::LazyLock;

use askama::Template;
use itertools::Itertools;
use regex::{Captures, Regex};

use super::{diff::Diff, render};
use crate::Result;

/// A tracker takes about 65,000 characters, and the bundle's files have the rest.
const MARKDOWN_LINES: usize = 300;
const HTML_LINES: usize = 5000;

pub struct Document<'a> {
    pub title: String,
    pub blocks: Vec<Block<'a>>,
}

/// In headings, paragraphs and cells, backticks mark code.
pub enum Block<'a> {
    Heading(String),
    Paragraph(String),
    /// With its language.
    Code(&'static str, String),
    /// With the line to point at.
    Ptx(String, Option<usize>),
    /// The first row is the head.
    Table(Vec<Vec<String>>),
    Diff(&'a Diff),
    /// SVG of our own, for HTML only.
    Plot(String),
}

#[derive(Template)]
#[template(path = "README.md", escape = "none")]
struct Markdown<'a> {
    document: &'a Document<'a>,
}

#[derive(Template)]
#[template(path = "report.html")]
struct Html<'a> {
    document: &'a Document<'a>,
}

impl Document<'_> {
    pub fn markdown(&self) -> Result<String> {
        render(&Markdown { document: self })
    }

    pub fn html(&self) -> Result<String> {
        render(&Html { document: self })
    }
}

/// The parts of a line, and whether each is code.
fn spans(text: &str) -> Vec<(String, bool)> {
    let line = text.replace(char::is_control, " ");
    let parts = line.split('`').map(String::from).zip([false, true].into_iter().cycle()).collect_vec();
    // An empty part would leave two backticks together, which Markdown reads as one longer mark.
    let is_marked = parts.len() % 2 == 1 && parts.iter().skip(1).rev().skip(1).all(|(part, _)| !part.is_empty());
    if is_marked { parts } else { vec![(line, false)] }
}

fn inline(text: &str) -> String {
    // An underscore inside a word, as in `sm_90`, marks nothing.
    static MARK: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"([[:alnum:]]_[[:alnum:]])|[\\`*_\[\]<>|#&~$@]").expect("a valid pattern"));
    let escaped = |mark: &Captures| format!("{}{}", if mark.get(1).is_some() { "" } else { "\\" }, &mark[0]);
    let span = |(part, is_code): (String, bool)| match is_code {
        true => format!("`{part}`"),
        false => MARK.replace_all(&part, escaped).into_owned(),
    };
    spans(text).into_iter().map(span).collect()
}

fn fenced(language: &str, text: &str) -> String {
    let longest_run = text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    let more = text.lines().count().saturating_sub(MARKDOWN_LINES);
    let rest = if more > 0 { format!("\n\n{more} more lines are in the attached files.") } else { String::new() };
    format!("{fence}{language}\n{}\n{fence}{rest}", text.lines().take(MARKDOWN_LINES).join("\n"))
}

/// The pieces of a line of PTX or SASS, each with the class that colours it.
fn highlighted(line: &str) -> Vec<(&str, &'static str)> {
    const CLASSES: [&str; 6] = ["comment", "string", "opcode", "directive", "register", "number"];
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let opcode = r"^\s*(?:@!?[%\w$]+\s+)?[A-Za-z][\w.]*(?:::[\w.]+)*(?:\s|;)";
        let pattern =
            format!(r#"(//.*)|("[^"]*")|({opcode})|(\.[a-z]\w*)|(%[\w$.]+|\bU?[RP][ZT]\b|\bu?[rp]\d+\b)|(\b\d[\w.]*)"#);
        Regex::new(&pattern).expect("a valid pattern")
    });
    let (mut pieces, mut done) = (Vec::new(), 0);
    for found in TOKEN.captures_iter(line) {
        for (token, class) in found.iter().skip(1).zip(CLASSES).filter_map(|(token, class)| Some((token?, class))) {
            pieces.extend([(&line[done..token.start()], ""), (token.as_str(), class)]);
            done = token.end();
        }
    }
    pieces.push((&line[done..], ""));
    pieces
}

/// The class that colours a cell.
fn tone(cell: &str) -> &'static str {
    match cell {
        "bug" | "still fails" => "bad",
        "good" | "cured" => "good",
        _ => "",
    }
}

#[test]
fn hostile_text_stays_text() {
    let hostile = "<script>alert(1)</script> | *a* [b](c) `x\n# y ```";
    let blocks = vec![
        Block::Paragraph(hostile.into()),
        Block::Table(vec![vec!["head".into()], vec![hostile.into()]]),
        Block::Code("text", format!("```\n{hostile}")),
        Block::Ptx(format!("// {hostile}"), None),
    ];
    let document = Document { title: hostile.into(), blocks };
    assert!(!document.html().unwrap().contains("<script"));
    let markdown = document.markdown().unwrap();
    let (prose, code) = markdown.split_once("````text\n```\n").unwrap();
    assert_eq!(prose.matches(r"\<script\>alert(1)\</script\> \| \*a\* \[b\](c) \`x \# y \`\`\`").count(), 3);
    assert_eq!(code.lines().filter(|line| line.starts_with("````")).count(), 3);
}
