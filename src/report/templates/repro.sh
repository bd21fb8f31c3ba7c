#!/bin/sh
# Exits 1 while the bug is present, 0 once it is gone, and 2 if it cannot tell.
{%- if control.is_some() %}
# With --control, tries the good build in the suspect's place.
{%- endif %}
{%- if compiles %}
#
# PTXAS          the compiler (default: ptxas)
{%- endif %}
{%- if control_has_own_ptxas() %}
# CONTROL_PTXAS  the good compiler
{%- endif %}
{%- if files.has("nvjitlink.cpp") %}
# NVJITLINK      the path of libnvJitLink.so; CONTROL_NVJITLINK, if the good one is another
{%- endif %}
{%- if symptoms.sass.is_some() %}
# NVDISASM       the disassembler (default: nvdisasm)
{%- endif %}
{%- if files.has("repro.cpp") %}
# NVCC           builds repro.cpp (default: nvcc)
{%- endif %}
{%- if symptoms.kernel_fault || is_run && self::is_bundled(suspect) %}
# PTX_REDUCE     runs the kernel on the CPU (default: ptx-reduce)
{%- endif %}
#
# shellcheck disable=SC2016,SC2317,SC2329,SC3045

gone() { echo "The bug is gone: $1."; exit 0; }
unsure() { echo "Cannot tell: $1."; exit 2; }
{%- if compiles || symptoms.kernel_fault %}

