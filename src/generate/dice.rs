//! The generator's random choices, the same on every platform.

/// Values at which signed, unsigned, narrow and floating-point arithmetic change behaviour.
#[rustfmt::skip]
const EDGES: &[u32] = &[
    0, 1, 2, 3, 4, 7, 8, 15, 16, 31, 32, 0xff, 0x100, 0x7fff, 0x8000, 0xffff, 0x1_0000, 0x3f80_0000, 0x4000_0000,
    0x7fff_ffff, 0x8000_0000, 0x8000_0001, 0xffff_fffe, 0xffff_ffff,
];

pub struct Dice(oorandom::Rand32);

impl Dice {
    pub fn new(seed: u64) -> Dice {
        Dice(oorandom::Rand32::new(seed))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0.rand_range(0..bound as u32) as usize
    }

    pub fn percent(&mut self, chance: usize) -> bool {
        self.below(100) < chance
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn word(&mut self) -> u32 {
        match self.below(10) {
            0 => 0,
            1..6 => self.pick(EDGES),
            6 => self.below(32) as u32,
            7 => self.below(1 << 16) as u32,
            _ => self.0.rand_u32(),
        }
    }
}
