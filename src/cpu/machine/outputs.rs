//! What a finished run leaves behind.

use super::Machine;
use crate::{
    cpu::{
        Execution, Fault, FaultKind, Stop, Trace,
        memory::Storage,
        value::{Format, Kind, Mark},
    },
    launch::{
        Certainty, Outputs, Pointer,
        compare::{Doubt, Printed},
    },
    ptx::Type,
};

impl Machine<'_> {
    /// The number of the thread that last wrote a byte.
    pub fn last_writer(&self, byte: Pointer) -> Option<u32> {
        self.memory.regions[byte.buffer].history.last_write(byte.offset).map(|stamp| stamp.thread)
    }

    pub fn take_trace(&mut self, output: Option<Pointer>) -> Trace {
        let identify = |thread| self.job.geometry.thread_at(thread);
        self.observer.take().map(|observer| observer.into_trace(output, identify)).unwrap_or_default()
    }

    pub fn finish(mut self) -> Result<Execution, Stop> {
        let (mut buffers, mut doubts) = (Vec::new(), Vec::new());
        for (index, buffer) in self.job.launch.buffers.iter().enumerate() {
            let (storage, length) = (&self.memory.regions[index].storage, buffer.data.len());
            let unwritten =
                storage.doubtful().find(|&(offset, mark)| mark.kind() == Kind::Unwritten && offset < length);
            if let Some((offset, mark)) = unwritten.filter(|_| !buffer.ignored) {
                return Err(self.unwritten_output(index, offset, mark));
            }
            doubts.push(if self.has_wandered {
                vec![Doubt { offset: 0, bytes: length, inexact: None }]
            } else {
                doubts_of(storage)
            });
            buffers.push(std::mem::take(&mut self.memory.regions[index].storage.bytes));
            buffers[index].truncate(length);
        }
        let printed = if self.has_wandered { Printed::Nothing } else { self.printed_certainty };
        Ok(Execution {
            outputs: Outputs { buffers, printed: self.printed },
            certainty: Certainty { doubts, printed },
            steps: self.steps,
        })
    }

    fn unwritten_output(&self, buffer: usize, offset: usize, mark: Mark) -> Stop {
        let store = self.memory.regions[buffer].history.last_write(offset);
        let related = self.source_of(mark);
        let origin = related.as_ref().map_or(self.job.kernel.header, |related| related.statement);
        Stop::Fault(Fault {
            kind: FaultKind::UnwrittenValue,
            statement: store.map_or(origin, |stamp| stamp.statement()),
            thread: self.job.geometry.thread_at(store.map_or(0, |stamp| stamp.thread)),
            detail: format!(
                "stores an unwritten value at offset {offset} of the buffer {}",
                self.job.launch.buffer_name(buffer)
            ),
            related,
        })
    }
}

fn doubts_of(storage: &Storage) -> Vec<Doubt> {
    let mut doubts: Vec<Doubt> = Vec::new();
    for (offset, mark) in storage.doubtful().filter(|(_, mark)| mark.unknown() != 0) {
        match (doubts.last_mut(), number_at(storage, offset, mark)) {
            (Some(last), _) if offset < last.offset + last.bytes => {}
            (_, Some((ty, error))) => doubts.push(Doubt { offset, bytes: ty.bytes(), inexact: Some((ty, error)) }),
            (Some(last), None) if last.inexact.is_none() && offset == last.offset + last.bytes => last.bytes += 1,
            _ => doubts.push(Doubt { offset, bytes: 1, inexact: None }),
        }
    }
    doubts
}

/// The type and the error of the inexact number that starts with a mark, if all of it is there.
fn number_at(storage: &Storage, offset: usize, mark: Mark) -> Option<(Type, f64)> {
    let format = (mark.kind() == Kind::Inexact).then(|| mark.number().0)?;
    let fits = offset.is_multiple_of(format.bytes()) && offset + format.bytes() <= storage.bytes.len();
    let ty =
        [Type::F16, Type::Bf16, Type::F32, Type::F64].into_iter().find(|&ty| fits && Format::of(ty) == Some(format))?;
    Some((ty, storage.read(offset, format.bytes()).error(format)?))
}
