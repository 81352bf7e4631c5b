use_oldest_rust
need_debian aarch64-linux-gnu-gcc gcc-aarch64-linux-gnu libc6-dev-arm64-cross
need_debian qemu-aarch64 qemu-user
# The programs name their libraries themselves: qemu's own prefix would also stand in for `/`.
libraries=/usr/aarch64-linux-gnu/lib
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS="-Clink-arg=-Wl,-rpath=$libraries,--dynamic-linker=$libraries/ld-linux-aarch64.so.1"
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=qemu-aarch64
CARGO_TARGET_DIR=$RINGTAP_TOOLS/oldest-target \
  cargo test --workspace --exclude ringtap-ffi --exclude ringtap-python --tests --locked \
  --target aarch64-unknown-linux-gnu --no-fail-fast
