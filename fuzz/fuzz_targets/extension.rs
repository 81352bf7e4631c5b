//! A ring of ours whose extension is written over: its table, and each of its sections.
#![no_main]

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use ringtap_fuzz::templates::{EXTENSION, OURS, RELEASED, TRACED};
use ringtap_fuzz::{patch, read_every_way};

/// This much of a section holds its header and its first entries.
const WRITTEN_OVER: usize = 1536;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = run(Unstructured::new(data));
});

fn run(mut input: Unstructured) -> Result<()> {
    let ours = input.choose(&OURS)?;
    let mut bytes = (*input.choose(&[ours, &TRACED, &RELEASED])?).clone();
    let starts = (0..4).map(|section| EXTENSION + 32 + 24 * section + 8);
    let starts =
        starts.map(|at| usize::from_le_bytes(*bytes[at..].first_chunk().unwrap()).max(EXTENSION));
    let start = *input.choose(&Vec::from_iter(starts))?;
    patch(&mut bytes[start..][..WRITTEN_OVER], &mut input)?;
    read_every_way(&bytes, None);
    Ok(())
}
