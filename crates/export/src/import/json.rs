//! A lenient view of one piece of JSON. Tools differ, so a number may be a string, a key may be in
//! snake case, and a missing value is empty.
//!
//! Numbers stay text until they are needed, because a float of microseconds since 1970 can't hold
//! nanoseconds.

use std::borrow::Cow;
use std::fmt;

use ringtap_model::spans::Value;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::collected::Attributes;
use crate::error::without_position;

/// The text of a JSON value.
#[derive(Debug, Clone, Copy)]
pub(super) struct Json<'a>(pub(super) &'a str);

/// The members of a JSON object, in their order.
#[derive(Debug, Default)]
pub(super) struct Object<'a>(Vec<(Cow<'a, str>, Json<'a>)>);

impl<'a> Json<'a> {
    pub(super) fn is_null(self) -> bool {
        self.0 == "null"
    }

    /// Returns an object's members, or none for any other value.
    pub(super) fn object(self) -> Object<'a> {
        if self.is_null() { Object::default() } else { Object::parse(self.0).unwrap_or_default() }
    }

    /// Returns an array's items, or none for any other value.
    pub(super) fn items(self) -> impl Iterator<Item = Self> {
        let items: Option<Vec<&RawValue>> = serde_json::from_str(self.0).unwrap_or_default();
        items.into_iter().flatten().map(|item| Self(item.get()))
    }

    pub(super) fn objects(self) -> impl Iterator<Item = Object<'a>> {
        self.items().map(Self::object)
    }

    /// Returns a string's text, nothing for null, and any other value as JSON.
    pub(super) fn text(self) -> Cow<'a, str> {
        if let Some(inner) = self.0.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            if !inner.contains('\\') {
                return inner.into();
            }
            // Half of a surrogate pair has no text, so its escape is kept.
            return serde_json::from_str::<String>(self.0).map_or(inner.into(), Cow::Owned);
        }
        if self.0.contains(char::is_whitespace)
            && let Ok(value) = serde_json::from_str::<serde_json::Value>(self.0)
        {
            return value.to_string().into();
        }
        if self.is_null() { "".into() } else { self.0.into() }
    }

    /// Returns the text of a keyword or of an id that may be a number. `7.0` and `" 7"` are both `7`.
    pub(super) fn word(self) -> String {
        let text = self.text();
        let number = text.trim().strip_suffix(".0").filter(|digits| digits.parse::<i64>().is_ok());
        number.unwrap_or(text.trim()).into()
    }

    /// Returns an attribute's value. An array or an object becomes its JSON text.
    pub(super) fn value(self) -> Value<'static> {
        let is_whole = self.0.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-');
        let typed = match is_whole {
            true => self.0.parse().map(Value::Integer).ok(),
            false => self.0.parse().map(Value::Float).ok(),
        };
        let typed = typed.or_else(|| self.0.parse().map(Value::Bool).ok());
        typed.unwrap_or_else(|| self.text().into_owned().into())
    }

    /// Returns a number that is not negative, rounded to an integer.
    pub(super) fn whole(self) -> Option<u64> {
        self.scaled(0)?.try_into().ok()
    }

    /// Returns a number of microseconds as nanoseconds.
    pub(super) fn micros_as_ns<T: TryFrom<i128>>(self) -> Option<T> {
        self.scaled(3)?.try_into().ok()
    }

    /// Returns the number times 10^`decimals`, rounded to an integer. No float is involved.
    fn scaled(self, decimals: i32) -> Option<i128> {
        const MAX_FRACTION_DIGITS: usize = 18;
        let text = self.text();
        let (mantissa, exponent) = text.trim().split_once(['e', 'E']).unwrap_or((text.trim(), "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let fraction = &fraction[..fraction.floor_char_boundary(MAX_FRACTION_DIGITS)];
        let digits: i128 = [whole, fraction].concat().parse().ok()?;
        let shift = i32::from(exponent.parse::<i16>().ok()?) + decimals - fraction.len() as i32;
        let Some(power) = 10i128.checked_pow(shift.unsigned_abs()) else {
            return (shift < 0).then_some(0);
        };
        match shift {
            0.. => digits.checked_mul(power),
            _ => Some(digits.checked_add(digits.signum() * (power / 2))? / power),
        }
    }
}

impl<'a> Object<'a> {
    /// Parses the text of one span. An error says what is wrong with it.
    pub(super) fn parse(text: &'a str) -> Result<Self, String> {
        serde_json::from_str(text).map_err(|error| {
            let problem = match error.is_data() {
                true => "expected an object".into(),
                false => without_position(&error),
            };
            format!("the span is not valid JSON: {problem}")
        })
    }

    /// Parses what the scanner cut out, or passes on why it could cut out nothing.
    pub(super) fn of_span(text: &'a Result<String, String>) -> Result<Self, String> {
        Self::parse(text.as_ref()?)
    }

    /// Returns the member with this key, or null if there is none.
    pub(super) fn get(&self, key: &str) -> Json<'a> {
        let member = self.0.iter().find(|(known, _)| is_key(known, key));
        member.map_or(Json("null"), |(_, value)| *value)
    }

    pub(super) fn has(&self, key: &str) -> bool {
        !self.get(key).is_null()
    }

    pub(super) fn text(&self, key: &str) -> Cow<'a, str> {
        self.get(key).text()
    }

    pub(super) fn members(&self) -> impl Iterator<Item = (&str, Json<'a>)> {
        self.0.iter().map(|(key, value)| (&**key, *value))
    }

    pub(super) fn attributes(&self) -> Attributes {
        self.0.iter().map(|(key, value)| (key.to_string(), value.value())).collect()
    }
}

