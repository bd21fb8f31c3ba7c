//! Coverage, and the path to an output.

use ptx_reduce::{
    cpu::{self, Options, Quality, Step},
    launch::Pointer,
    ptx::{Module, Space},
};

use crate::kernel;

const KERNEL: &str = "
.func (.param .b32 r) twice(.param .b32 v) { .reg .b32 a; ld.param.b32 a, [v]; shl.b32 a, a, 1; st.param.b32 [r], a; ret; }
---
.param .b32 v; .param .b32 r;
st.shared.u32 [mine], t; bar.sync 0; ld.shared.u32 b, [tile+20];
setp.lt.u32 p, t, 10; @p add.u32 b, b, 1;
st.param.b32 [v], t; call (r), twice, (v); ld.param.b32 a, [r];
add.u32 a, a, b; setp.lt.u32 q, t, 60; @q st.global.u32 [out], a;";

fn statement(module: &Module, code: &str) -> usize {
    module.statements().iter().position(|found| String::from_utf8_lossy(found.text()).contains(code)).unwrap()
}

#[test]
fn coverage_counts_threads_and_targets() {
    let (module, launch) = kernel(KERNEL);
    let trace = cpu::trace(&module, &launch, None, &Options::default()).unwrap();
    let guarded = &trace.coverage[statement(&module, "@p add")];
    assert_eq!((guarded.ran, guarded.skipped, trace.path), (10, 54, None));
    assert_eq!(trace.coverage[statement(&module, "call (r)")].targets, [module.functions()[0].header]);
}

#[test]
fn a_path_follows_values_through_memory_and_calls() {
    let (module, launch) = kernel(KERNEL);
    let path_to =
        |offset| cpu::trace(&module, &launch, Some(Pointer { buffer: 1, offset }), &Options::default()).unwrap().path;
    assert_eq!(path_to(4 * 60), None);
    let path = path_to(4 * 40 + 1).unwrap();
    let index = |code: &str| path.steps.iter().position(|step| step.statement == statement(&module, code)).unwrap();
    let step = |code: &str| -> &Step { &path.steps[index(code)] };
    let memory = |code: &str| step(code).memory.clone().unwrap();
    assert_eq!((path.thread.thread, path.store), ([40, 0, 0], index("st.global")));
    assert_eq!(memory("st.global").pointer, Some(Pointer { buffer: 1, offset: 160 }));
    assert!(step("st.global").reads.iter().any(|value| value.quality == Quality::Address));
    assert!(!step("@p add").ran && memory("ld.shared").supplier.is_some());
    assert_eq!((step("shl.b32").frame, step("shl.b32").reads[0].bits, step("shl.b32").writes[0].bits), (1, 40, 80));
    assert_eq!(memory("ld.param.b32 a, [v]").writers, [index("st.param.b32 [v]")]);
    assert_eq!(memory("ld.param.b32 a, [r]").writers, [index("st.param.b32 [r]")]);
    assert_eq!((memory("ld.param.b32 a, [r]").space, step("add.u32 a, a, b").writes[0].bits), (Space::Param, 85));
}
