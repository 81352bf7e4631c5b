//! Numbers for people, in the unit that their event's name implies.

/// `1234567` as `1,234,567`.
pub fn count(count: impl Into<u128>) -> String {
    let digits = count.into().to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// What an event's values measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Nanoseconds,
    Microseconds,
    Milliseconds,
    Bytes,
    Number,
}

impl Unit {
    /// By the last word of the name, or by what NIXL is known to write.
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

    /// Its name in JSON.
    pub fn symbol(self) -> Option<&'static str> {
        match self {
            Self::Nanoseconds => Some("ns"),
            Self::Microseconds => Some("us"),
            Self::Milliseconds => Some("ms"),
            Self::Bytes => Some("bytes"),
            Self::Number => None,
        }
    }

    /// How many nanoseconds it is, if it is a time.
    pub fn nanoseconds(self) -> Option<f64> {
        match self {
            Self::Nanoseconds => Some(1.0),
            Self::Microseconds => Some(1e3),
            Self::Milliseconds => Some(1e6),
            Self::Bytes | Self::Number => None,
        }
    }

    /// `value` on the scale by which it is sorted among other units.
    pub fn comparable(self, value: f64) -> f64 {
        value * self.nanoseconds().unwrap_or(1.0)
    }

    /// To three digits, in at most seven columns: `41.2µs`, `1.50MiB`, `12.3k`.
    pub fn short(self, value: f64) -> String {
        let (steps, last): (&[(&str, f64)], _) = match self {
            Self::Bytes => {
                (&["B", "KiB", "MiB", "GiB", "TiB", "PiB"].map(|name| (name, 1024.0)), "EiB")
            }
            Self::Number => (&["", "k", "M", "G", "T", "P"].map(|name| (name, 1e3)), "E"),
            _ if value == 0.0 => return "0".into(),
            _ => (&[("ns", 1e3), ("µs", 1e3), ("ms", 1e3), ("s", 3600.0), ("h", 24.0)], "d"),
        };
        let mut value = self.comparable(value);
        if value < 1000.0 && value.fract() == 0.0 {
            return format!("{value}{}", steps[0].0);
        }
        for &(name, step) in steps {
            if three_digits(value).parse().is_ok_and(|rounded: f64| rounded < step) {
                return three_digits(value) + name;
            }
            value /= step;
        }
        if value < 1e6 { three_digits(value) + last } else { format!("{value:.0e}{last}") }
    }

    /// As [`short`](Self::short), but a plain number keeps every digit.
    pub fn full(self, value: u128) -> String {
        if self == Self::Number { count(value) } else { self.short(value as f64) }
    }

    /// As [`full`](Self::full), for a value that may have a fraction.
    pub fn mean(self, value: f64) -> String {
        if value < 100.0 { self.short(value) } else { self.full(value.round() as u128) }
    }
}

fn three_digits(value: f64) -> String {
    let decimals = usize::from(value < 9.995) + usize::from(value < 99.95);
    format!("{value:.decimals$}")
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

    #[test]
    fn rounding_carries_into_the_next_unit() {
        for (unit, value, text) in [
            (Unit::Nanoseconds, 999.0, "999ns"),
            (Unit::Nanoseconds, 9_996.0, "10.0µs"),
            (Unit::Nanoseconds, 999_600.0, "1.00ms"),
            (Unit::Microseconds, 41.0, "41.0µs"),
            (Unit::Milliseconds, 5_400_000.0, "1.50h"),
            (Unit::Bytes, 1023.0, "1023B"),
            (Unit::Bytes, 4096.0, "4.00KiB"),
            (Unit::Bytes, u64::MAX as f64, "16.0EiB"),
            (Unit::Number, 0.2, "0.20"),
            (Unit::Number, 12_345.0, "12.3k"),
            (Unit::Milliseconds, u64::MAX as f64, "2e11d"),
        ] {
            assert_eq!(unit.short(value), text);
        }
    }
}
