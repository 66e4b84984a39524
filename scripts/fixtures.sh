#!/usr/bin/env bash
# Regenerates the test fixtures from their sources.
#
#   scripts/fixtures.sh [samples] [cases] [faults] [stalls] [reruns] [truth] [answers] [ptx] [demo]    (default: all)
#
# answers needs g++ and a gdb with Python, and ptx only nvcc. The others need an sm_90 GPU, nvcc and
# cuda-gdb; samples also needs CuPy, and demo a release build. Dumps come from stock tools, and owe
# nothing to warpdbg.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
fixtures=${FIXTURES_DIR:-$root/tests/fixtures}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$fixtures/truth"

declare -A flags=([G]="-g -G" [spill]="-g -G -maxrregcount=24" [O3]="-g -O3 -lineinfo")
dump="generate-core-file --no-cpu --cuda-flags skip_nonrelocated_elf_images"

# Compiles in the source's folder, under a neutral name, so that fixtures name no local path.
build() { # SOURCE BUILD OUTPUT [FLAG...]
  # shellcheck disable=SC2086 # The flags are several words.
  (cd "$(dirname "$1")" && nvcc -arch=sm_90 -w ${flags[$2]} "${@:4}" "$(basename "$1")" -o "$3")
}

debug() { timeout 200 cuda-gdb -nx -q -batch "$@"; }

keep() { gzip -9n <"$work/$1.nvcudmp" >"$fixtures/$1.nvcudmp.gz"; }

dump_at() { # NAME LOCATION PROGRAM [ARGUMENT...]
  debug -ex "set breakpoint pending on" -ex "break $2" -ex run \
    -ex "$dump --cuda-core-file $work/$1.nvcudmp" --args "${@:3}"
  keep "$1"
}

dump_failure() { # PROGRAM BUILD FAILURE
  local name=$1_$2.$3
  if [[ $3 == @(hang|mbar) || $1 == @(waits|stalls) ]]; then (sleep 5 && pkill -INT -f "^$work/$1_$2 $3") & fi
  debug -ex run -ex "$dump --cuda-core-file $work/$name.nvcudmp" --args "$work/$1_$2" "$3"
  wait
  keep "$name"
}

