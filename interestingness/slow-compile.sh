#!/bin/sh
# ptxas is still at work after LIMIT seconds at -O3, and is done by then at -O0.
: "${PTXAS:=ptxas}" "${ARCH:=sm_90}" "${LIMIT:=10}"

timeout "$LIMIT" "$PTXAS" -arch="$ARCH" -O0 "$1" -o out.cubin || exit 1
timeout "$LIMIT" "$PTXAS" -arch="$ARCH" -O3 "$1" -o out.cubin
[ $? -eq 124 ]
