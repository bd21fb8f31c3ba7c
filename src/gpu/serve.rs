//! The life of a worker process: it answers requests on standard input until its parent goes.

use std::{
    fs::File,
    io::{self, Read, Seek},
    os::{fd::AsFd, unix::net::UnixStream},
    ptr, thread,
};

use nix::sys::resource::{Resource, setrlimit};
use rustc_hash::FxHashMap;
use serde_bytes::ByteBuf;

use super::{
    Image,
    driver::{self, Context},
    nvjitlink,
    options::Options,
    protocol::{self, Compiler, Failure, Hash, Reply, Request, RunRequest},
    worker::{WORKER_FLAG, use_own_program},
};

/// Call this first in `main`. In a process that was started as a GPU worker it serves and never returns; in any
/// other it returns at once, and allows this program to be started as a worker.
///
/// ```
/// let forgotten = ptx_reduce::gpu::Gpu::shared().err().unwrap();
/// assert!(forgotten.to_string().contains("serve_if_worker"));
/// ```
pub fn serve_if_worker() {
    if std::env::args_os().nth(1).is_none_or(|argument| argument != WORKER_FLAG) {
        return use_own_program();
    }
    // The parent sees the end, and the reason in the worker's standard error.
    serve().expect("a GPU worker needs its socket and a temporary file");
    std::process::exit(0);
}

fn serve() -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    setrlimit(Resource::RLIMIT_CORE, 0, 0)?;
    thread::spawn(exit_with_parent);
    // The driver writes what kernels print to standard output.
    let printed = crate::process::log_file()?;
    nix::unistd::dup2_stdout(&printed)?;
    let mut server = Server { socket: &socket, printed, context: None, module: None, contents: FxHashMap::default() };
    while let Ok(request) = protocol::receive(&socket) {
        let reply = server.answer(request).unwrap_or_else(Reply::Failed);
        protocol::send(&socket, &reply)?;
        server.module = None;
    }
    Ok(())
}

/// The main thread may be stuck in a kernel or a compiler when the parent's end of the socket closes.
fn exit_with_parent() {
    let mut hang_up = libc::pollfd { fd: libc::STDIN_FILENO, events: 0, revents: 0 };
    // SAFETY: the pointer is to one `pollfd`, and nothing needs flushing.
    unsafe {
        while libc::poll(&mut hang_up, 1, -1) <= 0 {}
        libc::_exit(1)
    }
}

struct Server<'a> {
    socket: &'a UnixStream,
    printed: File,
    context: Option<Context>,
    /// That of the latest run, unloaded only once the parent has its answer.
    module: Option<driver::Module>,
    contents: FxHashMap<Hash, ByteBuf>,
}

fn environment(cause: impl std::fmt::Display) -> Failure {
    Failure::Environment(format!("in a GPU worker: {cause}"))
}

impl Server<'_> {
    fn answer(&mut self, request: Request) -> Result<Reply, Failure> {
        match request {
            Request::Open { device, placement } => {
                let visible = driver::visible_gpus()?;
                self.context = Some(Context::open(device, placement)?);
                Ok(Reply::Opened(visible))
            }
            Request::Run(request) => self.run(*request),
            Request::Compile { compiler, ptx } => Ok(Reply::Compiled(match compiler {
                Compiler::JitLoad(options) => driver::compile_by_loading(&ptx, &options)?.0,
                Compiler::JitLink(options) => driver::compile_by_linking(&ptx, &options)?,
                Compiler::NvJitLink { library, options } => nvjitlink::compile(&library, &ptx, &options)?,
            })),
        }
    }

    fn run(&mut self, request: RunRequest) -> Result<Reply, Failure> {
        if request.forget {
            self.contents.clear();
        }
        self.contents.extend(request.contents);
        let inputs: Vec<&[u8]> = request.hashes.iter().map(|hash| &self.contents[hash][..]).collect();
        let module = match &request.image {
            Image::Cubin(cubin) => driver::load_cubin(cubin)?,
            Image::Jit { ptx, flags } => {
                let (compiled, module) = driver::compile_by_loading(ptx, &Options::parse(flags).map_err(environment)?)?;
                module.ok_or(Failure::Refused(compiled.log))?
            }
        };
        let context = self.context.as_mut().ok_or_else(|| environment("there is no context"))?;
        let mut prepared = context.prepare(self.module.insert(module), &request.launch, &inputs)?;
        protocol::send(self.socket, &Reply::Started).map_err(environment)?;
        let time = prepared.run()?;
        protocol::send(self.socket, &Reply::Ended(time)).map_err(environment)?;
        let outputs = prepared.read_buffers()?.into_iter().zip(&inputs);
        let buffers = outputs.map(|(output, input)| (output != *input).then(|| output.into())).collect();
        Ok(Reply::Outputs { buffers, printed: take_printed(&self.printed).map_err(environment)? })
    }
}

fn take_printed(mut file: &File) -> io::Result<String> {
    // SAFETY: a null stream means all of them.
    if unsafe { libc::fflush(ptr::null_mut()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let mut bytes = Vec::new();
    if file.metadata()?.len() > 0 {
        file.rewind()?;
        file.read_to_end(&mut bytes)?;
        file.set_len(0)?;
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
