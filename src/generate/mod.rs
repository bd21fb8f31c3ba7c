//! Random kernels that are well defined and whose every output is exact, for fuzzing compilers and testing passes.
//!
//! A function computes on a pool of 32-bit registers that always hold a value. Each kernel draws its own small mix of
//! operations, so that a campaign also meets the bugs that need one operation many times over.

mod dice;
mod function;
mod operations;

use itertools::Itertools;

use self::{
    dice::Dice,
    function::{Mix, Writer},
};
use crate::{
    launch::{Argument, Buffer, Launch, Pointer},
    ptx::{Module, Type},
};

const THREADS: usize = 64;

/// Each thread has its own words of the input and of the output.
const INPUT_WORDS: usize = 16;
const OUTPUT_WORDS: usize = 64;

/// A kernel `k(input, output)` for `sm_90`, of roughly that many instructions but at least about 25, and its launch.
/// The same arguments always give the same result.
///
/// ```
/// let (module, launch) = ptx_reduce::generate::kernel(7, 300);
/// assert!(module.function_named(&launch.kernel).is_some());
/// ```
pub fn kernel(seed: u64, instructions: usize) -> (Module, Launch) {
    let mut dice = Dice::new(seed);
    let mix = Mix::draw(&mut dice);
    let helpers = dice.below(5).min(instructions / 75);
    let mut text = format!(
        ".version 8.0\n.target sm_90\n.address_size 64\n\n.shared .align 4 .b8 tile[{}];\n\
         .const .align 4 .b32 constants[4] = {{{}}};\n",
        4 * THREADS,
        (0..4).map(|_| dice.word()).format(", "),
    );
    let mut left = instructions;
    for helper in 0..helpers {
        let size = (instructions / 8).min(20 + dice.below(80));
        text += &Writer::new(&mut dice, &mix, helper, 6).helper(size);
        left -= size;
    }
    if helpers > 0 {
        let names = (0..helpers).map(|helper| format!("helper{helper}")).format(", ");
        text += &format!("\n.global .align 8 .u64 table[{helpers}] = {{{names}}};\n");
    }
    let pool = dice.pick(&[8, 16, 16, 24]).min(3 + instructions / 16);
    text += &Writer::new(&mut dice, &mix, helpers, pool).kernel(left);

    let input = (0..THREADS * INPUT_WORDS).flat_map(|_| dice.word().to_le_bytes()).collect();
    let launch = Launch {
        kernel: "k".into(),
        grid: [1; 3],
        block: [THREADS as u32, 1, 1],
        cluster: None,
        cooperative: false,
        shared: 0,
        arguments: (0..2).map(|buffer| Argument::Pointer(Pointer { buffer, offset: 0 })).collect(),
        buffers: [input, vec![0; 4 * THREADS * OUTPUT_WORDS]].map(|bytes| Buffer::new(Type::U32, bytes)).into(),
        tolerance: None,
    };
    (Module::parse(text), launch)
}
