//! Loading cubins, and the driver's own compiler.

use std::{
    ffi::{CString, c_void},
    ptr, slice,
};

use cudarc::driver::sys::{self, CUjit_option, CUresult};

use super::{Check, Result, is_refusal, name};
use crate::gpu::{
    options::Options,
    protocol::{Compiled, Failure},
};

const LOG_BYTES: usize = 1 << 18;

pub struct Module(sys::CUmodule);

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the handle is this value's own. It fails only after a fault, which ends the worker.
        let _ = unsafe { sys::cuModuleUnload(self.0) };
    }
}

fn c_name(name: &str) -> Result<CString> {
    CString::new(name).map_err(|_| Failure::Refused(format!("{name:?} is not a PTX name")))
}

impl Module {
    pub(super) fn kernel(&self, name: &str) -> Result<sys::CUfunction> {
        let mut function = ptr::null_mut();
        // SAFETY: the pointers are valid for the call.
        unsafe { sys::cuModuleGetFunction(&mut function, self.0, c_name(name)?.as_ptr()) }
            .or_refuse(&format!("find the kernel `{name}`"))?;
        Ok(function)
    }

    /// A variable's address, or `None` if the compiler dropped it as unused.
    pub(super) fn variable(&self, name: &str, bytes: usize) -> Result<Option<u64>> {
        let (mut address, mut size) = (0, 0);
        // SAFETY: the pointers are valid for the call.
        match unsafe { sys::cuModuleGetGlobal_v2(&mut address, &mut size, self.0, c_name(name)?.as_ptr()) } {
            CUresult::CUDA_ERROR_NOT_FOUND => return Ok(None),
            status => status.or_refuse(&format!("find the variable `{name}`"))?,
        }
        if size < bytes {
            return Err(Failure::Refused(format!("the variable `{name}` has {size} bytes, not {bytes}")));
        }
        Ok(Some(address))
    }
}

pub fn load_cubin(cubin: &[u8]) -> Result<Module> {
    // The driver takes no length, and reads anything else as text.
    if !cubin.starts_with(b"\x7fELF") {
        return Err(Failure::Refused("the image is not a cubin".into()));
    }
    let mut module = ptr::null_mut();
    // SAFETY: an ELF file states its own size. A false one can only crash this worker.
    unsafe { sys::cuModuleLoadData(&mut module, cubin.as_ptr().cast()) }.or_refuse("load the cubin")?;
    Ok(Module(module))
}

/// Options as the driver takes them, with the logs that they point to.
struct Jit {
    keys: Vec<CUjit_option>,
    values: Vec<*mut c_void>,
    logs: [Vec<u8>; 2],
}

impl Jit {
    fn new(options: &Options) -> Jit {
        use {CUjit_option::*, sys::CUjit_cacheMode::*};
        let mut logs = [(); 2].map(|()| vec![0; LOG_BYTES]);
        let cache = |mode: &String| if mode == "ca" { CU_JIT_CACHE_OPTION_CA } else { CU_JIT_CACHE_OPTION_CG };
        let settings = [
            (CU_JIT_INFO_LOG_BUFFER, Some(logs[0].as_mut_ptr() as usize)),
            (CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, Some(LOG_BYTES)),
            (CU_JIT_ERROR_LOG_BUFFER, Some(logs[1].as_mut_ptr() as usize)),
            (CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES, Some(LOG_BYTES)),
            (CU_JIT_OPTIMIZATION_LEVEL, options.level.map(|level| level as usize)),
            (CU_JIT_MAX_REGISTERS, options.max_registers.map(|count| count as usize)),
            (CU_JIT_CACHE_MODE, options.load_cache.as_ref().map(|mode| cache(mode) as usize)),
            (CU_JIT_GENERATE_DEBUG_INFO, options.debug.then_some(1)),
            (CU_JIT_GENERATE_LINE_INFO, options.line_info.then_some(1)),
            (CU_JIT_LOG_VERBOSE, options.verbose.then_some(1)),
        ];
        let (keys, values) = settings.into_iter().filter_map(|(key, value)| Some((key, value? as *mut c_void))).unzip();
        Jit { keys, values, logs }
    }

    fn outcome(&self, status: CUresult, cubin: Option<Vec<u8>>) -> Result<Compiled> {
        // A linker's errors, such as an undefined name, come with any code.
        if !is_refusal(status) && self.logs[1][0] == 0 {
            status.to("use the driver's compiler")?;
        }
        Ok(Compiled::new([&self.logs[0], &self.logs[1]], status.status().err().map(name), cubin))
    }
}

pub fn compile_by_loading(ptx: &[u8], options: &Options) -> Result<(Compiled, Option<Module>)> {
    let (mut jit, text, mut module) = (Jit::new(options), [ptx, b"\0"].concat(), ptr::null_mut());
    let (count, keys, values) = (jit.keys.len() as u32, jit.keys.as_mut_ptr(), jit.values.as_mut_ptr());
    // SAFETY: the text ends in NUL, and the options and their logs outlive the call.
    let status = unsafe { sys::cuModuleLoadDataEx(&mut module, text.as_ptr().cast(), count, keys, values) };
    Ok((jit.outcome(status, None)?, status.status().ok().map(|()| Module(module))))
}

pub fn compile_by_linking(ptx: &[u8], options: &Options) -> Result<Compiled> {
    let (mut jit, mut text, mut state) = (Jit::new(options), [ptx, b"\0"].concat(), ptr::null_mut());
    let (count, keys, values) = (jit.keys.len() as u32, jit.keys.as_mut_ptr(), jit.values.as_mut_ptr());
    let (mut image, mut size) = (ptr::null_mut(), 0);
    // SAFETY: the options outlive the state, and the image is copied before the state that owns it is destroyed.
    unsafe {
        sys::cuLinkCreate_v2(count, keys, values, &mut state).to("start the driver's linker")?;
        let (kind, name, none) = (sys::CUjitInputType::CU_JIT_INPUT_PTX, c"input.ptx".as_ptr(), ptr::null_mut());
        let mut status =
            sys::cuLinkAddData_v2(state, kind, text.as_mut_ptr().cast(), text.len(), name, 0, none, ptr::null_mut());
        if status == CUresult::CUDA_SUCCESS {
            status = sys::cuLinkComplete(state, &mut image, &mut size);
        }
        let cubin = status.status().ok().map(|()| slice::from_raw_parts(image.cast::<u8>(), size).to_vec());
        sys::cuLinkDestroy(state).to("end the driver's linker")?;
        jit.outcome(status, cubin)
    }
}
