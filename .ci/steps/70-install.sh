# Installs as a user would, outside the checkout: from packages built here, and from a git URL.
# Builds are unoptimized and share a directory, to save time.
use_python
use_throwaway_builds
checkout=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CARGO_TARGET_DIR=$RINGTAP_TOOLS/install-target MATURIN_PEP517_ARGS="--profile dev" RINGTAP_DIR=$work/rings

# The source distribution's files have fixed times, so Cargo would take an earlier run's build for theirs.
rm -rf "$CARGO_TARGET_DIR"/debug/.fingerprint/ringtap*
cargo package --quiet --workspace --exclude ringtap-tests --exclude ringtap-python --no-verify --allow-dirty
maturin sdist --out "$work"
cd "$work"
for crate in "$CARGO_TARGET_DIR"/package/*.crate; do tar -xmzf "$crate"; done
# The packages name each other as they would in a registry. The library's own build reads this too.
mkdir .cargo
{
  echo "[patch.crates-io]"
  for package in "$work"/ringtap-[a-z]*/; do
    name=$(basename "$package")
    echo "${name%-*}.path = '$package'"
  done
} >.cargo/config.toml

# check_run RINGTAP DIRECTORY: records a Python that doesn't have the package, with the usual cache.
check_run() {
  local program="import nvtx; nvtx.push_range('load'); raise OSError('no data')"
  (
    export RINGTAP_DIR=$work/$2/rings XDG_CACHE_HOME=$work/$2/cache PYTHONPATH=$work/nvtx
    "$1" run -- "$work/bare/bin/python" -c "$program" 2>"$work/said" && exit 1
    grep -A1 '^    OSError: no data' "$work/said" | grep 'was in load'
  )
}
python3 -m venv --without-pip bare
pip install --quiet --no-deps --target nvtx nvtx==0.2.17

# check NAME CARGO_SOURCE WRITER_SOURCE PIP_SOURCE
check() {
  local name=$1 cli=$2 writer=$3 wheel=$4
  cargo install --quiet --debug --root "$name" $cli
  "$name/bin/ringtap" demo | grep '^delivered'
  check_run "$name/bin/ringtap" "$name/cargo-run"
  cargo new --quiet "$name/user" --vcs none
  echo "ringtap-writer = { $writer }" >>"$name/user/Cargo.toml"
  sed -n '/^```rust/,/^```$/{/^```/d;p}' "$checkout/README.md" >"$name/user/src/main.rs"
  RINGTAP_NAME=$name cargo run --quiet --manifest-path "$name/user/Cargo.toml"
  "$name/bin/ringtap" dump "rings/$name" | grep tx_bytes,4096

  python3 -m venv "$name/venv"
  "$name/venv/bin/pip" install --quiet --no-cache-dir "$wheel"
  "$name/venv/bin/ringtap" demo | grep '^delivered'
  check_run "$name/venv/bin/ringtap" "$name/pip-run"
  "$name/venv/bin/python" -c "import ringtap; ringtap.Writer('$name-py').emit('custom', 'x', 7)"
  "$name/venv/bin/ringtap" dump "rings/$name-py" | grep CUSTOM,x,7
}
check packaged "--path $(echo ringtap-[0-9]*/)" 'version = "0.1"' "$(echo ./ringtap-*.tar.gz)"
rm -r .cargo
check git "--locked --git file://$checkout ringtap" "git = 'file://$checkout'" "git+file://$checkout"
