//! Launch files: what they mean, what is refused, and that written ones read back the same.

use std::{fs, path::Path};

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use ptx_reduce::{
    Result,
    launch::{Argument, Buffer, Launch, Pointer, TensorMap},
    ptx::{Module, Type},
};
use tempfile::tempdir;

const HEADING: &str = "kernel = \"k\"\ngrid = [1, 1, 1]\nblock = [64, 1, 1]\n";

fn load_in(folder: &Path, text: &str) -> Result<Launch> {
    fs::write(folder.join("launch.toml"), text).unwrap();
    Launch::load(&folder.join("launch.toml"))
}

fn load(tables: &str) -> Result<Launch> {
    load_in(tempdir().unwrap().path(), &format!("{HEADING}{tables}"))
}

fn words(buffer: &Buffer) -> Vec<u32> {
    buffer.data.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
}

#[test]
fn a_plain_launch_keeps_its_spelling_however_it_is_saved() {
    let text = format!(
        "{HEADING}shared = 512\n\n[[arg]]\nbuffer = \"f32\"\nvalues = [0.1, -0.0, inf]\n\n[[arg]]\nbuffer = \"u8\"\n\
         count = 4096\n\n[[arg]]\ntype = \"s32\"\nvalue = -7\n\n[[arg]]\ntype = \"u64\"\nvalue = {}\n",
        u64::MAX
    );
    for saved in [text.clone(), format!("\u{feff}{}", text.replace('\n', "\r\n")), format!("format = 1\n{text}")] {
        assert_eq!(load_in(tempdir().unwrap().path(), &saved).unwrap().to_files(), (text.clone(), Vec::new()));
    }
}

#[test]
fn the_manuals_examples_load() {
    let blocks = include_str!("../docs/launch-files.md").split("```").filter_map(|block| block.strip_prefix("toml"));
    let kernels: Vec<_> = blocks.map(|text| load_in(tempdir().unwrap().path(), text).unwrap().kernel).collect();
    assert_eq!(kernels, ["k", "apply", "tile"]);
}

#[test]
fn fills_are_seeded_and_stay_in_range() {
    let random = "[[arg]]\nbuffer = 'u32'\ncount = 200\nfill = 'random'\nrange = [3, 5]\n";
    let counting = "[[arg]]\nbuffer = 'u32'\ncount = 3\nfill = 'counting'\nstart = 10\nstep = -2";
    let launch = load(&format!("{random}{random}{random}seed = 0\n{counting}")).unwrap();
    let [first, second, third, counted] = [0, 1, 2, 3].map(|index| words(&launch.buffers[index]));
    assert_eq!((first.iter().min(), first.iter().max()), (Some(&3), Some(&5)));
    assert_ne!(first, second);
    assert_eq!(first, third);
    assert_eq!(counted, [10, 8, 6]);
}

#[test]
fn structs_are_laid_out_as_in_c() {
    let members = "{ type = 'u8', value = 1 }, { pointer = 'data', offset = 4 }, { type = 's16', values = [-1, 2] }";
    let mut launch =
        load(&format!("[[arg]]\nstruct = [{members}]\n[[memory]]\nname = 'data'\nbuffer = 'u32'\ncount = 2")).unwrap();
    let bytes = [&[1][..], &[0; 15], &[255, 255, 2], &[0; 5]].concat();
    assert_eq!(launch.arguments, [Argument::Struct { bytes, pointers: vec![(8, Pointer { buffer: 0, offset: 4 })] }]);
    assert_eq!(launch.pointers_mut().count(), 1);
    assert_eq!(launch.buffer_name(0), "buffer.0");
}

#[test]
fn npy_files_must_match_their_buffer() {
    let folder = tempdir().unwrap();
    let header = format!("{:117}\n", "{'descr': '<u4', 'fortran_order': False, 'shape': (1, 2), }");
    let file = [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), &[7, 0, 0, 0, 9, 0, 0, 0]].concat();
    fs::write(folder.path().join("a.npy"), file).unwrap();
    let load = |ty| load_in(folder.path(), &format!("{HEADING}[[arg]]\nbuffer = '{ty}'\nfile = 'a.npy'"));
    assert_eq!(words(&load("u32").unwrap().buffers[0]), [7, 9]);
    assert!(load("f32").unwrap_err().to_string().contains("holds `<u4`"));
}

#[test]
fn files_outside_the_folder_are_listed() {
    let (folder, other) = (tempdir().unwrap(), tempdir().unwrap());
    let outside = other.path().canonicalize().unwrap().join("outside.bin");
    fs::write(&outside, [1]).unwrap();
    fs::write(folder.path().join("own.bin"), [2]).unwrap();
    std::os::unix::fs::symlink(&outside, folder.path().join("link.bin")).unwrap();
    let table = |name| format!("[[arg]]\nbuffer = 'u8'\nfile = '{name}'\n");
    load_in(folder.path(), &format!("{HEADING}{}{}", table("own.bin"), table("link.bin"))).unwrap();
    assert_eq!(Launch::outside_files(&folder.path().join("launch.toml")).unwrap(), [outside]);
}

