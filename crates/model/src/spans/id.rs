//! Trace ids and span ids, as W3C Trace Context defines them.

use std::fmt;

use super::FlaggedContext;
use crate::text::stable_hash;

/// The id of a trace. It prints as 32 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub struct TraceId(pub u128);

/// The id of a span within its trace. It prints as 16 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub struct SpanId(pub u64);

/// Parses exactly `digits` hex digits. Returns `None` for any other text, or if all are zeroes.
fn parse_hex_id(text: &str, digits: usize) -> Option<u128> {
    let is_hex = text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    u128::from_str_radix(text, 16).ok().filter(|&number| is_hex && number != 0)
}

impl TraceId {
    /// Parses 32 hex digits. Returns `None` for any other text, or if all are zeroes.
    pub fn from_hex(text: &str) -> Option<Self> {
        parse_hex_id(text, 32).map(Self)
    }

    /// Returns the trace id for a correlation id. Every process gets the same result.
    ///
    /// A UUID or 32 hex digits are used as the trace id directly. So are 32 hex digits that are
    /// followed by `-` and a span's id. For any other text, the trace id is its 128-bit FNV-1a
    /// hash.
    pub fn of_correlation(correlation_id: &str) -> Self {
        let parts: Vec<_> = correlation_id.splitn(6, '-').collect();
        let literal = match parts[..] {
            [trace] => Self::from_hex(trace),
            [trace, span] => SpanId::from_hex(span).and(Self::from_hex(trace)),
            _ if parts.iter().map(|part| part.len()).eq([8, 4, 4, 4, 12]) => {
                Self::from_hex(&parts.concat())
            }
            _ => None,
        };
        literal.unwrap_or_else(|| Self(stable_hash(correlation_id.as_bytes()).max(1)))
    }
}

impl SpanId {
    /// Parses 16 hex digits. Returns `None` for any other text, or if all are zeroes.
    pub fn from_hex(text: &str) -> Option<Self> {
        parse_hex_id(text, 16).map(|number| Self(number as u64))
    }
}

macro_rules! print_as_hex {
    ($($format:ident for $id:ty: $digits:literal),*) => {$(
        impl fmt::$format for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:01$x}", self.0, $digits)
            }
        }
    )*};
}

print_as_hex!(Display for TraceId: 32, Debug for TraceId: 32, Display for SpanId: 16, Debug for SpanId: 16);

/// What a child span needs to know about its parent, which may be in another process.
///
/// The header's `random` flag is not a field. The process remembers it by the trace id, from the
/// time at which a header is parsed or a span returns its context. It may forget the flag once it
/// has seen a thousand other traces with that flag. An open span never forgets it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SpanContext {
    /// The id of the span's trace.
    pub trace_id: TraceId,
    /// The id of the span.
    pub span_id: SpanId,
    /// Whether the span's trace is being recorded.
    pub sampled: bool,
}

impl SpanContext {
    /// The context of no trace, whose ids are all zeroes. A disabled tracer returns it for a span
    /// with no parent. A service that is handed it starts a trace of its own.
    pub const INVALID: Self = Self { trace_id: TraceId(0), span_id: SpanId(0), sampled: false };

    /// Returns whether the context belongs to a trace, which means that neither of its ids is all
    /// zeroes.
    #[inline]
    pub fn is_valid(&self) -> bool {
        self.trace_id.0 != 0 && self.span_id.0 != 0
    }

    /// Parses a W3C `traceparent` header. Returns `None` if the header is invalid, so a span that
    /// is given the result starts a new trace.
    pub fn from_traceparent(header: &str) -> Option<Self> {
        let (known, rest) = header.trim_matches([' ', '\t']).split_at_checked(55)?;
        let [version, trace, span, flags] = known.split('-').collect::<Vec<_>>()[..] else {
            return None;
        };
        let is_lower_hex =
            known.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-'));
        // A later version may add fields.
        let has_valid_end = rest.is_empty() || (version != "00" && rest.starts_with('-'));
        let has_valid_version = version.len() == 2 && version != "ff";
        if !(is_lower_hex && has_valid_end && has_valid_version) {
            return None;
        }
        let flags = u8::from_str_radix(flags, 16).ok()?;
        let context = FlaggedContext {
            trace_id: TraceId::from_hex(trace)?,
            span_id: SpanId::from_hex(span)?,
            sampled: flags & 1 != 0,
            is_random: flags & 2 != 0,
        };
        Some(context.hand_on())
    }

    /// Returns the context as a W3C `traceparent` header. It has the `random` flag if the header
    /// with which the trace came into this process had it.
    pub fn traceparent(&self) -> String {
        FlaggedContext::of(*self).traceparent()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRACE: &str = "0123456789abcdef0123456789abcdef";

    #[test]
    fn a_traceparent_round_trips_and_each_fault_is_refused() {
        let good = format!("00-{TRACE}-00000000000000a1-01");
        let parse = |header: &str| SpanContext::from_traceparent(header).map(|it| it.traceparent());
        assert_eq!(parse(&format!(" {good}\t")), Some(good.clone()));
        assert_eq!(parse(&format!("cc-{TRACE}-00000000000000a1-fd-more")), Some(good.clone()));
        assert!(!SpanContext::from_traceparent(&format!("{}2", &good[..54])).unwrap().sampled);
        for bad in [
            String::new(),
            good.to_uppercase(),
            good.replacen("00", "ff", 1),
            good.replace(TRACE, &"0".repeat(32)),
            good.replace("a1", "00"),
            good.replace("a1", "é"),
            good.replace("-0000", "-+000"),
            format!("{good}-more"),
            format!("cc{}0", &good[2..]),
            good[..54].into(),
        ] {
            assert_eq!(parse(&bad), None, "{bad}");
        }
    }

    #[test]
    fn a_correlation_id_gives_the_documented_trace() {
        let of = |text: &str| TraceId::of_correlation(text).to_string();
        for spelled in
            [TRACE, "01234567-89AB-cdef-0123-456789abcdef", &format!("{TRACE}-00000000000000a1")]
        {
            assert_eq!(of(spelled), TRACE);
        }
        // The published FNV-1a test value.
        assert_eq!(of("a"), "d228cb696f1a8caf78912b704e4a8964");
        assert_ne!(of(&format!("{TRACE}-1")), TRACE);
    }
}
