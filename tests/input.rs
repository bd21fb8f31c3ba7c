//! Every form of input gives the module that it holds, and nothing else.

use std::{fs, path::Path};

use proptest::prelude::*;
use ptx_reduce::{
    Error,
    input::{self, BuildHint, Form, Input},
};

const PTX: &str = "// A kernel.\n.version 9.2\n.target sm_90a\n\n.entry k()\n{\n\t.pragma \"nounroll\";\n\tret;\n}\n";

fn read(name: &str, bytes: impl AsRef<[u8]>) -> Input {
    input::from_bytes(name, bytes.as_ref()).unwrap()
}

fn texts(input: &Input) -> Vec<String> {
    input.modules.iter().map(|module| String::from_utf8_lossy(&module.text).into_owned()).collect()
}

fn refusal(result: Result<Input, Error>) -> String {
    match result {
        Err(Error::Input(message)) => message,
        other => panic!("expected an input error, got {other:?}"),
    }
}

fn hint(version: Option<&str>, flags: &str) -> Option<BuildHint> {
    Some(BuildHint { version: version.map(str::to_owned), flags: flags.split(' ').map(str::to_owned).collect() })
}

fn triton_log(command: &str, module: &str) -> String {
    let rule = "=".repeat(64);
    let error =
        format!("`ptxas` stderr:\nptxas fatal   : (C7907) Internal compiler error.\n\nRepro command: {command}\n");
    format!("\n{rule}\n{error}\n\n{module}\n{rule}\nplease share the reproducer above.\n\nTraceback:\n{error}")
}

#[test]
fn plain_ptx_is_untouched_however_malformed() {
    let malformed: [&[u8]; 6] = [
        PTX.as_bytes(),
        b"/* caf\xe9\n================\n```\n*/\n.version 8.0\n.target sm_90\n",
        b".entry k() { ret; }",
        b"mov.u32 %r1, 0;\n",
        b".version 8.0\n\0.target sm_90\nthe end",
        b"// only a comment",
    ];
    for bytes in malformed {
        let input = read("dir/k.ptx", bytes);
        assert_eq!((input.form, input.stem.as_str(), &input.build), (Form::Ptx, "k", &None));
        assert_eq!((input.modules[0].text.as_slice(), &input.modules[0].raw), (bytes, &None));
    }
}

#[test]
fn ptx_as_people_save_it_is_tidied_and_the_saved_bytes_are_kept() {
    let utf16 = |order: fn(u16) -> [u8; 2]| format!("\u{feff}{PTX}").encode_utf16().flat_map(order).collect();
    let quoted: String = PTX.lines().map(|line| format!("> {line}\n")).collect();
    let saved: [(Vec<u8>, usize); 11] = [
        (PTX.replace('\n', "\r\n").into(), 1),
        (PTX.replace('\n', "\r").into(), 1),
        (format!("\u{feff}{PTX}").into(), 1),
        (utf16(u16::to_le_bytes), 1),
        (utf16(u16::to_be_bytes), 1),
        (format!("{PTX}\0").into(), 1),
        (format!("{PTX}\0\0\n").into(), 1),
        (format!("Today's \"crash\": unsupported .version 9.2; why?\n\n{PTX}\nThanks\n").into(), 3),
        (format!("# Bug\n```sh\nptxas k.ptx\n```\n```ptx\n{PTX}```\nSee {{this}}\n").into(), 6),
        (format!("ptx = \"\"\"\n{PTX}\"\"\"\nload(ptx);\n").into(), 2),
        (quoted.into(), 1),
    ];
    for (bytes, line) in saved {
        let input = read("k.txt", &bytes);
        assert_eq!(texts(&input), [PTX], "{}", String::from_utf8_lossy(&bytes));
        assert_eq!((input.modules[0].first_line, input.modules[0].raw.as_ref()), (line, Some(&bytes)));
    }
}

