#!/bin/sh
# ptxas prints MESSAGE, whatever its exit status.
: "${PTXAS:=ptxas}" "${ARCH:=sm_90}" "${MESSAGE:?set MESSAGE to the text to keep}"

"$PTXAS" -arch="$ARCH" -O3 "$1" -o out.cubin 2>&1 | grep -qF -- "$MESSAGE"
