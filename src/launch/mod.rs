//! How a kernel is launched: its geometry, its arguments and the memory that they point to.

pub(crate) mod compare;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ptx::Type;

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
}

/// What a run leaves behind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outputs {
    /// The bytes of each of [`Launch::buffers`].
    pub buffers: Vec<Vec<u8>>,
    /// What the kernel printed.
    pub printed: String,
}

impl Buffer {
    pub fn new(element: Type, bytes: Vec<u8>) -> Buffer {
        Buffer { element, data: Data::new(bytes), pointers: Vec::new(), variable: None, ignored: false }
    }
}

impl Data {
    pub fn new(bytes: Vec<u8>) -> Data {
        Data { hash: blake3::hash(&bytes).into(), bytes: Arc::new(bytes) }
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
