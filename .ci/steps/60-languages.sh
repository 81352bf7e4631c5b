use_python
need_debian cmake cmake make g++
need_debian pkg-config pkg-config
need_debian valgrind valgrind
rm -rf "$RINGTAP_TOOLS/wheel"
# Zig's build shares nothing with the other steps' builds, so its dependencies are kept between runs.
maturin build --zig --compatibility manylinux_2_28 --locked \
  --target-dir "$RINGTAP_TOOLS/wheel-target" --out "$RINGTAP_TOOLS/wheel"
pip install --quiet --force-reinstall "$RINGTAP_TOOLS"/wheel/ringtap-*.whl
need_conda torch pytorch-cpu=2.13 python=3.12
pytest tools/interop/test_{python,c}{,_*}.py

rings=$(mktemp -d -p /dev/shm)
trap 'rm -rf "$rings"' EXIT
# With the whole workspace selected, the dependencies are those that `cargo test` has built.
RINGTAP_DIR=$rings cargo test --locked --workspace --features ringtap-tests/manual --doc
