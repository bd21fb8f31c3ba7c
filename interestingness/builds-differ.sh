#!/bin/sh
# Two builds run LAUNCH, an absolute path, and leave different bytes in its buffers.
# Add `--guard "$LAUNCH"` to the command line, or the kernel will soon be undefined.
: "${LAUNCH:?set LAUNCH to a launch file}" "${GOOD:=ptxas -O0}" "${BAD:=ptxas -O3}"

ptx-reduce run "$1" --launch "$LAUNCH" --compiler "$GOOD" --save good || exit 1
ptx-reduce run "$1" --launch "$LAUNCH" --compiler "$BAD" --save bad || exit 1
! diff -r good bad