#[test]
fn errors_are_located_and_name_the_argument() {
    let cases = [
        ("[[arg]]\nbuffer = 'u32'\ncuont = 4", ":6:1: argument 0: unknown field `cuont`"),
        ("[[arg]]\nbuffer = 'int'\ncount = 4", "argument 0: unknown type `int`"),
        ("[[arg]]\ntype = 'u8'\nvalue = 1\n[[arg]]\ntype = 'u8'\nvalue = 256", ":7:1: argument 1: 256 does not fit"),
        ("[[arg]]\ntype = 's32'\nvalue = 1.5", "s32 takes integers"),
        ("[[arg]]\ntype = 'f16'\nvalue = 1e9", "does not fit in f16"),
        ("[[arg]]\nbuffer = 'u8'\ncount = 1\nvalues = [1]", "exactly one of"),
        ("[[arg]]\nbuffer = 'u8'\ncount = 1\nseed = 1", "need `fill = \"random\"`"),
        ("[[arg]]\nbuffer = 'u8'\nfile = 'absent.bin'", "argument 0: cannot read"),
        ("[[arg]]\nbuffer = 'u8'\nfile = '.'", "not a regular file"),
        ("[[arg]]\nbuffer = 'u64'\ncount = 9000000000000000000", "limit of 4 GiB"),
        ("[[arg]]\nbuffer = 'u8'\ncount = 4\noffset = 5", "argument 0: it reaches 5 bytes into arg.0"),
        ("[[arg]]\npointer = 'arg.0'", "no buffer is called `arg.0`"),
        ("[[arg]]\nstruct = [{ at = 9000000000, type = 'u8', value = 1 }]", "32764 bytes at most"),
        ("[[arg]]\nbuffer = 'u8'\ncount = 16\ntensor_map = { dimensions = [16, 2], box = [16, 1] }", "reaches 32"),
        ("[[memory]]\nvariable = '../x'\nbuffer = 'u8'\ncount = 1", "memory 0: `variable` is not a PTX name"),
        ("[arg]\ntype = 'u8'", "as a [[arg]] table"),
        ("cluster = [2]", "no multiple of `cluster`"),
        ("cluster = [0]", "no multiple of `cluster`"),
        ("format = 2\nnovelty = 1", "this is format 2"),
        ("sharde = 1", ":4:1: unknown field `sharde`"),
    ];
    for (tables, expected) in cases {
        let error = load(tables).unwrap_err().to_string();
        assert!(error.contains(expected), "{tables}\ngave: {error}");
    }
}

#[test]
fn a_launch_must_fit_its_kernel() {
    let module = Module::parse(".global .u32 g[2];\n.entry k(.param .u64 out) .maxntid 64 { ret; }");
    let problem = |launch: Launch| launch.check(&module).unwrap_err().to_string();
    let pointer = "[[arg]]\nbuffer = 'u8'\ncount = 1\n";
    let with_variable =
        |name, count| format!("{pointer}[[memory]]\nvariable = '{name}'\nbuffer = 'u32'\ncount = {count}");
    let good = load(&with_variable("g", 2)).unwrap();
    good.check(&module).unwrap();
    assert!(problem(Launch { kernel: "j".into(), ..good.clone() }).contains("the module has `k`"));
    assert!(problem(Launch { block: [65, 1, 1], ..good }).contains(".maxntid allows 64"));
    assert!(problem(load("").unwrap()).contains("argument 0 (`out`) is missing"));
    assert!(problem(load("[[arg]]\ntype = 'u32'\nvalue = 0").unwrap()).contains("argument 0 has 4 bytes"));
    assert!(problem(load(&with_variable("g", 3)).unwrap()).contains("`g` has 8 bytes"));
    assert!(problem(load(&with_variable("h", 1)).unwrap()).contains("no .global or .const variable `h`"));
}

fn any_type() -> impl Strategy<Value = Type> + Clone {
    use Type::*;
    select(vec![U8, S8, U16, S32, U32, S64, U64, F16, Bf16, F32, F64, F16x2, B32])
}

fn any_launch() -> impl Strategy<Value = Launch> {
    let pointer = (0..3_usize, 0..2_usize).prop_map(|(buffer, step)| Pointer { buffer, offset: step * 16 });
    let inner = vec((0..8_usize, pointer.clone()), 0..2);
    let byte = prop_oneof![Just(0), Just(255), any::<u8>()];
    let bytes = prop_oneof![vec(byte.clone(), 32), vec(byte, 264), Just(vec![0; 32])];
    let buffer = (any_type(), bytes, inner.clone(), any::<(bool, bool)>());
    let argument = prop_oneof![
        (any_type(), prop_oneof![Just(u64::MAX), any::<u64>()])
            .prop_map(|(ty, bits)| Argument::Scalar { ty, bits: bits >> (64 - ty.bits()) }),
        pointer.clone().prop_map(Argument::Pointer),
        (vec(any::<u8>(), 16..20), inner).prop_map(|(bytes, pointers)| Argument::Struct { bytes, pointers }),
        (pointer, any::<bool>()).prop_map(|(pointer, nan_fill)| Argument::TensorMap(Box::new(TensorMap {
            pointer,
            element: Type::F32,
            dimensions: vec![4, 1],
            strides: vec![32],
            tile: vec![4, 1],
            element_strides: vec![1, 1],
            interleave: 0,
            swizzle: 32,
            l2_promotion: 0,
            nan_fill,
        }))),
    ];
    (vec(argument, 0..5), vec(buffer, 3), any::<bool>()).prop_map(|(arguments, buffers, extras)| {
        let buffers = buffers.into_iter().enumerate().map(|(index, (ty, bytes, pointers, (named, ignored)))| Buffer {
            pointers,
            variable: named.then(|| format!("g{index}")),
            ignored,
            ..Buffer::new(ty, bytes)
        });
        let (cluster, tolerance) = (extras.then_some([1; 3]), extras.then_some(1e-7));
        Launch { arguments, buffers: buffers.collect(), cluster, tolerance, cooperative: extras, ..Launch::new("k$") }
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_written_launch_reads_back_the_same(launch in any_launch()) {
        let folder = tempdir().unwrap();
        let (text, files) = launch.to_files();
        files.iter().for_each(|(name, data)| fs::write(folder.path().join(name), &**data).unwrap());
        prop_assert_eq!(load_in(folder.path(), &text).unwrap(), launch);
    }
}
