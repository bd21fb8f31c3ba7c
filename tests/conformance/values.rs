//! The inputs of the sweep: every pair of 16 edge values, and then seeded random ones.

use ptx_reduce::ptx::Type;

const EDGES: usize = 16;

pub fn inputs(kinds: &[&str], thread: usize) -> Vec<u64> {
    let value = |(index, kind): (usize, &&str)| {
        let mut random = oorandom::Rand64::new((thread * 64 + index) as u128);
        let edge = [thread % EDGES, thread / EDGES, thread / EDGES * 5 + thread * 3, thread / 3].get(index).copied();
        let is_edge = thread < EDGES * EDGES && kinds.len() <= 5 && (kinds.len() > 1 || thread < 2 * EDGES);
        draw(kind, edge.filter(|_| is_edge).map(|edge| edge % EDGES), &mut random)
    };
    kinds.iter().enumerate().map(value).collect()
}

fn draw(kind: &str, edge: Option<usize>, random: &mut oorandom::Rand64) -> u64 {
    let (is_moderate, kind) = (kind.starts_with('~'), kind.trim_start_matches('~'));
    if let Some((element, count)) = kind.split_once('x') {
        let (bits, element) =
            (element.parse::<Type>().unwrap().bits(), if is_moderate { format!("~{element}") } else { element.into() });
        return (0..count.parse().unwrap())
            .fold(0, |all, part| all << bits | draw(&element, edge.map(|edge| edge * (1 + 6 * part) % EDGES), random));
    }
    let fields = [("e4m3", 4, 3), ("f16", 5, 10), ("bf16", 8, 7), ("f32", 8, 23), ("f64", 11, 52)];
    match (kind, fields.into_iter().find(|(name, ..)| *name == kind)) {
        (_, Some((_, exponent, mantissa))) => {
            float(exponent, mantissa, edge.filter(|_| !is_moderate), is_moderate, random)
        }
        ("pred", _) => random.rand_u64() & 1,
        ("count", _) => {
            let edges = [0, 1, 7, 8, 15, 16, 31, 32, 33, 63, 64, 65, 255, 256, 259, u32::MAX.into()];
            edge.map_or_else(|| random.rand_range(0..40), |edge| edges[edge])
        }
        _ => integer(kind.parse::<Type>().unwrap().bits(), edge, random),
    }
}

fn integer(bits: u32, edge: Option<usize>, random: &mut oorandom::Rand64) -> u64 {
    let (top, all) = (1u64 << (bits - 1), u64::MAX);
    let edges =
        [0, 1, 2, 3, all, all - 1, top, top - 1, top + 1, 0x80, 0xff, 0x7fff, 0x8000, 0xffff, 0x100_0001, 0xff80_7f01];
    let value = random.rand_u64()
        >> (64 - bits)
        >> if random.rand_u64() & 3 == 0 { random.rand_range(0..bits.into()) } else { 0 };
    edge.map_or(value, |edge| edges[edge]) & all >> (64 - bits)
}

fn float(exponent: u32, mantissa: u32, edge: Option<usize>, is_moderate: bool, random: &mut oorandom::Rand64) -> u64 {
    let (sign, unit) = (1u64 << (exponent + mantissa), 1u64 << mantissa);
    let (infinity, bias) = (sign - unit, (1 << (exponent - 1)) - 1);
    let one = bias * unit;
    let edges = [
        [0, sign, one, sign | one],
        [infinity, sign | infinity, sign - 1, infinity - 1],
        [1, sign | (unit - 1), unit, one - 1],
        [one + 1, one - unit, one + unit + unit / 4, sign | (one + unit / 2)],
    ];
    let spread = if is_moderate { 2 } else { [2, 12, 70, bias][random.rand_range(0..4) as usize].min(bias) };
    let scale = random.rand_range(bias - spread..bias + spread + 1);
    // Short mantissas make ties and exact results.
    let dropped = if random.rand_u64() & 3 == 0 { random.rand_range(0..mantissa.into()) } else { 0 };
    let value = random.rand_u64() & sign | (scale * unit) | random.rand_range(0..unit) >> dropped << dropped;
    edge.map_or(value, |edge| edges.as_flattened()[edge])
}
