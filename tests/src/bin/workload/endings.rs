//! How a program's telemetry starts and ends.

use std::sync::LazyLock;

use ringtap_writer::{Category, MpscWriter, Outcome, SpscWriter, name};

static WRITER: LazyLock<MpscWriter> = LazyLock::new(MpscWriter::from_env_or_disabled);

/// Emits through a writer that is never dropped.
pub fn in_a_static(ending: &str) {
    WRITER.emit(Category::TRANSFER, name!("agent_rx_bytes"), 7);
    match ending {
        "return" => {}
        "exit" => std::process::exit(0),
        _ => std::process::abort(),
    }
}

/// Sets up two writers that can't be had, and goes on.
pub fn fall_back() {
    let outcomes = [
        WRITER.emit(Category::CUSTOM, name!("x"), 1),
        SpscWriter::from_env_or_disabled().emit(Category::CUSTOM, name!("x"), 1),
    ];
    assert_eq!(outcomes, [Outcome::Disabled; 2]);
}
