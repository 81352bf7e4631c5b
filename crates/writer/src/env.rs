//! Reads options from environment variables.

use std::ffi::{OsStr, OsString};
use std::time::Duration;

use ringtap_core::spans::MAX_SERVICE_LEN;

use ringtap_model::text::parse_size;

use crate::warning::WarnOnce;
use crate::{Error, Options};

/// Applies a variable's text to the options. An error says what is wrong with the text.
type Apply = fn(Options, &str) -> Result<Options, String>;

/// The variables whose values must be UTF-8. The directory and the name may be any bytes, so they
/// are handled separately.
const TEXT_VARIABLES: &[(&str, Apply)] = &[
    ("RINGTAP_ENABLE", |options, text| Ok(options.enabled(parse_switch(text)?))),
    ("RINGTAP_CAPACITY", |options, text| Ok(options.capacity(parse_number(text)?))),
    ("RINGTAP_MODE", |options, text| {
        Ok(options.mode(text.parse().map_err(|error| format!("{error}"))?))
    }),
    ("RINGTAP_BUDGET", |options, text| Ok(options.budget(parse_size(text)?))),
    ("RINGTAP_EVICT", |options, text| Ok(options.evict(parse_switch(text)?))),
    ("RINGTAP_PERMISSIONS", |options, text| Ok(options.permissions(parse_octal(text)?))),
    ("RINGTAP_LABELS", add_labels),
    ("RINGTAP_LANES", |options, text| Ok(options.lanes(parse_switch(text)?))),
    ("RINGTAP_LANE_ROWS", |options, text| Ok(options.lane_rows(parse_number(text)?))),
    ("RINGTAP_MAX_LANES", |options, text| Ok(options.max_lanes(parse_number(text)?))),
    ("RINGTAP_TIMELINE_RECORDS", |options, text| Ok(options.timeline_records(parse_number(text)?))),
    ("RINGTAP_MAX_KERNELS", |options, text| Ok(options.max_kernels(parse_number(text)?))),
    ("RINGTAP_KERNEL_ROWS", |options, text| Ok(options.kernel_rows(parse_switch(text)?))),
    ("RINGTAP_SERVICE", |options, text| {
        Ok(options.tracing(|tracing| tracing.service = text.into()))
    }),
    ("RINGTAP_SAMPLE_RATIO", |options, text| {
        let ratio = text.parse().map_err(|_| format!("{text:?} is not a number"))?;
        Ok(options.tracing(|tracing| tracing.sample_ratio = ratio))
    }),
    ("RINGTAP_SPAN_LOG", |options, text| {
        let bytes = parse_size(text)?;
        Ok(options.tracing(|tracing| tracing.log_bytes = bytes))
    }),
    ("RINGTAP_MAX_OPEN_SPANS", |options, text| {
        let count = parse_number(text)?;
        Ok(options.tracing(|tracing| tracing.max_open_spans = count))
    }),
    ("RINGTAP_MAX_ATTRIBUTES", |options, text| {
        let count = parse_number(text)?;
        Ok(options.tracing(|tracing| tracing.max_attributes = count))
    }),
    ("RINGTAP_MAX_EVENTS", |options, text| {
        let count = parse_number(text)?;
        Ok(options.tracing(|tracing| tracing.max_events = count))
    }),
    ("RINGTAP_MAX_LIVE_TRACES", |options, text| {
        let count = parse_number(text)?;
        Ok(options.tracing(|tracing| tracing.max_live_traces = count))
    }),
    ("RINGTAP_MAX_SPANS_PER_TRACE", |options, text| {
        let count = parse_number(text)?;
        Ok(options.tracing(|tracing| tracing.max_spans_per_trace = count))
    }),
    ("RINGTAP_RETENTION_SECONDS", |options, text| {
        let seconds = parse_number(text)?;
        Ok(options.tracing(|tracing| tracing.retention = Duration::from_secs(seconds)))
    }),
    ("RINGTAP_RETAINED_SPANS", |options, text| {
        let count = parse_number(text)?;
        Ok(options.tracing(|tracing| tracing.retained_spans = count))
    }),
];

