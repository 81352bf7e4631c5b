#!/usr/bin/env bash
# Builds dist/gpu-check, a directory that has ringtap and the checks. Copy it to a machine that has a GPU
# and PyTorch, and run `python3 gpu-check/check.py` there. That needs no network and no Rust.
set -euo pipefail
cd "$(dirname "$0")/../.."
source .ci/lib.sh
use_python

rm -rf dist/gpu-check "$RINGTAP_TOOLS/gpu-wheel"
maturin build --release --zig --compatibility manylinux_2_28 --locked \
  --target-dir "$RINGTAP_TOOLS/wheel-target" --out "$RINGTAP_TOOLS/gpu-wheel"
python3 -m zipfile --extract "$RINGTAP_TOOLS"/gpu-wheel/ringtap-*.whl dist/gpu-check
cp tools/gpu/*.py dist/gpu-check
echo "Copy dist/gpu-check to the machine, and run: python3 gpu-check/check.py"
