//! `trace list` and `trace export` on large files of each format, under a limit of 1 GiB on the address
//! space.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::support::{self, Scratch};

const FORMATS: [&str; 5] = ["otlp", "otlp-json", "zipkin", "jaeger", "perfetto"];
const SPANS_PER_TRACE: usize = 10;

pub fn run() -> Result<()> {
    let ringtap = support::ringtap()?;
    for spans in [100_000, 1_000_000] {
        let scratch = Scratch::new()?;
        let (original, file) = (scratch.path("original"), scratch.path("file"));
        write_spans(&original, spans)?;
        println!("{spans} spans, in traces of {SPANS_PER_TRACE}");
        for format in FORMATS {
            let export = ["export", "--format", format];
            capped(&ringtap, &export, &original, &file)?;
            let listed = capped(&ringtap, &["list"], &file, &scratch.path("list"))?;
            let lines = std::fs::read_to_string(scratch.path("list"))?.lines().count();
            ensure!(lines == 1 + spans / SPANS_PER_TRACE, "{lines} lines were listed");
            let exported = capped(&ringtap, &export, &file, Path::new("/dev/null"))?;
            let megabytes = file.metadata()?.len() / 1_000_000;
            println!("  {format}, {megabytes} MB: list {listed}; export {exported}");
        }
    }
    Ok(())
}

/// Writes one OTLP/JSON document. Each span has a device and two other attributes.
fn write_spans(path: &Path, count: usize) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    write!(file, r#"{{"resourceSpans":[{{"scopeSpans":[{{"spans":["#)?;
    for index in 0..count {
        let trace = index / SPANS_PER_TRACE + 1;
        let root = index - index % SPANS_PER_TRACE;
        let parent = if index == root { 0 } else { root + 1 };
        let start = 1_800_000_000_000_000_000 + 10_000 * index;
        let end = start + if index == root { 100_000 } else { 9000 };
        write!(
            file,
            r#"{}{{"traceId":"{trace:032x}","spanId":"{:016x}","parentSpanId":"{parent:016x}","name":"decode","startTimeUnixNano":"{start}","endTimeUnixNano":"{end}","attributes":[{{"key":"device.id","value":{{"stringValue":"gpu0"}}}},{{"key":"model","value":{{"stringValue":"7b"}}}},{{"key":"tokens","value":{{"intValue":"5"}}}}]}}"#,
            if index == 0 { "" } else { "," },
            index + 1,
        )?;
    }
    writeln!(file, "]}}]}}]}}")?;
    Ok(file.flush()?)
}

/// Runs `ringtap trace`, and returns its time and its peak memory.
fn capped(ringtap: &Path, words: &[&str], input: &Path, output: &Path) -> Result<String> {
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -v 1048576; exec "$@""#, "sh"]);
    command.arg(ringtap).arg("trace").args(words).arg(input);
    support::time_and_memory(&command, File::create(output)?.into())
}
