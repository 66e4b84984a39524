#!/bin/sh
# Runs one fuzz target on stable Rust, without cargo-fuzz. It needs a C++ compiler.
# Usage: fuzz/run.sh cubin|dump|fatbin|program|ptx|recording|text [SECONDS] [LIBFUZZER OPTIONS]
set -eu
target=${1:?name a target: cubin, dump, fatbin, program, ptx, recording or text}
seconds=${2:-120}
shift $(($# < 2 ? $# : 2))
cd "$(dirname "$0")"

# Naming the host keeps the coverage flags away from build scripts.
host=$(rustc --print host-tuple)
flags="--cfg fuzzing -Cpasses=sancov-module"
for option in level=4 inline-8bit-counters pc-table trace-compares; do
  flags="$flags -Cllvm-args=-sanitizer-coverage-$option"
done
RUSTFLAGS=$flags cargo build --release --target "$host" --target-dir target --bin "$target"

mkdir -p "corpus/$target" "artifacts/$target"
if [ -f "$target.dict" ]; then set -- -dict="$target.dict" "$@"; fi
exec "target/$host/release/$target" "corpus/$target" -artifact_prefix="artifacts/$target/" \
  -max_total_time="$seconds" -max_len=256 -len_control=0 -timeout=10 -malloc_limit_mb=512 "$@"
