//! The messages between a process and its workers.

use std::{
    io::{self, Read, Write},
    path::PathBuf,
    time::Duration,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_bytes::ByteBuf;

use super::{GpuInfo, Image, options::Options};
use crate::launch::Launch;

pub type Hash = [u8; 32];

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Make a context on a device. Answered by [`Reply::Opened`].
    Open { device: usize, placement: Placement },
    /// Answered by [`Reply::Started`], [`Reply::Ended`] and [`Reply::Outputs`], unless the run stops short.
    Run(Box<RunRequest>),
    /// Answered by [`Reply::Compiled`].
    Compile { compiler: Compiler, ptx: ByteBuf },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Placement {
    /// All buffers in one kept allocation.
    Together,
    /// Each in an allocation of its own size, so that a sanitizer knows their bounds.
    Apart,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Compiler {
    JitLoad(Options),
    JitLink(Options),
    NvJitLink { library: PathBuf, options: Vec<String> },
}

#[derive(Serialize, Deserialize)]
pub struct RunRequest {
    pub image: Image,
    /// With empty buffers, whose contents `hashes` name.
    pub launch: Launch,
    pub hashes: Vec<Hash>,
    /// Drop the contents kept from earlier runs before adding these.
    pub forget: bool,
    pub contents: Vec<(Hash, ByteBuf)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// Every visible GPU.
    Opened(Vec<GpuInfo>),
    Started,
    Ended(Duration),
    /// A buffer that the kernel left as it was is `None`.
    Outputs {
        buffers: Vec<Option<ByteBuf>>,
        printed: String,
    },
    Compiled(Compiled),
    Failed(Failure),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Compiled {
    pub succeeded: bool,
    pub log: String,
    pub cubin: Option<ByteBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Failure {
    Refused(String),
    Fault(String),
    /// The display's watchdog ended the kernel.
    Watchdog,
    /// The machine's problem, whatever the request was.
    Environment(String),
}

pub fn send(mut stream: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut frame = postcard::to_extend(message, vec![0; 8]).map_err(io::Error::other)?;
    let length = frame.len() as u64 - 8;
    frame[..8].copy_from_slice(&length.to_le_bytes());
    stream.write_all(&frame)
}

pub fn receive<T: DeserializeOwned>(mut stream: impl Read) -> io::Result<T> {
    let (mut length, mut frame) = ([0; 8], Vec::new());
    stream.read_exact(&mut length)?;
    frame.try_reserve_exact(u64::from_le_bytes(length) as usize)?;
    stream.take(u64::from_le_bytes(length)).read_to_end(&mut frame)?;
    postcard::from_bytes(&frame).map_err(io::Error::other)
}

impl Compiled {
    /// `logs` are C strings, and `failure` names the error that the library returned.
    pub fn new(logs: [&[u8]; 2], failure: Option<String>, cubin: Option<Vec<u8>>) -> Compiled {
        let text =
            |log: &[u8]| String::from_utf8_lossy(log.split(|&byte| byte == 0).next().unwrap_or(log)).into_owned();
        let succeeded = failure.is_none();
        let parts = logs.map(text).into_iter().chain(failure).filter(|part| !part.trim().is_empty());
        let log = parts.map(|part| format!("{}\n", part.trim_end())).collect();
        Compiled { succeeded, log, cubin: cubin.map(ByteBuf::from) }
    }
}
