//! Turns a stopped program's arguments, memory and variables into a launch.
//!
//! Any aligned word that holds an address in an allocation is taken for a pointer, and each allocation reached
//! becomes one whole buffer, so pointers that alias still do.

use std::{collections::BTreeMap, ops::Range};

use rustc_hash::FxHashSet;

use super::{
    program::{Program, Slot, words},
    source::Source,
};
use crate::{
    Error, Result,
    launch::{
        Argument, Buffer, Launch, Pointer, TensorMap, triton,
        usage::{Members, Pointee, is_array, parameter_bytes, parameter_usage, scalar},
    },
    ptx::{Declaration, Function, Module, Space, SymbolId, SymbolKind, Type},
};

/// No GPU memory lies this low, where most integers do.
const LOWEST_ADDRESS: u64 = 1 << 32;

pub struct Snapshot {
    pub launch: Launch,
    /// Where each buffer lies in the program.
    ranges: Vec<Range<u64>>,
    /// What a replay may get wrong.
    pub warnings: Vec<String>,
}

/// A variable or an allocation of the program.
struct Region {
    range: Range<u64>,
    variable: Option<String>,
    /// Its index among the buffers, once something leads to it.
    buffer: Option<usize>,
    pointee: Pointee,
}

struct Recorder<'a> {
    program: &'a mut Program,
    address_space: Vec<Range<u64>>,
    /// By start.
    regions: BTreeMap<u64, Region>,
    /// The starts of the regions that are buffers, in their order.
    buffers: Vec<u64>,
    total_bytes: u64,
}

impl Snapshot {
    /// `launch` has the kernel's name and geometry.
    pub fn take(program: &mut Program, source: &Source, mut launch: Launch) -> Result<Snapshot> {
        let module = &source.module;
        let kernel = module.function_named(&launch.kernel).expect("the module was chosen for its kernel");
        let address_space = program.address_space()?;
        let mut recorder =
            Recorder { program, address_space, regions: BTreeMap::new(), buffers: Vec::new(), total_bytes: 0 };
        let reached = Reached::from(module, kernel);
        let mut variables = Vec::new();
        for (name, element) in &reached.variables {
            let Some(range) = recorder.program.variable(name)?.filter(|range| !range.is_empty()) else { continue };
            variables.push(range.start);
            let pointee = Pointee { element: *element, ..Pointee::default() };
            recorder.regions.insert(range.start, Region { range, variable: Some(name.clone()), buffer: None, pointee });
        }

        let parameters = &module.header(kernel).signature.parameters;
        let by_triton = source.path.as_deref().map(triton::pointee_types).unwrap_or_default();
        let (mut end, mut slots) = (0_usize, Vec::new());
        for (index, (parameter, mut members)) in parameters.iter().zip(parameter_usage(module, kernel)).enumerate() {
            if let Some(pointee) = members.get_mut(&0).and_then(|member| member.pointee.as_mut()) {
                pointee.element = by_triton.get(index).copied().flatten().or(pointee.element);
            }
            let bytes = parameter_bytes(index, parameter)?;
            let slot = Slot { index, offset: end.next_multiple_of(alignment(parameter)), bytes };
            end = slot.offset + bytes;
            slots.push((slot, parameter, members));
        }
        // Structs go last, so that the buffers of plain pointers come first and are written in their own tables.
        slots.sort_by_key(|(slot, parameter, _)| is_array(parameter) && slot.bytes != TensorMap::BYTES);
        let mut arguments = BTreeMap::new();
        for (slot, parameter, members) in slots {
            arguments.insert(slot.index, recorder.argument(slot, parameter, &members)?);
        }
        launch.arguments = arguments.into_values().collect();
        for start in variables {
            recorder.pointer(start, None)?;
        }
        launch.buffers = recorder.read_buffers()?;
        let ranges = recorder.buffers.iter().map(|start| recorder.regions[start].range.clone()).collect();
        let warning = "the kernel calls through function addresses that no variable is initialised with; such \
                       addresses in memory or arguments are recorded as plain numbers, which another build does not share";
        let warnings = (reached.calls_indirectly && !reached.has_address_table).then(|| warning.into());
        Ok(Snapshot { launch, ranges, warnings: warnings.into_iter().collect() })
    }

