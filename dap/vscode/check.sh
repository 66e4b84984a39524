#!/bin/sh
# Lints, type-checks, tests and packages the extension.
# WARPDBG names the built binary; cuda-gdb, nvdisasm, cc, script, nvcc, chromium and
# code-server must be on PATH.
set -eu

WARPDBG=$(realpath "${WARPDBG:?set WARPDBG to the path of the warpdbg binary}")
export WARPDBG
cd "$(dirname "$0")"

rm -rf out
npm ci --ignore-scripts --no-audit --no-fund
npm run lint
npm run build
npm test
npm run test:editor
