#!/bin/sh
# Exits 1 while the bug is present, 0 once it is gone, and 2 if it cannot tell.
# With --control, tries the good build in the suspect's place.
#
# PTXAS          the compiler (default: ptxas)
# NVCC           builds repro.cpp (default: nvcc)
#
# shellcheck disable=SC2016,SC2317,SC2329,SC3045

gone() { echo "The bug is gone: $1."; exit 0; }
unsure() { echo "Cannot tell: $1."; exit 2; }

# Prints a program's path, in a form that holds in another folder.
locate() { found=$(command -v -- "$1") && case $found in /*) printf '%s\n' "$found" ;; *) printf '%s\n' "$PWD/$found" ;; esac; }

role=suspect
[ "${1-}" = --control ] && role=control && shift
[ $# = 0 ] || unsure "the arguments are unknown"
PTXAS=$(locate "${PTXAS:-ptxas}") || unsure "there is no ptxas; set PTXAS"
NVCC=$(locate "${NVCC:-nvcc}")

here=$(dirname -- "$(readlink -f -- "$0")")
work=$(mktemp -d) || unsure "there is no temporary folder"
trap 'rm -rf "$work"' EXIT
trap 'exit 2' HUP INT TERM
{ (cd "$here" && cp -- input.ptx launch.toml repro.cpp "$work") && cd "$work"; } || unsure "the files beside this script cannot be copied"
ulimit -c 0

[ -n "$NVCC" ] || unsure "there is no nvcc; set NVCC"
"$NVCC" repro.cpp -o repro -lcuda || unsure "repro.cpp does not build"

# Runs a role's compiler. Leaves its output in ROLE.log, and its exit status in $status.
compile() {
    name=$1
    case $name in
        suspect) set -- "$PTXAS" -arch=sm_90 -O3 input.ptx -o suspect.cubin ;;
        control) set -- "$PTXAS" -arch=sm_90 -O0 input.ptx -o control.cubin ;;
    esac
    "$@" >"$name.log" 2>&1
    status=$?
    cat "$name.log"
}

compiled() { [ "$status" = 0 ] || unsure "the compiler ended with status $status"; }
absent() { compiled; gone "$1"; }

# Exits unless every symptom is there.
check() {
    compile $role
    compiled
    case $role in
        suspect) set -- ./repro suspect.cubin ;;
        control) set -- ./repro control.cubin ;;
    esac
    "$@"
    case $? in
        0) gone "the kernel runs correctly" ;;
        1) ;;
        *) unsure "the kernel cannot be run" ;;
    esac
    echo "The bug is present."
    exit 1
}

check
