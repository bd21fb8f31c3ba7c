//! Writes a launch as a launch file and its data files.

use itertools::Itertools;

use super::{Argument, Buffer, Data, Launch, Pointer, TensorMap, number::Number};
use crate::ptx::Type;

/// Longer buffers go to a file.
const MAX_LISTED_VALUES: usize = 64;

impl Launch {
    /// The text of a launch file that [`Launch::load`] reads back as this launch, and the data files to put beside
    /// it, each named by its content.
    pub fn to_files(&self) -> (String, Vec<(String, Data)>) {
        // Loading numbers the buffers of arguments first, so only those that keep that order are written there.
        let mut names = Vec::new();
        let owns_buffer = |(index, argument): (usize, &Argument)| {
            let owns = argument.pointer().is_some_and(|pointer| pointer.buffer == names.len());
            names.extend(owns.then(|| format!("arg.{index}")));
            owns
        };
        let owners: Vec<bool> = self.arguments.iter().enumerate().map(owns_buffer).collect();
        let owned = names.len();
        let name = |index: usize| self.buffers[index].variable.clone().unwrap_or_else(|| format!("buffer.{index}"));
        names.extend((owned..self.buffers.len()).map(name));

        let mut writer = Writer { launch: self, names, lines: Vec::new(), files: Vec::new() };
        writer.heading();
        for (argument, owns_buffer) in self.arguments.iter().zip(owners) {
            writer.lines.push("\n[[arg]]".into());
            writer.argument(argument, owns_buffer);
        }
        for (index, buffer) in self.buffers.iter().enumerate().skip(owned) {
            writer.lines.push("\n[[memory]]".into());
            writer.lines.extend(buffer.variable.is_none().then(|| format!("name = {}", quoted(&writer.names[index]))));
            writer.buffer(buffer);
        }
        (writer.lines.join("\n") + "\n", writer.files.into_iter().unique_by(|(_, data)| *data.hash()).collect())
    }
}

struct Writer<'a> {
    launch: &'a Launch,
    /// What the file calls each buffer.
    names: Vec<String>,
    lines: Vec<String>,
    files: Vec<(String, Data)>,
}

pub(super) fn quoted(text: &str) -> toml::Value {
    text.into()
}

/// The elements as a TOML array, unless one is a NaN.
fn listed(ty: Type, bytes: &[u8]) -> Option<String> {
    let bits = |element: &[u8]| element.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
    let numbers: Option<Vec<_>> = bytes.chunks(ty.bytes()).map(|element| Number::of_bits(ty, bits(element))).collect();
    Some(format!("[{}]", numbers?.iter().join(", ")))
}

fn offset_key(pointer: Pointer) -> Option<String> {
    (pointer.offset > 0).then(|| format!("offset = {}", pointer.offset))
}

impl Writer<'_> {
    fn heading(&mut self) {
        let Launch { kernel, grid, block, cluster, cooperative, shared, tolerance, .. } = self.launch;
        self.lines.push(format!("kernel = {}\ngrid = {grid:?}\nblock = {block:?}", quoted(kernel)));
        self.lines.extend(cluster.map(|cluster| format!("cluster = {cluster:?}")));
        self.lines.extend(cooperative.then(|| "cooperative = true".into()));
        self.lines.extend((*shared > 0).then(|| format!("shared = {shared}")));
        self.lines.extend(tolerance.map(|tolerance| format!("tolerance = {tolerance:?}")));
    }

    fn argument(&mut self, argument: &Argument, owns_buffer: bool) {
        match argument.pointer() {
            Some(pointer) if owns_buffer => {
                self.buffer(&self.launch.buffers[pointer.buffer]);
                self.lines.extend(offset_key(pointer));
            }
            Some(pointer) => self.lines.push(self.pointer_keys(pointer, "\n")),
            None => {}
        }
        match argument {
            Argument::Pointer(_) => {}
            &Argument::Scalar { ty, bits } => self.lines.push(match Number::of_bits(ty, bits) {
                Some(value) => format!("type = \"{ty}\"\nvalue = {value}"),
                None => format!("type = \"{ty}\"\nbits = {bits:#x}"),
            }),
            Argument::Struct { bytes, pointers } => {
                let word = if bytes.len().is_multiple_of(4) { Type::U32 } else { Type::U8 };
                let values = listed(word, bytes).filter(|_| bytes.iter().any(|&byte| byte != 0));
                let values = values.map(|values| format!("  {{ type = \"{word}\", values = {values} }},\n"));
                let members = values.unwrap_or_default() + &self.inner_pointers(pointers);
                self.lines.push(format!("size = {}\nstruct = [\n{members}]", bytes.len()));
            }
            Argument::TensorMap(map) => self.tensor_map(map),
        }
    }

    fn tensor_map(&mut self, map: &TensorMap) {
        let TensorMap { element, dimensions, strides, tile, element_strides, .. } = map;
        self.lines.push(format!(
            "[arg.tensor_map]\ntype = \"{element}\"\ndimensions = {dimensions:?}\nstrides = {strides:?}\n\
             box = {tile:?}\nelement_strides = {element_strides:?}"
        ));
        let options = [("interleave", map.interleave), ("swizzle", map.swizzle), ("l2_promotion", map.l2_promotion)];
        let options = options.into_iter().filter(|&(_, bytes)| bytes > 0);
        self.lines.extend(options.map(|(key, bytes)| format!("{key} = {bytes}")));
        self.lines.extend(map.nan_fill.then(|| "nan_fill = true".into()));
    }

    fn buffer(&mut self, buffer: &Buffer) {
        let Buffer { element, data, pointers, variable, ignored } = buffer;
        let is_whole = element.bytes() <= 8 && element.bits() >= 8 && data.len().is_multiple_of(element.bytes());
        let element = if is_whole { *element } else { Type::U8 };
        let count = data.len() / element.bytes();
        self.lines.extend(variable.as_ref().map(|name| format!("variable = {}", quoted(name))));
        self.lines.push(format!("buffer = \"{element}\""));
        if data.iter().all(|&byte| byte == 0) {
            self.lines.push(format!("count = {count}"));
        } else if let Some(values) = (count <= MAX_LISTED_VALUES).then(|| listed(element, data)).flatten() {
            self.lines.push(format!("values = {values}"));
        } else {
            let name = format!("data-{}.bin", &blake3::Hash::from(*data.hash()).to_hex()[..16]);
            self.lines.push(format!("file = \"{name}\""));
            self.files.push((name, data.clone()));
        }
        if !pointers.is_empty() {
            self.lines.push(format!("pointers = [\n{}]", self.inner_pointers(pointers)));
        }
        self.lines.extend(ignored.then(|| "ignore = true".into()));
    }

    fn inner_pointers(&self, pointers: &[(usize, Pointer)]) -> String {
        pointers.iter().map(|&(at, to)| format!("  {{ at = {at}, {} }},\n", self.pointer_keys(to, ", "))).collect()
    }

    fn pointer_keys(&self, pointer: Pointer, separator: &str) -> String {
        let target = format!("pointer = {}", quoted(&self.names[pointer.buffer]));
        std::iter::once(target).chain(offset_key(pointer)).join(separator)
    }
}