    /// What the buffers hold now. As in a replay, a pointer that is still in its place reads as zeros.
    pub fn read_outputs(&self, program: &mut Program) -> Result<Vec<Vec<u8>>> {
        let read = |(range, buffer): (&Range<u64>, &Buffer)| {
            let mut bytes = program.read(range)?;
            for &(at, pointer) in &buffer.pointers {
                let address = self.ranges[pointer.buffer].start + pointer.offset as u64;
                if bytes[at..].starts_with(&address.to_le_bytes()) {
                    bytes[at..][..Pointer::BYTES].fill(0);
                }
            }
            Ok(bytes)
        };
        self.ranges.iter().zip(&self.launch.buffers).map(read).collect()
    }
}

fn alignment(parameter: &Declaration) -> usize {
    // After `.ptr`, the alignment is that of what is pointed to.
    let stated = parameter.align.filter(|_| is_array(parameter)).unwrap_or(1);
    parameter.ty.map_or(1, Type::bytes).max(stated as usize)
}

/// What a kernel uses, directly or through functions and initialisers.
#[derive(Default)]
struct Reached {
    /// Those that are initialised with addresses are left to the module, since each build has its own.
    variables: Vec<(String, Option<Type>)>,
    has_address_table: bool,
    calls_indirectly: bool,
}

impl Reached {
    fn from(module: &Module, kernel: &Function) -> Reached {
        let (symbols, mut reached) = (module.symbols(), Reached::default());
        let (mut seen, mut work) = (FxHashSet::<SymbolId>::default(), vec![kernel.body.clone()]);
        while let Some(statements) = work.pop() {
            for index in statements {
                reached.calls_indirectly |= module.call(index).is_some_and(|call| call.targets.is_some());
                let used = symbols.references(index).iter().map(|reference| reference.symbol());
                for symbol in used.filter(|&symbol| seen.insert(symbol)).map(|symbol| &symbols[symbol]) {
                    let at = symbol.declared_at;
                    match symbol.kind {
                        SymbolKind::Function => work.extend(module.function_at(at).map(|found| found.body.clone())),
                        SymbolKind::Variable { space: Space::Global | Space::Const, ty, .. } => {
                            if symbols.references(at).is_empty() {
                                reached
                                    .variables
                                    .push((symbol.name.to_string(), ty.and_then(|ty| scalar(Some(ty), ty.bytes()))));
                            } else {
                                reached.has_address_table = true;
                                work.push(at..at + 1);
                            }
                        }
                        _ => {}
                    }
                }
            }
        }
        reached
    }
}

