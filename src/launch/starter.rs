//! A first launch file for a kernel, for its user to correct.

use std::path::Path;

use itertools::Itertools;

use super::{
    TensorMap,
    check::{kernel_names, tuned_shape},
    save::quoted,
    triton::{self, Metadata, Tiling},
    usage::{Member, Members, Pointee, is_array, is_declared_pointer, parameter_bytes, parameter_usage, scalar},
};
use crate::{
    Error, Result,
    ptx::{Function, Module, Signature, Space, Statement, Type},
};

/// Guesses that suit each other: with every size and stride at `SIZE`, most kernels stay inside their buffers.
const SIZE: u32 = 64;
const ELEMENTS: u32 = 1 << 16;
const DYNAMIC_SHARED: u32 = 1 << 15;

/// The text of a launch file that fits a kernel, which need not be named if the module has only one. Triton's
/// metadata is used if it lies beside `ptx_path`.
pub fn starter(module: &Module, kernel: Option<&str>, ptx_path: &Path) -> Result<String> {
    let function = choose_kernel(module, kernel)?;
    let signature = &module.header(function).signature;
    let metadata = Metadata::beside(ptx_path).filter(|metadata| metadata.name == signature.name);
    let (heading, blocks) = heading(module, signature, metadata.as_ref());
    let (mut arguments, mut memory) = (Vec::new(), Vec::new());

    let scratch = metadata.as_ref().map(Metadata::scratch_sizes).unwrap_or_default();
    let first_scratch = signature.parameters.len().saturating_sub(scratch.len());
    let mut tilings = (0..).map_while(|index| metadata.as_ref()?.tiling(index));
    let pointee_types = triton::pointee_types(ptx_path);
    for (index, (parameter, members)) in signature.parameters.iter().zip(parameter_usage(module, function)).enumerate()
    {
        let bytes = parameter_bytes(index, parameter)?;
        let first = members.get(&0);
        let keys = match (index.checked_sub(first_scratch), scalar(first.map(|it| it.ty).or(parameter.ty), bytes)) {
            (Some(hidden), _) if scratch[hidden] > 0 => {
                format!("buffer = \"u8\"\ncount = {}\nignore = true", u64::from(scratch[hidden]) * blocks)
            }
            (_, Some(ty)) if !is_array(parameter) => match first.and_then(|member| member.pointee) {
                Some(seen) => buffer_keys(Pointee {
                    element: pointee_types.get(index).copied().flatten().or(seen.element),
                    ..seen
                }),
                None if first.is_none() || is_declared_pointer(parameter) => format!("type = \"{ty}\"\nvalue = 0"),
                None => format!("type = \"{ty}\"\nvalue = {}", value(ty)),
            },
            _ if bytes == TensorMap::BYTES && parameter.align >= Some(64) && members.is_empty() => {
                tensor_map_keys(tilings.next().unwrap_or_else(|| guess_tiling(module, function)))
            }
            _ => struct_keys(index, bytes, &members, &mut memory),
        };
        arguments.push(format!("[[arg]]  # {}\n{keys}", parameter.name()));
    }
    Ok([heading].into_iter().chain(arguments).chain(memory).join("\n\n") + "\n")
}

fn choose_kernel<'a>(module: &'a Module, name: Option<&str>) -> Result<&'a Function> {
    let kernels = || module.functions().iter().filter(|function| module.header(function).is_kernel);
    let own_name = |function: &Function| module.header(function).signature.name.as_str();
    let exact = kernels().find(|function| Some(own_name(function)) == name);
    // A part is enough, as C++ names are mangled.
    let only = || kernels().filter(|function| own_name(function).contains(name.unwrap_or(""))).exactly_one().ok();
    exact.or_else(only).ok_or_else(|| {
        Error::Input(match name {
            Some(name) => format!("`{name}` does not name one kernel; the module has {}", kernel_names(module)),
            None if kernels().next().is_none() => "the module has no kernel".into(),
            None => format!("choose a kernel with --kernel; the module has {}", kernel_names(module)),
        })
    })
}

