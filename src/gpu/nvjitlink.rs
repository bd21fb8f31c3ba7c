//! Calls into nvJitLink. Only workers run this.

use std::{
    ffi::{CString, c_char, c_int, c_void},
    path::Path,
    ptr,
};

use libloading::{Library, Symbol};

use super::protocol::{Compiled, Failure};

type Handle = *mut c_void;
type Create = unsafe extern "C" fn(*mut Handle, u32, *const *const c_char) -> c_int;
type AddData = unsafe extern "C" fn(Handle, c_int, *const u8, usize, *const c_char) -> c_int;
type Complete = unsafe extern "C" fn(Handle) -> c_int;
type GetSize = unsafe extern "C" fn(Handle, *mut usize) -> c_int;
type Get = unsafe extern "C" fn(Handle, *mut u8) -> c_int;

const INPUT_PTX: c_int = 2;

/// The worker ends after one compile, so nothing is freed.
pub fn compile(path: &Path, ptx: &[u8], options: &[String]) -> Result<Compiled, Failure> {
    // SAFETY: the caller names an nvJitLink.
    let library = unsafe { Library::new(path) };
    let compiled = library.and_then(|library| link(Box::leak(Box::new(library)), ptx, options));
    compiled.map_err(|cause| Failure::Environment(format!("cannot use {} as nvJitLink: {cause}", path.display())))
}

/// Older libraries have only versioned names, and each of a major version has those of its first release.
///
/// # Safety
/// `F` must be the function's type.
unsafe fn function<'a, F>(library: &'a Library, name: &str) -> Result<Symbol<'a, F>, libloading::Error> {
    unsafe { library.get(format!("nvJitLink{name}")).or_else(|_| library.get(format!("__nvJitLink{name}_12_0"))) }
}

fn link(library: &Library, ptx: &[u8], options: &[String]) -> Result<Compiled, libloading::Error> {
    let options: Vec<_> = options.iter().filter_map(|option| CString::new(option.as_str()).ok()).collect();
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    let (text, mut handle) = ([ptx, b"\0"].concat(), ptr::null_mut());
    // SAFETY: the types are those of nvJitLink.h, and each output has the size that the library asked for.
    unsafe {
        let mut status = function::<Create>(library, "Create")?(&mut handle, options.len() as u32, options.as_ptr());
        if status == 0 {
            let add = function::<AddData>(library, "AddData")?;
            status = add(handle, INPUT_PTX, text.as_ptr(), text.len(), c"input.ptx".as_ptr());
        }
        if status == 0 {
            status = function::<Complete>(library, "Complete")?(handle);
        }
        let output = |name: &str| -> Result<Vec<u8>, libloading::Error> {
            let mut size = 0;
            if handle.is_null() || function::<GetSize>(library, &format!("Get{name}Size"))?(handle, &mut size) != 0 {
                return Ok(Vec::new());
            }
            // Some versions do not count a log's final NUL.
            let mut bytes = vec![0; size + 1];
            function::<Get>(library, &format!("Get{name}"))?(handle, bytes.as_mut_ptr());
            bytes.truncate(size);
            Ok(bytes)
        };
        let failure = (status != 0).then(|| format!("nvJitLink error {status}"));
        let cubin = (status == 0).then(|| output("LinkedCubin")).transpose()?;
        Ok(Compiled::new([&output("InfoLog")?, &output("ErrorLog")?], failure, cubin))
    }
}