#[test]
fn a_triton_log_gives_its_module_and_build() {
    let log = triton_log("/opt/bin/ptxas -lineinfo -v --opt-level 1 --gpu-name=sm_90a /tmp/a.ptx -o /tmp/a.o", PTX);
    let stamped: String = log.lines().enumerate().map(|(n, line)| format!("10:{n:02} [rank0]: {line}\n")).collect();
    for saved in [log.clone(), log.repeat(2), log.replace('\n', "\r\n"), stamped] {
        let input = read("run.log", saved);
        assert_eq!((input.form, input.modules[0].first_line), (Form::TritonLog, 9));
        assert_eq!(texts(&input), [PTX]);
        assert_eq!(input.build, hint(Some("13.2.78"), "-lineinfo -O1 --gpu-name=sm_90a"));
    }
}

#[test]
fn a_logs_command_gives_only_known_flags() {
    let command = "touch x; ptxas --options-file /etc/o -o /home/a --output-file=b --maxrregcount=$(id) -arch ../x \
                   --apply-controls c -O2 -maxrregcount 64 --fmad=false -g=1";
    let build = read("run.log", triton_log(command, PTX)).build.unwrap();
    assert_eq!(build.flags, ["-O2", "--maxrregcount=64", "--fmad=false"]);
}

#[test]
fn triton_metadata_gives_the_build() {
    let cache = tempfile::tempdir().unwrap();
    let folder = cache.path().join("HASH");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("k.ptx"), PTX).unwrap();
    let cases = [
        (r#"{"target": {"arch": 80}, "triton_version": "3.4.0"}"#, hint(Some("13.2.78"), "-lineinfo --gpu-name=sm_80")),
        (
            r#"{"target": {"arch": 90}, "enable_fp_fusion": false, "ptx_options": "-O2 -o x", "ptx_version": 92,
                "triton_version": "3.10.0"}"#,
            hint(None, "-lineinfo --fmad=false --regAllocOptLevel=2 -O2 --gpu-name=sm_90a"),
        ),
        (r#"{"tests": 12}"#, None),
    ];
    for (json, build) in cases {
        fs::write(folder.join("k.json"), json).unwrap();
        for path in [cache.path(), &folder, &folder.join("k.ptx")] {
            let input = input::read(path).unwrap();
            assert_eq!((&input.build, input.stem.as_str()), (&build, "k"));
            assert_eq!(input.form, if build.is_some() { Form::TritonCache } else { Form::Ptx });
        }
    }
    fs::write(folder.join("other.ptx"), PTX).unwrap();
    assert!(refusal(input::read(&folder)).contains("batch"));
}

#[test]
fn a_dump_gives_each_module_with_its_own_flags() {
    let other = PTX.replace("sm_90a", "sm_80");
    let section = |arch, options, module: &str| {
        format!(
            "\nFatbin ptx code:\n================\narch = {arch}\ncompressed\nptxasOptions = {options}\n\n{module}\n"
        )
    };
    let machine_code = "\nFatbin elf code:\n================\narch = sm_90\n";
    let dump =
        [machine_code, &section("sm_90a", "", PTX), "member l.a:b.o:\n", &section("sm_80", "--compile-only", &other)];
    let input = read("dump.txt", dump.concat());
    assert_eq!(texts(&input), [PTX, &other]);
    assert_eq!((input.modules[0].first_line, input.modules[1].label.as_str()), (12, "dump.txt, module 2 (sm_80)"));
    assert_eq!((input.build, &input.modules[1].build), (None, &hint(None, "-c")));
    assert!(refusal(input::from_bytes("dump.txt", machine_code)).contains("-gencode"));
}

#[test]
fn string_literals_are_joined_and_unescaped() {
    let escaped =
        |between: &str| PTX.split_inclusive('\n').map(|line| format!("{line:?}{between}")).collect::<String>();
    let sources = [
        format!("#include \"a.h\"\nchar q = '\"'; // it's \"\nchar s[] = {};", escaped(" /* \" */\n")),
        format!("#define PTX {}\nconst char *name = \"k\";", escaped(" \\\n")),
        format!("auto s = R\"ptx({PTX})ptx\";"),
        format!("auto s = u8R\"({PTX})\" \"\\0\";"),
        format!(
            "auto s = {};",
            format!("{PTX:?}").replace("\\t", "\\11").replace("\\n", "\\n\\\n").replace('{', "\\x7b")
        ),
        format!("#define ARCH \"sm_90a\"\nauto s = {};", format!("{PTX:?}").replace("sm_90a", "\" ARCH \"")),
    ];
    for source in sources {
        let input = read("host.cu", &source);
        assert_eq!((input.form, texts(&input)), (Form::StringLiteral, vec![PTX.to_owned()]), "{source}");
    }
    let unfinished = "\nauto s = \".version 8.0\\n.target \" + arch + \".entry k() {}\";";
    assert!(refusal(input::from_bytes("host.cpp", unfinished)).starts_with("host.cpp:2:"));
}

