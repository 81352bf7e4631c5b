//! Pins the numbers that `docs/format.md` and the pages beside it give for the sections.
//!
//! Files that are already written depend on each of them, so a change must break the build.

use ringtap_model::collectives::Parties;
use ringtap_model::devices::Direction;
use ringtap_model::histogram::{BUCKETS, SUB_BUCKET_BITS};
use static_assertions::const_assert_eq;

use super::names::{self, NameKind, NameWord};
use crate::collectives::{self, GroupWord as RankGroupWord, SlotWord, Status};
use crate::devices::{self, DeviceWord, TallyWord};
use crate::ending::EXCEPTION_SECTION_LEN;
use crate::extension::{Extension, Section};
use crate::heap::{self, HeapWord};
use crate::kernels::share::{self, ShareWord, State};
use crate::kernels::totals::{self, GroupWord};
use crate::kernels::{self, Entry, EntryWord};
use crate::lanes::timeline::{self, Head, RecordKind};
use crate::lanes::{self, LaneWord, open, rows};
use crate::launches::LaunchWord;
use crate::slots;
use crate::spans::record::{self, Tag};
use crate::spans::{self, SpanHeaderWord, SpanKind, SpanStatus};

/// Pins the number of each variant of an enum. The match makes a new variant break the build until
/// it is listed too.
macro_rules! pin_variants {
    ($type:ident { $($variant:ident = $number:expr),* $(,)? }) => {
        $(const_assert_eq!($type::$variant as u64, $number);)*
        const _: fn($type) = |value| match value {
            $($type::$variant)|* => {}
        };
    };
}

// The extension.
const_assert_eq!(Section::CONTROL, 1);
const_assert_eq!(Section::KERNELS, 2);
const_assert_eq!(Section::SPANS, 3);
const_assert_eq!(Section::EXCEPTION, 4);
const_assert_eq!(Section::HEAP, 5);
const_assert_eq!(Extension::HEAP, 1);
const_assert_eq!(Extension::ROWS_IN_LANES, 2);
const_assert_eq!(EXCEPTION_SECTION_LEN, 3072);

// The heap.
const_assert_eq!(heap::BLOCK_WORDS, 8);
const_assert_eq!(heap::HEADER_WORDS, 64);
const_assert_eq!(heap::MAX_LEN, 1 << 33);
const_assert_eq!(heap::MAX_LANES, 1024);
const_assert_eq!(heap::first_block(64), 16);
const_assert_eq!(heap::first_block(65), 17);
pin_variants!(HeapWord {
    Reserved = 0, MaxLanes = 1, EpochDomain = 2, EpochOffsetNs = 3, NewestName = 4, Lanes = 5,
    Collectives = 6, NewestGroup = 7, Launches = 8, NewestDevice = 9, InUse = 16, Peak = 17,
    ThreadsWithoutLane = 32, PartialLanes = 33, MissedRecords = 34, IsOutOfRoomForNames = 35,
    MissedCollectives = 36, MissedLaunches = 37,
});

// Collectives.
const_assert_eq!(collectives::MAX_GROUPS, 4096);
const_assert_eq!(collectives::MAX_GROUP_NAME_LEN, 256);
const_assert_eq!(collectives::MAX_MEMBERS, 1 << 20);
const_assert_eq!(slots::MAX_SLOTS, 1 << 20);
const_assert_eq!(slots::SLOT_WORDS, 8);
const_assert_eq!(collectives::group_words(9, 3), 12);
const_assert_eq!(collectives::encode_parties(Parties::All), 0);
const_assert_eq!(collectives::encode_parties(Parties::SendTo(7)), 0x1_0000_0007);
const_assert_eq!(collectives::encode_parties(Parties::ReceiveFrom(7)), 0x2_0000_0007);
const_assert_eq!(collectives::encode_parties(Parties::ReceiveFromAny), 0x3_0000_0000);
pin_variants!(RankGroupWord {
    Previous = 0, Rank = 1, Size = 2, NameLen = 3, Listed = 4, LastSequence = 5,
});
pin_variants!(SlotWord {
    State = 0, Head = 1, Group = 2, Sequence = 3, Parties = 4, Bytes = 5, StartNs = 6,
    DurationNs = 7,
});
pin_variants!(Status { Open = 1, Succeeded = 2, Failed = 3, Unobserved = 4 });

