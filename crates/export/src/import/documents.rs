//! Reads the JSON documents of a file, and tells their formats apart by their keys.

use std::collections::BTreeSet;
use std::io::Read;

use serde::de::IgnoredAny;

use super::chrome::Chrome;
use super::collected::Line;
use super::json::{Json, Object, is_key};
use super::scanner::{MAX_BAD_LINES, Scanner, Stop};
use super::seems::{decoded, describe_object, describe_text};
use super::{ImportError, MAX_SPAN_BYTES, TraceReader, jaeger, otlp_json, zipkin};

/// How many arrays and wrappers may be around a document.
const MAX_DEPTH: u32 = 8;
/// A file is refused once it has this many documents or lines, and none of them has a known format.
const MAX_UNKNOWN: u64 = 20;
/// How many bytes of a document show what it seems to be.
const START_LEN: usize = 128;
/// Keys whose values are large, and hold no spans.
const IGNORED_KEYS: [&str; 3] = ["stackFrames", "samples", "systemTraceEvents"];

/// Reads one document, or several in a row.
pub(super) fn read(input: &mut dyn Read, reader: &mut TraceReader) -> Result<(), ImportError> {
    let mut documents = Documents { reader, chrome: Chrome::default(), known: 0, unknown: None };
    let outcome = documents.read_all(&mut Scanner::new(&mut decoded(input)));
    documents.chrome.finish(&mut documents.reader.collected).and(outcome)
}

/// The formats in which a span can stand by itself, in an array or on a line.
#[derive(Clone, Copy)]
enum Single {
    Zipkin,
    Chrome,
}

struct Documents<'a> {
    reader: &'a mut TraceReader,
    chrome: Chrome,
    /// How many documents had a known format.
    known: u64,
    /// What the first document of no known format seems to be, and how many there were.
    unknown: Option<(String, u64)>,
}

