//! Reads a launch file. Every error gives its line and names the argument or buffer.

use std::{
    collections::HashMap,
    fmt::Display,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use serde::{de::DeserializeOwned, de::IntoDeserializer};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{
    Argument, Buffer, Launch, Pointer, TensorMap,
    check::Part,
    contents::encode,
    schema::{BufferTable, Element, FORMAT, Field, Heading, StructTable, TensorMapTable},
};
use crate::{Error, Result, ptx::Position};

const MAX_FILE_BYTES: u64 = 16 << 20;

impl Launch {
    /// Reads a launch file and the data files that it names, which are relative to its folder.
    pub fn load(path: &Path) -> Result<Launch> {
        let source = Source::read(path)?;
        source.tables()?.into_launch(&source)
    }

    /// The data files of a launch file that lie outside its folder once links are followed.
    pub fn outside_files(path: &Path) -> Result<Vec<PathBuf>> {
        let source = Source::read(path)?;
        let resolve = |path: &Path| path.canonicalize().map_err(Error::reading(path));
        let folder = resolve(&source.folder().join("."))?;
        let names = source.tables()?.buffers.into_iter().filter_map(|(_, table)| table.file);
        let files = names.map(|name| resolve(&folder.join(name)));
        files.filter(|file| !file.as_ref().is_ok_and(|file| file.starts_with(&folder))).collect()
    }
}

struct Source<'a> {
    path: &'a Path,
    text: String,
}

/// Which table something was written in.
#[derive(Clone, Default)]
struct Origin {
    label: String,
    offset: usize,
}

enum ArgumentTable {
    /// The index of the buffer that the argument's own table describes.
    Buffer(usize),
    Field(Field),
    Struct(StructTable),
}

struct Tables {
    heading: Heading,
    arguments: Vec<(Origin, ArgumentTable, Option<TensorMapTable>)>,
    /// Those of the arguments first.
    buffers: Vec<(Origin, BufferTable)>,
}

impl Source<'_> {
    fn read(path: &Path) -> Result<Source<'_>> {
        let mut text = String::new();
        let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text));
        if read.map_err(Error::reading(path))? as u64 > MAX_FILE_BYTES {
            let advice = "a launch file may have 16 MiB at most; put long `values` in a `file`";
            return Err(Error::Input(format!("{}: {advice}", path.display())));
        }
        Ok(Source { path, text: text.trim_start_matches('\u{feff}').into() })
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    fn error(&self, origin: &Origin, problem: impl Display) -> Error {
        let before = &self.text.as_bytes()[..origin.offset.min(self.text.len())];
        let Position { line, column, .. } = Position { offset: 0, line: 1, column: 1 }.after(before);
        let separator = if origin.label.is_empty() { "" } else { ": " };
        Error::Input(format!("{}:{line}:{column}: {}{separator}{problem}", self.path.display(), origin.label))
    }

    fn toml_error(&self, origin: &Origin, error: toml::de::Error) -> Error {
        let offset = error.span().map_or(origin.offset, |span| span.start);
        self.error(&Origin { offset, ..origin.clone() }, error.message())
    }

    fn typed<T: DeserializeOwned>(&self, origin: &Origin, value: Spanned<DeValue>) -> Result<T> {
        T::deserialize(value.into_deserializer()).map_err(|error| self.toml_error(origin, error))
    }

    /// Takes the tables of `[[key]]` out of the file's top table.
    fn array<'t>(&self, top: &mut DeTable<'t>, key: &str, noun: &str) -> Result<Vec<(Origin, Spanned<DeValue<'t>>)>> {
        let Some(array) = top.remove(key) else { return Ok(Vec::new()) };
        let origin = Origin { offset: array.span().start, ..Origin::default() };
        let DeValue::Array(tables) = array.into_inner() else {
            return Err(self.error(&origin, format!("write each {noun} as a [[{key}]] table")));
        };
        let origin =
            |index, table: &Spanned<_>| Origin { label: format!("{noun} {index}"), offset: table.span().start };
        Ok(tables.into_iter().enumerate().map(|(index, table)| (origin(index, &table), table)).collect())
    }

    fn tables(&self) -> Result<Tables> {
        let start = Origin::default();
        let mut top = DeTable::parse(&self.text).map_err(|error| self.toml_error(&start, error))?.into_inner();
        // First, since a newer file may have keys that would be called unknown.
        let format = top.remove("format").map(|format| self.typed::<u32>(&start, format)).transpose()?;
        if let Some(format) = format.filter(|format| !(1..=FORMAT).contains(format)) {
            let problem = format!("this is format {format}, and this version of ptx-reduce reads format {FORMAT}");
            return Err(self.error(&start, problem));
        }
        let (mut arguments, mut buffers) = (Vec::new(), Vec::new());
        for (origin, mut value) in self.array(&mut top, "arg", "argument")? {
            let DeValue::Table(table) = value.get_mut() else { return Err(self.error(&origin, "expected a table")) };
            let map = table.remove("tensor_map").map(|map| self.typed(&origin, map)).transpose()?;
            let argument = if table.contains_key("buffer") {
                buffers.push((origin.clone(), self.typed(&origin, value)?));
                ArgumentTable::Buffer(buffers.len() - 1)
            } else if table.contains_key("struct") {
                ArgumentTable::Struct(self.typed(&origin, value)?)
            } else if table.contains_key("type") || table.contains_key("pointer") {
                ArgumentTable::Field(self.typed(&origin, value)?)
            } else {
                return Err(self.error(&origin, "give one of `buffer`, `type`, `pointer` and `struct`"));
            };
            arguments.push((origin, argument, map));
        }
        for (origin, value) in self.array(&mut top, "memory", "memory")? {
            let table: BufferTable = self.typed(&origin, value)?;
            if table.offset.is_some() {
                return Err(self.error(&origin, "`offset` belongs to the pointers into this buffer"));
            }
            buffers.push((origin, table));
        }
        let heading = self.typed(&start, Spanned::new(0..0, DeValue::Table(top)))?;
        Ok(Tables { heading, arguments, buffers })
    }
}

