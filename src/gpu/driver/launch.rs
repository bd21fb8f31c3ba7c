//! Filling memory, launching a kernel and reading back what it wrote.

use std::{
    borrow::Cow,
    ffi::c_void,
    mem, ptr,
    time::{Duration, Instant},
};

use cudarc::driver::{
    result,
    sys::{self, CUfunction_attribute::*, CUlaunchAttributeID::*},
};

use super::{Check, Context, Module, Result};
use crate::{
    gpu::protocol::Failure,
    launch::{Argument, Launch, Pointer, TensorMap},
};

/// More blocks than this in a cluster need the kernel's consent.
const PORTABLE_CLUSTER_BLOCKS: u32 = 8;

/// A launch whose memory is filled.
pub struct Prepared<'a> {
    /// The kernel is valid as long as its module is loaded.
    _module: &'a Module,
    kernel: sys::CUfunction,
    launch: &'a Launch,
    inputs: &'a [&'a [u8]],
    addresses: Vec<u64>,
    arguments: Vec<Vec<u8>>,
}

impl Context {
    /// `inputs` are the contents of the launch's buffers.
    pub fn prepare<'a>(&mut self, module: &'a Module, launch: &'a Launch, inputs: &'a [&[u8]]) -> Result<Prepared<'a>> {
        let kernel = module.kernel(&launch.kernel)?;
        let sizes: Vec<usize> = inputs.iter().map(|input| input.len()).collect();
        let mut addresses = self.memory.place(&sizes)?;
        for (index, buffer) in launch.buffers.iter().enumerate() {
            if let Some(name) = &buffer.variable {
                addresses[index] = module.variable(name, sizes[index])?.unwrap_or(addresses[index]);
            }
        }
        let mut prepared = Prepared { _module: module, kernel, launch, inputs, addresses, arguments: Vec::new() };
        for (index, buffer) in launch.buffers.iter().enumerate() {
            let bytes = prepared.with_pointers(inputs[index], &buffer.pointers);
            // SAFETY: the buffer's place holds at least its bytes.
            unsafe { result::memcpy_htod_sync(prepared.addresses[index], &bytes) }.to("fill a buffer on the GPU")?;
        }
        let arguments = launch.arguments.iter().enumerate().map(|(index, argument)| prepared.argument(index, argument));
        prepared.arguments = arguments.collect::<Result<_>>()?;
        prepared.allow_resources()?;
        // Copies may still be under way, and are not the kernel's time.
        result::ctx::synchronize().to("fill the buffers on the GPU")?;
        Ok(prepared)
    }
}

