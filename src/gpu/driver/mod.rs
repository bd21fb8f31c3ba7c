//! Calls into the CUDA driver. Only workers run this, on one thread, whose context stays current.

mod launch;
mod memory;
mod module;

use std::{ffi::CStr, fs, ptr};

use cudarc::driver::{
    DriverError, result,
    sys::{self, CUdevice_attribute::*, CUresult},
};
use memory::Memory;
pub use module::{Module, compile_by_linking, compile_by_loading, load_cubin};

use super::{
    GpuInfo,
    protocol::{Failure, Placement},
};

type Result<T> = std::result::Result<T, Failure>;

/// cudarc's bindings are those of CUDA 12.0.
const OLDEST_CUDA: i32 = 12000;

pub struct Context {
    memory: Memory,
}

/// The three meanings of a driver error, by what the call was for.
trait Check<T>: Sized {
    fn status(self) -> std::result::Result<T, CUresult>;

    /// For a call that fails only if the machine does.
    fn to(self, action: &str) -> Result<T> {
        self.status().map_err(|code| Failure::Environment(format!("cannot {action}: {}", name(code))))
    }

    /// For a call that takes the user's image or launch.
    fn or_refuse(self, action: &str) -> Result<T> {
        self.status().map_err(|code| match code {
            CUresult::CUDA_ERROR_LAUNCH_TIMEOUT => Failure::Watchdog,
            _ if is_fault(code) => Failure::Fault(name(code)),
            _ if is_refusal(code) => Failure::Refused(format!("cannot {action}: {}", name(code))),
            _ => Failure::Environment(format!("cannot {action}: {}", name(code))),
        })
    }
}

impl Check<()> for CUresult {
    fn status(self) -> std::result::Result<(), CUresult> {
        self.result().status()
    }
}

impl<T> Check<T> for std::result::Result<T, DriverError> {
    fn status(self) -> std::result::Result<T, CUresult> {
        self.map_err(|error| error.0)
    }
}

fn is_fault(code: CUresult) -> bool {
    use CUresult::*;
    /// `CUDA_ERROR_TENSOR_MEMORY_LEAK`, which is newer than the bindings.
    const TENSOR_MEMORY_LEAK: u32 = 721;
    code as u32 == TENSOR_MEMORY_LEAK
        || matches!(
            code,
            CUDA_ERROR_ILLEGAL_ADDRESS
                | CUDA_ERROR_ASSERT
                | CUDA_ERROR_HARDWARE_STACK_ERROR
                | CUDA_ERROR_ILLEGAL_INSTRUCTION
                | CUDA_ERROR_MISALIGNED_ADDRESS
                | CUDA_ERROR_INVALID_ADDRESS_SPACE
                | CUDA_ERROR_INVALID_PC
                | CUDA_ERROR_LAUNCH_FAILED
        )
}

fn is_refusal(code: CUresult) -> bool {
    use CUresult::*;
    matches!(
        code,
        CUDA_ERROR_INVALID_VALUE
            | CUDA_ERROR_INVALID_IMAGE
            | CUDA_ERROR_NO_BINARY_FOR_GPU
            | CUDA_ERROR_INVALID_PTX
            | CUDA_ERROR_UNSUPPORTED_PTX_VERSION
            | CUDA_ERROR_INVALID_SOURCE
            | CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND
            | CUDA_ERROR_SHARED_OBJECT_INIT_FAILED
            | CUDA_ERROR_NOT_FOUND
            | CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES
            | CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE
            | CUDA_ERROR_NOT_SUPPORTED
            | CUDA_ERROR_INVALID_CLUSTER_SIZE
    )
}

fn name(code: CUresult) -> String {
    let error = DriverError(code);
    let name = error.error_name().map(CStr::to_string_lossy);
    name.map_or_else(|_| format!("CUDA error {}", code as u32), String::from)
}

/// Starts the driver. The list is never empty.
pub fn visible_gpus() -> Result<Vec<GpuInfo>> {
    let no_gpu = |cause: &str| Failure::Environment(format!("no NVIDIA GPU can be used: {cause}"));
    // SAFETY: this loads the system's driver, as any CUDA program does.
    if !unsafe { sys::is_culib_present() } {
        return Err(no_gpu("the driver's library, libcuda.so.1, is not installed"));
    }
    result::init().map_err(|error| no_gpu(&name(error.0)))?;
    let mut cuda = 0;
    // SAFETY: the pointer is valid.
    unsafe { sys::cuDriverGetVersion(&mut cuda) }.to("ask for the driver's version")?;
    let cuda_version = format!("CUDA {}.{}", cuda / 1000, cuda % 1000 / 10);
    if cuda < OLDEST_CUDA {
        return Err(no_gpu(&format!("the driver is for {cuda_version}, and 12.0 is the oldest that serves")));
    }
    let about = fs::read_to_string("/proc/driver/nvidia/version").unwrap_or_default();
    let is_release = |word: &&str| word.contains('.') && word.split('.').all(|part| part.parse::<u32>().is_ok());
    let release = about.split_whitespace().find(is_release);
    let driver_version = release.map_or(cuda_version.clone(), |release| format!("{release} ({cuda_version})"));

    let describe = |ordinal| {
        let device = result::device::get(ordinal)?;
        // SAFETY: the device is one that the driver returned.
        let attribute = |attribute| unsafe { result::device::get_attribute(device, attribute) };
        let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let architecture = format!("sm_{major}{}", attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?);
        Ok(GpuInfo { name: result::device::get_name(device)?, driver_version: driver_version.clone(), architecture })
    };
    match result::device::get_count().to("count the GPUs")? {
        0 => Err(no_gpu("none is visible")),
        count => (0..count).map(|ordinal| describe(ordinal).to("describe a GPU")).collect(),
    }
}

impl Context {
    pub fn open(ordinal: usize, placement: Placement) -> Result<Context> {
        let (device, mut context) = (result::device::get(ordinal as i32).to("find the GPU")?, ptr::null_mut());
        // SAFETY: the device is the driver's, and the context is never released.
        unsafe {
            sys::cuDevicePrimaryCtxRetain(&mut context, device).to("make a context on the GPU")?;
            sys::cuCtxSetCurrent(context).to("use the GPU's context")?;
        }
        Ok(Context { memory: Memory::new(device, placement) })
    }
}