impl Tables {
    fn into_launch(self, source: &Source) -> Result<Launch> {
        let Heading { kernel, grid, block, cluster, cooperative, shared, tolerance } = &self.heading;
        let (grid, block, cluster) = (grid.0, block.0, cluster.as_ref().map(|shape| shape.0));
        let (cooperative, shared, tolerance) = (*cooperative, *shared, *tolerance);
        let mut launch = Launch { grid, block, cluster, cooperative, shared, tolerance, ..Launch::new(kernel) };
        let validate = |launch: &Launch| {
            launch.validate().map_err(|(part, problem)| match part {
                Part::Heading => Error::Input(format!("{}: {problem}", source.path.display())),
                Part::Argument(index) => source.error(&self.arguments[index].0, problem),
                Part::Buffer(index) => source.error(&self.buffers[index].0, problem),
            })
        };
        validate(&launch)?;
        self.check_limits(source)?;
        let names = self.names(source)?;
        for (origin, table, map) in &self.arguments {
            let argument = self.argument(table, map.as_ref(), &names);
            launch.arguments.push(argument.map_err(|problem| source.error(origin, problem))?);
        }
        for (index, (origin, table)) in self.buffers.iter().enumerate() {
            let buffer = table.build(source.folder(), index, &names);
            launch.buffers.push(buffer.map_err(|problem| source.error(origin, problem))?);
        }
        validate(&launch)?;
        Ok(launch)
    }

    fn check_limits(&self, source: &Source) -> Result<()> {
        if let Some((origin, _)) = self.buffers.get(Launch::MAX_BUFFERS) {
            return Err(source.error(origin, format!("a launch may have {} buffers at most", Launch::MAX_BUFFERS)));
        }
        if let Some((origin, ..)) = self.arguments.get(Launch::MAX_ARGUMENT_BYTES) {
            return Err(source.error(origin, "a kernel cannot have so many parameters"));
        }
        let mut total = 0_u64;
        for (origin, table) in &self.buffers {
            total = total.saturating_add(table.size(source.folder()).map_err(|problem| source.error(origin, problem))?);
            if total > Launch::MAX_BYTES {
                let limit = Launch::MAX_BYTES >> 30;
                return Err(source.error(origin, format!("the buffers together pass the limit of {limit} GiB")));
            }
        }
        Ok(())
    }

    fn names(&self, source: &Source) -> Result<Names> {
        let mut names = HashMap::new();
        for (index, (_, table, _)) in self.arguments.iter().enumerate() {
            if let ArgumentTable::Buffer(buffer) = table {
                names.insert(format!("arg.{index}"), *buffer);
            }
        }
        for (buffer, (origin, table)) in self.buffers.iter().enumerate() {
            if let Some(name) = table.name.as_ref().or(table.variable.as_ref())
                && names.insert(name.clone(), buffer).is_some()
            {
                return Err(source.error(origin, format!("another buffer is already called `{name}`")));
            }
        }
        Ok(Names(names))
    }

    fn argument(&self, table: &ArgumentTable, map: Option<&TensorMapTable>, names: &Names) -> Result<Argument, String> {
        let argument = match table {
            &ArgumentTable::Buffer(buffer) => {
                Argument::Pointer(Pointer { buffer, offset: self.buffers[buffer].1.offset.unwrap_or(0) })
            }
            ArgumentTable::Field(Field { at: Some(_), .. } | Field { values: Some(_), .. }) => {
                return Err("`at` and `values` belong to a `struct`'s members; a scalar has one `value`".into());
            }
            ArgumentTable::Field(field) => field.build(names)?,
            ArgumentTable::Struct(table) => table.build(names)?,
        };
        match (argument, map) {
            (argument, None) => Ok(argument),
            (Argument::Pointer(pointer), Some(map)) => Ok(map.build(pointer, self.buffers[pointer.buffer].1.buffer)),
            _ => Err("`tensor_map` needs a `buffer` or a `pointer` beside it".into()),
        }
    }
}

