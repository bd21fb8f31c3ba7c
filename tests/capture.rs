//! Recording a real program's launch.

use std::{fs, num::NonZeroUsize, process::Command, time::Duration};

use ptx_reduce::{
    Cancel, Error,
    capture::{Options, capture},
    gpu::{self, Gpu, Image, Run},
    launch::Launch,
};
use tempfile::tempdir;

#[test]
fn a_program_that_launches_nothing_is_explained() {
    let folder = tempdir().unwrap();
    let problem = |program| capture(Command::new(program), &Options::default(), folder.path(), &Cancel::new());
    assert!(problem("false").unwrap_err().to_string().contains("(exit status: 1) without starting the CUDA driver"));
    assert!(problem("/absent/program").unwrap_err().to_string().contains("cannot run /absent/program"));
    fs::write(folder.path().join("launch.toml"), "mine").unwrap();
    assert!(problem("true").unwrap_err().to_string().contains("is not empty"));
}

#[test]
fn cancelling_ends_the_program() {
    let mut sleep = Command::new("sleep");
    sleep.arg("1000");
    let cancel = Cancel::new().within(Some(Duration::from_millis(50)));
    assert!(matches!(capture(sleep, &Options::default(), tempdir().unwrap().path(), &cancel), Err(Error::Cancelled)));
}

#[test]
#[ignore = "needs a GPU and nvcc"]
fn a_captured_launch_replays_with_the_programs_own_output() {
    gpu::set_worker_program(env!("CARGO_BIN_EXE_ptx-reduce"));
    let (gpu, scratch) = (Gpu::shared().unwrap(), tempdir().unwrap());
    let [source, program, own_output, folder] = ["t.cu", "t", "out.bin", "case"].map(|name| scratch.path().join(name));
    fs::write(&source, include_str!("capture/table.cu")).unwrap();
    let mut nvcc = Command::new("nvcc");
    assert!(
        nvcc.arg(format!("-arch={}", gpu.architecture()))
            .arg(source)
            .arg("-o")
            .arg(&program)
            .status()
            .unwrap()
            .success()
    );
    let capture_launch = |nth| {
        let mut command = Command::new(&program);
        command.arg(&own_output);
        let options = Options { kernel: Some("apply".into()), nth: NonZeroUsize::new(nth), ..Options::default() };
        capture(command, &options, &folder, &Cancel::new())
    };
    assert!(capture_launch(3).unwrap_err().to_string().contains("2 x _Z5apply"));
    let captured = capture_launch(2).unwrap();
    assert!(captured.status.success() && captured.warnings.is_empty(), "{captured:?}");

    let launch = Launch::load(&folder.join("launch.toml")).unwrap();
    let image = Image::Jit { ptx: fs::read(folder.join("kernel.ptx")).unwrap(), flags: Vec::new() };
    let run = gpu.run(&image, &launch, Duration::from_secs(60), &Cancel::new()).unwrap();
    let Run::Finished { outputs, .. } = run else { panic!("{run:?}") };
    let expected = |buffer| fs::read(folder.join(format!("expected/{}.bin", launch.buffer_name(buffer)))).unwrap();
    assert_eq!(outputs.buffers, (0..launch.buffers.len()).map(expected).collect::<Vec<_>>());
    let [out, alias] = [1, 2].map(|argument| launch.arguments[argument].pointer().unwrap());
    assert_eq!((alias.buffer, alias.offset), (out.buffer, 256));
    assert_eq!(outputs.buffers[out.buffer], fs::read(own_output).unwrap());
}
