//! A ring of ours whose table of sections, control words and writer's description are written over.
#![no_main]

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use ringtap_fuzz::templates::{EXTENSION, OURS};
use ringtap_fuzz::{patch, read_every_way};

/// The table and the control section lie within this many bytes.
const DESCRIBED: usize = 1024;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = run(Unstructured::new(data));
});

fn run(mut input: Unstructured) -> Result<()> {
    let mut bytes = input.choose(&OURS)?.clone();
    patch(&mut bytes[EXTENSION..][..DESCRIBED], &mut input)?;
    read_every_way(&bytes, None);
    Ok(())
}