impl Options {
    /// Returns the default options, overridden by each of these variables that is set and not
    /// empty.
    ///
    /// | variable | sets | example |
    /// | --- | --- | --- |
    /// | `RINGTAP_ENABLE` | [`enabled`](Self::enabled) | `0`, `no`, `false` or `off` |
    /// | `RINGTAP_DIR` | [`directory`](Self::directory) | `/dev/shm/job7` |
    /// | `RINGTAP_NAME` | [`name`](Self::name) | `rank0` |
    /// | `RINGTAP_CAPACITY` | [`capacity`](Self::capacity) | `65536` |
    /// | `RINGTAP_MODE` | [`mode`](Self::mode) | `overwrite` |
    /// | `RINGTAP_BUDGET` | [`budget`](Self::budget) | `512M` |
    /// | `RINGTAP_EVICT` | [`evict`](Self::evict) | `off` |
    /// | `RINGTAP_PERMISSIONS` | [`permissions`](Self::permissions) | `660` |
    /// | `RINGTAP_LABELS` | [`label`](Self::label) | `model=7b,stage=train` |
    /// | `RINGTAP_LANES` | [`lanes`](Self::lanes) | `on` |
    /// | `RINGTAP_LANE_ROWS` | [`lane_rows`](Self::lane_rows) | `65536` |
    /// | `RINGTAP_MAX_LANES` | [`max_lanes`](Self::max_lanes) | `256` |
    /// | `RINGTAP_TIMELINE_RECORDS` | [`timeline_records`](Self::timeline_records) | `16384` |
    /// | `RINGTAP_MAX_KERNELS` | [`max_kernels`](Self::max_kernels) | `1024` |
    /// | `RINGTAP_KERNEL_ROWS` | [`kernel_rows`](Self::kernel_rows) | `off` |
    /// | `RINGTAP_SERVICE` | [`service`](crate::trace::TraceOptions::service) | `decode` |
    /// | `RINGTAP_SAMPLE_RATIO` | [`sample_ratio`](crate::trace::TraceOptions::sample_ratio) | `0.01` |
    /// | `RINGTAP_SPAN_LOG` | [`log_bytes`](crate::trace::TraceOptions::log_bytes) | `4M` |
    /// | `RINGTAP_MAX_OPEN_SPANS` | [`max_open_spans`](crate::trace::TraceOptions::max_open_spans) | `8192` |
    /// | `RINGTAP_MAX_ATTRIBUTES`, `_MAX_EVENTS`, `_MAX_LIVE_TRACES`, `_MAX_SPANS_PER_TRACE`, `_RETAINED_SPANS`, `_RETENTION_SECONDS` | the other [`TraceOptions`](crate::trace::TraceOptions) | `256` |
    ///
    /// Without `RINGTAP_SERVICE`, the service is named by `OTEL_SERVICE_NAME`. No value of that
    /// variable is an error: invalid UTF-8 is replaced, and a name that is too long is cut.
    pub fn from_env() -> Result<Self, Error> {
        apply_variables(Self::new())
    }

    /// Sets one option from text, in the same way as its environment variable.
    ///
    /// `key` is the variable's name without `RINGTAP_`, in upper or lower case, such as `capacity`
    /// or `dir`. The key `path` has no variable, and sets [`path`](Self::path).
    pub fn set(self, key: &str, value: impl AsRef<OsStr>) -> Result<Self, Error> {
        let value = value.as_ref();
        let is_key =
            |variable: &str| variable.trim_start_matches("RINGTAP_").eq_ignore_ascii_case(key);
        match TEXT_VARIABLES.iter().find(|(variable, _)| is_key(variable)) {
            Some((_, apply)) => {
                let text = value.to_str().ok_or_else(|| "it is not UTF-8".to_owned());
                let applied = text.and_then(|text| apply(self, text.trim()));
                applied.map_err(|problem| Error::setting("setting", format!("{key}: {problem}")))
            }
            None if is_key("DIR") => Ok(self.directory(value)),
            None if is_key("NAME") => Ok(self.name(value)),
            None if is_key("PATH") => Ok(self.path(value)),
            None => Err(Error::setting("setting", format!("there is no {key:?}"))),
        }
    }
}

/// Returns `defaults`, overridden by the environment.
pub(crate) fn apply_variables(defaults: Options) -> Result<Options, Error> {
    from_lookup(defaults, |variable| std::env::var_os(variable))
}

fn from_lookup(
    mut options: Options,
    lookup: impl Fn(&str) -> Option<OsString>,
) -> Result<Options, Error> {
    let lookup = |variable| lookup(variable).filter(|value| !value.is_empty());
    if let Some(name) = lookup("OTEL_SERVICE_NAME") {
        options.tracing.service = to_service_name(&name);
    }
    for &(variable, apply) in TEXT_VARIABLES {
        let Some(value) = lookup(variable) else { continue };
        let text = value.to_str().ok_or_else(|| Error::setting(variable, "it is not UTF-8"))?;
        options =
            apply(options, text.trim()).map_err(|problem| Error::setting(variable, problem))?;
        if !options.enabled {
            // Disabling the writer must work even if the other variables are invalid.
            return Ok(options);
        }
        validate_variable(variable, &options)?;
    }
    options.directory = lookup("RINGTAP_DIR").map(Into::into);
    options.name = lookup("RINGTAP_NAME");
    validate_variable("RINGTAP_NAME", &options)?;
    Ok(options)
}

