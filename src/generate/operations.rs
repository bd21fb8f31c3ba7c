//! The operations that kernels are made of, as templates. Each is defined for every value of its inputs.
//!
//! | In a template | Becomes |
//! | --- | --- |
//! | `<a\|b>` | one of the choices |
//! | `$r`, `$v` | a register of the pool; such a register or a literal |
//! | `$n`, `$c`, `$b`, `$x`, `$w` | a literal: below 32, from 1 to 16, of 8 bits, of 16 bits, of 32 bits |
//! | `$i`, `$o` | the offset of one of the thread's input words; of an output word past the pool's |
//! | `$t` | a comparison, such as `lt` |
//! | `%p0`, `%h0`, `%t0`, `%d0`, `%f0`, `%g0` | a new `.pred`, `.b16`, `.b32`, `.b64`, `.f32` or `.f64` register |

/// What optimisers have the most rules for. A third of each kernel's mix comes from here.
pub const COMMON: &[&str] = &[
    "mov.b32 $r, $v",
    "<add|sub>.<s32|u32> $r, $v, $v",
    "<and|or|xor>.b32 $r, $v, $v",
    "lop3.b32 $r, $v, $v, $v, $b",
    "<shl.b32|shr.s32|shr.u32> $r, $v, $n",
    "prmt.b32 $r, $v, $v, $x",
    "setp.$t.<s32|u32> %p0, $v, $v; selp.b32 $r, $v, $v, %p0",
];

/// What else any thread can do by itself. Only the last instruction may be guarded, as nothing after it needs its result.
/// Floats come from integers, so none is a NaN, and every rounding is explicit, so nothing may be fused.
pub const OPERATIONS: &[&str] = &[
    "<add|sub>.sat.s32 $r, $v, $v",
    "mul.lo.s32 $r, $v, $v",
    "mul.hi.<s32|u32> $r, $v, $v",
    "mad.<lo|lo|hi>.<s32|u32> $r, $v, $v, $v",
    "mul24.lo.<s32|u32> $r, $v, $v",
    "<min|max>.<s32|u32> $r, $v, $v",
    "<abs|neg>.s32 $r, $v",
    "sad.<s32|u32> $r, $v, $v, $v",
    "or.b32 %t0, $v, 1; <div|rem>.u32 $r, $v, %t0",
    "<div.s32|div.u32|rem.u32> $r, $v, $c",
    "<not|cnot|brev>.b32 $r, $v",
    "and.b32 %t0, $r, <31|63>; <shl.b32|shr.s32|shr.u32> $r, $v, %t0",
    "shf.<l|r>.<wrap|clamp>.b32 $r, $v, $v, $v",
    "<popc|clz>.b32 $r, $v",
    "bfind.<s32|u32> $r, $v",
    "bfe.<s32|u32> $r, $v, $n, $c",
    "bfi.b32 $r, $v, $v, $n, $c",
    "setp.$t.s32 %p0, $r, $v; setp.$t.<and|or|xor>.u32 %p1, $r, $v, <|!>%p0; selp.b32 $r, $v, $v, %p1",
    "set.$t.u32.<s32|u32> $r, $v, $v",
    "slct.b32.s32 $r, $v, $v, $v",
    // Carries
    "add.cc.u32 $r, $v, $v; addc.u32 $r, $v, $v",
    "sub.cc.u32 $r, $v, $v; subc.u32 $r, $v, $v",
    "mad.lo.cc.u32 $r, $v, $v, $v; addc.cc.u32 $r, $v, $v; madc.hi.u32 $r, $v, $v, $v",
    // Packed and narrow
    "<add|min|max>.<s16x2|u16x2> $r, $r, $r",
    "<dp4a|dp2a.lo|dp2a.hi>.<s32|u32>.<s32|u32> $r, $r, $r, $v",
    "cvt.u16.u32 %h0, $r; cvt.u16.u32 %h1, $r; <add|sub|min|max|mul.lo>.<s16|u16> %h0, %h0, %h1; \
     cvt.<s32.s16|u32.u16> $r, %h0",
    "mov.b32 {%h0, %h1}, $r; <shl.b16|shr.s16|shr.u16> %h0, %h0, $c; mov.b32 $r, {%h1, %h0}",
    "cvt.<s32.s8|u32.u8|s32.s16|sat.u32.s32|sat.s32.u32> $r, $r",
    // 64 bits
    "mul.wide.<s32|u32> %d0, $v, $r; <shl.b64|shr.s64|shr.u64> %d0, %d0, <$n|32|47|63>; mov.b64 {$r, %t0}, %d0; \
     mov.b32 $r, %t0",
    "mov.b64 %d0, {$r, $r}; cvt.<s64.s32|u64.u32> %d1, $r; \
     <add.s64|sub.s64|xor.b64|min.s64|max.u64|mul.lo.u64|mul.hi.u64> %d0, %d0, %d1; mov.b64 {$r, %t0}, %d0; \
     mov.b32 $r, %t0",
    // Floats
    "cvt.rn.f32.s32 %f0, $r; cvt.rn.f32.u32 %f1, $r; <add.rn|sub.rn|mul.rn|min|max>.f32 %f0, %f0, %f1; \
     cvt.rzi.s32.f32 $r, %f0",
    "cvt.<rn|rz|rm|rp>.f32.s32 %f0, $r; cvt.rn.f32.u32 %f1, $r; fma.<rn|rz|rm|rp>.f32 %f0, %f0, %f1, %f0; \
     mov.b32 $r, %f0",
    "cvt.rn.f64.s32 %g0, $r; cvt.rn.f64.u32 %g1, $r; <add|sub|mul>.<rn|rz>.f64 %g0, %g0, %g1; \
     cvt.<rzi|rni|rmi>.<s32|u32>.f64 $r, %g0",
    // Memory that every function has
    "and.b32 %t0, $r, 3; mul.wide.u32 %d0, %t0, 4; add.s64 %d0, %d0, %frame; <ld.local.u32 $r, [%d0]|st.local.u32 [%d0], $r>",
    "<ld.local.u8 $r, [%frame+5]|ld.local.s16 $r, [%frame+10]|st.local.u8 [%frame+7], $r|st.local.v2.u32 [%frame], {$r, $r}>",
    "and.b32 %t0, $r, 12; cvt.u64.u32 %d0, %t0; mov.u64 %d1, constants; add.s64 %d0, %d0, %d1; ld.const.u32 $r, [%d0]",
];

/// What only the kernel can do, as it has the buffers.
pub const TRANSFERS: &[&str] = &[
    "ld.global.u32 $r, [%in+$i]",
    "ld.global.v4.u32 {%t0, $r, %t1, %t2}, [%in+<0|16|32|48>]; xor.b32 $r, %t0, %t2",
    "st.global.u32 [%out+$o], $r",
    "st.global.v2.u32 [%out+<240|248>], {$r, $r}",
    "red.global.add.u32 [%out+$o], $r",
];

/// What all threads must do together.
pub const EXCHANGES: &[&str] = &[
    "mov.u32 %t0, %tid.x; mov.u32 %t1, tile; mad.lo.u32 %t2, %t0, 4, %t1; st.shared.u32 [%t2], $r; bar.sync 0; \
     xor.b32 %t0, %t0, <$n|32|63>; mad.lo.u32 %t2, %t0, 4, %t1; ld.shared.u32 $r, [%t2]; bar.sync 0",
    "shfl.sync.<bfly|idx|down>.b32 $r, $r, $n, 31, -1",
    "setp.$t.u32 %p0, $r, $v; vote.sync.ballot.b32 $r, %p0, -1",
];
