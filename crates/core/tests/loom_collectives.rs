//! A real slot of the table of collectives under loom: `.ci/run loom`.
//!
//! In every schedule, a collective that a reader accepts has only its own words.
#![cfg(ringtap_loom)]

use std::sync::Arc;

use ringtap_core::collectives::{Entered, Slot, Status};
use ringtap_core::lanes::timeline::Head;
use ringtap_core::slots::Words;
use ringtap_model::collectives::Parties;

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

/// Runs `prepare`, and then `write` while another thread reads the slot.
fn race(prepare: fn(Slot), write: fn(Slot)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(1);
    builder.check(move || {
        let words: Arc<Words> = Arc::default();
        prepare(Slot(&words));
        let reader = loom::thread::spawn({
            let words = words.clone();
            move || Slot(&words).read()
        });
        write(Slot(&words));
        if let Some((found, status, duration_ns)) = reader.join().unwrap() {
            assert_eq!(found, entered(found.number));
            assert_eq!(duration_ns, if status == Status::Open { 0 } else { 7 });
        }
    });
}

#[test]
fn a_slot_is_reused_while_it_is_read() {
    let fill = |slot: Slot| {
        slot.open(&entered(0));
        slot.close(0, 7, Status::Succeeded);
    };
    race(fill, |slot| slot.open(&entered(1)));
}

#[test]
fn a_finished_collective_has_its_duration() {
    race(|slot| slot.open(&entered(0)), |slot| slot.close(0, 7, Status::Failed));
}
