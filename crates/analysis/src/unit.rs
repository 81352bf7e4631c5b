/// What an event's values measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Unit {
    Nanoseconds,
    Microseconds,
    Milliseconds,
    Bytes,
    /// A plain number, or a unit that is not known.
    Number,
}

impl Unit {
    /// Infers the unit from the last word of an event's name, or from what NIXL is known to write.
    pub fn of(event_name: &str) -> Self {
        match (event_name, event_name.rsplit(['_', '.']).next()) {
            (_, Some("ns")) => Self::Nanoseconds,
            ("agent_xfer_time" | "agent_xfer_post_time", _) | (_, Some("us")) => Self::Microseconds,
            (_, Some("ms")) => Self::Milliseconds,
            ("agent_memory_registered" | "agent_memory_deregistered", _) | (_, Some("bytes")) => {
                Self::Bytes
            }
            _ => Self::Number,
        }
    }

    /// Returns its name in JSON, or `None` for a plain number.
    pub fn symbol(self) -> Option<&'static str> {
        match self {
            Self::Nanoseconds => Some("ns"),
            Self::Microseconds => Some("us"),
            Self::Milliseconds => Some("ms"),
            Self::Bytes => Some("bytes"),
            Self::Number => None,
        }
    }

    /// Returns its length in nanoseconds, or `None` if it is not a unit of time.
    pub fn nanoseconds(self) -> Option<f64> {
        match self {
            Self::Nanoseconds => Some(1.0),
            Self::Microseconds => Some(1e3),
            Self::Milliseconds => Some(1e6),
            Self::Bytes | Self::Number => None,
        }
    }

    /// Converts a time to nanoseconds, so that different units sort together. Any other value is
    /// returned unchanged.
    pub fn comparable(self, value: f64) -> f64 {
        value * self.nanoseconds().unwrap_or(1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_ends_in_its_unit() {
        for (name, unit) in [
            ("matmul.time_ns", Unit::Nanoseconds),
            ("agent_xfer_time", Unit::Microseconds),
            ("wait.ms", Unit::Milliseconds),
            ("agent_tx_bytes", Unit::Bytes),
            ("tokens", Unit::Number),
            ("status", Unit::Number),
            ("bytes_num", Unit::Number),
        ] {
            assert_eq!(Unit::of(name), unit, "{name}");
        }
    }
}
