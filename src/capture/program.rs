//! A program that is stopped at a launch, and the questions that its probe answers.

use std::{
    ffi::OsString,
    io::{self, BufRead, BufReader, Read, Write},
    ops::Range,
    os::unix::{ffi::OsStringExt, net::UnixStream},
    time::Duration,
};

use crate::{Cancel, Error, Result, launch::Launch};

pub struct Program(BufReader<Cancellable>);

/// Why a probe connected.
pub enum Event {
    /// CUPTI's status for the subscription, or `None` if there is no CUPTI.
    Started(Option<u32>),
    /// A kernel went into a CUDA graph.
    Graph,
    /// The launch has no arguments or buffers yet.
    Launch(Launch),
}

/// Where one argument lies, in either way of passing them.
#[derive(Clone, Copy)]
pub struct Slot {
    pub index: usize,
    pub offset: usize,
    pub bytes: usize,
}

struct Cancellable(UnixStream, Cancel);

impl Read for Cancellable {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.1.is_cancelled() {
            match self.0.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return result,
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }
}

fn lost(cause: io::Error) -> Error {
    Error::Environment(format!("the program went away while its launch was being recorded: {cause}"))
}

pub fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes)
}

impl Program {
    /// The event is `None` if the program ended before it said anything.
    pub fn meet(stream: UnixStream, cancel: &Cancel) -> Result<(Program, Option<Event>)> {
        stream.set_read_timeout(Some(Duration::from_millis(50))).map_err(lost)?;
        let (mut reader, mut line) = (BufReader::new(Cancellable(stream, cancel.clone())), String::new());
        reader.read_line(&mut line).map_err(lost)?;
        let numbers = |texts: &[&str]| texts.iter().map(|text| text.parse().ok()).collect::<Option<Vec<u32>>>();
        let event = match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["subscribed", status] => Some(Event::Started(status.parse().ok())),
            ["no-cupti"] => Some(Event::Started(None)),
            ["graph"] => Some(Event::Graph),
            ["launch", kernel, ref geometry @ ..] => numbers(geometry).filter(|all| all.len() == 11).map(|all| {
                let shape = |at: usize| [all[at], all[at + 1], all[at + 2]];
                let (cluster, cooperative) = (Some(shape(7)).filter(|shape| !shape.contains(&0)), all[10] != 0);
                let (grid, block, shared) = (shape(0), shape(3), all[6]);
                Event::Launch(Launch { grid, block, shared, cluster, cooperative, ..Launch::new(kernel) })
            }),
            _ => None,
        };
        Ok((Program(reader), event))
    }

    fn ask(&mut self, question: &str) -> Result<Option<Vec<u8>>> {
        self.0.get_mut().0.write_all(format!("{question}\n").as_bytes()).map_err(lost)?;
        let mut length = [0; 8];
        self.0.read_exact(&mut length).map_err(lost)?;
        let Some(length) = Some(u64::from_le_bytes(length)).filter(|&length| length != u64::MAX) else {
            return Ok(None);
        };
        let mut answer = vec![0; length as usize];
        self.0.read_exact(&mut answer).map_err(lost)?;
        Ok(Some(answer))
    }

    fn insist(&mut self, question: &str) -> Result<Vec<u8>> {
        self.ask(question)?.ok_or_else(|| Error::Environment(format!("the program's driver refused `{question}`")))
    }

    fn range(&mut self, question: &str) -> Result<Option<Range<u64>>> {
        let answer: Vec<u64> = words(&self.ask(question)?.unwrap_or_default()).collect();
        Ok(if let [start, size] = answer[..] { Some(start..start + size) } else { None })
    }

    /// Waits for the GPU's work, and gives the driver's status.
    pub fn wait(&mut self) -> Result<u64> {
        Ok(words(&self.insist("wait")?).sum())
    }

    /// Lets the launch happen, waits for it, and gives the driver's status.
    pub fn launch(&mut self) -> Result<u64> {
        match words(&self.insist("launch")?).sum() {
            0 => self.wait(),
            status => Ok(status),
        }
    }

    /// The program's address space, in order. CUDA reserves the addresses of GPU memory there too.
    pub fn address_space(&mut self) -> Result<Vec<Range<u64>>> {
        let range = |line: &str| {
            let (start, end) = line.split(' ').next()?.split_once('-')?;
            Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
        };
        Ok(String::from_utf8_lossy(&self.insist("maps")?).lines().filter_map(range).collect())
    }

    pub fn environment(&mut self, name: &str) -> Result<Option<OsString>> {
        Ok(self.ask(&format!("environment {name}"))?.map(OsString::from_vec))
    }

    /// The `N` of the GPU's `sm_N`.
    pub fn architecture(&mut self) -> Result<u32> {
        Ok(words(&self.insist("architecture")?).sum::<u64>() as u32)
    }

    /// The cubin, fatbin or PTX that the kernel was loaded from.
    pub fn image(&mut self) -> Result<Option<Vec<u8>>> {
        self.ask("image")
    }

    pub fn allocation(&mut self, address: u64) -> Result<Option<Range<u64>>> {
        self.range(&format!("allocation {address}"))
    }

    pub fn variable(&mut self, name: &str) -> Result<Option<Range<u64>>> {
        self.range(&format!("variable {name}"))
    }

    pub fn read(&mut self, range: &Range<u64>) -> Result<Vec<u8>> {
        self.insist(&format!("read {} {}", range.start, range.end - range.start))
    }

    pub fn argument(&mut self, Slot { index, offset, bytes }: Slot) -> Result<Vec<u8>> {
        self.insist(&format!("argument {index} {offset} {bytes}"))
    }

    /// If the program made this argument with `cuTensorMapEncodeTiled`: the address, the codes of the type, interleave,
    /// swizzle, promotion and fill, then for each dimension its size, stride, box and element stride.
    pub fn tensor_map(&mut self, Slot { index, offset, .. }: Slot) -> Result<Option<Vec<u64>>> {
        Ok(self.ask(&format!("tensor-map {index} {offset}"))?.map(|answer| words(&answer).collect()))
    }
}
