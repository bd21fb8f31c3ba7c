//! The library that the CUDA driver loads into a program under `capture`. `build.rs` builds it alone, with no crates.
//!
//! At each launch it connects to `capture`, says what is launched, and answers questions until it is told to go on.
//! All judgement is on the other side. A question is a line of words; an answer is a length and that many bytes.

mod cuda;
mod launch;

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    env,
    ffi::{CStr, c_char, c_int, c_void},
    fs,
    io::{self, BufRead, BufReader, Write},
    os::unix::{ffi::OsStringExt, net::UnixStream},
    path::PathBuf,
    ptr, slice,
    sync::{Mutex, PoisonError},
};

use cuda::{Handle, Image};
use launch::Launch;

const DRIVER_API_DOMAIN: c_int = 1;
const ENTER: c_int = 0;
/// CUPTI's numbers for the calls that `on_call` names.
const WATCHED_CALLS: [u32; 13] = [18, 19, 20, 21, 307, 442, 477, 478, 652, 653, 678, 679, 697];
const MAX_TENSOR_MAPS: usize = 1 << 12;

/// The start of `CUpti_CallbackData`.
#[repr(C)]
struct Call {
    site: c_int,
    name: *const c_char,
    parameters: *const c_void,
    status: *const c_int,
    kernel_name: *const c_char,
}

/// `cuTensorMapEncodeTiled_params`
#[repr(C)]
struct Encode {
    map: *const [u8; 128],
    element: u32,
    rank: u32,
    address: u64,
    dimensions: *const u64,
    strides: *const u64,
    tile: *const u32,
    element_strides: *const u32,
    options: [u32; 4],
}

struct Loaded {
    handle: Handle,
    is_library: bool,
    image: Image,
}

/// What the program has done that a later launch may refer to.
struct History {
    loaded: Vec<Loaded>,
    /// Each map's bytes, and the numbers that it was made from.
    tensor_maps: VecDeque<([u8; 128], Vec<u64>)>,
}

static HISTORY: Mutex<History> = Mutex::new(History { loaded: Vec::new(), tensor_maps: VecDeque::new() });

thread_local! {
    /// The probe's own calls to the driver are reported too.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
    /// The connection of the launch that is being recorded, between the call's start and its end.
    static RECORDING: RefCell<Option<BufReader<UnixStream>>> = const { RefCell::new(None) };
}

fn history() -> std::sync::MutexGuard<'static, History> {
    HISTORY.lock().unwrap_or_else(PoisonError::into_inner)
}

fn connect(greeting: &str) -> io::Result<BufReader<UnixStream>> {
    let folder = PathBuf::from(env::var_os("PTX_REDUCE_CAPTURE").unwrap_or_default());
    let mut stream = UnixStream::connect(folder.join("socket"))?;
    stream.write_all(format!("{greeting}\n").as_bytes())?;
    Ok(BufReader::new(stream))
}

/// The driver calls this when it starts, in the library that `CUDA_INJECTION64_PATH` names.
#[unsafe(export_name = "InitializeInjection")]
extern "C" fn initialize() -> c_int {
    type Callback = unsafe extern "C" fn(*mut c_void, c_int, u32, *const Call);
    type Subscribe = unsafe extern "C" fn(*mut Handle, Callback, *mut c_void) -> c_int;
    type Enable = unsafe extern "C" fn(u32, Handle, c_int, u32) -> c_int;
    // SAFETY: the types are those of cupti_callbacks.h.
    let subscribe = |cupti| unsafe {
        let mut subscriber = 0;
        let status = cuda::function::<Subscribe>(cupti, c"cuptiSubscribe")?(&mut subscriber, on_call, ptr::null_mut());
        let enable = cuda::function::<Enable>(cupti, c"cuptiEnableCallback")?;
        if status == 0 {
            // An older CUPTI refuses the calls that it does not know.
            WATCHED_CALLS.into_iter().for_each(|call| _ = enable(1, subscriber, DRIVER_API_DOMAIN, call));
        }
        Some(status)
    };
    let candidates = env::var_os("PTX_REDUCE_CUPTI").unwrap_or_default();
    let cupti = env::split_paths(&candidates).find_map(|path| cuda::open(path.into_os_string().into_vec()));
    // With nobody listening, the program runs as usual.
    let _ = match cupti.and_then(subscribe) {
        Some(status) => connect(&format!("subscribed {status}")),
        None => connect("no-cupti"),
    };
    1
}

unsafe extern "C" fn on_call(_: *mut c_void, _: c_int, _: u32, call: *const Call) {
    if IS_INSIDE.replace(true) {
        return;
    }
    // SAFETY: CUPTI passes a valid record, whose parameters are those of the named call.
    unsafe {
        let call = &*call;
        let name = CStr::from_ptr(call.name).to_str().unwrap_or_default().trim_end_matches("_ptsz");
        if let Some(launch) = Launch::of(name, call.parameters) {
            // A lost connection means that the capture is over.
            let _ = if call.site == ENTER { before(&launch, call.kernel_name) } else { after(&launch, *call.status) };
        } else if call.site != ENTER && *call.status == 0 {
            remember(name, call.parameters);
        }
    }
    IS_INSIDE.set(false);
}

