//! The functions that the driver provides.

use std::{
    ffi::{CString, c_char, c_int},
    sync::LazyLock,
};

use regex::bytes::Regex;

use super::{Run, address::Reach, runner::Runner};
use crate::{
    cpu::{
        FaultKind,
        code::Interface,
        memory::{Home, Manner, ObjectName, Storage},
        value::{Datum, Mask, lanes},
    },
    launch::compare::Printed,
    ptx::Space,
};

pub const LIBRARY: [&str; 4] = ["vprintf", "malloc", "free", "__assertfail"];

/// The driver's default sizes. Beyond them, what happens depends on the order of the threads.
const HEAP_BYTES: u64 = 8 << 20;
const PRINTED_BYTES: usize = 1 << 20;
const MAX_FIELD_BYTES: usize = 4096;

static CONVERSION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"%([-+ #0]*[0-9]{0,3}(?:\.[0-9]{0,3})?)(hh|h|ll|l|z)?([a-zA-Z%*])").expect("the pattern is valid")
});

impl Runner<'_, '_> {
    pub fn call_library(&mut self, name: &str, interface: &Interface, mask: Mask) -> Run<()> {
        for lane in lanes(mask) {
            let mut arguments = Vec::new();
            for &holder in &interface.parameters {
                let size =
                    [4, 8].into_iter().find(|&size| holder.bytes() == size || holder.bytes() + size == 8 && size == 8);
                let size = size.ok_or_else(|| self.unsupported(&format!("this call of `{name}`")))?;
                let index = self.take(holder, 0, size, 1 << lane)?;
                arguments.push(self.warp.registers[index].get(lane));
            }
            let (result, bytes) = match (name, &arguments[..]) {
                ("vprintf", [format, values]) => (self.print(lane, format, values)?, 4),
                ("malloc", [size]) => (self.allocate(lane, size)?, 8),
                ("free", [pointer]) => (self.free(lane, pointer)?, 0),
                ("__assertfail", [message, file, line, ..]) => {
                    let [message, file] = [self.string(lane, message)?, self.string(lane, file)?];
                    let [message, file] =
                        [&message, &file].map(|text| String::from_utf8_lossy(text).escape_debug().to_string());
                    let detail = format!("fails the assertion `{message}` at {file}:{}", line.bits);
                    return Err(self.fault(FaultKind::Trap, lane, detail));
                }
                _ => return Err(self.unsupported(&format!("the external function `{name}`"))),
            };
            self.warp.registers[0].set(lane, &result);
            for &holder in interface.results.iter().filter(|holder| holder.bytes() == bytes) {
                self.give(holder, 0, bytes, 0, super::warp::Path { mask: 1 << lane, ..self.path });
            }
            self.machine.steps += 1;
        }
        Ok(())
    }

    fn read_at(&mut self, lane: usize, pointer: &Datum, offset: usize, bytes: usize) -> Run<Datum> {
        let pointer = Datum { bits: pointer.bits.wrapping_add(offset as u64), ..*pointer };
        let spot = self.locate_one(lane, &pointer, None, Reach::aligned(bytes, false))?;
        self.check_read(lane, spot, bytes, self.stamp(lane, Manner::PLAIN), true)?;
        self.machine.steps += 1;
        Ok(self.fetch(lane, spot, bytes))
    }

    fn string(&mut self, lane: usize, pointer: &Datum) -> Run<Vec<u8>> {
        let mut text = Vec::new();
        loop {
            let letter = self.read_at(lane, pointer, text.len(), 1)?;
            self.steer(lane, &letter.shadow, "a string")?;
            match letter.bits as u8 {
                0 => return Ok(text),
                letter => text.push(letter),
            }
        }
    }

