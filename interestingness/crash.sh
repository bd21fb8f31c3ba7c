#!/bin/sh
# ptxas dies of SIGSEGV at -O3, and compiles the candidate at -O0.
: "${PTXAS:=ptxas}" "${ARCH:=sm_90}"

"$PTXAS" -arch="$ARCH" -O3 "$1" -o out.cubin
[ $? -eq 139 ] && "$PTXAS" -arch="$ARCH" -O0 "$1" -o out.cubin
