//! The bundled compiler, through its public interface.

mod cases;
mod certainty;
mod faults;
mod mangled;
mod trace;

use ptx_reduce::{
    cpu::{self, Execution, Options, Stop},
    launch::{Argument, Buffer, Launch, Pointer},
    ptx::{Module, Type},
};

/// A kernel of 64 threads a block, in which `t` is the thread and `in` and `out` point at its words. `all` points at
/// the whole output, and `mine` at the thread's word of `tile`. Lines before `---` go in front of the kernel.
fn kernel(text: &str) -> (Module, Launch) {
    let (front, body) = text.split_once("---\n").unwrap_or(("", text));
    let module = Module::parse(format!(
        ".version 8.0\n.target sm_90\n.address_size 64\n.shared .align 16 .b8 tile[256];\n{front}\
         .visible .entry k(.param .u64 src, .param .u64 dst) {{\n\
         .reg .pred p, q; .reg .b16 h; .reg .b32 t, mine, a, b, c; .reg .b64 in, out, all, x, y;\n\
         mov.u32 t, %tid.x; ld.param.u64 in, [src]; ld.param.u64 all, [dst]; mad.wide.u32 in, t, 4, in;\n\
         mad.wide.u32 out, t, 4, all; mov.u32 mine, tile; mad.lo.u32 mine, t, 4, mine;\n{body}\n}}\n"
    ));
    let mut launch = Launch::new("k");
    launch.block[0] = 64;
    launch.grid[0] = if text.contains("%ctaid") { 2 } else { 1 };
    launch.cluster = text.contains("cluster").then_some(launch.grid);
    launch.arguments = (0..2).map(|buffer| Argument::Pointer(Pointer { buffer, offset: 0 })).collect();
    let input = (100..164u32).flat_map(u32::to_le_bytes).collect();
    launch.buffers = vec![Buffer::new(Type::U32, input), Buffer::new(Type::U32, vec![0; 256])];
    (module, launch)
}

fn run(text: &str) -> Result<Execution, Stop> {
    let (module, launch) = kernel(text);
    cpu::run(&module, &launch, &Options { step_budget: Some(300_000), ..Options::default() })
}

/// The sections of a fixture file: each is `== NAME: EXPECTATION` and then a kernel.
fn fixtures(text: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    text.split("\n== ").skip(1).map(|section| {
        let (heading, body) = section.split_once('\n').unwrap();
        let (name, expectation) = heading.split_once(": ").unwrap();
        (name, expectation, body)
    })
}

fn output_words(run: &Execution) -> Vec<u32> {
    run.outputs.buffers[1].as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect()
}
