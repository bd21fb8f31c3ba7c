#!/bin/sh
# compute-sanitizer prints REPORT for a program that takes a PTX file as its argument. PROGRAM is an absolute path.
: "${PROGRAM:?set PROGRAM to the program}" "${TOOL:=memcheck}" "${REPORT:=Invalid __global__}"

compute-sanitizer --tool "$TOOL" "$PROGRAM" "$1" 2>&1 | grep -qF -- "$REPORT"
