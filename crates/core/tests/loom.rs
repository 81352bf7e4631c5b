//! The real span log and open slots under loom: `.ci/run loom`.
//!
//! In every schedule, a span that a reader accepts is whole, the log delivers it at most once, and
//! delivered + lost = finished.
//!
//! Each word that a reader can load either stale or fresh doubles the number of schedules, so a
//! reader races with as few records as each model allows.
#![cfg(ringtap_loom)]

use std::sync::Arc;

use loom::thread::{JoinHandle, spawn};
use ringtap_core::atomic::AtomicU64;
use ringtap_core::clock::Epoch;
use ringtap_core::identity::Identity;
use ringtap_core::mapping::WORD;
use ringtap_core::spans::record::{self, Tag};
use ringtap_core::spans::{self, FullGroups, LogCursor, SpanLayout, SpanRecord, SpanStatus, Spans};

/// The shortest entry takes 9 words, so this log holds one entry and part of another.
const SHORT_LOG_WORDS: u64 = 16;
/// This log holds three entries.
const LONG_LOG_WORDS: u64 = 32;

fn model(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.max_branches = 10_000;
    builder.check(body);
}

/// A spans section with one open slot. It is laid out as in a file, but lies on the heap.
#[derive(Clone)]
struct Section {
    words: Arc<[AtomicU64]>,
    layout: SpanLayout,
    full: Arc<FullGroups>,
}

impl Section {
    fn new(log_words: u64) -> Self {
        let epoch = Epoch { domain: 0, offset_ns: 0 };
        let (len, mut bytes) = spans::plan(1, log_words * WORD, epoch, "");
        bytes.resize(len as usize, 0);
        let values = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let words: Arc<[AtomicU64]> = values.map(AtomicU64::new).collect();
        let layout = SpanLayout::of(&words).unwrap();
        Self { words, layout, full: Arc::new(layout.full_groups()) }
    }

    fn spans(&self) -> Spans<'_> {
        self.layout.view(&self.words).unwrap()
    }

    fn spawn<T: 'static>(&self, work: impl FnOnce(Spans) -> T + 'static) -> JoinHandle<T> {
        let section = self.clone();
        spawn(move || work(section.spans()))
    }

    /// Starts a thread that claims or frees the slot.
    fn spawn_owner<T: 'static>(&self, work: impl FnOnce(&Self) -> T + 'static) -> JoinHandle<T> {
        let section = self.clone();
        spawn(move || work(&section))
    }
}

/// Returns the shortest record of span `id`. Every word but the summary holds `id`, so a mixture of
/// two records is neither of them.
fn record_of(id: u64) -> [u64; record::FIXED_WORDS] {
    [id, id, id, id, id, id, 0]
}

/// Checks that `span` came from one record, and returns its id.
fn id_of_whole(span: &SpanRecord) -> u64 {
    let id = span.span_id.0;
    let trace = span.trace_id.0;
    let parent = span.parent_id.unwrap_or_default().0;
    // A reader chooses the end of an open span.
    let end = if span.status == SpanStatus::Open { id } else { span.end_unix_ns };
    let words = [(trace >> 64) as u64, trace as u64, parent, span.start_unix_ns, end];
    assert!(id != 0 && words == [id; 5], "a torn span: {span:?}");
    id
}

/// Claims the slot and shows span `id` in it. Returns `None` if the slot is taken.
fn open(section: &Section, id: u64) -> Option<usize> {
    let slot = section.spans().claim_slot(0, &section.full)?;
    section.spans().show_open(slot, &record_of(id));
    Some(slot)
}

/// Moves span `id` from its slot to the log, in the order that the writer does.
fn finish(section: &Section, slot: usize, id: u64) {
    section.spans().append(&record_of(id));
    section.spans().free_slot(slot, &section.full);
}

/// Returns the id of every span that `Spans::read` finds, and whether that span is open.
fn read_all(spans: Spans) -> Vec<(u64, bool)> {
    let stored = spans.read(None, &Identity::default(), None).unwrap();
    stored.spans.iter().map(|span| (id_of_whole(span), span.status == SpanStatus::Open)).collect()
}

#[derive(Default)]
struct LogReader {
    cursor: LogCursor,
    delivered: Vec<u64>,
    lost: u64,
}

impl LogReader {
    fn poll(&mut self, spans: Spans, may_wait: bool) {
        let mut found = Vec::new();
        self.lost += self.cursor.read(spans, &Arc::default(), may_wait, usize::MAX, &mut found);
        for span in &found {
            let id = id_of_whole(span);
            assert!(!self.delivered.contains(&id), "span {id} was delivered twice");
            self.delivered.push(id);
        }
    }

    /// Polls once on a thread of its own, and stops at an unfinished entry.
    fn race(section: &Section) -> Self {
        let reading = section.spawn(|spans| {
            let mut reader = Self::default();
            reader.poll(spans, true);
            reader
        });
        reading.join().unwrap()
    }

    /// Reads the rest of the log once the writers have ended, and checks the accounts.
    fn drain(&mut self, spans: Spans, finished: u64) {
        self.poll(spans, false);
        assert!(self.cursor.is_at_end(spans));
        assert_eq!(self.delivered.len() as u64 + self.lost, finished);
    }
}

#[test]
fn a_reader_that_waits_loses_nothing() {
    model(3, || {
        let section = Section::new(LONG_LOG_WORDS);
        let writers = [1, 2].map(|id| section.spawn(move |spans| spans.append(&record_of(id))));
        let mut reader = LogReader::race(&section);
        for writer in writers {
            writer.join().unwrap();
        }
        reader.drain(section.spans(), 2);
        assert_eq!(reader.lost, 0);
    });
}

