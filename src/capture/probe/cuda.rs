//! The driver's calls that the probe makes, and the images that programs load.

use std::{
    borrow::Cow,
    ffi::{CStr, CString, c_char, c_int, c_void},
    mem, slice,
    sync::LazyLock,
};

/// Any of the driver's opaque pointers.
pub type Handle = usize;
pub type Image = Cow<'static, [u8]>;

const ELF: u32 = 0x464c_457f;
const FATBIN: u32 = 0xba55_ed50;
/// nvcc's record that points to a fatbin in the program's own file.
const FATBIN_WRAPPER: u32 = 0x4662_43b1;

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> Handle;
    fn dlsym(library: Handle, name: *const c_char) -> *const c_void;
}

pub fn open(path: impl Into<Vec<u8>>) -> Option<Handle> {
    const LAZY: c_int = 1;
    // SAFETY: the libraries are NVIDIA's, or one that the user named.
    Some(unsafe { dlopen(CString::new(path).ok()?.as_ptr(), LAZY) }).filter(|&library| library != 0)
}

/// # Safety
/// `F` is the function's pointer type.
pub unsafe fn function<F>(library: Handle, name: &CStr) -> Option<F> {
    unsafe { mem::transmute_copy(&dlsym(library, name.as_ptr())) }
}

static DRIVER: LazyLock<Option<Handle>> = LazyLock::new(|| open("libcuda.so.1"));

/// Calls the driver with arguments that each fill one register, and gives its status.
///
/// # Safety
/// The arguments are right for the function. Both supported processors let it ignore the spare ones.
unsafe fn call<const N: usize>(name: &CStr, given: [usize; N]) -> Option<c_int> {
    let mut all = [0; 4];
    all[..N].copy_from_slice(&given);
    type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> c_int;
    Some(unsafe { function::<Function>((*DRIVER)?, name)?(all[0], all[1], all[2], all[3]) })
}

/// Calls a function whose first `N` arguments receive its results.
///
/// # Safety
/// As for [`call`].
unsafe fn get<const N: usize>(name: &CStr, inputs: &[usize]) -> Option<[usize; N]> {
    let (mut results, mut arguments) = ([0; N], [0; 4]);
    let places = results.iter_mut().map(|result| &raw mut *result as usize);
    arguments.iter_mut().zip(places.chain(inputs.iter().copied())).for_each(|(argument, value)| *argument = value);
    (unsafe { call(name, arguments) }? == 0).then_some(results)
}

pub fn synchronize() -> Option<c_int> {
    // SAFETY: it takes no arguments.
    unsafe { call(c"cuCtxSynchronize", []) }
}

pub fn architecture() -> Option<usize> {
    const MAJOR: usize = 75;
    const MINOR: usize = 76;
    // SAFETY: each result is an `int`, which fills the low half of its zeroed word.
    unsafe {
        let [device] = get(c"cuCtxGetDevice", &[])?;
        let attribute = |which| get(c"cuDeviceGetAttribute", &[which, device]).map(|[value]| value);
        Some(attribute(MAJOR)? * 10 + attribute(MINOR)?)
    }
}

pub fn is_building_graph(stream: Handle) -> bool {
    let mut state: c_int = 0;
    // SAFETY: the stream is the program's, and the pointer is valid.
    unsafe { call(c"cuStreamIsCapturing", [stream, &raw mut state as usize]) };
    state != 0
}

/// The start and the size of the allocation around an address.
pub fn allocation(address: u64) -> Option<[u64; 2]> {
    // SAFETY: any address may be asked about.
    unsafe { get(c"cuMemGetAddressRange_v2", &[address as usize]) }.map(|found| found.map(|word| word as u64))
}

pub fn read(address: u64, size: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; size];
    // SAFETY: the destination has that size.
    (unsafe { call(c"cuMemcpyDtoH_v2", [bytes.as_mut_ptr() as usize, address as usize, size]) }? == 0).then_some(bytes)
}

/// A launch may name a function of one context, or a library's kernel, which has a function in each.
pub fn module_of(launched: Handle) -> Option<Handle> {
    // SAFETY: the driver checks the kind of each handle.
    let module = |[function]: [Handle; 1]| unsafe { get(c"cuFuncGetModule", &[function]) }.map(|[module]| module);
    module([launched]).or_else(|| module(unsafe { get(c"cuKernelGetFunction", &[launched]) }?))
}

pub fn library_has(library: Handle, name: &CStr, launched: Handle) -> bool {
    // SAFETY: the driver checks each handle.
    unsafe {
        get(c"cuLibraryGetKernel", &[library, name.as_ptr() as usize])
            .is_some_and(|[kernel]| kernel == launched || get(c"cuKernelGetFunction", &[kernel]) == Some([launched]))
    }
}

/// The address and the size of a variable in a kernel's module.
pub fn variable(launched: Handle, name: &str) -> Option<[u64; 2]> {
    let (module, name) = (module_of(launched)?, CString::new(name).ok()?);
    // SAFETY: the name outlives the call.
    unsafe { get(c"cuModuleGetGlobal_v2", &[module, name.as_ptr() as usize]) }
        .map(|found| found.map(|word| word as u64))
}

/// The driver takes images with no length, so each kind's own header gives it.
///
/// # Safety
/// The driver has just loaded this image.
pub unsafe fn image_at(start: *const u8) -> Image {
    unsafe {
        let field = |base: *const u8, at: usize, bytes: usize| {
            slice::from_raw_parts(base.add(at), bytes).iter().rfold(0, |value, &byte| value << 8 | usize::from(byte))
        };
        let fatbin = |start| slice::from_raw_parts(start, field(start, 6, 2) + field(start, 8, 8));
        let table_end = |offset, entry| field(start, offset, 8) + field(start, entry, 2) * field(start, entry + 2, 2);
        match field(start, 0, 4) as u32 {
            // It lasts as long as its kernels, and a framework has gigabytes of them.
            FATBIN_WRAPPER => fatbin(field(start, 8, 8) as *const u8).into(),
            FATBIN => fatbin(start).to_vec().into(),
            ELF => slice::from_raw_parts(start, table_end(32, 54).max(table_end(40, 58))).to_vec().into(),
            _ => CStr::from_ptr(start.cast()).to_bytes().to_vec().into(),
        }
    }
}
