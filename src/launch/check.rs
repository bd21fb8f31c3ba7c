//! Whether a launch is sound in itself, and whether it fits a module's kernel.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{Argument, Launch, Pointer};
use crate::{
    Error, Result,
    ptx::{Declaration, Module, Signature, Space, Statement},
};

const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
const MAX_BLOCK_THREADS: u64 = 1024;
/// Above what any GPU has.
const MAX_SHARED: u32 = 1 << 20;

/// The part of a launch that a problem lies in.
pub(super) enum Part {
    Heading,
    Argument(usize),
    Buffer(usize),
}

fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem()) }
}

fn volume(shape: [u32; 3]) -> u64 {
    shape.into_iter().map(u64::from).fold(1, u64::saturating_mul)
}

/// The sizes that a directive such as `.reqntid` gives.
pub(crate) fn tuned_shape(signature: &Signature, name: &str) -> Option<[u32; 3]> {
    let mut sizes = signature.tuning.iter().find(|directive| directive.name == name)?.integers();
    Some([(); 3].map(|()| sizes.next().unwrap_or(1) as u32))
}

/// The names of a module's kernels, for a message.
pub(super) fn kernel_names(module: &Module) -> String {
    let kernels = module.functions().iter().map(|function| module.header(function)).filter(|header| header.is_kernel);
    let mut names = kernels.map(|header| format!("`{}`", header.signature.name));
    match (names.by_ref().take(8).join(", "), names.count()) {
        (first, _) if first.is_empty() => "none".into(),
        (first, 0) => first,
        (first, more) => format!("{first} and {more} more"),
    }
}

impl Launch {
    /// Checks that the kernel exists and that the geometry, arguments and variables fit it.
    pub fn check(&self, module: &Module) -> Result<()> {
        self.check_alone()?;
        let header = module.function_named(&self.kernel).map(|function| module.header(function));
        let fits = match header.filter(|header| header.is_kernel) {
            Some(header) => self.fit_geometry(&header.signature).and_then(|()| self.fit_arguments(&header.signature)),
            None => Err(format!("there is no kernel `{}`; the module has {}", self.kernel, kernel_names(module))),
        };
        let fits = fits.and_then(|()| self.fit_variables(module));
        fits.map_err(|problem| Error::Input(format!("the launch does not fit the PTX: {problem}")))
    }

    /// Checks what needs no module: CUDA's limits, and that every pointer lies in a buffer.
    pub fn check_alone(&self) -> Result<()> {
        self.validate().map_err(|(part, problem)| {
            Error::Input(match part {
                Part::Heading => problem,
                Part::Argument(index) => format!("argument {index}: {problem}"),
                Part::Buffer(index) => format!("{}: {problem}", self.buffer_name(index)),
            })
        })
    }