unsafe fn remember(name: &str, parameters: *const c_void) {
    // SAFETY: the call succeeded, so its pointers are valid. Every loading call starts with the same two.
    unsafe {
        let (handle, source) = (parameters.cast::<*const Handle>(), parameters.cast::<*const u8>().add(1));
        let image = match name {
            "cuModuleLoad" | "cuLibraryLoadFromFile" => {
                let path = std::ffi::OsString::from_vec(CStr::from_ptr((*source).cast()).to_bytes().into());
                fs::read(path).unwrap_or_default().into()
            }
            "cuModuleLoadData" | "cuModuleLoadDataEx" | "cuModuleLoadFatBinary" | "cuLibraryLoadData" => {
                cuda::image_at(*source)
            }
            "cuTensorMapEncodeTiled" => return remember_tensor_map(&*parameters.cast()),
            _ => return,
        };
        let (handle, mut history) = (**handle, history());
        // A handle is used again after its module is unloaded.
        history.loaded.retain(|loaded| loaded.handle != handle);
        history.loaded.push(Loaded { handle, is_library: name.starts_with("cuLibrary"), image });
    }
}

unsafe fn remember_tensor_map(call: &Encode) {
    let mut numbers = vec![call.address, call.element.into()];
    numbers.extend(call.options.map(u64::from));
    // SAFETY: each list is as long as the rank, and the strides one shorter.
    let bytes = unsafe {
        for side in 0..call.rank as usize {
            let stride = side.checked_sub(1).map_or(0, |previous| *call.strides.add(previous));
            let [tile, step] = [call.tile, call.element_strides].map(|list| u64::from(*list.add(side)));
            numbers.extend([*call.dimensions.add(side), stride, tile, step]);
        }
        *call.map
    };
    let mut history = history();
    history.tensor_maps.push_front((bytes, numbers));
    history.tensor_maps.truncate(MAX_TENSOR_MAPS);
}

unsafe fn before(launch: &Launch, name: *const c_char) -> io::Result<()> {
    // SAFETY: CUPTI gives a C string or null.
    let name = if name.is_null() { c"?" } else { unsafe { CStr::from_ptr(name) } };
    // A launch that is being put in a graph does not run now, and waiting for the GPU would spoil the graph.
    if cuda::is_building_graph(launch.stream) {
        return connect("graph").map(drop);
    }
    let geometry: Vec<String> = launch.geometry.iter().map(u32::to_string).collect();
    let mut stream = connect(&format!("launch {} {}", name.to_string_lossy(), geometry.join(" ")))?;
    serve(&mut stream, launch, name)?;
    RECORDING.set(Some(stream));
    Ok(())
}

fn after(launch: &Launch, status: c_int) -> io::Result<()> {
    let Some(mut stream) = RECORDING.take() else { return Ok(()) };
    reply(stream.get_ref(), Some(words([status as u64])))?;
    serve(&mut stream, launch, c"")
}

/// Answers until it is told to launch. A closed connection is an error.
fn serve(stream: &mut BufReader<UnixStream>, launch: &Launch, name: &CStr) -> io::Result<()> {
    loop {
        let mut line = String::new();
        stream.read_line(&mut line)?;
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [] => return Err(io::ErrorKind::UnexpectedEof.into()),
            ["launch"] => return Ok(()),
            [question, ref details @ ..] => reply(stream.get_ref(), answer(question, details, launch, name))?,
        }
    }
}

fn reply(mut stream: &UnixStream, answer: Option<Vec<u8>>) -> io::Result<()> {
    stream.write_all(&answer.as_ref().map_or(u64::MAX, |bytes| bytes.len() as u64).to_le_bytes())?;
    stream.write_all(&answer.unwrap_or_default())
}

fn words(numbers: impl IntoIterator<Item = u64>) -> Vec<u8> {
    numbers.into_iter().flat_map(u64::to_le_bytes).collect()
}

fn answer(question: &str, details: &[&str], launch: &Launch, name: &CStr) -> Option<Vec<u8>> {
    let number = |position: usize| details.get(position)?.parse::<u64>().ok();
    let argument = || launch.argument(number(0)? as usize, number(1)? as usize);
    match question {
        "wait" => Some(words([cuda::synchronize()? as u64])),
        "architecture" => Some(words([cuda::architecture()? as u64])),
        "maps" => fs::read("/proc/self/maps").ok(),
        "environment" => Some(env::var_os(details.first()?)?.into_vec()),
        "allocation" => cuda::allocation(number(0)?).map(words),
        "read" => cuda::read(number(0)?, number(1)? as usize),
        "variable" => cuda::variable(launch.function, details.first()?).map(words),
        // SAFETY: the size is that of the kernel's parameter.
        "argument" => Some(unsafe { slice::from_raw_parts(argument()?, number(2)? as usize) }.to_vec()),
        "tensor-map" => {
            // SAFETY: the parameter has 128 bytes.
            let given = unsafe { &*argument()?.cast::<[u8; 128]>() };
            let distance = |made: &[u8; 128]| made.iter().zip(given).map(|(a, b)| (a ^ b).count_ones()).sum::<u32>();
            // CUTLASS and Triton clear one bit of some maps, to avoid a fault in the driver.
            let history = history();
            let close = history.tensor_maps.iter().filter(|(made, _)| made[..8] == given[..8] && distance(made) <= 1);
            Some(words(close.min_by_key(|(made, _)| distance(made))?.1.iter().copied()))
        }
        "image" => {
            let module = cuda::module_of(launch.function);
            let holds_kernel = |loaded: &&Loaded| match loaded.is_library {
                true => cuda::library_has(loaded.handle, name, launch.function),
                false => Some(loaded.handle) == module,
            };
            Some(history().loaded.iter().rev().find(holds_kernel)?.image.to_vec())
        }
        _ => None,
    }
}