/// The keys before the first table, and how many blocks they ask for.
fn heading(module: &Module, kernel: &Signature, metadata: Option<&Metadata>) -> (String, u64) {
    let most = tuned_shape(kernel, ".maxntid").map_or(SIZE, |shape| shape.into_iter().fold(1, u32::saturating_mul));
    let by_triton = metadata.map(|metadata| [metadata.num_warps.saturating_mul(32), 1, 1]);
    let block = tuned_shape(kernel, ".reqntid").or(by_triton).unwrap_or([most.min(SIZE), 1, 1]);
    let cluster = tuned_shape(kernel, ".reqnctapercluster")
        .or(metadata.and_then(Metadata::cluster))
        .or(tuned_shape(kernel, ".explicitcluster"));
    let grid = cluster.unwrap_or([1; 3]);
    let mut lines = vec![
        "# The grid, types, sizes and values are guesses: correct them to match the real launch.".into(),
        format!("kernel = {}\ngrid = {grid:?}\nblock = {block:?}", quoted(&kernel.name)),
    ];
    lines.extend(cluster.map(|cluster| format!("cluster = {cluster:?}")));
    lines.extend(metadata.filter(|metadata| metadata.launch_cooperative_grid).map(|_| "cooperative = true".into()));
    let mut shared =
        module.statements().iter().filter_map(Statement::declaration).filter(|it| it.space == Space::Shared);
    let is_dynamic = shared.any(|found| found.declarators.iter().any(|one| found.bytes(one).is_none()));
    lines.extend(match metadata {
        Some(metadata) => (metadata.shared > 0).then(|| format!("shared = {}", metadata.shared)),
        None => is_dynamic.then(|| format!("shared = {DYNAMIC_SHARED}  # dynamic shared bytes; a guess")),
    });
    (lines.join("\n"), grid.into_iter().map(u64::from).fold(1, u64::saturating_mul).min(1 << 16))
}

fn value(ty: Type) -> String {
    match ty {
        _ if ty.is_float() => "1.0".into(),
        Type::U8 | Type::S8 => "1".into(),
        _ => SIZE.to_string(),
    }
}

/// Integers are small, since the kernel may use them as indices.
fn buffer_keys(pointee: Pointee) -> String {
    let element = pointee.element.unwrap_or(Type::U32);
    let fill = match pointee {
        Pointee { is_written: true, is_read: false, .. } => String::new(),
        _ if element.is_float() => "\nfill = \"random\"".into(),
        _ => format!("\nfill = \"random\"\nrange = [0, {}]", SIZE - 1),
    };
    format!("buffer = \"{element}\"\ncount = {ELEMENTS}{fill}")
}

fn struct_keys(argument: usize, bytes: usize, members: &Members, memory: &mut Vec<String>) -> String {
    let mut member_keys = |at: usize, member: &Member| match member.pointee {
        Some(pointee) => {
            memory.push(format!("[[memory]]\nname = \"arg.{argument}.{at}\"\n{}", buffer_keys(pointee)));
            format!("pointer = \"arg.{argument}.{at}\"")
        }
        None => format!("type = \"{}\", value = {}", member.ty, value(member.ty)),
    };
    let inside = members.iter().filter(|&(at, member)| at + member.ty.bytes() <= bytes);
    let members = inside.map(|(&at, member)| format!("  {{ at = {at}, {} }},\n", member_keys(at, member))).join("");
    format!("size = {bytes}\nstruct = [\n{members}]")
}

fn guess_tiling(module: &Module, kernel: &Function) -> Tiling {
    let copies = module.instructions_in(kernel.body.clone()).filter(|(_, it)| it.opcode.has("tensor"));
    let mut modifiers = copies.flat_map(|(_, copy)| copy.opcode.modifiers());
    let rank = modifiers.find_map(|word| word.strip_suffix('d')?.parse().ok()).unwrap_or(2_usize).clamp(1, 5);
    Tiling { element: Type::F16, tile: [SIZE, SIZE, 1, 1, 1][..rank].into(), swizzle: 0 }
}

fn tensor_map_keys(Tiling { element, tile, swizzle }: Tiling) -> String {
    let dimensions: Vec<u32> = [SIZE, SIZE].into_iter().chain(std::iter::repeat(1)).take(tile.len()).collect();
    format!(
        "{}\n# The type, the box and the swizzle must be those that the kernel was compiled for.\n\
         tensor_map = {{ dimensions = {dimensions:?}, box = {tile:?}, swizzle = {swizzle} }}",
        buffer_keys(Pointee { element: Some(element), ..Pointee::default() })
    )
}
