//! Which differences between two runs count.

use ptx_reduce::{
    cpu,
    launch::{Buffer, Launch, Outputs, Pointer, WrongElement, compare},
    ptx::Type,
};

use crate::{kernel, run};

fn floats(values: &[f32]) -> Outputs {
    Outputs { buffers: vec![values.iter().flat_map(|value| value.to_le_bytes()).collect()], printed: String::new() }
}

fn launch_of(element: Type) -> Launch {
    Launch { buffers: vec![Buffer::new(element, vec![0; 16])], ..Launch::new("k") }
}

#[test]
fn fusing_is_allowed_but_a_wrong_factor_is_not() {
    let text = |step: &str| format!("cvt.rn.f32.u32 a, t; add.rn.f32 a, a, 0.1; {step} st.global.f32 [out], a;");
    let separate = text("mul.f32 a, a, 0.7; add.f32 a, a, -7.07;");
    let (launch, reference) = (kernel(&separate).1, run(&separate).unwrap());
    let judge = |other: &str| {
        let other = run(&text(other)).unwrap().outputs;
        assert_ne!(other, reference.outputs);
        compare(&launch, &reference.outputs, Some(&reference.certainty), &other)
    };
    assert_eq!(judge("fma.rn.f32 a, a, 0.7, -7.07;"), None);
    assert!(judge("fma.rn.f32 a, a, 0.70001, -7.07;").unwrap().count > 60);
}

/// A seeded chain of operations stays within its bounds when products are fused and approximations are off by a unit.
#[test]
fn bounds_hold_along_chains() {
    let steps = [
        ["mul.f32 c, a, 1.37; add.f32 a, c, b;", "fma.rn.f32 a, a, 1.37, b;"],
        ["mul.f32 c, a, b; sub.f32 b, 0.9, c;", "neg.f32 c, a; fma.rn.f32 b, c, b, 0.9;"],
        ["div.full.f32 a, a, 3.3;", "div.rp.f32 a, a, 3.3;"],
        ["abs.f32 b, b; sqrt.approx.f32 b, b;", "abs.f32 b, b; sqrt.rz.f32 b, b;"],
        ["cvt.rn.f16.f32 h, b; cvt.f32.f16 b, h;"; 2],
        ["max.f32 a, a, b;"; 2],
        ["xor.b32 a, a, 0x80000000;"; 2],
        ["fma.rn.f32 b, a, 0.3, b;"; 2],
    ];
    let mut bounded = 0;
    for seed in 0..60 {
        let mut random = oorandom::Rand32::new(seed);
        let chain: Vec<_> = (0..8).map(|_| steps[random.rand_range(0..steps.len() as u32) as usize]).collect();
        let [loose, strict] = [0, 1].map(|side| {
            let body: String = chain.iter().map(|step| step[side]).collect();
            format!("cvt.rn.f32.u32 a, t; div.rn.f32 a, a, 37.0; mov.f32 b, 0.6; {body} add.rn.f32 a, a, b; st.f32 [out], a;")
        });
        let (reference, other) = (run(&loose).unwrap(), run(&strict).unwrap());
        assert_eq!(
            compare(&kernel(&loose).1, &reference.outputs, Some(&reference.certainty), &other.outputs),
            None,
            "{loose}"
        );
        bounded += reference.certainty.doubtful_bytes().0;
    }
    assert!(bounded > 60 * 128, "most results must be inexact rather than unspecified");
}

#[test]
fn an_unspecified_value_is_not_compared() {
    let (module, launch) = kernel("div.u32 a, 6, t; st.global.u32 [out], a;");
    let reference = cpu::run(&module, &launch, &cpu::Options::default()).unwrap();
    let mut other = reference.outputs.clone();
    other.buffers[1][0] = 1;
    assert_eq!(compare(&launch, &reference.outputs, Some(&reference.certainty), &other), None);
    other.buffers[1][4] = 1;
    let difference = compare(&launch, &reference.outputs, Some(&reference.certainty), &other).unwrap();
    assert_eq!(difference.elements, [WrongElement { buffer: 1, index: 1, expected: 6, actual: 1 }]);
    assert_eq!((difference.count, difference.largest_error), (1, None));
}

#[test]
fn without_a_certainty_floats_have_a_tolerance() {
    let (mut launch, expected) = (launch_of(Type::F32), floats(&[1.0, 2.0, 1e-9, f32::NAN]));
    let close = floats(&[1.00001, 2.0, -1e-7, -f32::NAN]);
    assert_eq!(compare(&launch, &expected, None, &close), None);
    assert_eq!(compare(&launch_of(Type::U32), &expected, None, &close).unwrap().count, 3);
    let far = floats(&[1.0, 2.5, 1e-9, f32::NAN]);
    assert_eq!(compare(&launch, &expected, None, &far).unwrap().largest_error, Some(0.2));
    launch.tolerance = Some(0.25);
    assert_eq!(compare(&launch, &expected, None, &far), None);
}

#[test]
fn pointers_ignored_buffers_and_the_order_of_lines_do_not_count() {
    let (mut launch, expected) = (launch_of(Type::U32), Outputs { printed: "a\nb\n".into(), ..floats(&[0.0; 4]) });
    let actual = Outputs { printed: "b\na\n".into(), ..floats(&[0.0, 0.0, 1.0, 1.0]) };
    launch.buffers[0].ignored = true;
    assert_eq!(compare(&launch, &expected, None, &actual), None);
    (launch.buffers[0].ignored, launch.buffers[0].pointers) = (false, vec![(8, Pointer { buffer: 0, offset: 0 })]);
    assert_eq!(compare(&launch, &expected, None, &actual), None);
    assert!(compare(&launch, &expected, None, &Outputs { printed: "a\n".into(), ..actual }).unwrap().printed_differs);
}