# Prints a program's path, in a form that holds in another folder.
locate() { found=$(command -v -- "$1") && case $found in /*) printf '%s\n' "$found" ;; *) printf '%s\n' "$PWD/$found" ;; esac; }
{%- endif %}

role=suspect
{%- if control.is_some() %}
[ "${1-}" = --control ] && role=control && shift
{%- endif %}
[ $# = 0 ] || unsure "the arguments are unknown"
{%- if symptoms.kernel_fault %}
PTX_REDUCE=$(locate "${PTX_REDUCE:-ptx-reduce}") || unsure "only ptx-reduce finds this fault; set PTX_REDUCE"
{%- else if is_run && self::is_bundled(suspect) %}
PTX_REDUCE=$(locate "${PTX_REDUCE:-ptx-reduce}")
{%- endif %}
{%- if compiles %}
PTXAS=$(locate "${PTXAS:-ptxas}"){% if self::is_ptxas(suspect) %} || unsure "there is no ptxas; set PTXAS"{% endif %}
{%- if control_has_own_ptxas() %}
CONTROL_PTXAS=$(locate "${CONTROL_PTXAS-}"){% if !is_relative %} || [ $role = suspect ]{% endif %} || unsure "set CONTROL_PTXAS to the good compiler"
{%- endif %}
{%- endif %}
{%- if symptoms.sass.is_some() %}
NVDISASM=$(locate "${NVDISASM:-nvdisasm}") || unsure "there is no nvdisasm; set NVDISASM"
{%- endif %}
{%- if files.has("repro.cpp") %}
NVCC=$(locate "${NVCC:-nvcc}")
{%- endif %}
{%- if symptoms.memory_over.is_some() %}
env time -f %M true 2>/dev/null || unsure "GNU time is needed to measure memory"
{%- endif %}

here=$(dirname -- "$(readlink -f -- "$0")")
work=$(mktemp -d) || unsure "there is no temporary folder"
trap 'rm -rf "$work"' EXIT
trap 'exit 2' HUP INT TERM
{ (cd "$here" && cp -- {{ needed_files() }} "$work") && cd "$work"; } || unsure "the files beside this script cannot be copied"
ulimit -c 0
{%- if let Some(command) = symptoms.rewrite %}

if [ $role = suspect ]; then
    (cd "$OLDPWD" && sh -c {{ self::quote(command) }}) <input.ptx >rewritten.ptx || unsure "the rewrite failed"
    { mv input.ptx written.ptx && mv rewritten.ptx input.ptx; } || unsure "the rewritten file cannot be moved"
fi
{%- endif %}
{%- if is_run && self::is_bundled(suspect) %}

if [ -n "$PTX_REDUCE" ] && [ $role = suspect ]; then
    "$PTX_REDUCE" run written.ptx --launch launch.toml --save expected >expected.txt || unsure "the kernel does not run as written"
    "$PTX_REDUCE" run input.ptx --launch launch.toml --save actual >actual.txt
    case $? in
        0) mkdir -p expected actual && diff -r expected actual && diff expected.txt actual.txt && echo PASS && gone "the outputs are the same" ;;
        3) ;;
        *) unsure "the rewritten kernel does not run" ;;
    esac
    echo FAIL
    exit 1
fi
{%- endif %}
{%- if files.has("repro.cpp") %}

[ -n "$NVCC" ] || unsure "there is no nvcc; set NVCC"
"$NVCC" repro.cpp -o repro -lcuda || unsure "repro.cpp does not build"
{%- endif %}
{%- if files.has("nvjitlink.cpp") %}

c++ nvjitlink.cpp -o nvjitlink -ldl || unsure "nvjitlink.cpp does not build"
{%- endif %}
{%- if compiles %}

# Runs a role's compiler. Leaves its output in ROLE.log, and its exit status in $status.
compile() {
    name=$1
    case $name in
        {%- if self::is_bundled(suspect) %}
        suspect) set -- "$PTXAS" -arch="$(./repro --architecture)" input.ptx -o suspect.cubin ;;
        {%- else %}
        suspect) set -- {{ command(suspect, "suspect") }} ;;
        {%- endif %}
        {%- if let Some(build) = control %}
        control) set -- {% if files.has("nvjitlink.cpp") %}env NVJITLINK="${CONTROL_NVJITLINK:-${NVJITLINK:-libnvJitLink.so}}" {% endif %}{{ command(build, "control") }} ;;
        {%- endif %}
    esac
    {%- if limit.is_none() && symptoms.memory_over.is_none() && symptoms.slower_than.is_none() %}
    "$@" >"$name.log" 2>&1
    {%- else %}
    (
        {%- if let Some(limit) = limit %}
        {{ limit }}
        {%- endif %}
        {% if symptoms.memory_over.is_some() %}env time -q -f %M -o "$name.memory" {% endif %}"$@"
        status=$?
        {%- if symptoms.slower_than.is_some() %}
        times >"$name.times"
        {%- endif %}
        exit $status
    ) >"$name.log" 2>&1
    {%- endif %}
    status=$?
    cat "$name.log"
}

compiled() { [ "$status" = 0 ] || unsure "the compiler ended with status $status"; }
absent() { compiled; gone "$1"; }
{%- endif %}
{%- if !symptoms.resources.is_empty() || symptoms.slower_than.is_some() || symptoms.memory_over.is_some() %}
holds() { echo "Checking $1"; awk "BEGIN { exit !($1) }"; }
{%- endif %}
{%- if !symptoms.resources.is_empty() %}
figure() { { echo 0; grep -Eo "[0-9]+ $2" "$1.log"; } | sort -n | awk 'END { print $1 }'; }
{%- endif %}
{%- if symptoms.slower_than.is_some() %}
seconds() { tr , . <"$1.times" | awk -F '[ms ]+' 'END { print $1 * 60 + $2 + $3 * 60 + $4 }'; }
{%- endif %}
{%- if symptoms.memory_over.is_some() %}
bytes() { awk 'END { printf "%.0f\n", $1 * 1024 }' "$1.memory"; }
{%- endif %}
{%- if symptoms.message.is_some() || symptoms.sass.is_some() || symptoms.sanitizer.is_some() %}
matches() { grep -Pzq -e "(?m)$1" "$2" || { [ $? = 1 ] || unsure "grep cannot read the pattern"; false; }; }
{%- endif %}

# Exits unless every symptom is there.
check() {
{%- if is_relative %}
    compile control
    compiled
{%- endif %}
{%- if compiles %}
    compile $role
{%- endif %}
{%- match failure %}
{%- when Some(Failure::Signal(signal, _)) %}
    [ "$status" = {{ 128 + signal }} ] || absent "it compiles"
    {%- if let Some(text) = empty %}
    # Some versions crash on any module whose .version they do not know.
    printf %s {{ self::quote(text) }} >input.ptx
    compile $role
    [ "$status" = 0 ] || unsure "this compiler cannot even read an empty module"
    {%- endif %}
{%- when Some(Failure::Error(status, message)) %}
    [ "$status" = {{ status }} ] || absent "it compiles"
    {%- for part in self::fixed_parts(message) %}
    grep -Fq -e {{ part }} $role.log || unsure "the compiler fails in another way"
    {%- endfor %}
{%- when Some(Failure::Hang) %}
    [ "$status" = 124 ] || absent "it compiles in time"
{%- when Some(Failure::Memory) %}
    [ "$status" = 124 ] || grep -Eiq 'memory allocation failure|out of memory|bad_alloc' $role.log || absent "it compiles within the limit on memory"
    [ "$status" != 0 ] || gone "it compiles within the limit on memory"
{%- when None %}
{%- endmatch %}
{%- if let Some(bound) = symptoms.slower_than %}
    holds "$(seconds $role) > {{ self.bound(bound, "seconds control") }}" || absent "it compiles in time"
{%- endif %}
{%- if let Some(bound) = symptoms.memory_over %}
    holds "$(bytes $role) > {{ self.bound(bound, "bytes control") }}" || absent "it compiles in little memory"
{%- endif %}
{%- if let Some(pattern) = symptoms.message %}
    matches {{ self::quote(pattern.as_str()) }} $role.log || absent "the compiler's output does not match"
{%- endif %}
{%- if !symptoms.resources.is_empty() || symptoms.sass.is_some() || is_run %}
    compiled
{%- endif %}
{%- for resource in symptoms.resources %}
    unit='{{ self::unit(resource) }}'
    holds "$(figure $role "$unit") {{ resource.comparison }} {{ self.bound(resource.bound, "figure control \"$unit\"") }}" || gone "the figure of $unit is as it should be"
{%- endfor %}
{%- if let Some(pattern) = symptoms.sass %}
    "$NVDISASM" --print-code $role.cubin >listing || unsure "the cubin cannot be disassembled"
    matches {{ self::quote(pattern.as_str()) }} listing || gone "the SASS does not match"
{%- endif %}
{%- if let Some((name, command)) = test %}
    {%- let candidate = self::quote(format!("./{name}")) %}
    { rm -rf folder && mkdir folder && cp input.ptx folder/{{ candidate }}; } || unsure "the test's folder cannot be made"
    (cd folder && sh -c {{ self::quote(command) }} sh {{ candidate }}) <input.ptx
    case $? in
        0) ;;
        126 | 127) unsure "the test cannot be run" ;;
        *) gone "the test fails" ;;
    esac
{%- endif %}
{%- if symptoms.kernel_fault %}
    "$PTX_REDUCE" run input.ptx --launch launch.toml
    case $? in
        0) gone "the kernel has no fault" ;;
        3) ;;
        *) unsure "the kernel cannot be run" ;;
    esac
{%- endif %}
{%- if is_run %}
    case $role in
        suspect) set -- ./repro {{ image(suspect, "suspect") }} ;;
        {%- if let Some(build) = control %}
        control) set -- ./repro {{ image(build, "control") }} ;;
        {%- endif %}
    esac
    {%- if let Some(sanitizer) = symptoms.sanitizer %}
    compute-sanitizer --tool {{ self::quote(sanitizer.tool.as_str()) }} --report-api-errors no --error-exitcode 9 "$@" >report 2>&1
    status=$?
    cat report
    [ $status = 0 ] && gone "the sanitizer reports nothing"
    [ $status = 9 ] || grep -Eq 'SUMMARY: [1-9]' report || unsure "the sanitizer ended with status $status"
    {%- if let Some(pattern) = sanitizer.pattern %}
    sed 's/^========= //' report >entries
    matches {{ self::quote(pattern.as_str()) }} entries || unsure "the sanitizer reports something else"
    {%- endif %}
    {%- else %}
    "$@"
    case $? in
        0) gone "the kernel runs correctly" ;;
        1) ;;
        *) unsure "the kernel cannot be run" ;;
    esac
    {%- endif %}
{%- endif %}
    echo "The bug is present."
    exit 1
}
{% if tries > 1 %}
# The bug does not show every time.
for _ in $(seq {{ tries - 1 }}); do
    (check) || exit
done
{%- endif %}
check
