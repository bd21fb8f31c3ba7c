//! From the syntax tree of one piece to typed statements.

use std::{
    ops::{ControlFlow, Range},
    sync::LazyLock,
};

use rustc_hash::FxHashMap;
use tree_sitter::{Language, Node, ParseOptions, ParseState, Parser};

use super::{
    Found, cut,
    operand::{Source, compact},
};
use crate::ptx::{
    Declaration, Declarator, Directive, Guard, Header, Instruction, Kind, Name, Opcode, Operand, Signature, Space,
    Targets,
};

/// Node kinds by number; [`Node::kind`] measures and validates a C string on every call.
static KINDS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let language = Language::new(tree_sitter_ptx::LANGUAGE);
    (0..language.node_kind_count()).map(|id| language.node_kind_for_id(id as u16).unwrap_or_default()).collect()
});

pub fn kind(node: Node) -> &'static str {
    KINDS.get(usize::from(node.kind_id())).copied().unwrap_or_default()
}

pub fn children(node: Node) -> impl Iterator<Item = Node> {
    let mut cursor = node.walk();
    let mut more = cursor.goto_first_child();
    let next = move || {
        let child = more.then(|| cursor.node())?;
        more = cursor.goto_next_sibling();
        Some(child)
    };
    std::iter::from_fn(next).filter(|child| !child.is_extra())
}

pub struct Lowering {
    parser: Parser,
    opcodes: FxHashMap<Box<[u8]>, Opcode>,
    /// The most labels that the ranges of one list may stand for.
    most_targets: usize,
}

impl Lowering {
    pub fn new(most_targets: usize) -> Lowering {
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_ptx::LANGUAGE.into()).expect("the grammar is built for this tree-sitter");
        Lowering { parser, opcodes: FxHashMap::default(), most_targets }
    }

    /// The statements of a piece, or `None` if it has a syntax error.
    pub fn parse(&mut self, text: &[u8], piece: Range<usize>) -> Option<Found> {
        // The blocks that the piece starts or ends inside are completed with braces of our own.
        let braces = cut::unmatched_braces(text, piece.clone());
        let before = braces.iter().filter(|&&at| text[at] == b'}').count();
        let mut balanced =
            [&b"{".repeat(before), &text[piece.clone()], b"\n", &b"}".repeat(braces.len() - before)].concat();
        // The lexer reads UTF-8, and comments and strings come in any encoding.
        balanced.iter_mut().filter(|byte| !byte.is_ascii()).for_each(|byte| *byte = b'`');

        // Tree-sitter's own recovery is slow, and its result is not used.
        let mut stop_at_error =
            |state: &ParseState| if state.has_error() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
        let options = ParseOptions::new().progress_callback(&mut stop_at_error);
        self.parser.reset();
        let tree =
            self.parser.parse_with_options(&mut |at, _| balanced.get(at..).unwrap_or_default(), None, Some(options))?;
        if tree.root_node().has_error() {
            return None;
        }
        balanced[before..before + piece.len()].copy_from_slice(&text[piece.clone()]);

        let mut found = self.lower(Source(&balanced), tree.root_node())?;
        found.retain(|(_, code)| (before..before + piece.len()).contains(&code.start));
        found
            .iter_mut()
            .for_each(|(_, code)| *code = code.start - before + piece.start..code.end - before + piece.start);
        found.last().is_none_or(|(_, code)| code.end <= piece.end).then_some(found)
    }

    fn lower(&mut self, source: Source, root: Node) -> Option<Found> {
        let mut found = Found::new();
        let mut blocks = vec![children(root)];
        while let Some(block) = blocks.last_mut() {
            let Some(node) = block.next() else {
                blocks.pop();
                continue;
            };
            let mut code = node.byte_range();
            let statement = match kind(node) {
                "instruction" => Kind::Instruction(self.instruction(source, node)?),
                "block" => {
                    blocks.push(children(node));
                    continue;
                }
                "{" => Kind::Open,
                "}" => Kind::Close,
                "label" => Kind::Label(source.name(node.child(0)?)),
                "declaration" => Kind::Declaration(Box::new(declaration(source, node)?)),
                "targets" => Kind::Targets(Box::new(targets(source, node, self.most_targets)?)),
                "prototype" => Kind::Prototype(Box::new(signature(source, node)?)),
                "directive" => Kind::Directive(directive(source, node)?),
                other => {
                    let body = node.child_by_field_name("body");
                    code.end = children(node).filter(|part| Some(*part) != body).last()?.end_byte();
                    blocks.extend(body.map(children));
                    match other {
                        "section" => Kind::Directive(directive(source, node)?),
                        _ => Kind::Header(Box::new(header(source, node)?)),
                    }
                }
            };
            found.push((statement, code));
        }
        Some(found)
    }

    fn instruction(&mut self, source: Source, node: Node) -> Option<Instruction> {
        let (mut guard, mut spelling, mut operands) = (None, Vec::with_capacity(64), Vec::new());
        for part in children(node) {
            match kind(part) {
                "," | ";" => {}
                "opcode" | "modifiers" => spelling.extend_from_slice(&source.0[part.byte_range()]),
                "guard" => {
                    let negated = children(part).any(|token| kind(token) == "!");
                    guard = Some(Guard { negated, predicate: source.name(children(part).last()?) });
                }
                _ => operands.push(source.operand(part, 0)?),
            }
        }
        let opcode = self.opcodes.get(spelling.as_slice()).cloned().unwrap_or_else(|| {
            let opcode = Opcode::new(&String::from_utf8_lossy(&spelling));
            self.opcodes.insert(spelling.into(), opcode.clone());
            opcode
        });
        Some(Instruction { guard, opcode, operands: compact(operands) })
    }
}