// Names.
const_assert_eq!(names::MAX_LABELS, 4096);
const_assert_eq!(names::block_len(0), 64);
const_assert_eq!(names::block_len(65), 192);
const_assert_eq!(kernels::MAX_ID_LEN, 1024);
const_assert_eq!(kernels::MAX_KERNELS, 16_384);
pin_variants!(NameKind { Kernel = 1, Mark = 2, Value = 3 });
pin_variants!(NameWord { Previous = 0, Kind = 1, Len = 2, Totals = 3, Reading = 4, ReadAtNs = 5 });

// Shared totals.
const_assert_eq!(SUB_BUCKET_BITS, 4);
const_assert_eq!(BUCKETS, 976);
const_assert_eq!(kernels::COARSE_BUCKETS, 32);
const_assert_eq!(kernels::GROUP_BUCKETS, 16);
const_assert_eq!(totals::GROUPS, 61);
const_assert_eq!(totals::TOTALS_WORDS, 128);
const_assert_eq!(Entry::RESETTING, 1 << 63);
const_assert_eq!(GroupWord::BUCKETS, 1 << 63);
const_assert_eq!(GroupWord::COARSE, 1 << 62);
const_assert_eq!(GroupWord::coarse_bucket(3), 56);
pin_variants!(EntryWord {
    Entered = 0, TotalNs = 1, FlippedMinNs = 2, MaxNs = 3, Failed = 4, InFlight = 5,
    Messages = 6, MessageBytes = 7, LastMessageNs = 8,
    Allocated = 9, Freed = 10, InUse = 11, Peak = 12,
    Anomalies = 13, ResetSequence = 14, SinceNs = 15, IdLen = 16,
    RetiredTotalNs = 17, RetiredFailed = 18, RetiredMessages = 19, RetiredMessageBytes = 20,
    RetiredAllocated = 21, RetiredFreed = 22, RetiredAnomalies = 23,
    OvercountedNs = 24, RetiredOvercountedNs = 25, NewestShare = 26,
});

// Shares.
const_assert_eq!(share::SHARE_WORDS, 32);
const_assert_eq!(share::SHARE_GROUPS, 32);
const_assert_eq!(share::BANK_WORDS, 36);
// The order of these four is their order in a bank.
const_assert_eq!(share::RETIRED_WORDS[0].0 as usize, ShareWord::TotalNs as usize);
const_assert_eq!(share::RETIRED_WORDS[1].0 as usize, ShareWord::Failed as usize);
const_assert_eq!(share::RETIRED_WORDS[2].0 as usize, ShareWord::Messages as usize);
const_assert_eq!(share::RETIRED_WORDS[3].0 as usize, ShareWord::MessageBytes as usize);
const_assert_eq!(State::CLEARING, 0b10);
const_assert_eq!(State::new(0b101, 1).0, 0b10101);
pin_variants!(ShareWord {
    State = 0, TotalNs = 1, FlippedMinNs = 2, MaxNs = 3, Failed = 4,
    Messages = 5, MessageBytes = 6, LastMessageNs = 7, Previous = 8, Retired = 9,
    PendingStart = 10, Starter = 11, FlippedEarliestStartNs = 12, LatestEndNs = 13,
});

// A lane's header and its rows.
const_assert_eq!(lanes::HEADER_WORDS, 64);
const_assert_eq!(lanes::THREAD_NAME_WORDS, 4);
const_assert_eq!(rows::ROW_WORDS, 6);
pin_variants!(LaneWord {
    Owner = 0, ThreadName = 1, Timeline = 5, TimelineRecords = 6, Rows = 7, RowSlots = 8,
    SpanLog = 9, SpanLogWords = 10, OpenSpans = 11, OpenSpanSlots = 12, OpenExecutions = 13,
    TimelineEnd = 16, RowsEnd = 18, SpanLogEnd = 20, SpansFinished = 22, NameRecords = 23,
    RowsDropped = 24, RowsDroppedAt = 25,
    RowsConsumed = 32, RowsSkipped = 33, RowDropsReported = 34,
    SpansForwarded = 36, SpansAccounted = 37,
});

// Open executions.
const_assert_eq!(open::SLOT_WORDS, 2);
const_assert_eq!(open::MAX_SEGMENTS, 12);
const_assert_eq!(open::SEGMENT_END, 1);
const_assert_eq!(open::segment_words(0), 64);
const_assert_eq!(open::segment_slots(0), 30);
const_assert_eq!(open::segment_slots(open::MAX_SEGMENTS - 1), 65_534);

