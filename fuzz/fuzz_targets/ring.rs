//! Any bytes as a file, and rings of every layout that are cut, padded or written over.
#![no_main]

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use ringtap_fuzz::{patch, read_every_way, templates};
use ringtap_reader::Layout;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = run(Unstructured::new(data));
});

fn run(mut input: Unstructured) -> Result<()> {
    let layout = *input.choose(&[None, Some(Layout::V2), Some(Layout::V2Coded)])?;
    let mut bytes = match input.int_in_range(0..=2)? {
        0 => {
            read_every_way(input.take_rest(), layout);
            return Ok(());
        }
        1 => templates::nixl(*input.choose(Layout::ALL)?),
        _ => input.choose(&templates::OURS)?.clone(),
    };
    if input.arbitrary()? {
        bytes.resize(input.int_in_range(1..=4 * bytes.len())?, 0);
    }
    patch(&mut bytes, &mut input)?;
    read_every_way(&bytes, layout);
    Ok(())
}
