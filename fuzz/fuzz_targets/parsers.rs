//! Any bytes print back as they were parsed, and every reader of the user's files gives a value or an error.

#![no_main]

use std::{fs, path::Path};

use ptx_reduce::{
    Strategy, input,
    launch::{Launch, starter},
    ptx::{Kind, Module, Statement},
};

/// How objects, fatbins and archives start. NVIDIA's tools read those.
const CONTAINERS: [&[u8]; 3] = [b"\x7fELF", b"\x50\xed\x55\xba", b"!<arch>\n"];

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    ptx_reduce_fuzz::mutate(data, size, max_size, seed)
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let module = Module::parse(bytes);
    assert_eq!(module.to_bytes(), bytes);
    for statement in module.statements().iter().filter(|it| !matches!(it.kind(), Kind::Comment | Kind::Opaque)) {
        Statement::new(statement.kind().clone(), true);
    }
    _ = starter(&module, None, Path::new(""));
    if !CONTAINERS.iter().any(|magic| bytes.starts_with(magic)) {
        _ = input::from_bytes("input.txt", bytes);
    }
    let Ok(text) = str::from_utf8(bytes) else { return };
    _ = Strategy::parse(text);
    // Without a slash or an escape, a launch file names nothing outside its folder.
    if !text.contains(['/', '\\']) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("launch.toml");
        fs::write(&path, text).unwrap();
        _ = Launch::load(&path);
    }
});