/// Two threads append, and one of them then reads past the other's unfinished entry.
#[test]
fn a_reader_that_does_not_wait_counts_what_it_skips() {
    model(2, || {
        let section = Section::new(LONG_LOG_WORDS);
        let writer = section.spawn(|spans| spans.append(&record_of(1)));
        let reading = section.spawn(|spans| {
            spans.append(&record_of(2));
            let mut reader = LogReader::default();
            reader.poll(spans, false);
            reader
        });
        writer.join().unwrap();
        let mut reader = reading.join().unwrap();
        assert!(reader.delivered.contains(&2));
        reader.drain(section.spans(), 2);
    });
}

#[test]
fn the_log_laps_a_reader() {
    model(2, || {
        let section = Section::new(SHORT_LOG_WORDS);
        section.spans().append(&record_of(1));
        // The padding, which a reader skips, wraps around to overwrite span 1's trace id.
        let writer = section.spawn(|spans| spans.append(&[&record_of(2)[..], &[0; 2]].concat()));
        let mut reader = LogReader::race(&section);
        writer.join().unwrap();
        reader.drain(section.spans(), 2);
        assert!(reader.delivered.is_sorted());
    });
}

/// A span that is still being written must not count as lost, and an overwritten one must.
#[test]
fn a_reader_that_is_behind_counts_only_what_it_will_never_read() {
    model(1, || {
        let section = Section::new(SHORT_LOG_WORDS);
        section.spans().append(&record_of(1));
        let writer = section.spawn(|spans| spans.append(&record_of(2)));
        let counting = section.spawn(|spans| {
            let mut reader = LogReader::default();
            reader.lost += reader.cursor.skip_overwritten(spans);
            reader
        });
        let mut reader = counting.join().unwrap();
        writer.join().unwrap();
        reader.lost += reader.cursor.skip_overwritten(section.spans());
        assert!(reader.lost >= 1);
        reader.drain(section.spans(), 2);
    });
}

/// Runs `write` against a reader while span 1 is open. The reader must find span 1 exactly once.
fn span_1_is_always_found(preemptions: usize, write: fn(&Section, usize)) {
    model(preemptions, move || {
        let section = Section::new(LONG_LOG_WORDS);
        let slot = open(&section, 1).unwrap();
        let writer = section.spawn_owner(move |section| write(section, slot));
        let found = section.spawn(read_all).join().unwrap();
        assert_eq!(found.iter().filter(|(id, _)| *id == 1).count(), 1, "found {found:?}");
        writer.join().unwrap();
    });
}

#[test]
fn a_span_is_found_while_it_grows() {
    span_1_is_always_found(2, |section, slot| {
        let name = [Tag::Name.head(1), b'a'.into()];
        section.spans().show_open(slot, &[&record_of(1)[..], &name].concat());
    });
}

#[test]
fn a_span_is_found_while_it_moves_to_the_log() {
    span_1_is_always_found(2, |section, slot| finish(section, slot, 1));
}

#[test]
fn a_span_is_found_while_its_slot_is_reused() {
    span_1_is_always_found(1, |section, slot| {
        finish(section, slot, 1);
        open(section, 2).unwrap();
    });
}

#[test]
fn a_span_is_found_while_its_slot_is_reused_by_another_thread() {
    model(1, || {
        let section = Section::new(LONG_LOG_WORDS);
        let slot = open(&section, 1).unwrap();
        let finishing = section.spawn_owner(move |section| finish(section, slot, 1));
        let opening = section.spawn_owner(|section| open(section, 2));
        let found = section.spawn(read_all).join().unwrap();
        assert_eq!(found.iter().filter(|(id, _)| *id == 1).count(), 1, "found {found:?}");
        finishing.join().unwrap();
        opening.join().unwrap();
    });
}

#[test]
fn one_of_two_threads_gets_a_free_slot() {
    model(3, || {
        let section = Section::new(LONG_LOG_WORDS);
        let writers =
            [1, 2].map(|id| section.spawn_owner(move |section| open(section, id).map(|_| id)));
        let owners: Vec<u64> = writers.into_iter().filter_map(|it| it.join().unwrap()).collect();
        assert_eq!(owners.len(), 1);
        assert_eq!(read_all(section.spans()), [(owners[0], true)]);
    });
}

/// One thread claims the slot and frees it, while another claims it and keeps it.
#[test]
fn a_slot_passes_between_threads_unmixed() {
    model(3, || {
        let section = Section::new(LONG_LOG_WORDS);
        let freeing = section.spawn_owner(|section| {
            if let Some(slot) = open(section, 1) {
                section.spans().free_slot(slot, &section.full);
            }
        });
        let keeping = section.spawn_owner(|section| open(section, 2));
        freeing.join().unwrap();
        let expected = keeping.join().unwrap().map(|_| (2, true));
        assert_eq!(read_all(section.spans()), expected.as_slice());
    });
}

/// One thread frees the slot, while another finds the table full and marks it so.
#[test]
fn a_freed_slot_is_never_left_marked_as_taken() {
    model(3, || {
        let section = Section::new(LONG_LOG_WORDS);
        let slot = open(&section, 1).unwrap();
        // With a hint that is past the table, only the search can find the slot.
        let search = |section: &Section| section.spans().claim_slot(1, &section.full);
        let freeing = section.spawn_owner(move |it| it.spans().free_slot(slot, &it.full));
        let claimed = section.spawn_owner(search).join().unwrap();
        freeing.join().unwrap();
        assert_eq!(claimed.or_else(|| search(&section)), Some(slot));
    });
}
