use_oldest_rust
CARGO_TARGET_DIR=$RINGTAP_TOOLS/oldest-target cargo check --workspace --locked
