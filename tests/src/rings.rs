//! Rings and rows for tests that care only about values.

use std::path::Path;

use ringtap_reader::{Event, ReadOptions, Ring, Rows};
use ringtap_writer::{Category, Options, SpscWriter, name};

use crate::{Running, ringtap, run, wait_until};

pub const HEADER: &str = "category,event_name,value\n";

/// The CSV rows of [`emit`], and of [`NixlRing::push`](crate::NixlRing::push).
pub fn rows(values: impl IntoIterator<Item = u64>) -> String {
    values.into_iter().map(|value| format!("TRANSFER,agent_rx_bytes,{value}\n")).collect()
}

/// [`rows`] under their header.
pub fn csv(values: impl IntoIterator<Item = u64>) -> String {
    HEADER.to_owned() + &rows(values)
}

pub fn emit(writer: &mut SpscWriter, values: impl IntoIterator<Item = u64>) {
    for value in values {
        writer.emit(Category::TRANSFER, name!("agent_rx_bytes"), value);
    }
}

/// A live ring that has been given these values.
pub fn ring_with(path: &Path, capacity: u64, values: impl IntoIterator<Item = u64>) -> SpscWriter {
    let mut writer = SpscWriter::create(&Options::new().path(path).capacity(capacity)).unwrap();
    emit(&mut writer, values);
    writer
}

/// Leaves a ring whose writer was killed after it had written this value.
pub fn crash(path: &Path, value: u64) {
    let mut writer = Running::start(ringtap().arg("emit").arg(path).arg("--capacity=16"));
    writer.send(rows([value]));
    let has_value = |ring: Ring| stored(&ring).first().is_some_and(|event| event.value == value);
    wait_until("the row is written", || Ring::open(path, &ReadOptions::new()).is_ok_and(has_value));
    writer.kill();
}

pub fn open(path: &Path) -> Ring {
    Ring::open(path, &ReadOptions::new()).unwrap()
}

/// The unread events.
pub fn stored(ring: &Ring) -> Vec<Event> {
    let (mut stored, mut events) = (ring.stored(Rows::Unread).unwrap(), Vec::new());
    while let Some(more) = stored.next_events().unwrap() {
        events.extend(more);
    }
    events
}

#[track_caller]
pub fn dump(path: &Path, flags: &[&str]) -> String {
    run(ringtap().arg("dump").arg(path).args(flags)).success()
}

pub fn tail(path: &Path, flags: &[&str]) -> Running {
    Running::start(ringtap().arg("tail").arg(path).args(flags))
}
