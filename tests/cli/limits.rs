//! Input past a limit is refused, and input that only claims to be large is cheap. Every run has little memory and time.

use super::*;

/// Few threads, since each reserves address space.
fn capped(folder: &Folder, arguments: &str) -> Ran {
    folder.run(&format!(
        "ulimit -v 600000; RAYON_NUM_THREADS=2 MALLOC_ARENA_MAX=1 exec timeout -k 1 60 ptx-reduce {arguments}"
    ))
}

fn launch(heading: &str, argument: &str) -> String {
    format!("kernel = \"secret\"\n{heading}\n[[arg]]\n{argument}\n")
}

const ONE_THREAD: &str = "grid = [1, 1, 1]\nblock = [1, 1, 1]";
const ONE_WORD: &str = "buffer = \"u32\"\ncount = 1";
const REDUCE: &str = "k.ptx --test 'grep -q popc @@' -j 2";
const RUN: &str = "run k.ptx --launch launch.toml --compiler bundled";

fn sparse(folder: &Folder, name: &str, bytes: u64) {
    fs::File::create(folder.path(name)).unwrap().set_len(bytes).unwrap();
}

#[test]
fn files_past_their_limits_are_refused_unread() {
    let folder = Folder::with("k.ptx", needle());
    sparse(&folder, "launch.toml", 1 << 32);
    capped(&folder, RUN).exits(2).says("16 MiB");
    folder.write("launch.toml", launch(ONE_THREAD, "buffer = \"u8\"\nfile = \"data.bin\""));
    sparse(&folder, "data.bin", (4 << 30) + 1);
    capped(&folder, RUN).exits(2).says("4 GiB");
    sparse(&folder, "k.ptx", (1 << 30) + 1);
    for command in ["check k.ptx", REDUCE] {
        capped(&folder, command).exits(2).says("limit of 1 GiB");
    }
}

#[test]
fn launches_past_their_limits_are_refused() {
    let folder = Folder::with("k.ptx", needle());
    for (heading, argument, status, message) in [
        (ONE_THREAD, "buffer = \"u32\"\ncount = 1073741825", 2, "4 GiB"),
        (ONE_THREAD, "buffer = \"u64\"\ncount = 9223372036854775807", 2, "4 GiB"),
        ("grid = [1, 65536, 1]\nblock = [1, 1, 1]", ONE_WORD, 2, "65535"),
        ("grid = [1, 1, 1]\nblock = [1024, 2, 1]", ONE_WORD, 2, "the limit is 1024"),
        (&format!("{ONE_THREAD}\nshared = 1048577"), ONE_WORD, 2, "the limit is 1048576"),
        ("grid = [2147483647, 65535, 65535]\nblock = [1024, 1, 1]", ONE_WORD, 4, "threads"),
    ] {
        folder.write("launch.toml", launch(heading, argument));
        capped(&folder, RUN).exits(status).says(message);
    }
}

#[test]
fn variables_that_bundled_cannot_hold_are_unsupported() {
    let folder = Folder::with("launch.toml", launch(ONE_THREAD, ONE_WORD));
    for space in ["global", "shared", "local"] {
        folder.write("k.ptx", kernel(&format!(".{space} .b8 vast[1099511627776];\nst.{space}.u8 [vast], 1;")));
        capped(&folder, RUN).exits(4).says("`bundled`");
    }
}

#[test]
fn an_operand_past_the_limit_is_an_error_that_can_still_be_reduced() {
    let nested =
        |depth| kernel(&format!("popc.b32 %r0, 1;\nmov.u32 %r1, {}1{};", "(".repeat(depth), ")".repeat(depth)));
    let folder = Folder::with("k.ptx", nested(Module::MAX_OPERAND_DEPTH));
    capped(&folder, "check k.ptx").exits(0);
    for depth in [Module::MAX_OPERAND_DEPTH + 1, 50_000] {
        folder.write("k.ptx", nested(depth));
        capped(&folder, "check k.ptx").exits(2).says("deeper than the limit of 64").says("k.ptx:11:1");
    }
    capped(&folder, REDUCE).exits(0);
    assert!(!folder.read("k.reduced.ptx").contains("(("));
}

#[test]
fn declared_registers_and_nested_braces_have_no_limit() {
    let declared = needle().replace("%r<8>", "%r<2000000000>").replace("%r3", "%r1999999999");
    let nested =
        needle().replace("popc", &("{\n".repeat(10_000) + "popc")).replace("xor", &("}\n".repeat(10_000) + "xor"));
    for text in [declared, nested] {
        let folder = Folder::with("k.ptx", text);
        folder.write("launch.toml", launch(ONE_THREAD, ONE_WORD));
        capped(&folder, "check k.ptx").exits(0).says("0 errors");
        capped(&folder, RUN).exits(0);
        capped(&folder, REDUCE).exits(0);
        assert_eq!(folder.instructions("k.reduced.ptx"), ["popc.b32"]);
    }
}

#[test]
fn registers_that_live_through_many_blocks_do_not_cost_their_product() {
    let each = |line: &dyn Fn(usize) -> String| (0..5000).map(line).collect::<String>();
    let start = each(&|n| format!("mov.u32 %r{n}, 0;\n"));
    let work = each(&|n| format!("@%p0 bra L{n};\nadd.u32 %r{n}, %r{n}, 1;\nL{n}:\n"));
    let text = kernel(&format!("mov.pred %p0, 0;\n{start}again:\n{work}@%p0 bra again;")).replace("<8>", "<5000>");
    capped(&Folder::with("k.ptx", text), "check k.ptx").exits(0).says("0 unwritten reads");
}