/// Turns the bare words that Python and C++ write for NaN and the infinities into strings.
pub(super) fn quote_non_finite(text: &str) -> String {
    let mut quoted = String::with_capacity(text.len());
    let mut in_string = false;
    let mut is_escaped = false;
    for part in text.split_inclusive(['"', '\\', ',', ':', '[', ']', '}']) {
        let word = part.trim_end_matches([',', ']', '}']).trim();
        match word.trim_start_matches('-') {
            "NaN" | "nan" | "Infinity" | "inf" if !in_string => {
                quoted += &part.replacen(word, &format!("\"{word}\""), 1);
            }
            _ => quoted += part,
        }
        let is_active = !(is_escaped && part.len() == 1);
        in_string ^= is_active && part.ends_with('"');
        is_escaped = is_active && part.ends_with('\\');
    }
    quoted
}

/// Returns whether `found` is the key `camel`, or its form in snake case.
pub(super) fn is_key(found: &str, camel: &str) -> bool {
    let letters = found.bytes().filter(|byte| *byte != b'_');
    found == camel
        || (found.len() > camel.len()
            && !found.starts_with('_')
            && letters.eq(camel.bytes().map(|byte| byte.to_ascii_lowercase())))
}

impl<'a> Deserialize<'a> for Object<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'a> Visitor<'a> for Object<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = members.next_entry::<&RawValue, &RawValue>()? {
            self.0.push((Json(key.get()).text(), Json(value.get())));
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn microseconds_keep_their_nanoseconds_in_every_spelling() {
        for (text, ns) in [
            ("1700000000123456.789", Some(1_700_000_000_123_456_789)),
            ("\"1700000000123456.789\"", Some(1_700_000_000_123_456_789)),
            ("1.700000000123456789E+15", Some(1_700_000_000_123_456_789)),
            ("0.19999999999999998", Some(200)),
            ("-0.5", Some(-500)),
            ("5e-300", Some(0)),
            ("5e300", None),
            ("\"1,5\"", None),
            ("null", None),
        ] {
            assert_eq!(Json(text).micros_as_ns::<i64>(), ns, "{text}");
        }
    }
}