impl Prepared<'_> {
    fn address(&self, pointer: Pointer) -> u64 {
        self.addresses[pointer.buffer] + pointer.offset as u64
    }

    fn with_pointers<'b>(&self, bytes: &'b [u8], pointers: &[(usize, Pointer)]) -> Cow<'b, [u8]> {
        let mut bytes = Cow::Borrowed(bytes);
        for &(at, pointer) in pointers {
            bytes.to_mut()[at..][..Pointer::BYTES].copy_from_slice(&self.address(pointer).to_le_bytes());
        }
        bytes
    }

    fn argument(&self, index: usize, argument: &Argument) -> Result<Vec<u8>> {
        Ok(match argument {
            Argument::Scalar { bits, .. } => bits.to_le_bytes().into(),
            Argument::Pointer(pointer) => self.address(*pointer).to_le_bytes().into(),
            Argument::Struct { bytes, pointers } => self.with_pointers(bytes, pointers).into(),
            Argument::TensorMap(map) => self.tensor_map(index, map)?,
        })
    }

    fn tensor_map(&self, index: usize, map: &TensorMap) -> Result<Vec<u8>> {
        #[repr(align(128))]
        struct Encoded([u8; TensorMap::BYTES]);
        let unknown = || Failure::Refused(format!("argument {index} is not a tensor map that the driver knows"));
        let [element, interleave, swizzle, promotion] = map.driver_codes().ok_or_else(unknown)?;
        let mut encoded = Encoded([0; TensorMap::BYTES]);
        // The driver wants strides even where there are none.
        let strides = [&map.strides[..], &[0]].concat();
        // SAFETY: each code is a value of its enumeration, and `check_alone` has matched the lists to the rank.
        let status = unsafe {
            sys::cuTensorMapEncodeTiled(
                (&raw mut encoded).cast(),
                mem::transmute::<u32, sys::CUtensorMapDataType>(element),
                map.dimensions.len() as u32,
                self.address(map.pointer) as *mut c_void,
                map.dimensions.as_ptr(),
                strides.as_ptr(),
                map.tile.as_ptr(),
                map.element_strides.as_ptr(),
                mem::transmute::<u32, sys::CUtensorMapInterleave>(interleave),
                mem::transmute::<u32, sys::CUtensorMapSwizzle>(swizzle),
                mem::transmute::<u32, sys::CUtensorMapL2promotion>(promotion),
                mem::transmute::<u32, sys::CUtensorMapFloatOOBfill>(map.nan_fill.into()),
            )
        };
        status.or_refuse(&format!("make the tensor map of argument {index}"))?;
        Ok(encoded.0.into())
    }

    fn allow_resources(&self) -> Result<()> {
        let Launch { shared, cluster, .. } = *self.launch;
        // SAFETY: the kernel is loaded.
        let set = |attribute, value| unsafe { sys::cuFuncSetAttribute(self.kernel, attribute, value) };
        if shared > 0 {
            set(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared as i32)
                .or_refuse(&format!("give the kernel {shared} bytes of shared memory"))?;
        }
        if cluster.is_some_and(|shape| shape.into_iter().fold(1, u32::saturating_mul) > PORTABLE_CLUSTER_BLOCKS) {
            set(CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1).or_refuse("allow so large a cluster")?;
        }
        Ok(())
    }

    pub fn run(&mut self) -> Result<Duration> {
        let Launch { grid, block, cluster, cooperative, shared, .. } = *self.launch;
        let attribute = |id, words: &[u32]| {
            let mut value = sys::CUlaunchAttributeValue { pad: [0; 64] };
            // SAFETY: both attributes are a few 32-bit words at the start of the union.
            unsafe { ptr::copy_nonoverlapping(words.as_ptr(), (&raw mut value).cast(), words.len()) };
            sys::CUlaunchAttribute { id, pad: [0; 4], value }
        };
        let mut attributes = Vec::new();
        attributes.extend(cluster.map(|shape| attribute(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &shape)));
        attributes.extend(cooperative.then(|| attribute(CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &[1])));
        let config = sys::CUlaunchConfig {
            gridDimX: grid[0],
            gridDimY: grid[1],
            gridDimZ: grid[2],
            blockDimX: block[0],
            blockDimY: block[1],
            blockDimZ: block[2],
            sharedMemBytes: shared,
            hStream: ptr::null_mut(),
            attrs: attributes.as_mut_ptr(),
            numAttrs: attributes.len() as u32,
        };
        let mut arguments: Vec<_> =
            self.arguments.iter_mut().map(|bytes| bytes.as_mut_ptr().cast::<c_void>()).collect();
        let arguments = if arguments.is_empty() { ptr::null_mut() } else { arguments.as_mut_ptr() };
        let started = Instant::now();
        // SAFETY: `Launch::check` has matched the arguments to the parameters. A kernel can only spoil this worker.
        unsafe { sys::cuLaunchKernelEx(&config, self.kernel, arguments, ptr::null_mut()) }
            .or_refuse("launch the kernel")?;
        result::ctx::synchronize().or_refuse("run the kernel")?;
        Ok(started.elapsed())
    }

    /// A pointer that is still in its place reads as the bytes that it was written over, since addresses vary.
    pub fn read_buffers(&self) -> Result<Vec<Vec<u8>>> {
        let read = |index: usize| {
            let mut bytes = vec![0_u8; self.inputs[index].len()];
            // SAFETY: the buffer's place holds at least its bytes.
            unsafe { result::memcpy_dtoh_sync(&mut bytes, self.addresses[index]) }.to("read a buffer from the GPU")?;
            for &(at, pointer) in &self.launch.buffers[index].pointers {
                let place = at..at + Pointer::BYTES;
                if bytes[place.clone()] == self.address(pointer).to_le_bytes() {
                    bytes[place.clone()].copy_from_slice(&self.inputs[index][place]);
                }
            }
            Ok(bytes)
        };
        (0..self.inputs.len()).map(read).collect()
    }
}
