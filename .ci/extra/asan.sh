# A cell leaks a value that is being visited, by design, and its tests cause that.
echo 'leak:process::cells::tests' >"$RINGTAP_TOOLS/lsan.txt"
export LSAN_OPTIONS=suppressions=$RINGTAP_TOOLS/lsan.txt:print_suppressions=0
# Sanitizers are unstable, and RUSTC_BOOTSTRAP lets the pinned compiler have them.
RUSTC_BOOTSTRAP=1 RUSTFLAGS=-Zsanitizer=address CARGO_TARGET_DIR=$RINGTAP_TOOLS/asan-target \
  cargo test --workspace --exclude ringtap-ffi --exclude ringtap-python --tests --locked \
  --target x86_64-unknown-linux-gnu --no-fail-fast
