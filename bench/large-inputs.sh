#!/usr/bin/env bash
# Writes the large inputs of docs/limits.md into the current folder. Each holds one `popc`.
set -euo pipefail

module() {
    awk -v name="$1.ptx" '
        function put(text) { print text > name }
        function begin(kernel, registers) {
            put(".visible .entry " kernel "(.param .u64 out)\n{\n.reg .pred %p;\n.reg .b32 %r<" registers + 1 ">;")
            put(".reg .b64 %rd<2>;\nld.param.u64 %rd0, [out];\nmov.u32 %r0, %tid.x;\nsetp.eq.u32 %p, %r0, 7;")
        }
        function store(register) { put("st.global.u32 [%rd0], %r" register ";") }
        function needle() { put("popc.b32 %r0, %r0;"); store(0) }
        function end() { put("ret;\n}") }
        function kernels(count,    k, n) {
            for (k = 0; k < count; k++) {
                begin("k" k, 1000)
                for (n = 0; n < 1000; n++) put("\tadd.s32 \t%r" n + 1 ", %r" n ", %r" int(n / 2) ";")
                store(1000)
                if (k == int(count / 3)) needle()
                end()
            }
        }
        BEGIN { put(".version 8.0\n.target sm_90\n.address_size 64"); '"$2"' }'
}

module 100mb 'kernels(3250)'
module lines 'kernels(600)'
module registers 'begin("k", 12000)
    for (n = 1; n <= 12000; n++) put("mov.u32 %r" n ", 0;")
    put("again:"); needle()
    for (n = 1; n <= 12000; n++) {
        put("add.s32 %r" n ", %r0, %r" n ";")
        if (n % 40 == 0) { put("@%p bra L" n ";"); store(0); put("L" n ":") }
    }
    put("@%p bra again;")
    for (n = 1; n <= 12000; n++) store(n)
    end()'
module functions 'for (n = 0; n < 5000; n++) {
        put(".visible .func (.param .b32 r) f" n "(.param .b32 a)\n{\n.reg .b32 %r0;\nld.param.b32 %r0, [a];")
        put((n == 3333 ? "popc" : "not") ".b32 %r0, %r0;\nst.param.b32 [r], %r0;\nret;\n}")
    }
    begin("k", 0)
    for (n = 0; n < 5000; n++) put("{\n.param .b32 x, y;\nst.param.b32 [x], %r0;\ncall (y), f" n ", (x);\nld.param.b32 %r0, [y];\n}")
    store(0); end()'
module loops 'begin("k", 200)
    for (n = 1; n <= 200; n++) put("mov.u32 %r" n ", 0;\nL" n ":")
    needle()
    for (n = 200; n >= 1; n--) put("add.s32 %r" n ", %r" n ", 1;\nsetp.lt.u32 %p, %r" n ", 2;\n@%p bra L" n ";")
    end()'
module braces 'begin("k", 0)
    for (n = 0; n < 10000; n++) put("{\n.reg .b32 t;\nadd.s32 t, %r0, 1;\nadd.s32 %r0, t, 1;")
    needle()
    for (n = 0; n < 10000; n++) put("}")
    end()'
module run 'begin("k", 1)
    put("mov.u32 %r1, %ctaid.x;\nmad.lo.u32 %r1, %r1, 256, %r0;\nmad.wide.u32 %rd0, %r1, 4, %rd0;")
    put("ld.global.u32 %r0, [%rd0];\nadd.u32 %r0, %r0, %r1;"); needle(); end()'

launch() { printf 'kernel = "k"\ngrid = [%s, 1, 1]\nblock = [256, 1, 1]\n[[arg]]\nbuffer = "u32"\nfill = "counting"\ncount = %s\n' "$2" "$3" > "$1.toml"; }
launch grid 4096 1048576
launch buffer 4 67108864