impl Documents<'_> {
    fn read_all(&mut self, scanner: &mut Scanner) -> Result<(), ImportError> {
        let mut damage = None;
        let mut whole_documents = 0u64;
        while !self.has_given_up() {
            scanner.opener = None;
            match scanner.peek() {
                Ok(Some(_)) => {}
                Err(Stop::Fatal(error)) => return Err(error),
                _ => break,
            }
            let line = scanner.line;
            let start = scanner.ahead(START_LEN)?;
            let seems = describe_text(start.get(..START_LEN).unwrap_or(start));
            let problem = match self.read_document(scanner, 0) {
                Ok(_) => {
                    whole_documents += 1;
                    continue;
                }
                Err(Stop::Fatal(error)) => return Err(error),
                Err(Stop::Cut) => "the JSON ends too early".into(),
                Err(Stop::Expected(what)) => format!("expected {what}"),
            };
            self.note_unknown(seems);
            if scanner.last_used_line <= line {
                self.reader.collected.skip_line(line, &problem);
                if scanner.line == line {
                    scanner.skip_line()?;
                }
            } else {
                damage.get_or_insert(format!("at line {}, {problem}", scanner.last_used_line));
                while !matches!(scanner.ahead(1)?.first(), None | Some(b'{' | b'[')) {
                    scanner.skip_line()?;
                }
            }
        }
        let skipped = &mut self.reader.collected.report.skipped;
        if let (0, Some((seems, _))) = (self.known, self.unknown.take()) {
            *skipped = Default::default();
            return Err(ImportError::NotTraces(seems));
        }
        // Without a good document beside it, a bad line is the whole file.
        if whole_documents == 0 && skipped.lines > 0 && skipped.spans == 0 {
            damage.get_or_insert(std::mem::take(skipped).first);
        } else if whole_documents == 0 && skipped.lines > 0 {
            damage.get_or_insert("the JSON is not complete".into());
        }
        damage.map_or(Ok(()), |damage| Err(ImportError::Damaged(damage)))
    }

    fn has_given_up(&self) -> bool {
        self.known == 0 && self.unknown.as_ref().is_some_and(|(_, count)| *count >= MAX_UNKNOWN)
    }

    fn note_unknown(&mut self, seems: String) {
        self.unknown.get_or_insert((seems, 0)).1 += 1;
    }

    /// Reads an array or an object. If that is a single span, it returns the span's format.
    fn read_document(&mut self, scanner: &mut Scanner, depth: u32) -> Result<Option<Single>, Stop> {
        match scanner.peek()? {
            _ if depth > MAX_DEPTH => Err(Stop::Expected("fewer nested arrays")),
            Some(b'[') => self.read_array(scanner, depth).map(|()| None),
            Some(b'{') => self.read_object(scanner, depth),
            Some(_) => Err(Stop::Expected("an array or an object")),
            None => Err(Stop::Cut),
        }
    }

    fn read_array(&mut self, scanner: &mut Scanner, depth: u32) -> Result<(), Stop> {
        let mut format = None;
        let mut is_empty = true;
        let mut is_between_items = false;
        let outcome = scanner.each_item(|scanner| {
            is_empty = false;
            is_between_items = false;
            match (format, scanner.peek()?) {
                _ if self.has_given_up() => return Err(Stop::Cut),
                (_, Some(b'[')) => self.read_document(scanner, depth + 1).map(drop)?,
                (Some(format), _) => {
                    let (line, text) = scanner.span()?;
                    self.add_single(format, line, text)?;
                }
                (None, _) => format = self.read_first_item(scanner, depth)?,
            }
            is_between_items = true;
            Ok(())
        });
        self.known += u64::from(is_empty && outcome.is_ok());
        match (outcome, format) {
            // Chrome's format lets a program that never exits cleanly leave out the last bracket.
            (Err(Stop::Cut), Some(Single::Chrome)) if is_between_items => Ok(()),
            (outcome, _) => outcome,
        }
    }

    /// Reads an item of an array whose format is not known yet.
    fn read_first_item(
        &mut self,
        scanner: &mut Scanner,
        depth: u32,
    ) -> Result<Option<Single>, Stop> {
        let start = scanner.ahead(START_LEN)?;
        let start = String::from_utf8_lossy(start.get(..START_LEN).unwrap_or(start));
        let first_key = start.split('"').nth(1).unwrap_or_default();
        // A span is cut out whole, so that a bad one does not end the array.
        if !["traceId", "id", "name", "ph", "cat", "pid", "ts", "args"].contains(&first_key) {
            return self.read_document(scanner, depth + 1);
        }
        let (line, text) = scanner.span()?;
        match Object::of_span(&text) {
            Ok(object) => self.read_single(&object, line),
            Err(problem) => {
                self.note_unknown("JSON that is not valid".into());
                self.reader.collected.skip_span(Line(line), problem);
                Ok(None)
            }
        }
    }

    fn read_object(&mut self, scanner: &mut Scanner, depth: u32) -> Result<Option<Single>, Stop> {
        let line = scanner.line;
        let first = self.reader.collected.len();
        let known = self.known;
        let mut jaeger = jaeger::PendingTrace::default();
        let mut has_scopes = false;
        let mut has_events = false;
        let mut is_wrapper = false;
        // The members that hold no list of spans, as the text of an object.
        let mut others = String::new();
        let mut bad_values = Vec::new();
        let mut bad_lines = Vec::new();
        let outcome = scanner.each_member_past(&mut bad_lines, |scanner, key| {
            let collected = &mut self.reader.collected;
            let is = |keys: &[&str]| keys.iter().any(|wanted| is_key(key, wanted));
            let is_other_signal = is(&["resourceMetrics", "resourceLogs", "resourceProfiles"]);
            let is_otlp = is(&["resourceSpans", "batches"]);
            if depth == 0 && (is_otlp || is_other_signal) {
                scanner.opener =
                    Some(format!("{{\"{}\"", if is_otlp { key } else { "resourceSpans" }));
            }
            let next = scanner.peek()?;
            let is_list = next == Some(b'[');
            if is_list && is_otlp {
                self.known += 1;
                scanner.each_item(|scanner| otlp_json::read_resource_spans(scanner, collected))
            } else if is_list && is_other_signal {
                self.known += 1;
                scanner.skip_value()
            } else if is_list && is(&otlp_json::SCOPES_KEYS) {
                self.known += 1;
                has_scopes = true;
                otlp_json::read_scopes(scanner, collected)
            } else if is_list && key == "traceEvents" {
                self.known += 1;
                has_events = true;
                scanner.each_item(|scanner| {
                    let (line, text) = scanner.span()?;
                    Ok(self.add_single(Single::Chrome, line, text)?)
                })
            } else if is_list && key == "spans" {
                let outcome = jaeger.read_spans(scanner, collected);
                self.known += u64::from(jaeger.has_spans());
                outcome
            } else if (is_list && key == "data") || (next == Some(b'{') && is(&["trace", "result"]))
            {
                // Jaeger wraps its traces in `data`, Tempo in `trace`, and Jaeger's newer API in `result`.
                is_wrapper = true;
                self.read_document(scanner, depth + 1).map(drop)
            } else if is(&IGNORED_KEYS) || others.len() > MAX_SPAN_BYTES {
                scanner.skip_value()
            } else {
                let value = scanner.value()?.unwrap_or("null".into());
                if serde_json::from_str::<IgnoredAny>(&value).is_err() {
                    bad_values.push(scanner.last_used_line);
                    bad_values.truncate(MAX_BAD_LINES);
                    return Ok(());
                }
                let separator = if others.is_empty() { "" } else { "," };
                others += &format!("{separator}{}:{value}", serde_json::Value::from(key));
                Ok(())
            }
        });
        let others = format!("{{{others}}}");
        let members = &Json(&others).object();
        let collected = &mut self.reader.collected;
        if has_scopes {
            collected.assign(first, otlp_json::resource(members.get("resource")))?;
        }
        jaeger.finish(members.get("processes"), collected)?;
        if has_events {
            self.chrome.describe(members);
            std::mem::take(&mut self.chrome).finish(collected)?;
        }
        outcome?;
        bad_lines.append(&mut bad_values);
        if !is_wrapper && self.known == known {
            return match bad_lines[..] {
                [] => self.read_single(members, line),
                _ => Err(Stop::Expected("valid JSON")),
            };
        }
        for line in BTreeSet::from_iter(bad_lines) {
            self.reader.collected.skip_line(line, "it is not valid JSON");
        }
        Ok(None)
    }

    /// Reads an object that holds no list of spans.
    fn read_single(&mut self, object: &Object, line: u64) -> Result<Option<Single>, Stop> {
        let format = if object.has("ph") {
            Single::Chrome
        } else if object.has("traceId") && object.has("id") && !object.has("binaryAnnotations") {
            Single::Zipkin
        } else {
            // Protobuf's JSON for a request with no spans is an empty object.
            if object.members().all(|(key, _)| ["trace", "metrics"].contains(&key)) {
                self.known += 1;
            } else {
                let seems = describe_object(object);
                self.reader.collected.skip_line(line, format_args!("it seems to be {seems}"));
                self.note_unknown(seems);
            }
            return Ok(None);
        };
        self.known += 1;
        self.add_object(format, line, object)?;
        Ok(Some(format))
    }

    fn add_single(
        &mut self,
        format: Single,
        line: u64,
        text: Result<String, String>,
    ) -> Result<(), ImportError> {
        match Object::of_span(&text) {
            Ok(object) => self.add_object(format, line, &object),
            Err(problem) => self.reader.collected.add_or_skip(Err(problem), Line(line)),
        }
    }

    fn add_object(
        &mut self,
        format: Single,
        line: u64,
        object: &Object,
    ) -> Result<(), ImportError> {
        self.reader.collected.report.has_other_than_otlp = true;
        match format {
            Single::Zipkin => zipkin::add(object, Line(line), self.reader),
            Single::Chrome => self.chrome.add(object, Line(line), &mut self.reader.collected),
        }
    }
}
