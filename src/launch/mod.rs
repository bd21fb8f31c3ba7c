//! How a kernel is launched: its geometry, its arguments and the memory that they point to.

pub(crate) mod compare;

mod check;
mod contents;
mod load;
mod number;
mod save;
mod schema;
mod starter;
mod tensor_map;
pub(crate) mod triton;
pub(crate) mod usage;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ptx::Type;
pub use starter::starter;
pub use tensor_map::TensorMap;

pub(crate) use check::tuned_shape;
pub use compare::{Certainty, Difference, WrongElement, compare};

/// One launch of one kernel. Cloning is cheap, as buffers share their bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub kernel: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: Option<[u32; 3]>,
    pub cooperative: bool,
    /// Dynamic shared memory, in bytes.
    pub shared: u32,
    /// One for each of the kernel's parameters.
    pub arguments: Vec<Argument>,
    pub buffers: Vec<Buffer>,
    /// The relative error allowed in inexact values, in place of the default for their type.
    pub tolerance: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Argument {
    Scalar {
        ty: Type,
        bits: u64,
    },
    Pointer(Pointer),
    /// A value of any size, with the pointers to be written into it at their byte offsets.
    Struct {
        bytes: Vec<u8>,
        pointers: Vec<(usize, Pointer)>,
    },
    /// A 128-byte `CUtensorMap`, passed by value.
    TensorMap(Box<TensorMap>),
}

/// An address in one of the launch's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pointer {
    /// An index into [`Launch::buffers`].
    pub buffer: usize,
    /// In bytes.
    pub offset: usize,
}

/// Global memory that is filled before the run and read back after it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Buffer {
    pub element: Type,
    pub data: Data,
    /// Pointers to be written into the data at their byte offsets.
    pub pointers: Vec<(usize, Pointer)>,
    /// The module's `.global` or `.const` variable that this buffer fills, if it is not an allocation of its own.
    pub variable: Option<String>,
    /// Left out when outputs are compared.
    pub ignored: bool,
}

/// Shared bytes, hashed once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Data {
    bytes: Arc<Vec<u8>>,
    hash: [u8; 32],
    set_bits: u64,
}

/// What a run leaves behind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outputs {
    /// The bytes of each of [`Launch::buffers`].
    pub buffers: Vec<Vec<u8>>,
    /// What the kernel printed.
    pub printed: String,
}

impl Launch {
    /// The most bytes that all buffers together may hold.
    pub const MAX_BYTES: u64 = 4 << 30;
    pub const MAX_BUFFERS: usize = 1 << 16;
    /// CUDA's limit on the bytes of a kernel's parameters.
    pub const MAX_ARGUMENT_BYTES: usize = 32764;

    /// A launch of one thread with no arguments.
    pub fn new(kernel: impl Into<String>) -> Launch {
        Launch {
            kernel: kernel.into(),
            grid: [1; 3],
            block: [1; 3],
            cluster: None,
            cooperative: false,
            shared: 0,
            arguments: Vec::new(),
            buffers: Vec::new(),
            tolerance: None,
        }
    }

    /// A name for messages and files: `arg.N` after the first argument that points into the buffer, else
    /// `variable.NAME`, else `buffer.INDEX`.
    pub fn buffer_name(&self, buffer: usize) -> String {
        let points_here = |argument: &Argument| argument.pointer().is_some_and(|pointer| pointer.buffer == buffer);
        let variable = self.buffers.get(buffer).and_then(|buffer| buffer.variable.as_ref());
        match (self.arguments.iter().position(points_here), variable) {
            (Some(index), _) => format!("arg.{index}"),
            (None, Some(variable)) => format!("variable.{variable}"),
            (None, None) => format!("buffer.{buffer}"),
        }
    }

    /// Every pointer: in arguments, structs, tensor maps and buffers.
    pub fn pointers_mut(&mut self) -> impl Iterator<Item = &mut Pointer> {
        let in_arguments = self.arguments.iter_mut().flat_map(|argument| match argument {
            Argument::Scalar { .. } => Vec::new(),
            Argument::Pointer(pointer) => vec![pointer],
            Argument::Struct { pointers, .. } => pointers.iter_mut().map(|(_, pointer)| pointer).collect(),
            Argument::TensorMap(map) => vec![&mut map.pointer],
        });
        let in_buffers = self.buffers.iter_mut().flat_map(|buffer| &mut buffer.pointers);
        in_arguments.chain(in_buffers.map(|(_, pointer)| pointer))
    }
}

impl Argument {
    /// The size of the parameter that takes this argument.
    pub fn bytes(&self) -> usize {
        match self {
            Argument::Scalar { ty, .. } => ty.bytes(),
            Argument::Pointer(_) => Pointer::BYTES,
            Argument::Struct { bytes, .. } => bytes.len(),
            Argument::TensorMap(_) => TensorMap::BYTES,
        }
    }

    /// Where a pointer or a tensor map points.
    pub fn pointer(&self) -> Option<Pointer> {
        match self {
            Argument::Pointer(pointer) => Some(*pointer),
            Argument::TensorMap(map) => Some(map.pointer),
            _ => None,
        }
    }
}

impl Pointer {
    pub const BYTES: usize = 8;
}

impl Buffer {
    pub fn new(element: Type, bytes: Vec<u8>) -> Buffer {
        Buffer { element, data: Data::new(bytes), pointers: Vec::new(), variable: None, ignored: false }
    }
}

impl Data {
    pub fn new(bytes: Vec<u8>) -> Data {
        let set_bits = bytes.iter().map(|byte| u64::from(byte.count_ones())).sum();
        Data { hash: blake3::hash(&bytes).into(), set_bits, bytes: Arc::new(bytes) }
    }

    /// How many bits are ones: a measure of how simple the contents are.
    pub fn set_bits(&self) -> u64 {
        self.set_bits
    }

    pub fn hash(&self) -> &[u8; 32] {
        &self.hash
    }
}

impl std::ops::Deref for Data {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl PartialEq for Data {
    fn eq(&self, other: &Data) -> bool {
        self.hash == other.hash
    }
}
