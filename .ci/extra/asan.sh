# Sanitizers are unstable, and RUSTC_BOOTSTRAP lets the pinned compiler have them.
RUSTC_BOOTSTRAP=1 RUSTFLAGS=-Zsanitizer=address CARGO_TARGET_DIR=$RINGTAP_TOOLS/asan-target \
  cargo test --workspace --exclude ringtap-ffi --exclude ringtap-python --tests --locked \
  --target x86_64-unknown-linux-gnu --no-fail-fast
