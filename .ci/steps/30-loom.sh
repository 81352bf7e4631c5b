# The models run on a copy, in which orderings are then weakened one at a time: each must be caught.
copy=$RINGTAP_TOOLS/loom
mkdir -p "$copy"
rm -rf "$copy"/{crates,tests,tools}
git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents --target-directory "$copy"
cd "$copy"
models() { RUSTFLAGS="--cfg ringtap_loom" cargo test --locked --release -p ringtap-reader --test loom "$@"; }
models

must_catch() {
  local file=$1 strong=$2 weak=$3 filter=$4 original
  original=$(<"$file")
  [[ $original == *"$strong"* ]] || { echo "$file no longer has: $strong" >&2; return 1; }
  echo "${original/"$strong"/"$weak"}" >"$file"
  models --quiet --no-run
  if models "$filter" &>/dev/null; then echo "loom did not catch: $weak in $file" >&2; return 1; fi
  echo "$original" >"$file"
  echo "caught: $weak in $file"
}
must_catch crates/core/src/shared.rs 'store(word, Ordering::Release)' 'store(word, Ordering::Relaxed)' spsc
must_catch crates/writer/src/protocol.rs 'fence(Ordering::Release);' 'let _ = fence;' spsc
must_catch crates/writer/src/protocol.rs 'mask(), Ordering::Release)' 'mask(), Ordering::Relaxed)' spsc
must_catch crates/writer/src/publish.rs 'store(end, Ordering::Release)' 'store(end, Ordering::Relaxed)' mpsc
