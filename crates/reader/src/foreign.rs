//! Guesses from its first bytes what a file is that is not a ring.

/// Signatures of the files that people keep beside their telemetry.
const SIGNATURES: [(&[u8], &str); 12] = [
    (b"PAR1", "a Parquet file, which is read only through its recording's directory"),
    (b"ARROW1", "an Arrow file"),
    (b"SQLite format", "an SQLite database"),
    (b"NVIDIA Tegra Profiler", "an Nsight Systems report"),
    (b"PERFILE2", "a recording of Linux perf"),
    (b"\x7fELF", "a program or a core dump"),
    (b"PK\x03\x04", "a zip archive"),
    (b"BZh", "bzip2 data, which you must decompress first"),
    (b"\xfd7zXZ", "xz data, which you must decompress first"),
    (b"\x04\x22\x4d\x18", "LZ4 data, which you must decompress first"),
    (b"\x89PNG", "a PNG image"),
    (b"%PDF", "a PDF document"),
];

/// Returns what a file that begins with `start` seems to be, or `None` if nothing shows that.
pub(crate) fn describe(start: &[u8]) -> Option<&'static str> {
    if let Some((_, name)) = SIGNATURES.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Some(name);
    }
    match start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start() {
        _ if is_binary_trace(start) => Some("a trace file, which `ringtap trace` reads"),
        _ if !is_text(start) => None,
        [b'[', b'A'..=b'Z' | b'a'..=b'z', ..] => Some("text"),
        [b'{' | b'[', ..] => Some("JSON"),
        [b'<', ..] => Some("HTML or XML"),
        _ => Some("text"),
    }
}

/// Returns whether a parser of text or of traces should get the file.
pub(crate) fn is_for_parser(start: &[u8]) -> bool {
    is_text(start) || is_binary_trace(start)
}

/// Every ring's version has three zero bytes in a row, which not even UTF-16 text has.
fn is_text(start: &[u8]) -> bool {
    match start {
        [] => false,
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => !start.windows(3).any(|bytes| bytes == [0; 3]),
        _ => start.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace()),
    }
}

/// Recognises protobuf that starts as traces do, and the OpenTelemetry Collector's records, each of
/// which follows its length.
fn is_binary_trace(start: &[u8]) -> bool {
    let has_ring_versions = matches!(start.get(16..24), Some([_, 0, 0, 0, _, 0, 0, 0]));
    !has_ring_versions
        && !is_text(start)
        && matches!(
            start,
            [0x0a, 0] | [0x0a, 1..=0xff, 1..=0xff, ..] | [0..=7, _, _, _, b'{' | 0x0a | 0x28, ..]
        )
}
