//! Any module gets a verdict from `bundled`, tracing does not change it, and the passes cope with its launch.

#![no_main]

use ptx_reduce::{
    Cancel, Case, Finding, Observation, Subject,
    cpu::{self, Options},
    launch::{Argument, Buffer, Launch, Outputs, Pointer, compare},
    ptx::{Declaration, Module, Type},
};

/// Two blocks of a warp and a half. Parameters of eight bytes point to buffers, and every byte of the others is 1.
fn launch(kernel: &str, parameters: &[Declaration]) -> Option<Launch> {
    let mut launch = Launch { grid: [2, 1, 1], block: [48, 1, 1], shared: 1024, ..Launch::new(kernel) };
    for parameter in parameters {
        let bytes = parameter.bytes(parameter.declarators.first()?).filter(|bytes| *bytes <= 256)?;
        launch.arguments.push(if bytes == 8 {
            launch.buffers.push(Buffer::new(Type::U32, (0..=255).cycle().take(4096).collect()));
            Argument::Pointer(Pointer { buffer: launch.buffers.len() - 1, offset: 0 })
        } else {
            Argument::Struct { bytes: vec![1; bytes as usize], pointers: Vec::new() }
        });
    }
    Some(launch)
}

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    ptx_reduce_fuzz::mutate(data, size, max_size, seed)
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let module = Module::parse(bytes);
    let mut headers = module.functions().iter().map(|function| module.header(function));
    let Some(kernel) = headers.find(|header| header.is_kernel).map(|header| &header.signature) else { return };
    let Some(launch) = launch(&kernel.name, &kernel.parameters) else { return };
    let options = Options { step_budget: Some(2000), ..Options::default() };
    let output = Pointer { buffer: launch.buffers.len().saturating_sub(1), offset: 0 };
    let verdict = cpu::run(&module, &launch, &options).map(|execution| execution.outputs);
    assert_eq!(cpu::trace(&module, &launch, Some(output), &options).err().as_ref(), verdict.as_ref().err());
    let mut observation = Observation::new("wrong values");
    observation.is_defined = Some(verdict.is_ok());
    match verdict {
        // As if every output that the kernel changes were wrong.
        Ok(outputs) => {
            let buffers = launch.buffers.iter().map(|buffer| buffer.data.to_vec()).collect();
            observation.difference = compare(&launch, &outputs, None, &Outputs { buffers, printed: String::new() });
        }
        Err(stop) => assert!(!stop.describe(&module).is_empty()),
    }
    let finding = Finding { case: Case::new(module).with_launch(launch), observation };
    ptx_reduce_fuzz::apply_every_pass(&Subject::of(&finding, &Cancel::new()), bytes.len());
});