#[test]
fn a_program_gives_its_strings() {
    assert_eq!(texts(&read("a.out", format!("\x7fELF\0.version\0{PTX}\0main\0"))), [PTX]);
}

/// Fetches NVIDIA's `cuobjdump` on first use.
#[test]
fn a_fatbin_gives_its_ptx() {
    let mut payload = PTX.as_bytes().to_vec();
    payload.resize(PTX.len().next_multiple_of(8) + 8, 0);
    let size = payload.len() as u32;
    // The container's header, then one uncompressed entry: PTX of ISA 9.2 for sm_90 on 64-bit Linux.
    let headers =
        [0xba55ed50, 0x100001, size + 64, 0, 0x1010001, 64, size, 0, 0, 0, 0x90002, 90, 0, 0, 0x11, 0, 0, 0, 0, 0];
    let input = read("k.fatbin", [headers.map(u32::to_le_bytes).concat(), payload].concat());
    assert_eq!((input.form, texts(&input)), (Form::Binary, vec![PTX.to_owned()]));
}

#[test]
fn files_without_ptx_say_how_to_get_it() {
    let cubin = [&b"\x7fELF"[..], &[0; 14], b"\xbe\0"].concat();
    let cases: [(&str, &[u8], &str); 7] = [
        ("k.cu", b"__global__ void k() { asm(\".reg .b32 t;\"); }", "nvcc -ptx"),
        ("k.ptx", b" \n", "is empty"),
        ("k.png", b"\x89PNG\0\0\x01", "binary file"),
        ("k.cubin", &cubin, "is a cubin"),
        ("k.o", b"\x7fELF\x02", "no device code"),
        ("k.ll", b"define void @k() {}", "llc"),
        ("k.log", b"`ptxas` stderr:\nRepro command: ptxas a.ptx\n", "standard output"),
    ];
    for (name, bytes, advice) in cases {
        let message = refusal(input::from_bytes(name, bytes));
        assert!(message.starts_with(name) && message.contains(advice), "{message}");
    }
}

#[test]
fn a_file_past_the_limit_is_refused() {
    let sparse = tempfile::NamedTempFile::new().unwrap();
    sparse.as_file().set_len(1 << 40).unwrap();
    assert!(refusal(input::read(sparse.path())).contains("1 GiB"));
}

#[test]
fn scripts_are_told_from_ptx() {
    let folder = tempfile::tempdir().unwrap();
    let cases = [
        ("k.s", PTX, true),
        ("k.ptx", "banner", true),
        ("test.ptx", "#!/bin/sh\n", false),
        ("test", ". ./env\ngrep .version k.ptx", false),
        ("run", "./compile k.ptx", false),
    ];
    for (name, text, is_ptx) in cases {
        fs::write(folder.path().join(name), text).unwrap();
        assert_eq!(input::looks_like_ptx(&folder.path().join(name)), is_ptx, "{name}");
    }
    assert!(!input::looks_like_ptx(Path::new("missing.ptx")));
}

#[test]
fn any_mixture_of_forms_gives_a_module_or_an_error() {
    let pieces = [
        PTX,
        ".version 8.0\n",
        ".target x\n",
        "\n",
        "\r",
        "\0",
        "\"",
        "R\"(",
        ")\"",
        "\\",
        "/*",
        "*/",
        "//",
        "```",
        "> ",
        "#define A ",
        "A",
        "Fatbin ptx code:\n",
        "Repro command: ",
        "`ptxas`",
        "================",
        "\u{feff}",
    ];
    let config = ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 2000, ..Default::default() };
    proptest!(config, |(chosen in prop::collection::vec(prop::sample::select(pieces.to_vec()), 0..12))| {
        prop_assert!(input::from_bytes("any", chosen.concat()).map_or(true, |input| !input.modules.is_empty()));
    });
}
