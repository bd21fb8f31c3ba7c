//! Puts each statement on a line of its own, in one spelling and with regular indentation.
//!
//! ```text
//! { add.u32   %a,%a,0x1 ; }  ->  {
//!                                add.u32 %a, %a, 1;
//!                                }
//! ```

use crate::{Edit, Pass, Subject, ptx::Kind};

pub fn pass() -> Pass {
    Pass::new(
        "tidy-layout",
        "Puts each statement on a line of its own, in one spelling and with regular indentation",
        edits,
    )
    .keeping_behaviour()
    .tidying()
}

const DEEPEST_INDENT: usize = 8;

fn edits(subject: &Subject) -> Vec<Edit> {
    let module = subject.module();
    let (mut edits, mut depth, mut previous) = (Vec::new(), 0usize, &Kind::Open);
    for (index, statement) in module.statements().iter().enumerate() {
        let kind = statement.kind();
        depth = depth.saturating_sub((*kind == Kind::Close).into());
        let starts_paragraph = match (previous, kind) {
            (_, Kind::Header(_)) => true,
            (Kind::Directive(_) | Kind::Close, Kind::Declaration(_)) => depth == 0,
            (Kind::Declaration(_), Kind::Instruction(_) | Kind::Label(_)) => depth == 1,
            _ => false,
        };
        let indent = if matches!(kind, Kind::Label(_) | Kind::Targets(_) | Kind::Prototype(_)) {
            0
        } else {
            depth.min(DEEPEST_INDENT)
        };
        let lead = "\n".repeat(starts_paragraph.into()) + &"\t".repeat(indent);
        if !matches!(kind, Kind::Comment | Kind::Opaque) {
            let tidy = statement.rewritten(kind.clone(), lead.as_bytes());
            edits.extend((tidy.text() != statement.text()).then(|| Edit::new().replace(statement, [tidy])));
            previous = kind;
        } else if statement.code().is_empty() {
            edits.push(Edit::removing(module, [index]));
        }
        depth += usize::from(*kind == Kind::Open);
    }
    edits
}