    fn print(&mut self, lane: usize, format: &Datum, values: &Datum) -> Run<Datum> {
        let format = self.string(lane, format)?;
        let (mut text, mut copied, mut offset, mut count) = (Vec::new(), 0, 0usize, 0);
        for found in CONVERSION.captures_iter(&format) {
            let (whole, letter) = (found.get_match().range(), found[3][0]);
            text.extend(&format[std::mem::replace(&mut copied, whole.end)..whole.start]);
            if letter == b'%' {
                text.push(letter);
                continue;
            }
            let length = found.get(2).map_or(&[][..], |length| length.as_bytes());
            let is_narrow = b"diouxXc".contains(&letter) && matches!(length, [] | [b'h', ..]);
            let bytes = if is_narrow { 4 } else { 8 };
            offset = offset.next_multiple_of(bytes) + bytes;
            let value = self.read_at(lane, values, offset - bytes, bytes)?;
            self.require_written(lane, &value.shadow, "printing")?;
            let string = if letter == b's' { self.string(lane, &value)? } else { Vec::new() };
            if letter != b's' && !value.shadow.is_known() {
                self.machine.printed_certainty = Printed::Nothing;
            }
            let field = format_field(&found[1], if is_narrow { length } else { b"ll" }, letter, value.bits, string);
            text.extend(field.ok_or_else(|| self.unsupported(&format!("`%{}` in a format", letter as char)))?);
            count += 1;
        }
        text.extend(&format[copied..]);
        let machine = &mut *self.machine;
        if machine.printed.len() > PRINTED_BYTES {
            machine.printed_certainty = Printed::Nothing;
        } else {
            let shared_line =
                if text.last().is_none_or(|&last| last == b'\n') { Printed::Lines } else { Printed::Letters };
            machine.printed_certainty = machine.printed_certainty.max(shared_line);
            machine.printed.push_str(&String::from_utf8_lossy(&text));
        }
        Ok(Datum::exact(count))
    }

    fn allocate(&mut self, lane: usize, size: &Datum) -> Run<Datum> {
        self.steer(lane, &size.shadow, "the size of a block")?;
        let machine = &mut *self.machine;
        machine.heap_bytes = machine.heap_bytes.saturating_add(size.bits);
        let storage = (machine.heap_bytes <= HEAP_BYTES).then(|| Storage::unwritten(size.bits as usize));
        let object = storage.and_then(|storage| machine.memory.allocate(Space::Global, storage, 16, ObjectName::Heap));
        let object = object.ok_or_else(|| self.unsupported("a heap of more than 8 MiB or a million blocks"))?;
        self.machine.steps += size.bits / 1024;
        Ok(self.machine.memory.pointer(object, 0))
    }

    fn free(&mut self, lane: usize, pointer: &Datum) -> Run<Datum> {
        let Some(of) = pointer.shadow.as_address() else {
            self.steer(lane, &pointer.shadow, "a block to free")?;
            let is_harmless = pointer.bits == 0 || !pointer.shadow.is_known();
            return if is_harmless {
                Ok(*pointer)
            } else {
                Err(self.fault(FaultKind::BadAddress, lane, "frees a number"))
            };
        };
        let memory = &mut self.machine.memory;
        let object = &mut memory.objects[of.object as usize];
        match object.home {
            Home::Region(region) if object.name == ObjectName::Heap && object.address == pointer.bits => {
                (object.home, memory.regions[region].history) = (Home::Freed, Default::default());
                memory.regions[region].storage = Storage::default();
                self.machine.heap_bytes -= object.size;
                Ok(*pointer)
            }
            _ => {
                Err(self.fault(FaultKind::BadAddress, lane, "frees an address that is not a live block from `malloc`"))
            }
        }
    }
}

/// Formats one value with the C library, as the driver does.
fn format_field(flags: &[u8], length: &[u8], letter: u8, bits: u64, string: Vec<u8>) -> Option<Vec<u8>> {
    let length = if b"diouxX".contains(&letter) { length } else { &[] };
    let (format, string) = (CString::new([b"%", flags, length, &[letter]].concat()).ok()?, CString::new(string).ok()?);
    let mut field = vec![0u8; MAX_FIELD_BYTES + string.count_bytes()];
    let (to, room, format) = (field.as_mut_ptr().cast::<c_char>(), field.len(), format.as_ptr());
    // SAFETY: the format holds one conversion, each arm passes the type that it takes, and `room` bounds the output.
    let written = unsafe {
        match letter {
            b's' => libc::snprintf(to, room, format, string.as_ptr()),
            b'p' => libc::snprintf(to, room, format, bits as usize),
            b'f' | b'F' | b'e' | b'E' | b'g' | b'G' | b'a' | b'A' => {
                libc::snprintf(to, room, format, f64::from_bits(bits))
            }
            _ if length == b"ll" => libc::snprintf(to, room, format, bits),
            b'd' | b'i' | b'o' | b'u' | b'x' | b'X' | b'c' => libc::snprintf(to, room, format, bits as c_int),
            _ => return None,
        }
    };
    field.truncate(usize::try_from(written).ok()?.min(room - 1));
    Some(field)
}
