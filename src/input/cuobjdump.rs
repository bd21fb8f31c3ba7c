//! The modules in what `cuobjdump -ptx` prints.

use std::{path::Path, sync::LazyLock};

use bstr::ByteSlice;
use regex::bytes::Regex;

use super::{BuildHint, Form, Input, Source, flags, no_ptx, text};
use crate::Result;

pub const HOW_TO_EMBED: &str = "Add `--keep` to the nvcc command, which leaves the PTX files, or embed PTX with \
    `-gencode arch=compute_90,code=compute_90`";

/// The heading of a section, or of an archive's member.
static HEADING: LazyLock<Regex> = LazyLock::new(|| text::pattern(r"(?m)^(?:Fatbin \w+ code:|member .*:)[ \t]*$"));

pub fn is_dump(dump: &[u8]) -> bool {
    let is_heading = |at: usize| {
        (at == 0 || dump[at - 1] == b'\n') && HEADING.is_match(dump[at..].lines().next().unwrap_or_default())
    };
    dump.find_iter("Fatbin ").any(is_heading)
}

pub fn input(form: Form, name: &Path, dump: &[u8]) -> Result<Input> {
    let mut lines = text::LineCounter::new(dump);
    let mut modules = Vec::new();
    for section in text::between(&HEADING, dump) {
        let Some(module) = text::module_in(dump, section.clone()) else { continue };
        let field = |key: &str| {
            let mut fields = dump[section.start..module.start].lines().filter_map(|line| line.split_once_str("="));
            fields
                .find(|(name, _)| name.trim_ascii() == key.as_bytes())
                .map(|(_, value)| value.trim_ascii().to_str_lossy())
        };
        let about: Vec<_> = ["identifier", "arch"].into_iter().filter_map(field).collect();
        let about = about.join(", ").replace(char::is_control, "");
        let label = format!("{}, module {} ({about})", name.display(), modules.len() + 1);
        // The architecture is left to `.target`, which a newer ptxas may need raised.
        let flags = flags::known(&field("ptxasOptions").unwrap_or_default());
        let build = (!flags.is_empty()).then_some(BuildHint { version: None, flags });
        let line = if form == Form::Binary { 1 } else { lines.line_at(module.start) };
        modules.push(Source { build, ..Source::new(label, &dump[module], line) });
    }
    if modules.is_empty() {
        return Err(no_ptx(name, "has only machine code", HOW_TO_EMBED));
    }
    Ok(Input::new(form, name, modules))
}
