# The models run on a copy, in which orderings are then weakened one at a time: each must be caught.
copy=$RINGTAP_TOOLS/loom
mkdir -p "$copy"
rm -rf "$copy"/{crates,tests,tools}
git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents --target-directory "$copy"
cd "$copy"
# Each weakening needs a rebuild, which these settings make quick.
export CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16 CARGO_PROFILE_RELEASE_INCREMENTAL=true
loom_test() { RUSTFLAGS="--cfg ringtap_loom" cargo test --locked --release "$@"; }
ring_models() { loom_test -p ringtap-reader --test loom "$@"; }
span_models() { loom_test -p ringtap-core --test loom "$@"; }
kernel_models() { loom_test -p ringtap-writer --lib "$@"; }
ring_models
span_models
kernel_models loom_models

# must_catch FILE STRONG WEAK MODELS FILTER: replaces the first STRONG in FILE with WEAK, and fails
# unless one of the MODELS whose name contains FILTER then fails.
must_catch() {
  local file=$1 strong=$2 weak=$3 models=$4 filter=$5 original
  original=$(<"$file")
  [[ $original == *"$strong"* ]] || { echo "$file no longer has: $strong" >&2; return 1; }
  echo "${original/"$strong"/"$weak"}" >"$file"
  $models --quiet --no-run
  if $models "$filter" &>/dev/null; then echo "loom did not catch: $weak in $file" >&2; return 1; fi
  echo "$original" >"$file"
  echo "caught: $weak in $file"
}
must_catch crates/core/src/shared.rs 'store(word, Ordering::Release)' 'store(word, Ordering::Relaxed)' ring_models spsc
must_catch crates/writer/src/protocol.rs 'fence(Ordering::Release);' 'let _ = fence;' ring_models spsc
must_catch crates/writer/src/protocol.rs 'mask(), Ordering::Release)' 'mask(), Ordering::Relaxed)' ring_models spsc
must_catch crates/writer/src/publish.rs 'store(end, Ordering::Release)' 'store(end, Ordering::Relaxed)' ring_models mpsc

# The release and acquire of a log entry's head are not listed: the entry's checksum rejects a stale
# record without them.
spans=crates/core/src/spans/mod.rs
must_catch $spans 'fetch_add(1, Release)' 'fetch_add(1, Relaxed)' span_models loses_nothing
must_catch $spans 'CLAIMED, Acquire, Relaxed' 'CLAIMED, Relaxed, Relaxed' span_models passes_between_threads
must_catch $spans 'fence(Release);' '/* no release fence */' span_models slot_is_reused
must_catch $spans 'slot_head(record), Release' 'slot_head(record), Relaxed' span_models while_it_grows
must_catch $spans 'store(0, Release)' 'store(0, Relaxed)' span_models moves_to_the_log
must_catch $spans 'fence(Acquire);' '/* no acquire fence */' span_models while_it_grows
must_catch crates/core/src/spans/reading.rs 'fence(Acquire);' 'let _ = (fence, Acquire);' span_models loses_nothing

# Four orderings are not listed. The release of a message's count and the fence in
# `record_deallocation` order only read-modify-writes, which loom never reorders. The release that clears
# `Entered` and the fence in `KernelTable::read` each have another fence beside them that does the same work.
table=crates/core/src/kernels/table.rs
totals=crates/writer/src/kernels/totals.rs
must_catch $table $'fence(Acquire);\n            let copied' '/* no fence */ let copied' kernel_models a_copy_is_from
must_catch $table $'fence(Acquire);\n            let is_whole' '/* no fence */ let is_whole' kernel_models a_copy_is_from
must_catch $table $'fence(Acquire);\n        let words' '/* no fence */ let words' kernel_models has_its_time
must_catch $totals 'index as u64 + 1, Release' 'index as u64 + 1, Relaxed' kernel_models names_of_a_used_entry
must_catch $totals '(ns)].fetch_add(1, Release)' '(ns)].fetch_add(1, Relaxed)' kernel_models has_its_time
must_catch $totals 'fetch_add(1, Acquire)' 'fetch_add(1, Relaxed)' kernel_models an_execution_is_wholly
must_catch $totals 'count.load(Acquire)' 'count.load(Relaxed)' kernel_models an_execution_is_wholly
must_catch $totals 'fence(Release);' '/* no release fence */' kernel_models a_copy_is_from
must_catch $totals 'wrapping_add(1), Release' 'wrapping_add(1), Relaxed' kernel_models a_copy_is_from
must_catch $totals 'fence(SeqCst);' 'fence(Release);' kernel_models the_peak_covers
