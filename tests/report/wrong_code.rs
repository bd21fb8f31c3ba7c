//! The evidence for wrong code, with a rewrite as the faulty optimiser so that no GPU is needed.

use serde_json::json;

use super::*;

/// Thread 1 first takes a wrong minimum on its third pass through the loop, in a function.
const LOOP: &str = "
.func (.reg .b32 %out) clamp(.reg .b32 %in) {
    .reg .pred %large;
    setp.ne.s32 %large, %in, -7;
    mov.b32 %out, %in;
    @%large min.s32 %out, %in, 5;
    ret;
}
.entry k(.param .u64 p) {
    .reg .b32 %i, %t, %x, %y, %sum;
    .reg .b64 %p;
    .reg .pred %more;
    ld.param.u64 %p, [p];
    mov.u32 %t, %tid.x;
    mov.u32 %i, 0;
    mov.u32 %sum, 0;
again:
    shr.u32 %x, %i, 1;
    mul.lo.s32 %x, %x, %t;
    mad.lo.s32 %x, %x, -8, 5;
    call (%y), clamp, (%x);
    add.s32 %sum, %sum, %y;
    add.s32 %i, %i, 1;
    setp.lt.s32 %more, %i, 4;
    @%more bra again;
    mad.wide.u32 %p, %t, 4, %p;
    st.global.u32 [%p], %sum;
}
";

pub fn desk(padding: usize) -> Desk {
    let padding = "xor.b32 %sum, %sum, %t;\n".repeat(padding);
    let desk = Desk::new(
        &LOOP.replace("again:", &format!("{padding}again:")).replace("mad.wide", &format!("{padding}mad.wide")),
    );
    desk.write(
        "launch.toml",
        "kernel = 'k'\ngrid = [1, 1, 1]\nblock = [2, 1, 1]\n[[arg]]\nbuffer = 's32'\ncount = 2\n",
    );
    desk
}

#[track_caller]
pub fn check_first_wrong(desk: &Desk) {
    let wrong = &desk.manifest()["first_wrong"];
    let line =
        desk.read("bundle/input.ptx").lines().nth(wrong["line"].as_u64().unwrap() as usize - 1).unwrap().to_owned();
    assert!(line.contains("min.s32") && wrong["instruction"] == line.trim(), "{wrong:#}");
    assert_eq!(
        [&wrong["thread"], &wrong["earlier_runs"], &wrong["expected"], &wrong["actual"], &wrong["operands"][1][1]],
        [
            &json!("thread (1,0,0) of block (0,0,0)"),
            &json!(2),
            &json!("0xfffffffd (-3)"),
            &json!("0x5 (5)"),
            &json!("0xfffffffd (-3)")
        ],
    );
}

#[test]
fn the_first_wrong_instruction_is_named_with_its_values() {
    for padding in [0, 70] {
        let desk = desk(padding);
        desk.report(&["--launch", "launch.toml", "--compiler", "bundled", "--rewrite", "sed s/min.s32/max.s32/"]);
        check_first_wrong(&desk);
        assert_eq!(desk.manifest()["definedness"], "defined");
        assert!(desk.read("bundle/ptx.diff").lines().any(|line| line.starts_with('+') && line.contains("max.s32")));
        let (status, said) = desk.repro_with(&[], &[("PTX_REDUCE", Path::new(PROGRAM))]);
        assert!(status == 1 && said.ends_with("FAIL\n"), "{said}");
    }
}
