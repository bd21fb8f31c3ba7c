//! The canonical spelling of statements. Only statements that an edit made or changed are printed this way.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;

use super::{Declaration, Declarator, Directive, Header, Instruction, Kind, Operand, Signature, Statement};

impl Statement {
    /// A new statement on a line of its own, indented if it belongs in a function's body.
    pub fn new(kind: Kind, in_body: bool) -> Statement {
        let lead = match kind {
            Kind::Label(_) | Kind::Targets(_) | Kind::Prototype(_) => "",
            Kind::Header(_) => "\n",
            _ if in_body => "\t",
            _ => "",
        };
        let text = format!("{lead}{kind}\n");
        Statement::written(kind, text.as_bytes(), lead.len()..text.len() - 1)
    }

    /// This statement rewritten, in the same indentation.
    pub fn with_kind(&self, kind: Kind) -> Statement {
        self.rewritten(kind, &self.text()[..self.code().start])
    }

    /// This statement rewritten on a line of its own, after the given blank space.
    pub fn rewritten(&self, kind: Kind, lead: &[u8]) -> Statement {
        let text = [lead, kind.to_string().as_bytes(), b"\n"].concat();
        Statement::descended(kind, &text, lead.len()..text.len() - 1, self.origin())
    }

    /// This statement without the comment that ends its line.
    pub fn without_comment(&self) -> Statement {
        Statement::descended(
            self.kind().clone(),
            &[&self.text()[..self.code().end], b"\n"].concat(),
            self.code(),
            self.origin(),
        )
    }
}

impl From<Instruction> for Statement {
    fn from(instruction: Instruction) -> Statement {
        Statement::new(Kind::Instruction(instruction), true)
    }
}

impl Display for Kind {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Kind::Instruction(instruction) => instruction.fmt(f),
            Kind::Label(name) => write!(f, "{name}:"),
            Kind::Declaration(declaration) => write!(f, "{declaration};"),
            Kind::Header(header) => header.fmt(f),
            Kind::Open => f.write_str("{"),
            Kind::Close => f.write_str("}"),
            Kind::Targets(list) => {
                let directive = if list.are_functions { ".calltargets" } else { ".branchtargets" };
                write!(f, "{}: {directive} {};", list.name, list.targets.iter().format(", "))
            }
            Kind::Prototype(signature) => {
                write!(f, "{}: .callprototype ", signature.name)?;
                write_signature(f, signature, "_")?;
                f.write_str(";")
            }
            Kind::Directive(directive) => directive.fmt(f),
            Kind::Comment | Kind::Opaque => Ok(()),
        }
    }
}

impl Display for Instruction {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if let Some(guard) = &self.guard {
            write!(f, "@{}{} ", if guard.negated { "!" } else { "" }, guard.predicate)?;
        }
        let space = if self.operands.is_empty() { "" } else { " " };
        write!(f, "{}{space}{};", self.opcode, self.operands.iter().format(", "))
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            // `%4` would be a name.
            Operand::Token(text) if text == "%" => f.write_str(" % "),
            Operand::Name(text) | Operand::Token(text) => f.write_str(text),
            Operand::Part(name, selector) => write!(f, "{name}.{selector}"),
            Operand::Offset(name, offset) => write!(f, "{name}+{offset}"),
            Operand::Integer(value @ -0x8000_0000..=0xFFFF) => write!(f, "{value}"),
            Operand::Integer(value) => write!(f, "0x{value:X}"),
            Operand::F32(bits) => write!(f, "0f{bits:08X}"),
            Operand::F64(bits) => write!(f, "0d{bits:016X}"),
            Operand::Not(inner) => write!(f, "!{inner}"),
            Operand::Negated(inner) => write!(f, "-{inner}"),
            Operand::Pair(pair) => write!(f, "{}|{}", pair[0], pair[1]),
            Operand::Address(parts) => write!(f, "[{}]", parts.iter().format(", ")),
            Operand::Vector(parts) => write!(f, "{{{}}}", parts.iter().format(", ")),
            Operand::List(parts) => write!(f, "({})", parts.iter().format(", ")),
            Operand::Element(name, index) => write!(f, "{name}[{index}]"),
            Operand::Sequence(parts) => parts.iter().format("").fmt(f),
        }
    }
}

impl Display for Declaration {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.linkage.iter().try_for_each(|linkage| write!(f, "{linkage} "))?;
        write!(f, ".{}", self.space)?;
        let (attributes, qualifiers): (Vec<_>, Vec<_>) =
            self.qualifiers.iter().partition(|qualifier| qualifier.starts_with(".attribute"));
        attributes.iter().try_for_each(|attribute| write!(f, " {attribute}"))?;
        self.align.iter().try_for_each(|align| write!(f, " .align {align}"))?;
        if self.vector > 1 {
            write!(f, " .v{}", self.vector)?;
        }
        self.ty.iter().try_for_each(|ty| write!(f, " .{ty}"))?;
        qualifiers.iter().try_for_each(|qualifier| write!(f, " {qualifier}"))?;
        write!(f, " {}", self.declarators.iter().format(", "))
    }
}

impl Display for Declarator {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(&self.name)?;
        self.count.iter().try_for_each(|count| write!(f, "<{count}>"))?;
        self.dimensions.iter().try_for_each(|length| write!(f, "[{}]", length.iter().format("")))?;
        self.value.iter().try_for_each(|value| write!(f, " = {value}"))
    }
}

impl Display for Header {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.linkage.iter().try_for_each(|linkage| write!(f, "{linkage} "))?;
        f.write_str(if self.is_kernel { ".entry " } else { ".func " })?;
        self.attributes.iter().try_for_each(|attribute| write!(f, "{attribute} "))?;
        write_signature(f, &self.signature, &self.signature.name)?;
        f.write_str(if self.has_body { "" } else { ";" })
    }
}

fn write_signature(f: &mut Formatter, signature: &Signature, name: &str) -> fmt::Result {
    if !signature.results.is_empty() {
        write!(f, "({}) ", signature.results.iter().format(", "))?;
    }
    write!(f, "{name}({})", signature.parameters.iter().format(", "))?;
    signature.tuning.iter().try_for_each(|directive| write!(f, " {directive}"))
}

impl Display for Directive {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(&self.name)?;
        self.tokens.iter().try_for_each(|token| match token {
            Operand::Token(text) if text == "," || text == ";" => f.write_str(text),
            Operand::Integer(value) => write!(f, " {value}"),
            _ => write!(f, " {token}"),
        })
    }
}
