# The models run on a copy, in which the variable WEAKENED can weaken any one of the orderings that are
# listed below. The models must pass without it, and must catch each weakening. One build serves them all.
copy=$RINGTAP_TOOLS/loom
mkdir -p "$copy"
rm -rf "$copy"/{crates,tests,tools}
git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents --target-directory "$copy"
cd "$copy"
cat >>crates/core/src/lib.rs <<'END'
extern crate self as ringtap_core;
#[doc(hidden)]
pub fn is_weakened(number: usize) -> bool {
    static WEAKENED: std::sync::LazyLock<Option<usize>> =
        std::sync::LazyLock::new(|| std::env::var("WEAKENED").ok()?.parse().ok());
    *WEAKENED == Some(number)
}
END

export CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16
loom_test() { RUSTFLAGS="--cfg ringtap_loom" cargo test --locked --release "$@"; }
ring_models() { loom_test -p ringtap-reader --test loom "$@"; }
span_models() { loom_test -p ringtap-core --test loom "$@"; }
slot_models() { loom_test -p ringtap-core --test loom_slots "$@"; }
writer_models() { loom_test -p ringtap-writer --lib "$@"; }

catchers=()
places=()
# weaken FILE TEXT MODELS FILTER [WEAK]: lets the first ordering in FILE's first TEXT become WEAK, by default
# Relaxed, which removes a fence. One of the MODELS whose name contains FILTER must then fail. Keep FILTER
# narrow: a model that catches a weakening stops at once, but one that doesn't can run for minutes.
weaken() {
  local file=$1 text=$2 weak=std::sync::atomic::Ordering::${5:-Relaxed} original strong either
  local is_weakened="ringtap_core::is_weakened(${#catchers[@]})"
  original=$(<"$file")
  [[ $original == *"$text"* ]] || { echo "$file no longer has: $text" >&2; return 1; }
  [[ $text =~ (Ordering::)?(Release|Acquire|SeqCst) ]]
  strong=${BASH_REMATCH[0]}
  if [[ $text == fence* && $weak == *Relaxed ]]; then
    either=${text/"fence($strong)"/"if !$is_weakened { fence($strong) }"}
  else
    either=${text/"$strong"/"if $is_weakened { $weak } else { $strong }"}
  fi
  echo "${original/"$text"/"$either"}" >"$file"
  catchers+=("$3 $4")
  places+=("$file:$(wc -l <<<"${original%%"$text"*}"): $strong")
}

weaken crates/core/src/shared.rs 'store(word, Ordering::Release)' ring_models spsc
weaken crates/writer/src/protocol.rs 'fence(Ordering::Release);' ring_models spsc
weaken crates/writer/src/protocol.rs 'mask(), Ordering::Release)' ring_models spsc_with_a_reader
weaken crates/writer/src/publish.rs 'store(end, Ordering::Release)' ring_models mpsc_with_a_reader

# The release and acquire of a log entry's head are not listed: the entry's checksum rejects a stale
# record without them.
spans=crates/core/src/spans/mod.rs
weaken $spans 'fetch_add(1, Release)' span_models loses_nothing
weaken $spans 'CLAIMED, Acquire, Relaxed' span_models passes_between_threads
weaken $spans 'fence(Release);' span_models reused_by_another_thread
weaken $spans 'slot_head(record), Release' span_models while_it_grows
weaken $spans 'store(0, Release)' span_models moves_to_the_log
weaken $spans 'fence(Acquire);' span_models while_it_grows
weaken crates/core/src/spans/reading.rs 'fence(Acquire);' span_models loses_nothing
groups=crates/core/src/spans/full_groups.rs
weaken $groups $'fence(SeqCst);\n            let slot' span_models never_left_marked
weaken $groups $'fence(SeqCst);\n        if word' span_models never_left_marked