marked() { echo "$1.cu:$(grep -n "// $2\$" "$work/$1.cu" | cut -d: -f1)"; } # PROGRAM MARK

samples() {
  cp "$root"/kernels/samples/*.cu "$root"/tests/kernels/* "$work"
  for build in G spill; do build "$work/net.cu" $build "$work/net_$build"; done
  for line in 12 24 31 35 44; do dump_at net_G.line$line net.cu:$line "$work/net_G"; done
  for line in 31 58; do dump_at net_spill.line$line net.cu:$line "$work/net_spill"; done
  for build in G O3; do
    build "$work/crash.cu" $build "$work/crash_$build"
    for failure in store assert hang; do dump_failure crash $build $failure; done
  done
  dump=$dump,skip_global_memory dump_at jit_cupy twice python3 "$work/twice.py"
}

cases() {
  cp "$root"/kernels/samples/*.cu "$root"/tests/kernels/* "$work"
  for program in types diverge bugs; do build "$work/$program.cu" G "$work/${program}_G" & done
  build "$work/bugs.cu" O3 "$work/bugs_O3"
  wait
  dump_at types_G "$(marked types in-method)" "$work/types_G"
  dump_at diverge_G "$(marked diverge odd-done)" "$work/diverge_G"
  for build in G O3; do
    for failure in misaligned shared local overflow null; do dump_failure bugs $build $failure; done
  done
}

# fill_O3.exited is kept as it is: it takes luck to catch a fault whose warp has exited.
faults() {
  cp "$root"/tests/kernels/* "$work"
  for program in names buffers failures; do build "$work/$program.cu" G "$work/${program}_G" & done
  for program in failures copies waits; do build "$work/$program.cu" O3 "$work/${program}_O3" & done
  wait
  dump_at names_G Counter::get "$work/names_G"
  dump_at buffers_G "$(marked buffers filling)" "$work/buffers_G"
  dump_failure failures G trap
  for failure in assert cluster deep hostptr mbar smem stale trap; do dump_failure failures O3 $failure; done
  for failure in global shared misaligned askew distant; do dump_failure copies O3 $failure; done
  for failure in lanes cluster grid; do dump_failure waits O3 $failure; done
}

stalls() {
  for kind in G O3; do build "$root/tests/kernels/stalls.cu" $kind "$work/stalls_$kind" & done
  wait
  for failure in stages arrival lock leaver counted tiled; do dump_failure stalls O3 $failure; done
  dump_failure stalls G arrival
}

reruns() {
  cp "$root"/tests/kernels/reruns.cu "$work"
  for build in G O3; do build "$work/reruns.cu" $build "$work/reruns_$build"; done
  for failure in relay wrap symbols overwritten ticket in_place; do dump_failure reruns O3 $failure; done
  dump_failure reruns G symbols
  dump_at reruns_O3.sound "$(marked reruns mirrored)" "$work/reruns_O3" sound
  cp "$work/reruns_O3" "$work/bare_O3"
  dump=$dump,skip_global_memory,skip_constbank_memory dump_failure bare O3 relay
}

ptx() {
  cp "$root/kernels/samples/demo.cu" "$work"
  (cd "$work" && nvcc -G -arch=sm_90 -ptx demo.cu)
  sed "s|$work/||" "$work/demo.ptx" >"$root/kernels/samples/demo.ptx"
}

# The one fixture that warpdbg writes itself.
demo() {
  "${WARPDBG:-$root/target/release/warpdbg}" demo --record "${DEMO_RECORDING:-$root/kernels/samples/demo.wdr}"
}

# One archive: the program's output, then a dump for each time that a marked line is reached.
truth_dumps() { # KERNEL BUILD
  local folder=$work/$1_$2
  mkdir "$folder"
  {
    echo "set breakpoint pending on"
    grep -n '//@$' "$work/truth/kernels/$1.cu" | sed "s/:.*//; s/^/break $1.cu:/"
    cat <<END
run > $folder/output.txt
set \$stop = 0
while \$_isvoid(\$_exitcode)
  eval "$dump,skip_global_memory --cuda-core-file $folder/%04d.nvcudmp", \$stop++
  continue
end
END
  } >"$folder.gdb"
  debug -x "$folder.gdb" "$folder.exe" >"$folder.log" 2>&1 || { tail "$folder.log"; return 1; }
  tar -C "$folder" --sort=name --owner=0 --group=0 --mtime=@0 -c . | xz >"$fixtures/truth/$1_$2.tar.xz"
}

truth_kernels() { echo "${KERNELS:-$(basename -s .cu "$root"/tests/truth/kernels/*.cu)}"; }

truth() {
  cp -r "$root/tests/truth" "$work"
  for kernel in $(truth_kernels); do
    for build in G spill; do
      build "$work/truth/kernels/$kernel.cu" $build "$work/${kernel}_$build.exe" -fmad=false &
    done
  done
  wait
  # One at a time: debuggers that share a GPU slow each other down.
  for kernel in $(truth_kernels); do
    for build in G spill; do truth_dumps "$kernel" $build; done
  done
}

answers() {
  for kernel in $(truth_kernels); do
    local source=$root/tests/truth/kernels/$kernel.cu
    for fill in pattern zero; do
      g++ -x c++ -w -g -O0 -ffp-contract=off -ftrivial-auto-var-init=$fill "$source" -o "$work/$fill"
    done
    gdb -nx -q -batch -x "$root/tests/truth/record_answers.py" \
      -ex "python main('$source', '$work/pattern', '$work/zero', '$work/answers.json')" >/dev/null
    gzip -9n <"$work/answers.json" >"$fixtures/truth/$kernel.json.gz"
  done
}

(($#)) || set -- samples cases faults stalls reruns truth answers ptx demo
for part in "$@"; do
  case $part in
    samples | cases | faults | stalls | reruns | truth | answers | ptx | demo) "$part" ;;
    *) echo "unknown part '$part': choose from samples, cases, faults, stalls, reruns, truth, answers, ptx, demo" >&2 && exit 2 ;;
  esac
done
