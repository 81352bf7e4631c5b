use_python
# The three workspaces have most of their dependencies in common.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
# Clippy links nothing, so these keep two dependencies from compiling their C++.
export CUSTOM_LIBFUZZER_PATH=/dev/null TRACY_CLIENT_LIB=unused
for manifest in Cargo.toml tools/bench/Cargo.toml fuzz/Cargo.toml; do
  cargo fmt --manifest-path $manifest --check $([[ $manifest == Cargo.toml ]] && echo --all)
  cargo clippy --manifest-path $manifest --workspace --all-targets --locked -- -D warnings
done
cargo clippy --package ringtap-python --features extension --locked -- -D warnings
# With that feature, rustdoc reuses the dependencies that the line above has checked.
RUSTDOCFLAGS="-D warnings" cargo doc --workspace --exclude ringtap-tests --features ringtap-python/extension \
  --no-deps --locked

ruff check .
ruff format --check .
mypy