/// Makes any value fit. The variable was set for other software, so it must not fail a writer.
fn to_service_name(value: &OsStr) -> String {
    let text = value.to_string_lossy();
    let text = text.trim();
    text[..text.floor_char_boundary(MAX_SERVICE_LEN)].into()
}

/// Validates `options`, and names `variable` in any error. Only that variable may have been applied
/// since the options were last valid.
fn validate_variable(variable: &'static str, options: &Options) -> Result<(), Error> {
    options.validate().map_err(|error| match error {
        Error::Setting { problem, .. } => Error::setting(variable, problem),
        other => other,
    })
}

/// Returns the writer, or a disabled writer if creating it failed. Only the first failure in a
/// process causes a warning.
pub(crate) fn or_disabled<W>(writer: Result<W, Error>, disabled: fn() -> W) -> W {
    static FELL_BACK: WarnOnce = WarnOnce::new();
    writer.unwrap_or_else(|error| {
        FELL_BACK.warn(format_args!("telemetry is disabled: {error}"));
        disabled()
    })
}

fn parse_switch(text: &str) -> Result<bool, String> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "y" | "yes" | "true" | "on" => Ok(true),
        "0" | "n" | "no" | "false" | "off" => Ok(false),
        _ => Err(format!("{text:?} is not one of 1, yes, true, on, 0, no, false or off")),
    }
}

fn parse_number<T: std::str::FromStr>(text: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("{text:?} is not a whole number"))
}

fn parse_octal(text: &str) -> Result<u32, String> {
    u32::from_str_radix(text, 8).map_err(|_| format!("{text:?} is not an octal number such as 660"))
}

fn add_labels(mut options: Options, text: &str) -> Result<Options, String> {
    for pair in text.split(',').filter(|pair| !pair.trim().is_empty()) {
        let (key, value) = pair.split_once('=').ok_or(format!("{pair:?} is not KEY=VALUE"))?;
        options = options.label(key.trim(), value.trim());
    }
    Ok(options)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Mode;

    fn options(variables: &[(&str, &str)]) -> Result<Options, String> {
        let lookup = |wanted: &str| {
            variables.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value.into())
        };
        from_lookup(Options::new(), lookup).map_err(|error| error.to_string())
    }

    #[test]
    fn variables_set_their_options() {
        let options = options(&[
            ("RINGTAP_CAPACITY", "64"),
            ("RINGTAP_MODE", "Overwrite"),
            ("RINGTAP_BUDGET", "2MiB"),
            ("RINGTAP_PERMISSIONS", "0660"),
            ("RINGTAP_LABELS", "job=a=b, rank=0,"),
            ("RINGTAP_NAME", ""),
        ])
        .unwrap();
        assert_eq!((options.capacity, options.mode), (64, Mode::Overwrite));
        assert_eq!(
            (options.budget, options.permissions, options.name),
            (Some(2 << 20), 0o660, None)
        );
        assert_eq!(options.labels, [("job".into(), "a=b".into()), ("rank".into(), "0".into())]);
    }

    #[test]
    fn a_bad_value_names_its_variable() {
        for (variable, value) in [
            ("RINGTAP_ENABLE", "maybe"),
            ("RINGTAP_CAPACITY", "1000"),
            ("RINGTAP_CAPACITY", "-4"),
            ("RINGTAP_MODE", "block"),
            ("RINGTAP_BUDGET", "1.5G"),
            ("RINGTAP_BUDGET", "99999999999T"),
            ("RINGTAP_EVICT", "never"),
            ("RINGTAP_LABELS", "rank"),
            ("RINGTAP_LANES", "rows"),
            ("RINGTAP_LANE_ROWS", "0"),
            ("RINGTAP_MAX_LANES", "1025"),
            ("RINGTAP_TIMELINE_RECORDS", "1000"),
            ("RINGTAP_MAX_KERNELS", "20000"),
            ("RINGTAP_SAMPLE_RATIO", "NaN"),
            ("RINGTAP_SPAN_LOG", "4096"),
            ("RINGTAP_NAME", "a/b"),
        ] {
            let error = options(&[(variable, value)]).unwrap_err();
            assert!(
                error.starts_with(&format!("invalid {variable}: ")) && error.contains(value),
                "{error}"
            );
        }
    }

    #[test]
    fn the_off_switch_overrides_bad_values() {
        assert!(!options(&[("RINGTAP_ENABLE", "off"), ("RINGTAP_CAPACITY", "x")]).unwrap().enabled);
    }
}
