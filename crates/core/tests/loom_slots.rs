//! Real slots of the tables of collectives and of launches under loom: `.ci/run loom`.
//!
//! In every schedule, a record that a reader accepts has only its own words.
#![cfg(ringtap_loom)]

use std::sync::Arc;

use ringtap_core::collectives::{Entered, Slot, Status};
use ringtap_core::lanes::timeline::Head;
use ringtap_core::launches::{self, Launched, Progress};
use ringtap_core::slots::Words;
use ringtap_model::collectives::Parties;
use ringtap_model::devices::{LaunchState, Operation};

fn entered(number: u64) -> Entered {
    let value = number + 10;
    Entered {
        number,
        head: Head(value),
        group: value,
        sequence: value,
        parties: Parties::SendTo(value as u32),
        bytes: value,
        start_ns: value,
    }
}

/// Runs `prepare`, and then `write` while another thread runs `check`.
fn race(prepare: fn(&Words), write: fn(&Words), check: fn(&Words)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(1);
    builder.check(move || {
        let words: Arc<Words> = Arc::default();
        prepare(&words);
        let reader = loom::thread::spawn({
            let words = words.clone();
            move || check(&words)
        });
        write(&words);
        reader.join().unwrap();
    });
}

fn check_collective(words: &Words) {
    if let Some((found, status, duration_ns)) = Slot(words).read() {
        assert_eq!(found, entered(found.number));
        assert_eq!(duration_ns, if status == Status::Open { 0 } else { 7 });
    }
}

#[test]
fn a_slot_is_reused_while_it_is_read() {
    let fill = |words: &Words| {
        Slot(words).open(&entered(0));
        Slot(words).close(0, 7, Status::Succeeded);
    };
    race(fill, |words| Slot(words).open(&entered(1)), check_collective);
}

#[test]
fn a_finished_collective_has_its_duration() {
    let close = |words: &Words| Slot(words).close(0, 7, Status::Failed);
    race(|words| Slot(words).open(&entered(0)), close, check_collective);
}

fn launched(number: u64) -> Launched {
    let value = number + 10;
    Launched {
        number,
        head: Head(value),
        device: value,
        stream: value as u32,
        operation: Operation::Fill,
        bytes: value,
        launched_ns: value,
    }
}

fn progress(number: u64, state: LaunchState) -> Progress {
    let start_ns = if state == LaunchState::Launched { 0 } else { number + 20 };
    let duration_ns = if state.is_open() { 0 } else { number + 30 };
    Progress { state, start_ns, duration_ns }
}

/// A slot keeps the times of its previous launch until the new launch has its own.
#[test]
fn a_launch_has_its_own_times_in_each_state() {
    let prepare = |words: &Words| {
        let slot = launches::Slot(words);
        slot.fill(&launched(0));
        slot.advance(0, progress(0, LaunchState::Failed));
        slot.fill(&launched(1));
    };
    let write = |words: &Words| {
        launches::Slot(words).advance(1, progress(1, LaunchState::Running));
        launches::Slot(words).advance(1, progress(1, LaunchState::Succeeded));
    };
    race(prepare, write, |words| {
        let (found, so_far) = launches::Slot(words).read().unwrap();
        assert_eq!((found, so_far), (launched(1), progress(1, so_far.state)));
    });
}
