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
slot_models() { loom_test -p ringtap-core --test loom_slots "$@"; }
writer_models() { loom_test -p ringtap-writer --lib "$@"; }
ring_models
span_models
slot_models
writer_models loom_models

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
groups=crates/core/src/spans/full_groups.rs
must_catch $groups $'fence(SeqCst);\n            let slot' 'let slot' span_models never_left_marked
must_catch $groups $'fence(SeqCst);\n        if word' 'if word' span_models never_left_marked

# The shared totals. Three orderings are not listed. The release of a message's count and the fence in
# `record_deallocation` order only read-modify-writes, which loom never reorders. The release that clears
# `Entered` has another fence beside it that does the same work.
entry=crates/core/src/kernels/mod.rs
totals=crates/writer/src/kernels/totals.rs
must_catch $entry $'fence(Acquire);\n            let copied' '/* no fence */ let copied' writer_models a_copy_is_from
must_catch $entry $'fence(Acquire);\n            let is_whole' '/* no fence */ let is_whole' writer_models a_copy_is_from
must_catch crates/core/src/heap/names.rs 'self.block, Release' 'self.block, Relaxed' writer_models a_new_kernel_whole
must_catch $totals 'count.fetch_add(1, Release)' 'count.fetch_add(1, Relaxed)' writer_models a_counted_execution
must_catch $totals 'fetch_add(1, Acquire)' 'fetch_add(1, Relaxed)' writer_models an_execution_is_wholly
must_catch $totals 'fence(Release);' '/* no release fence */' writer_models a_copy_is_from
must_catch $totals 'wrapping_add(1), Release' 'wrapping_add(1), Relaxed' writer_models a_copy_is_from
must_catch $totals 'fence(SeqCst);' 'fence(Release);' writer_models the_peak_covers

# Taking a lane, and passing it on.
taking=crates/writer/src/lanes/taking.rs
must_catch $taking 'fence(Acquire);' 'let _ = Acquire;' writer_models passes_between_threads
must_catch $taking 'store(block, Release)' 'store(block, Relaxed)' writer_models a_new_lane_whole
must_catch $taking 'fence(Release);' '/* no release fence */' writer_models its_own_name
must_catch $taking 'thread_id()), Release)' 'thread_id()), Relaxed)' writer_models its_own_name

# Using a lane. A reader's acquire is a fence that its neighbours often share, so most of these
# weaken the writer's side.
shares=crates/writer/src/kernels/shares.rs
must_catch $shares 'wrapping_add(1), Release' 'wrapping_add(1), Relaxed' writer_models in_a_lane_has_its_time
must_catch $shares 'fetch_update(Release,' 'fetch_update(Relaxed,' writer_models keeps_the_earlier_ones
must_catch $shares '0).0, Release' '0).0, Relaxed' writer_models shows_its_reset
must_catch $shares 'CLEARING, Release' 'CLEARING, Relaxed' writer_models being_retired
must_catch $shares 'fence(Release);' '/* no release fence */' writer_models being_retired
must_catch $shares 'store(ready, Release)' 'store(ready, Relaxed)' writer_models being_retired
timeline=crates/writer/src/lanes/timeline.rs
must_catch $timeline 'fence(Release);' 'let _ = fence;' writer_models the_timeline_laps
must_catch $timeline 'wrapping_add(1), Release' 'wrapping_add(1), Relaxed' writer_models the_timeline_laps
must_catch $timeline 'head.store(0, Release)' 'head.store(0, Relaxed)' writer_models an_execution_is_found
must_catch $timeline 'start_ns, Release' 'start_ns, Relaxed' writer_models an_execution_is_found
must_catch $timeline 'head.0, Release' 'head.0, Relaxed' writer_models an_execution_is_found
must_catch $timeline 'as u64, Release' 'as u64, Relaxed' writer_models a_new_segment
rows=crates/writer/src/lanes/rows.rs
must_catch $rows 'fence(Release);' '/* no release fence */' writer_models a_single_row_laps
must_catch $rows 'wrapping_add(1), Release' 'wrapping_add(1), Relaxed' writer_models a_new_row_is_whole
must_catch $rows $'fence(Release);\n        step!(ClaimedRows)' 'step!(ClaimedRows)' writer_models a_batch_of_rows_laps
lane_spans=crates/writer/src/lanes/spans.rs
must_catch $lane_spans 'store(0, Release)' 'store(0, Relaxed)' writer_models a_span_is_found
must_catch $lane_spans 'fence(Release);' '/* no release fence */' writer_models a_span_is_found
must_catch $lane_spans $'fence(Release);\n        step!(ClaimedSpanEntry)' 'step!(ClaimedSpanEntry)' writer_models a_span_log_laps
must_catch $lane_spans 'store(end, Release)' 'store(end, Relaxed)' writer_models with_room_loses_nothing
must_catch crates/core/src/lanes/log.rs 'fence(Acquire);' 'let _ = (fence, Acquire);' writer_models the_timeline_laps

# The tables of slots. The release that frees a slot is weakened first, because a change to `core`
# would make the writer build again.
must_catch crates/writer/src/kernels/slot_table.rs 'store(0, Release)' 'store(0, Relaxed)' writer_models a_collectives_slot
slots=crates/core/src/slots.rs
must_catch $slots 'fence(Release);' '/* no release fence */' slot_models is_reused
must_catch $slots 'status as u64, Release' 'status as u64, Relaxed' slot_models its_duration