fn declaration(source: Source, node: Node) -> Option<Declaration> {
    let mut found = Declaration {
        linkage: None,
        space: Space::Reg,
        align: None,
        vector: 1,
        ty: None,
        qualifiers: Vec::new(),
        declarators: Vec::new(),
    };
    for part in children(node) {
        match kind(part) {
            "linkage" => found.linkage = Some(source.name(part)),
            "space" => found.space = Space::of_modifier(&source.name(part)[1..])?,
            "declarator" => found.declarators.push(declarator(source, part)?),
            // After `.ptr`, an alignment is that of the memory pointed to.
            "alignment" if !found.qualifiers.iter().any(|qualifier| qualifier == ".ptr") => {
                found.align = Some(source.number_in(part)?.try_into().ok()?);
            }
            "alignment" => found.qualifiers.push(format!(".align {}", source.number_in(part)?).into()),
            "modifier" | "attribute" => {
                let word = source.name(part);
                if let Ok(ty) = word[1..].parse() {
                    found.ty = Some(ty);
                } else if let Some(lanes) = word.strip_prefix(".v").and_then(|lanes| lanes.parse().ok()) {
                    found.vector = lanes;
                } else {
                    found.qualifiers.push(word);
                }
            }
            _ => {}
        }
    }
    found.declarators = compact(found.declarators);
    Some(found)
}

fn declarator(source: Source, node: Node) -> Option<Declarator> {
    let mut found = Declarator { name: source.name(node.child(0)?), ..Declarator::default() };
    for part in children(node).skip(1) {
        match kind(part) {
            "=" => {}
            "count" => found.count = Some(source.number_in(part)?),
            "dimension" => found.dimensions.push(source.number_in(part)),
            _ => found.value = Some(source.operand(part, 0)?),
        }
    }
    Some(found)
}

fn signature(source: Source, node: Node) -> Option<Signature> {
    let parameters = |field: &str| -> Option<Vec<Declaration>> {
        let list = node.child_by_field_name(field).into_iter().flat_map(children);
        list.filter(Node::is_named).map(|parameter| declaration(source, parameter)).collect()
    };
    Some(Signature {
        name: source.name(node.child_by_field_name("name")?),
        results: parameters("results")?,
        parameters: parameters("parameters")?,
        tuning: children(node)
            .filter(|part| kind(*part) == "tuning")
            .map(|part| directive(source, part))
            .collect::<Option<_>>()?,
    })
}

fn header(source: Source, node: Node) -> Option<Header> {
    let mut found = Header { signature: signature(source, node)?, ..Header::default() };
    for part in children(node) {
        match kind(part) {
            "linkage" => found.linkage = Some(source.name(part)),
            "attribute" => found.attributes.push(source.name(part)),
            ".entry" => found.is_kernel = true,
            "block" => found.has_body = true,
            _ => {}
        }
    }
    Some(found)
}

fn targets(source: Source, node: Node, most: usize) -> Option<Targets> {
    let mut found = Targets { name: source.name(node.child(0)?), are_functions: false, targets: Vec::new() };
    for part in children(node).skip(1) {
        match kind(part) {
            ".calltargets" => found.are_functions = true,
            "identifier" => found.targets.push(source.name(part)),
            // `L<3>` stands for `L0, L1, L2`.
            "element" => {
                let (prefix, count) = (source.name(part.child(0)?), usize::try_from(source.number_in(part)?).ok()?);
                (count <= most.saturating_sub(found.targets.len())).then_some(())?;
                found.targets.extend((0..count).map(|number| Name::from(format!("{prefix}{number}"))));
            }
            _ if part.is_named() => return None,
            _ => {}
        }
    }
    (!found.targets.is_empty()).then_some(found)
}

fn directive(source: Source, node: Node) -> Option<Directive> {
    let mut parts = children(node).filter(|part| kind(*part) != "block");
    let name = source.name(parts.next()?);
    let is_keyword = |word: &str| name == ".target" || name == ".loc" && matches!(word, "function_name" | "inlined_at");
    let token = |part: Node| match kind(part) {
        "integer" => source.operand(part, 0),
        "identifier" if !is_keyword(&source.name(part)) => source.operand(part, 0),
        _ => Some(Operand::Token(source.name(part))),
    };
    let tokens = compact(parts.map(token).collect::<Option<_>>()?);
    Some(Directive { name, tokens })
}
