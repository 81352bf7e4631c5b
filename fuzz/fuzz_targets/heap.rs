//! A ring with lanes whose heap is damaged, one word at a time.
#![no_main]

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use ringtap_core::heap::{BLOCK_WORDS, Image};
use ringtap_core::mapping::Region;
use ringtap_fuzz::heaps::{TEMPLATES, Template};
use ringtap_fuzz::{read_as_if_alive, read_every_way};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = run(Unstructured::new(data));
});

fn run(mut input: Unstructured) -> Result<()> {
    let template = input.choose(&*TEMPLATES)?;
    let is_alive = input.arbitrary()?;
    let mut bytes = template.bytes.clone();
    let heap = &mut bytes[template.heap_offset..];
    while !input.is_empty() {
        damage(heap.as_chunks_mut().0, template, &mut input)?;
    }
    if is_alive {
        let region = Region::in_memory(heap.len() as u64, heap);
        Image::stream(region.words(), |start, run| {
            assert!(start + run.len() <= region.words().len(), "an image is longer than its heap");
        });
        read_as_if_alive(&bytes);
    } else {
        read_every_way(&bytes, None);
    }
    Ok(())
}

/// Changes one word. A random number is seldom a link or near a limit, so those get choices too.
fn damage(words: &mut [[u8; 8]], template: &Template, input: &mut Unstructured) -> Result<()> {
    let choose_word = |input: &mut Unstructured| {
        let part = input.choose(&template.parts)?;
        Ok(part.start + input.choose_index(part.len())?)
    };
    let place = choose_word(input)?;
    let old = u64::from_le_bytes(words[place]);
    let new = match input.int_in_range(0..=6)? {
        0 => input.arbitrary::<i8>()? as u64,
        1 => input.arbitrary::<u16>()?.into(),
        2 => old.wrapping_add_signed(input.arbitrary::<i8>()?.into()),
        3 => old ^ 1 << input.int_in_range(0..=63)?,
        4 => (input.choose(&template.parts)?.start / BLOCK_WORDS) as u64,
        5 => u64::from_le_bytes(words[choose_word(input)?]),
        _ => input.arbitrary()?,
    };
    words[place] = new.to_le_bytes();
    Ok(())
}
