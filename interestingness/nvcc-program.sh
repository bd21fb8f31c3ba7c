#!/bin/sh
# A CUDA program, rebuilt around the candidate, prints one thing with ptxas at -O0 and another at -O3.
#
# Once, in a folder of its own, with the program's usual flags:
#   nvcc --keep -arch=sm_90 -o app app.cu
#   nvcc --keep -arch=sm_90 -o app app.cu --dryrun 2>steps.txt
#   BUILD=$PWD ptx-reduce app.ptx --test /path/to/nvcc-program.sh -o ../app.reduced.ptx
# Add `--guard` with a launch from `ptx-reduce capture`, or the kernel will soon be undefined.
: "${BUILD:?set BUILD to the folder in which nvcc kept its files}" "${PROGRAM:=./app}"

cp -R "$BUILD" build && cp "$1" build/ && cd build || exit 1
PATH=$(sed -n 's/^#\$ PATH=//p' steps.txt)
for level in 0 3; do
    # The steps from ptxas onwards; the ones before it would write the PTX again.
    sed -n 's/^#\$ //; /^ptxas /,$p' steps.txt | sed "/^rm /d; s/^ptxas .*/& -O$level/" | sh -e || exit 1
    timeout 10 "$PROGRAM" >"output.$level" || exit 1
done
! cmp -s output.0 output.3
