//! Mutations of words and statements. Most changes of single bytes only make a statement opaque.

mod passes;

use oorandom::Rand32;
pub use passes::apply_every_pass;

const AWKWARD: &str = "0 -1 1 3 33 64 255 2147483647 4294967296 0x7fffffffffffffff 0x8000000000000000 \
    0xffffffffffffffff 0f7FC00000 1.5 _ {} () [0] %tid u8 s64 b128 pred f16x2 f64 v2 v8 reg param local shared const \
    texref func entry bra brx call ret exit mov ld st setp selp";

fn is_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"%$_".contains(byte)
}

/// For [`libfuzzer_sys::fuzz_mutator`].
pub fn mutate(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut random = Rand32::new(seed.into());
    let mut below = |bound: usize| random.rand_range(0..bound as u32) as usize;
    let (text, choice) = (data[..size].to_vec(), below(10));
    let mut parts: Vec<&[u8]> = match choice {
        0..2 => return libfuzzer_sys::fuzzer_mutate(data, size, max_size),
        2..4 => text.split_inclusive(|byte| b";:{}".contains(byte)).collect(),
        4..6 => text.chunk_by(|_, next| !b",;.".contains(next)).collect(),
        _ => text.chunk_by(|one, next| is_word(one) == is_word(next)).collect(),
    };
    let awkward: Vec<&str> = AWKWARD.split(' ').collect();
    for _ in 0..=below(3) {
        let first = |part: &[u8]| part.first().map(|byte| if is_word(byte) { 0 } else { *byte });
        let Some(at) = (!parts.is_empty()).then(|| below(parts.len())) else { break };
        let alike: Vec<&[u8]> = parts.iter().copied().filter(|part| first(part) == first(parts[at])).collect();
        match (choice < 6, below(3)) {
            (true, 0) => drop(parts.remove(at)),
            (true, 1) => parts.insert(at, alike[below(alike.len())]),
            (false, 0) if first(parts[at]) == Some(0) => parts[at] = awkward[below(awkward.len())].as_bytes(),
            _ => parts[at] = alike[below(alike.len())],
        }
    }
    let mutated = parts.concat();
    let size = mutated.len().min(max_size);
    data[..size].copy_from_slice(&mutated[..size]);
    size
}