impl Recorder<'_> {
    fn argument(&mut self, slot: Slot, parameter: &Declaration, members: &Members) -> Result<Argument> {
        if slot.bytes == TensorMap::BYTES
            && let Some(map) = self.tensor_map(slot)?
        {
            return Ok(Argument::TensorMap(Box::new(map)));
        }
        let mut bytes = self.program.argument(slot)?;
        let pointers = self.take_pointers(&mut bytes, members)?;
        let ty = scalar(members.get(&0).map(|member| member.ty).or(parameter.ty), slot.bytes);
        Ok(match (ty.filter(|_| !is_array(parameter)), &pointers[..]) {
            (Some(_), &[(_, pointer)]) => Argument::Pointer(pointer),
            (Some(ty), _) => {
                Argument::Scalar { ty, bits: bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)) }
            }
            (None, _) => Argument::Struct { bytes, pointers },
        })
    }

    fn tensor_map(&mut self, slot: Slot) -> Result<Option<TensorMap>> {
        let numbers = self.program.tensor_map(slot)?.unwrap_or_default();
        let [address, element, interleave, swizzle, promotion, fill, ref sides @ ..] = numbers[..] else {
            return Ok(None);
        };
        let Some((element, sizes)) = TensorMap::of_driver_codes([element, interleave, swizzle, promotion]) else {
            return Ok(None);
        };
        let column = |column: usize| sides.iter().copied().skip(column).step_by(4);
        let [interleave, swizzle, l2_promotion] = sizes;
        let pointee = Pointee { element: Some(element), ..Pointee::default() };
        Ok(self.pointer(address, Some(pointee))?.map(|pointer| TensorMap {
            pointer,
            element,
            dimensions: column(0).collect(),
            strides: column(1).skip(1).collect(),
            tile: column(2).map(|side| side as u32).collect(),
            element_strides: column(3).map(|step| step as u32).collect(),
            interleave,
            swizzle,
            l2_promotion,
            nan_fill: fill != 0,
        }))
    }

    /// Finds the pointers in some bytes, and puts zeros in their place.
    fn take_pointers(&mut self, bytes: &mut [u8], members: &Members) -> Result<Vec<(usize, Pointer)>> {
        let mut pointers = Vec::new();
        for (at, word) in (0..).step_by(Pointer::BYTES).zip(words(bytes)).filter(|&(_, word)| word >= LOWEST_ADDRESS) {
            let pointee = members.get(&at).and_then(|member| member.pointee);
            pointers.extend(self.pointer(word, pointee)?.map(|pointer| (at, pointer)));
        }
        pointers.iter().for_each(|&(at, _)| bytes[at..][..Pointer::BYTES].fill(0));
        Ok(pointers)
    }

    fn pointer(&mut self, address: u64, pointee: Option<Pointee>) -> Result<Option<Pointer>> {
        let before =
            |regions: &BTreeMap<u64, Region>| regions.range(..=address).next_back().map(|it| it.1.range.clone());
        // Asking the program is slow, and most words are no address at all.
        let mapping = self.address_space.get(self.address_space.partition_point(|mapping| mapping.end <= address));
        if mapping.is_some_and(|mapping| mapping.contains(&address))
            && before(&self.regions).is_none_or(|known| known.end <= address)
            && let Some(range) = self.program.allocation(address)?
        {
            let region = Region { range, variable: None, buffer: None, pointee: Pointee::default() };
            self.regions.entry(region.range.start).or_insert(region);
        }
        // A pointer may lie at the very end of its allocation.
        let Some((&start, region)) =
            self.regions.range_mut(..=address).next_back().filter(|it| address <= it.1.range.end)
        else {
            return Ok(None);
        };
        region.pointee = region.pointee.merge(pointee.unwrap_or_default());
        let buffer = *region.buffer.get_or_insert_with(|| {
            self.total_bytes += region.range.end - start;
            self.buffers.push(start);
            self.buffers.len() - 1
        });
        if self.total_bytes > Launch::MAX_BYTES || self.buffers.len() > Launch::MAX_BUFFERS {
            return Err(Error::Input(format!(
                "the launch reaches more than {} GiB or {} allocations. If a memory pool makes them large, turn it off \
                 (for PyTorch, PYTORCH_NO_CUDA_MEMORY_CACHING=1)",
                Launch::MAX_BYTES >> 30,
                Launch::MAX_BUFFERS
            )));
        }
        Ok(Some(Pointer { buffer, offset: (address - start) as usize }))
    }

    /// Reads the buffers, and those that pointers inside them lead to.
    fn read_buffers(&mut self) -> Result<Vec<Buffer>> {
        let mut buffers = Vec::new();
        while let Some(start) = self.buffers.get(buffers.len()) {
            let Region { range, variable, pointee, .. } = &self.regions[start];
            let (mut bytes, variable) = (self.program.read(range)?, variable.clone());
            let types = pointee.element.into_iter().chain([Type::U32]);
            let element = { types }.find(|ty| bytes.len().is_multiple_of(ty.bytes())).unwrap_or(Type::U8);
            let pointers = self.take_pointers(&mut bytes, &Members::new())?;
            buffers.push(Buffer { pointers, variable, ..Buffer::new(element, bytes) });
        }
        Ok(buffers)
    }
}