/// The buffer that each name stands for.
struct Names(HashMap<String, usize>);

impl BufferTable {
    fn build(&self, folder: &Path, index: usize, names: &Names) -> Result<Buffer, String> {
        let pointer = |field: &Field| match (field.at, field.build(names)?) {
            (Some(at), Argument::Pointer(pointer)) => Ok((at, pointer)),
            _ => Err("each of `pointers` needs `at` and `pointer`".to_string()),
        };
        Ok(Buffer {
            pointers: self.pointers.iter().map(pointer).collect::<Result<_, _>>()?,
            variable: self.variable.clone(),
            ignored: self.ignore,
            ..Buffer::new(self.buffer.0, self.contents(folder, index as u64)?)
        })
    }
}

impl Field {
    /// `values` gives a struct of them.
    fn build(&self, names: &Names) -> Result<Argument, String> {
        match (self.ty, self.value, &self.values, self.bits, &self.pointer, self.offset) {
            (Some(Element(ty)), Some(value), None, None, None, None) => {
                Ok(Argument::Scalar { ty, bits: value.bits(ty)? })
            }
            (Some(Element(ty)), None, Some(values), None, None, None) => {
                Ok(Argument::Struct { bytes: encode(ty, values)?, pointers: Vec::new() })
            }
            (Some(Element(ty)), None, None, Some(bits), None, None) => match bits.checked_shr(ty.bits()) {
                Some(1..) => Err(format!("{bits:#x} does not fit in {ty}")),
                _ => Ok(Argument::Scalar { ty, bits }),
            },
            (None, None, None, None, Some(name), offset) => {
                let buffer = *names.0.get(name).ok_or_else(|| format!("no buffer is called `{name}`"))?;
                Ok(Argument::Pointer(Pointer { buffer, offset: offset.unwrap_or(0) }))
            }
            _ => Err("give `type` with one of `value` and `bits`, or `pointer` with an optional `offset`".into()),
        }
    }
}

impl StructTable {
    /// Lays members out as C does, except where `at` and `size` say otherwise.
    fn build(&self, names: &Names) -> Result<Argument, String> {
        let (mut bytes, mut pointers, mut next, mut widest) = (Vec::new(), Vec::new(), 0_usize, 1);
        let too_large = || format!("a struct may have {} bytes at most", Launch::MAX_ARGUMENT_BYTES);
        for field in &self.fields {
            let member = field.build(names)?;
            let alignment = field.ty.map_or(Pointer::BYTES, |ty| ty.0.bytes());
            let at = field.at.unwrap_or(next.next_multiple_of(alignment));
            next = at
                .checked_add(member.bytes())
                .filter(|&end| end <= Launch::MAX_ARGUMENT_BYTES)
                .ok_or_else(too_large)?;
            widest = widest.max(alignment);
            bytes.resize(bytes.len().max(next), 0);
            match member {
                Argument::Scalar { bits, .. } => bytes[at..next].copy_from_slice(&bits.to_le_bytes()[..next - at]),
                Argument::Struct { bytes: array, .. } => bytes[at..next].copy_from_slice(&array),
                other => pointers.extend(other.pointer().map(|pointer| (at, pointer))),
            }
        }
        match self.size.unwrap_or(bytes.len().next_multiple_of(widest)) {
            size if size > Launch::MAX_ARGUMENT_BYTES => return Err(too_large()),
            size if size < bytes.len() => {
                return Err(format!("`size` is {size}, but the members need {}", bytes.len()));
            }
            size => bytes.resize(size, 0),
        }
        Ok(Argument::Struct { bytes, pointers })
    }
}

impl TensorMapTable {
    fn build(&self, pointer: Pointer, buffer_element: Element) -> Argument {
        let element = self.element.unwrap_or(buffer_element).0;
        let dense = self
            .dimensions
            .iter()
            .scan(element.bytes() as u64, |stride, &size| Some(std::mem::replace(stride, stride.saturating_mul(size))));
        Argument::TensorMap(Box::new(TensorMap {
            pointer,
            element,
            dimensions: self.dimensions.clone(),
            strides: self.strides.clone().unwrap_or_else(|| dense.skip(1).collect()),
            tile: self.tile.clone(),
            element_strides: self.element_strides.clone().unwrap_or_else(|| vec![1; self.dimensions.len()]),
            interleave: self.interleave,
            swizzle: self.swizzle,
            l2_promotion: self.l2_promotion,
            nan_fill: self.nan_fill,
        }))
    }
}
