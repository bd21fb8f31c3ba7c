//! A buffer's first contents: a file, listed values, or a fill.

use std::{
    fs::File,
    io::{Read, Seek},
    path::Path,
};

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};

use super::{
    number::{Number, bounds, float_bits, is_fractional},
    schema::{BufferTable, Fill},
};
use crate::ptx::Type;

pub(super) fn encode(ty: Type, values: &[Number]) -> Result<Vec<u8>, String> {
    let bits = values.iter().map(|value| value.bits(ty)).collect::<Result<Vec<_>, _>>()?;
    Ok(pack(ty, bits.into_iter()))
}

fn pack(ty: Type, elements: impl Iterator<Item = u64>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(elements.size_hint().0 * ty.bytes());
    elements.for_each(|bits| bytes.extend_from_slice(&bits.to_le_bytes()[..ty.bytes()]));
    bytes
}

impl BufferTable {
    /// The size in bytes, found without making the contents, so that a launch past the limit is refused at once.
    pub fn size(&self, folder: &Path) -> Result<u64, String> {
        let element = self.buffer.0.bytes() as u64;
        let misplaced = [
            (self.fill.is_some() && self.count.is_none(), "`fill` needs `count`"),
            (
                (self.seed.is_some() || self.range.is_some()) && self.fill != Some(Fill::Random),
                "`seed` and `range` need `fill = \"random\"`",
            ),
            (
                (self.start.is_some() || self.step.is_some()) && self.fill != Some(Fill::Counting),
                "`start` and `step` need `fill = \"counting\"`",
            ),
        ];
        if let Some((_, rule)) = misplaced.into_iter().find(|(broken, _)| *broken) {
            return Err(rule.into());
        }
        match (&self.file, &self.values, self.count) {
            (Some(file), None, None) => Ok(open(&folder.join(file), self.buffer.0)?.1),
            (None, Some(values), None) => Ok(values.len() as u64 * element),
            (None, None, Some(count)) => Ok(count.saturating_mul(element)),
            _ => Err("give exactly one of `file`, `values` and `count`".into()),
        }
    }

    /// Random buffers with no seed of their own use `default_seed`, so that they differ from each other.
    pub fn contents(&self, folder: &Path, default_seed: u64) -> Result<Vec<u8>, String> {
        let (ty, count) = (self.buffer.0, self.count.unwrap_or(0) as usize);
        match (&self.file, &self.values, self.fill) {
            (Some(name), ..) => {
                let path = folder.join(name);
                let (mut file, size) = open(&path, ty)?;
                let mut bytes = vec![0; size as usize];
                file.read_exact(&mut bytes).map_err(unreadable(&path))?;
                Ok(bytes)
            }
            (_, Some(values), _) => encode(ty, values),
            (.., Some(Fill::Random)) => random(ty, count, self.seed.unwrap_or(default_seed), self.range),
            (.., Some(Fill::Counting)) => {
                counting(ty, count, self.start.unwrap_or(Number::Integer(0)), self.step.unwrap_or(Number::Integer(1)))
            }
            _ => Ok(vec![0; count * ty.bytes()]),
        }
    }
}

fn counting(ty: Type, count: usize, start: Number, step: Number) -> Result<Vec<u8>, String> {
    if is_fractional(ty) {
        return Ok(pack(ty, (0..count).map(|index| float_bits(ty, start.float() + index as f64 * step.float()))));
    }
    let (start, step) = (start.integer(ty)?, step.integer(ty)?);
    Ok(pack(ty, (0..count).map(|index| (start + index as i128 * step) as u64)))
}

/// The stream is BLAKE3's output for the seed, so a launch file means the same in every version.
fn random(ty: Type, count: usize, seed: u64, range: Option<[Number; 2]>) -> Result<Vec<u8>, String> {
    let mut stream = blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof();
    let blocks = std::iter::repeat_with(|| {
        let mut block = [[0; 8]; 128];
        stream.fill(block.as_flattened_mut());
        block.map(u64::from_le_bytes)
    });
    let words = blocks.flatten().take(count);
    if range.is_some_and(|[low, high]| !(0.0..f64::INFINITY).contains(&(high.float() - low.float()))) {
        return Err("`range` must be [lowest, highest], both finite".into());
    }
    if is_fractional(ty) {
        let [low, high] = range.map_or([-1.0, 1.0], |range| range.map(Number::float));
        return Ok(pack(ty, words.map(|word| float_bits(ty, low + (high - low) * (word as f64 / u64::MAX as f64)))));
    }
    let (low, high) = match range {
        Some([low, high]) => (low.integer(ty)?, high.integer(ty)?),
        None => bounds(ty),
    };
    let choices = (high - low + 1).clamp(1, 1 << 64) as u128;
    Ok(pack(ty, words.map(|word| (low + ((u128::from(word) * choices) >> 64) as i128) as u64)))
}

fn unreadable(path: &Path) -> impl Fn(std::io::Error) -> String {
    move |cause| format!("cannot read {}: {cause}", path.display())
}

/// A data file at its first element, and how many bytes follow.
fn open(path: &Path, ty: Type) -> Result<(File, u64), String> {
    let metadata = path.metadata().map_err(unreadable(path))?;
    // Opening a pipe would block, and a device never ends.
    if !metadata.is_file() {
        return Err(format!("{} is not a regular file", path.display()));
    }
    let mut file = File::open(path).map_err(unreadable(path))?;
    let is_npy = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"));
    let stated = is_npy.then(|| npy_size(&mut file, ty)).transpose();
    let stated = stated.map_err(|problem| format!("{}: {problem}", path.display()))?;
    let size = metadata.len().saturating_sub(file.stream_position().map_err(unreadable(path))?);
    if let Some(stated) = stated.filter(|&stated| stated != size) {
        return Err(format!("{} has {size} bytes of data, but its header says {stated}", path.display()));
    }
    if !size.is_multiple_of(ty.bytes() as u64) {
        return Err(format!("{} has {size} bytes, which is not a whole number of {ty}", path.display()));
    }
    Ok((file, size))
}

fn npy_size(file: &mut File, ty: Type) -> Result<u64, String> {
    let header = NpyHeader::from_reader(file).map_err(|cause| format!("not a NumPy array: {cause}"))?;
    let DType::Plain(dtype) = header.dtype() else { return Err("the array must hold plain numbers".into()) };
    // NumPy has no bf16, which is saved as raw or integer bits.
    let same_kind = match ty {
        Type::F16 | Type::F32 | Type::F64 | Type::Tf32 => dtype.type_char() == TypeChar::Float,
        _ => matches!(dtype.type_char(), TypeChar::Int | TypeChar::Uint | TypeChar::Bool | TypeChar::RawData),
    };
    if !same_kind || dtype.size_field() != ty.bytes() as u64 || dtype.endianness() == Endianness::Big {
        return Err(format!("the array holds `{dtype}`, not little-endian {ty}"));
    }
    if header.order() == Order::Fortran {
        return Err("the array is in Fortran order; save `numpy.ascontiguousarray` of it".into());
    }
    Ok(header.shape().iter().fold(dtype.size_field(), |size, &length| size.saturating_mul(length)))
}
