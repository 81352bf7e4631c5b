use_python
for manifest in Cargo.toml tools/bench/Cargo.toml fuzz/Cargo.toml; do
  cargo fmt --manifest-path $manifest --check $([[ $manifest == Cargo.toml ]] && echo --all)
  cargo clippy --manifest-path $manifest --workspace --all-targets --locked -- -D warnings
done
cargo clippy --package ringtap-python --features extension --locked -- -D warnings
RUSTDOCFLAGS="-D warnings" cargo doc --workspace --exclude ringtap-tests --no-deps --locked

ruff check .
ruff format --check .
mypy
