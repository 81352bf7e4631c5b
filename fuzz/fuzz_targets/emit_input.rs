//! Any bytes as the input of `emit`. How a pipe splits them must not change what they mean.
#![no_main]

use std::io::Read;

use ringtap_export::rows::{Row, RowReader};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    assert_eq!(rows(data), rows(Trickle(data)));
});

/// The rows up to the first bad one, and whether there was one.
fn rows(input: impl Read) -> (Vec<Row>, bool) {
    let (mut reader, mut rows) = (RowReader::new(input), Vec::new());
    loop {
        match reader.next_row() {
            Ok(Some(row)) => rows.push(row),
            Ok(None) => return (rows, false),
            Err(bad) => {
                assert!(bad.to_string().starts_with("line "));
                return (rows, true);
            }
        }
    }
}

/// A byte at a time.
struct Trickle<'a>(&'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let len = buffer.len().min(1);
        self.0.read(&mut buffer[..len])
    }
}
