//! One run on a worker: what is sent, and what each way of ending means.

use std::time::Duration;

use bstr::ByteSlice;
use rustc_hash::FxHashSet;
use serde_bytes::ByteBuf;

use super::{
    Image, Run,
    options::Options,
    protocol::{Failure, Hash, Reply, Request, RunRequest},
    worker::{DRIVER_LIMIT, Heard, Worker},
};
use crate::{
    Cancel, Error, Result,
    launch::{Data, Launch, Outputs},
    process::{End, Limits, Watch},
};

/// Past this, a worker keeps only the buffers of its latest launch.
const MAX_KEPT_BYTES: usize = 64 << 20;

/// The buffer contents that a worker already holds.
#[derive(Default)]
pub struct Kept {
    hashes: FxHashSet<Hash>,
    bytes: usize,
}

/// Refuses what no worker should be sent.
pub fn check(image: &Image, launch: &Launch) -> Result<()> {
    if let Image::Jit { flags, .. } = image {
        Options::parse(flags)?;
    }
    launch.check_alone()
}

impl Kept {
    fn request(&mut self, image: &Image, launch: &Launch) -> Request {
        let all = || launch.buffers.iter().map(|buffer| &buffer.data);
        let new_bytes: usize = all().filter(|data| !self.hashes.contains(data.hash())).map(|data| data.len()).sum();
        let forget = new_bytes > 0 && self.bytes + new_bytes > MAX_KEPT_BYTES;
        if forget {
            *self = Kept::default();
        }
        let new = all().filter(|data| self.hashes.insert(*data.hash()));
        let contents: Vec<_> = new.map(|data| (*data.hash(), ByteBuf::from(&**data))).collect();
        self.bytes += contents.iter().map(|(_, bytes)| bytes.len()).sum::<usize>();
        let (hashes, mut launch) = (all().map(|data| *data.hash()).collect(), launch.clone());
        launch.buffers.iter_mut().for_each(|buffer| buffer.data = Data::new(Vec::new()));
        Request::Run(Box::new(RunRequest { image: image.clone(), launch, hashes, forget, contents }))
    }
}

impl Worker {
    pub fn run(&mut self, image: &Image, launch: &Launch, timeout: Duration, cancel: &Cancel) -> Result<Run> {
        let request = self.kept.request(image, launch);
        self.send(&request);

        let is_jit = matches!(image, Image::Jit { .. });
        let watch = is_jit.then(|| Watch::start(self.pid(), Limits::default(), &Cancel::new(), None));
        let loaded = self.hear(DRIVER_LIMIT, cancel)?;
        if watch.is_some_and(|watch| watch.finish().0.is_some()) {
            return Ok(Run::Refused("the driver's compiler ran out of memory".into()));
        }
        match loaded {
            Heard::Reply(Reply::Started) => {}
            Heard::Gone => return Ok(Run::Refused(format!("the driver ended with {} on loading it", self.crash()?))),
            Heard::Silence if is_jit => return Ok(Run::Refused("the driver's compiler did not end".into())),
            other => return self.stopped_short(other),
        }

        let time = match self.hear(timeout, cancel)? {
            Heard::Reply(Reply::Ended(time)) => time,
            Heard::Silence => return Ok(Run::Hang),
            // The driver formats what a kernel prints, and trusts its pointers.
            Heard::Gone => return Ok(Run::Fault(format!("{} in the driver", self.crash()?))),
            other => return self.stopped_short(other),
        };

        let (buffers, printed) = match self.hear(DRIVER_LIMIT, cancel)? {
            Heard::Reply(Reply::Outputs { buffers, printed }) => (buffers, printed),
            other => return Err(self.broken(other)),
        };
        // What a kernel takes from the device's heap stays taken as long as the context lives.
        let (Image::Cubin(code) | Image::Jit { ptx: code, .. }) = image;
        self.is_reusable = !code.contains_str("malloc");
        let buffers = buffers.into_iter().zip(&launch.buffers);
        let buffers = buffers.map(|(changed, buffer)| changed.map_or_else(|| buffer.data.to_vec(), ByteBuf::into_vec));
        Ok(Run::Finished { outputs: Outputs { buffers: buffers.collect(), printed }, time })
    }

    fn crash(&mut self) -> Result<End> {
        match self.end()? {
            end @ End::Signalled(_) => Ok(end),
            end => Err(Error::Environment(format!("a GPU worker ended with {end}\n{}", self.take_log()))),
        }
    }

    fn stopped_short(&mut self, heard: Heard) -> Result<Run> {
        match heard {
            Heard::Reply(Reply::Failed(Failure::Refused(reason))) => {
                self.is_reusable = true;
                Ok(Run::Refused(reason))
            }
            Heard::Reply(Reply::Failed(Failure::Fault(name))) => Ok(Run::Fault(name)),
            Heard::Reply(Reply::Failed(Failure::Watchdog)) => Ok(Run::Hang),
            other => Err(self.broken(other)),
        }
    }
}
