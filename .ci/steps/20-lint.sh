for manifest in Cargo.toml tools/bench/Cargo.toml fuzz/Cargo.toml; do
  cargo fmt --manifest-path $manifest --all --check
  cargo clippy --manifest-path $manifest --workspace --all-targets --locked -- -D warnings
done
RUSTDOCFLAGS="-D warnings" cargo doc --workspace --exclude ringtap-tests --no-deps --locked

use_python
ruff check .
ruff format --check .
mypy
