//! The launch files that `init` writes.

use std::fs;

use ptx_reduce::{
    launch::{Argument, Launch, starter},
    ptx::{Module, Type},
};
use tempfile::tempdir;

/// `beside` gives the extensions and texts of files next to the PTX.
fn start(ptx: &str, beside: &[(&str, &str)]) -> Launch {
    let (folder, module) = (tempdir().unwrap(), Module::parse(ptx));
    let path = folder.path().join("k.ptx");
    beside.iter().for_each(|(extension, text)| fs::write(path.with_extension(extension), text).unwrap());
    fs::write(path.with_extension("toml"), starter(&module, None, &path).unwrap()).unwrap();
    let launch = Launch::load(&path.with_extension("toml")).unwrap();
    launch.check(&module).unwrap();
    launch
}

fn kinds(launch: &Launch) -> Vec<String> {
    let kind = |argument: &Argument| match argument {
        Argument::Scalar { ty, .. } => ty.to_string(),
        Argument::Pointer(pointer) => format!("*{}", launch.buffers[pointer.buffer].element),
        Argument::Struct { pointers, .. } => format!("struct with {} pointers", pointers.len()),
        Argument::TensorMap(map) => format!("{}d map", map.dimensions.len()),
    };
    launch.arguments.iter().map(kind).collect()
}

#[test]
fn pointers_and_types_are_told_by_use() {
    let ptx = ".entry k(.param .u64 a, .param .u64 b, .param .u64 n, .param .u64 bytes, .param .b32 x,
                        .param .align 8 .b8 s[16], .param .align 64 .b8 map[128]) .reqntid 32, 2 {
        .reg .b64 %rd<9>; .reg .b32 %r<4>;
        ld.param.u64 %rd0, [a]; ld.param.u64 %rd1, [b]; ld.param.u64 %rd2, [n]; ld.param.b32 %r0, [x];
        shl.b64 %rd3, %rd2, 2; add.s64 %rd4, %rd0, %rd3; ld.global.b32 %r1, [%rd4];
        add.f32 %r2, %r1, %r0; cvt.rzi.s32.f32 %r3, %r2;
        ld.param.u64 %rd7, [bytes]; cvta.to.global.u64 %rd5, %rd1; add.s64 %rd8, %rd5, %rd7; st.global.s16 [%rd8], %r3;
        ld.param.u64 %rd6, [s+8]; st.u8 [%rd6], 1;
    }";
    let launch = start(ptx, &[]);
    assert_eq!(kinds(&launch), ["*f32", "*s16", "u64", "u64", "f32", "struct with 1 pointers", "2d map"]);
    assert_eq!(launch.block, [32, 2, 1]);
    let is_zero = |buffer: usize| launch.buffers[buffer].data.iter().all(|&byte| byte == 0);
    assert!(!is_zero(0) && is_zero(1), "inputs are filled and outputs are not");
}

#[test]
fn tritons_files_give_the_geometry_the_types_and_the_scratch() {
    let ptx = ".entry k(.param .u64 .ptr .global .align 1 a, .param .u64 scratch, .param .u64 profile) {
        .reg .b64 p; ld.param.u64 p, [a]; st.global.b32 [p], 0;
    }";
    let json = r#"{"name": "k", "num_warps": 4, "shared": 512, "num_ctas": 2,
                   "global_scratch_size": 128, "profile_scratch_size": 0}"#;
    let launch =
        start(ptx, &[("json", json), ("ttir", "tt.func public @k(%a: !tt.ptr<bf16> {tt.divisibility = 16 : i32})")]);
    assert_eq!(kinds(&launch), ["*bf16", "*u8", "u64"]);
    assert_eq!((launch.grid, launch.block, launch.shared), ([2, 1, 1], [128, 1, 1], 512));
    assert_eq!((launch.buffers[1].data.len(), launch.buffers[1].ignored), (256, true));
    assert_eq!(launch.arguments[2], Argument::Scalar { ty: Type::U64, bits: 0 });
}

#[test]
fn tritons_metadata_gives_a_tensor_maps_tiling() {
    let json = r#"{"name": "k", "num_warps": 4, "shared": 0,
                   "tensordesc_meta": [{"swizzle": 3, "elem_type": 10, "block_size": [16, 64]}]}"#;
    let launch = start(".entry k(.param .align 64 .b8 map[128]) { ret; }", &[("json", json)]);
    let Argument::TensorMap(map) = &launch.arguments[0] else { panic!("{:?}", launch.arguments) };
    assert_eq!((map.element, &map.tile[..], map.swizzle), (Type::Bf16, &[64, 16][..], 128));
}

#[test]
fn one_of_several_kernels_is_chosen_by_a_part_of_its_name() {
    let module = Module::parse(".entry _Z3onev() { ret; }\n.entry _Z3twov() { ret; }");
    let choose = |name| starter(&module, name, "k.ptx".as_ref());
    assert!(choose(Some("two")).unwrap().contains("kernel = \"_Z3twov\""));
    assert!(choose(None).unwrap_err().to_string().contains("`_Z3onev`, `_Z3twov`"));
}

#[test]
fn init_writes_a_launch_that_runs_and_replaces_nothing() {
    let folder = tempdir().unwrap();
    let ptx = ".version 8.0\n.target sm_90\n.address_size 64\n\
               .entry k(.param .u64 out) { .reg .b64 p; ld.param.u64 p, [out]; ld.global.u64 p, [p]; ret; }";
    fs::write(folder.path().join("k.ptx"), ptx).unwrap();
    let status = |arguments: &[&str]| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_ptx-reduce"));
        command.args(arguments).current_dir(&folder).output().unwrap().status.code()
    };
    assert_eq!(status(&["init", "k.ptx"]), Some(0));
    assert_eq!(status(&["run", "k.ptx", "--launch", "launch.toml"]), Some(0));
    fs::write(folder.path().join("launch.toml"), "edited").unwrap();
    assert_eq!(status(&["init", "k.ptx"]), Some(2));
    assert_eq!(fs::read_to_string(folder.path().join("launch.toml")).unwrap(), "edited");
}