// The timeline.
const_assert_eq!(timeline::RECORD_WORDS, 3);
const_assert_eq!(Head::new(RecordKind::Mark, 0xabc_def0, 0x1234_5678).0, 0x1234_5678_3abc_def0);
pin_variants!(RecordKind { Execution = 1, Failure = 2, Mark = 3, Value = 4, ThreadName = 5 });

// Spans in lanes.
const_assert_eq!(lanes::spans::SLOT_WORDS, 40);
const_assert_eq!(lanes::spans::RECORD_START, 2);
const_assert_eq!(lanes::spans::SHOWN_WORDS, 32);
const_assert_eq!(lanes::spans::MAX_SLOTS, 16);
const_assert_eq!(lanes::spans::ENTRY_FRAME_WORDS, 2);
const_assert_eq!(lanes::spans::head(0xabc, 0x12), 0xabc_0012);

// The span section.
const_assert_eq!(spans::SHOWN_WORDS, 31);
const_assert_eq!(spans::MAX_SERVICE_LEN, 255);
pin_variants!(SpanHeaderWord {
    OpenSlots = 0, SlotStride = 1, LogWords = 2, EpochDomain = 3, EpochOffsetNs = 4,
    Claim = 16, Finished = 17,
    CutAttributes = 32, CutEvents = 33, CutTexts = 34, CutSpans = 35, CutTraces = 36, Unlisted = 37,
    Forwarded = 48, Accounted = 49,
});

// Span records.
const_assert_eq!(spans::MAX_RECORD_WORDS, 4094);
const_assert_eq!(record::FIXED_WORDS, 7);
const_assert_eq!(record::SPAN_ID, 2);
const_assert_eq!(record::START, 4);
const_assert_eq!(record::END, 5);
const_assert_eq!(record::SUMMARY, 6);
const_assert_eq!(record::thread_field(0x1234), 0x8000_1234);
const_assert_eq!(Tag::Device.head(0x12), 0x12_0000_0002);
pin_variants!(Tag {
    Name = 1, Device = 2, Correlation = 3, Message = 4, Event = 5, Key = 6, EventKey = 7,
    Text = 8, Integer = 9, Float = 10, Bool = 11,
});
// These two enums are another crate's and may grow, so they can't be matched in full here.
const_assert_eq!(SpanKind::Internal as u8, 0);
const_assert_eq!(SpanKind::Server as u8, 1);
const_assert_eq!(SpanKind::Client as u8, 2);
const_assert_eq!(SpanKind::Producer as u8, 3);
const_assert_eq!(SpanKind::Consumer as u8, 4);
const_assert_eq!(SpanStatus::Ok as u8, 0);
const_assert_eq!(SpanStatus::Error as u8, 1);
const_assert_eq!(SpanStatus::Timeout as u8, 2);
const_assert_eq!(SpanStatus::Cancelled as u8, 3);
const_assert_eq!(SpanStatus::PartialFailure as u8, 4);
const_assert_eq!(SpanStatus::Unfinished as u8, 5);
const_assert_eq!(SpanStatus::Open as u8, 6);

// Devices and launches.
const_assert_eq!(devices::MAX_DEVICES, 256);
const_assert_eq!(devices::DEVICE_WORDS, 16);
const_assert_eq!(devices::REPORTS_STARTS, 1);
const_assert_eq!(Direction::HostToDevice as u8, 0);
const_assert_eq!(Direction::DeviceToHost as u8, 1);
const_assert_eq!(Direction::DeviceToDevice as u8, 2);
const_assert_eq!(Direction::PeerToPeer as u8, 3);
const_assert_eq!(Direction::HostToHost as u8, 4);
pin_variants!(DeviceWord {
    Previous = 0, NameLen = 1, Flags = 2, NewestTally = 3, BusySinceNs = 4, BusyUntilNs = 5,
    BusyNs = 6, Dropped = 7,
});
pin_variants!(TallyWord {
    Previous = 0, Name = 1, Executions = 2, Failed = 3, TotalNs = 4, Bytes = 5, Unobserved = 6,
});
pin_variants!(LaunchWord {
    State = 0, Head = 1, Device = 2, Work = 3, Bytes = 4, LaunchedNs = 5, StartNs = 6, DurationNs = 7,
});