# The shared totals. Three orderings are not listed. The release of a message's count and the fence in
# `record_deallocation` order only read-modify-writes, which loom never reorders. The release that clears
# `Entered` has another fence beside it that does the same work.
entry=crates/core/src/kernels/mod.rs
totals=crates/writer/src/kernels/totals.rs
weaken $entry $'fence(Acquire);\n            let copied' writer_models a_copy_is_from
weaken $entry $'fence(Acquire);\n            let is_whole' writer_models a_copy_is_from
weaken crates/core/src/heap/names.rs 'self.block, Release' writer_models a_new_kernel_whole
weaken $totals 'count.fetch_add(1, Release)' writer_models a_counted_execution
weaken $totals 'fetch_add(1, Acquire)' writer_models an_execution_is_wholly
weaken $totals 'fence(Release);' writer_models a_copy_is_from
weaken $totals 'wrapping_add(1), Release' writer_models a_copy_is_from
weaken $totals 'fence(SeqCst);' writer_models the_peak_covers Release

# Taking a lane, and passing it on.
taking=crates/writer/src/lanes/taking.rs
weaken $taking 'fence(Acquire);' writer_models passes_between_threads
weaken $taking 'store(block, Release)' writer_models a_new_lane_whole
weaken $taking 'fence(Release);' writer_models its_own_name
weaken $taking 'thread_id()), Release)' writer_models its_own_name

# Using a lane. A reader's acquire is a fence that its neighbours often share, so most of these
# weaken the writer's side.
shares=crates/writer/src/kernels/shares.rs
weaken $shares 'wrapping_add(1), Release' writer_models in_a_lane_has_its_time
weaken $shares 'fetch_update(Release,' writer_models keeps_the_earlier_ones
weaken $shares '0).0, Release' writer_models shows_its_reset
weaken $shares 'CLEARING, Release' writer_models being_retired
weaken $shares 'fence(Release);' writer_models being_retired
weaken $shares 'store(ready, Release)' writer_models being_retired
timeline=crates/writer/src/lanes/timeline.rs
weaken $timeline 'fence(Release);' writer_models the_timeline_laps
weaken $timeline 'wrapping_add(1), Release' writer_models the_timeline_laps
weaken $timeline 'head.store(0, Release)' writer_models an_execution_is_found
weaken $timeline 'start_ns, Release' writer_models an_execution_is_found
weaken $timeline 'head.0, Release' writer_models an_execution_is_found
weaken $timeline 'as u64, Release' writer_models a_new_segment
rows=crates/writer/src/lanes/rows.rs
weaken $rows 'fence(Release);' writer_models a_single_row_laps
weaken $rows 'wrapping_add(1), Release' writer_models a_new_row_is_whole
weaken $rows $'fence(Release);\n        step!(ClaimedRows)' writer_models a_batch_of_rows_laps
lane_spans=crates/writer/src/lanes/spans.rs
weaken $lane_spans 'store(0, Release)' writer_models a_span_is_found
weaken $lane_spans 'fence(Release);' writer_models a_span_is_found
weaken $lane_spans $'fence(Release);\n        step!(ClaimedSpanEntry)' writer_models a_span_log_laps
weaken $lane_spans 'store(end, Release)' writer_models with_room_loses_nothing
weaken crates/core/src/lanes/log.rs 'fence(Acquire);' writer_models the_timeline_laps

# The tables of slots.
weaken crates/writer/src/kernels/slot_table.rs 'store(0, Release)' writer_models a_collectives_slot
slots=crates/core/src/slots.rs
weaken $slots 'fence(Release);' slot_models is_reused
weaken $slots 'status as u64, Release' slot_models its_duration

unset WEAKENED
ring_models
span_models
slot_models
writer_models loom_models
for number in "${!catchers[@]}"; do
  said=$(WEAKENED=$number RUST_BACKTRACE=0 ${catchers[number]} 2>&1) && {
    echo "loom did not catch the weakening of ${places[number]}" >&2
    exit 1
  }
  # A failure of Cargo itself is not a catch.
  [[ $said == *"error: test failed"* ]] || { echo "$said" >&2; exit 1; }
  echo "caught the weakening of ${places[number]}"
done