    pub(super) fn validate(&self) -> Result<(), (Part, String)> {
        self.validate_heading().map_err(|problem| (Part::Heading, problem))?;
        for (index, argument) in self.arguments.iter().enumerate() {
            self.validate_argument(argument).map_err(|problem| (Part::Argument(index), problem))?;
        }
        for (index, buffer) in self.buffers.iter().enumerate() {
            // The name becomes part of a file name.
            let is_name = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || "_$%".contains(c));
            require(buffer.variable.iter().all(is_name), || "`variable` is not a PTX name".into())
                .and_then(|()| self.validate_inner_pointers(&buffer.pointers, buffer.data.len()))
                .map_err(|problem| (Part::Buffer(index), problem))?;
        }
        Ok(())
    }

    fn validate_heading(&self) -> Result<(), String> {
        for (key, shape, most) in [("grid", self.grid, MAX_GRID), ("block", self.block, MAX_BLOCK)] {
            let fits = shape.iter().zip(most).all(|(size, most)| (1..=most).contains(size));
            require(fits, || format!("`{key}` is {shape:?}, but must be between [1, 1, 1] and {most:?}"))?;
        }
        let threads = volume(self.block);
        require(threads <= MAX_BLOCK_THREADS, || format!("`block` has {threads} threads; the limit is 1024"))?;
        require(self.shared <= MAX_SHARED, || format!("`shared` is {}; the limit is {MAX_SHARED}", self.shared))?;
        self.cluster.map_or(Ok(()), |cluster| self.fit_cluster(cluster, "`cluster`"))?;
        let is_sound = |tolerance: f64| tolerance.is_finite() && tolerance >= 0.0;
        require(self.tolerance.is_none_or(is_sound), || "`tolerance` must be a finite number, 0 or more".into())
    }

    fn fit_cluster(&self, cluster: [u32; 3], source: &str) -> Result<(), String> {
        let divides = self.grid.iter().zip(cluster).all(|(blocks, size)| blocks.is_multiple_of(size));
        require(divides, || format!("`grid` is {:?}, which is no multiple of {source} {cluster:?}", self.grid))
    }

    fn validate_argument(&self, argument: &Argument) -> Result<(), String> {
        match argument {
            Argument::Scalar { ty, .. } => require(ty.bytes() <= 8, || format!("pass a {ty} as a struct")),
            Argument::Pointer(pointer) => self.validate_pointer(*pointer, 0),
            Argument::Struct { bytes, pointers } => self.validate_inner_pointers(pointers, bytes.len()),
            Argument::TensorMap(map) => match map.broken_rule() {
                Some(rule) => Err(format!("wrong tensor map: {rule}")),
                None => self.validate_pointer(map.pointer, map.extent()),
            },
        }
    }

    /// A pointer may lie at its buffer's very end, as in C.
    fn validate_pointer(&self, Pointer { buffer, offset }: Pointer, extent: u64) -> Result<(), String> {
        let size = self.buffers.get(buffer).ok_or_else(|| format!("there is no buffer {buffer}"))?.data.len();
        let reach = extent.saturating_add(offset as u64);
        require(reach <= size as u64, || {
            format!("it reaches {reach} bytes into {}, which has {size}", self.buffer_name(buffer))
        })
    }

    fn validate_inner_pointers(&self, pointers: &[(usize, Pointer)], size: usize) -> Result<(), String> {
        pointers.iter().try_for_each(|&(at, pointer)| {
            let fits = at.saturating_add(Pointer::BYTES) <= size;
            require(fits, || format!("a pointer at byte {at} does not fit in its {size} bytes"))?;
            self.validate_pointer(pointer, 0)
        })
    }

    fn fit_geometry(&self, kernel: &Signature) -> Result<(), String> {
        let block = self.block;
        if let Some(required) = tuned_shape(kernel, ".reqntid") {
            require(block == required, || format!("`block` is {block:?}, but .reqntid asks for {required:?}"))?;
        }
        if let Some(most) = tuned_shape(kernel, ".maxntid").map(volume) {
            require(volume(block) <= most, || format!("`block` is {block:?}, but .maxntid allows {most} threads"))?;
        }
        let has = |name| tuned_shape(kernel, name).is_some();
        match (tuned_shape(kernel, ".reqnctapercluster"), self.cluster) {
            (Some(required), Some(cluster)) if required != cluster => {
                Err(format!("`cluster` is {cluster:?}, but .reqnctapercluster asks for {required:?}"))
            }
            (Some(required), None) if !has(".blocksareclusters") => self.fit_cluster(required, ".reqnctapercluster"),
            (None, None) if has(".explicitcluster") => Err("the kernel has .explicitcluster, so give `cluster`".into()),
            _ => Ok(()),
        }
    }

    fn fit_arguments(&self, kernel: &Signature) -> Result<(), String> {
        let (wanted, given) = (kernel.parameters.len(), self.arguments.len());
        require(wanted == given, || {
            let first = match kernel.parameters.get(given) {
                Some(parameter) => format!("argument {given} (`{}`) is missing", parameter.name()),
                None => format!("argument {wanted} has no parameter"),
            };
            format!("{first}: `{}` takes {wanted}, and the launch gives {given}", kernel.name)
        })?;
        let fit = |(index, (argument, parameter)): (usize, (&Argument, &Declaration))| {
            let (name, given) = (parameter.name(), argument.bytes() as u64);
            match parameter.bytes(&parameter.declarators[0]) {
                Some(size) if size == given => Ok(()),
                Some(size) => Err(format!("argument {index} has {given} bytes, but `{name}` takes {size}")),
                None => Err(format!("argument {index} cannot be given, as `{name}` has no size")),
            }
        };
        self.arguments.iter().zip(&kernel.parameters).enumerate().try_for_each(fit)
    }

    fn fit_variables(&self, module: &Module) -> Result<(), String> {
        if self.buffers.iter().all(|buffer| buffer.variable.is_none()) {
            return Ok(());
        }
        let declarations = module.statements().iter().filter_map(Statement::declaration);
        let sizes: FxHashMap<&str, Option<u64>> = declarations
            .filter(|declaration| matches!(declaration.space, Space::Global | Space::Const))
            .flat_map(|found| found.declarators.iter().map(|one| (one.name.as_str(), found.bytes(one))))
            .collect();
        self.buffers.iter().try_for_each(|buffer| {
            let Some(name) = &buffer.variable else { return Ok(()) };
            let given = buffer.data.len() as u64;
            match sizes.get(name.as_str()) {
                None => Err(format!("the module has no .global or .const variable `{name}`")),
                Some(Some(size)) if given > *size => Err(format!("variable `{name}` has {size} bytes, not {given}")),
                Some(_) => Ok(()),
            }
        })
    }
}
