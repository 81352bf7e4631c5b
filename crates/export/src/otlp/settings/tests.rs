use super::*;

fn settings(options: &[(&str, &str)]) -> Settings {
    let values =
        options.iter().map(|(option, value)| (format!("{PREFIX}{option}"), value.to_string()));
    Settings { values: values.collect(), ..Settings::default() }
}

#[test]
fn only_the_general_endpoint_gets_a_path_and_a_flag_overrides_both() {
    let mut settings = settings(&[
        ("ENDPOINT", "http://me:secret@a:1/base/?key=k"),
        ("TRACES_ENDPOINT", "https://b/own"),
    ]);
    let urls = |settings: &Settings| {
        [Signal::Metrics, Signal::Traces]
            .map(|signal| settings.client(signal).unwrap().unwrap().endpoint.to_string())
    };
    assert_eq!(urls(&settings), ["http://a:1/base/v1/metrics", "https://b/own"]);
    settings.set("ENDPOINT", "http://c".into());
    assert_eq!(urls(&settings), ["http://c/v1/metrics", "http://c/v1/traces"]);
    settings.values.insert("OTEL_TRACES_EXPORTER".into(), "none".into());
    assert!(settings.client(Signal::Traces).unwrap().is_none());
}

#[test]
fn a_bad_value_is_named_and_a_header_is_never_quoted() {
    for (option, value, message) in [
        ("PROTOCOL", "grpc", "OTEL_EXPORTER_OTLP_PROTOCOL: \"grpc\" is neither"),
        ("METRICS_TIMEOUT", "5s", "OTEL_EXPORTER_OTLP_METRICS_TIMEOUT: \"5s\" is not a number"),
        ("COMPRESSION", "zstd", "neither gzip nor none"),
        ("METRICS_ENDPOINT", "localhost:4318", "expected a URL"),
        ("HEADERS", "a=b,secret", "entry 2 is not KEY=VALUE"),
        ("HEADERS", "a=secret%0A", "a character that HTTP forbids"),
    ] {
        let error = settings(&[("ENDPOINT", "http://a"), (option, value)])
            .client(Signal::Metrics)
            .unwrap_err()
            .to_string();
        assert!(error.contains(message) && !error.contains("secret"), "{error}");
    }
}

#[test]
fn lenient_settings_name_a_bad_variable_and_go_on() {
    for (name, value) in [
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "grpc://me:secret@jaeger:4317"),
        ("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", "secret:4317"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "-1"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "/dev/null/missing.pem"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "/dev/null"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "a=b,secret"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "a=secret%0A"),
        ("OTEL_RESOURCE_ATTRIBUTES", "secret"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "0"),
        ("OTEL_SDK_DISABLED", "1"),
    ] {
        let mut settings = settings(&[("ENDPOINT", "http://a")]).lenient();
        settings.values.insert(name.into(), value.into());
        for signal in [Signal::Metrics, Signal::Traces] {
            let client = settings.client(signal).unwrap().unwrap();
            assert!(client.endpoint.to_string().starts_with("http://a/v1/"));
        }
        assert_eq!(settings.metric_interval().unwrap(), None);
        let [warning] = &settings.warnings()[..] else { panic!("{:?}", settings.warnings()) };
        assert!(warning.contains(name) && !warning.contains("secret"), "{warning}");
    }
}

#[test]
fn lenient_settings_are_strict_with_what_was_set() {
    for (option, value) in
        [("ENDPOINT", "grpc://a"), ("HEADERS", "a b=c"), ("CERTIFICATE", "/dev/null")]
    {
        let mut settings = settings(&[("ENDPOINT", "http://a")]).lenient();
        settings.set(option, value.into());
        assert!(settings.client(Signal::Traces).is_err(), "{option}");
    }
}

#[test]
fn values_ignore_case_and_a_timeout_of_zero_is_none() {
    let settings = settings(&[
        ("ENDPOINT", "HTTP://a"),
        ("PROTOCOL", "HTTP/JSON"),
        ("COMPRESSION", "GZip"),
        ("TIMEOUT", "0"),
    ]);
    let client = settings.client(Signal::Traces).unwrap().unwrap();
    assert_eq!(client.protocol, Protocol::Json);
    assert_eq!(client.endpoint.request_timeout(), Endpoint::LONGEST_TIMEOUT);
}

#[test]
fn a_signal_is_pushed_only_if_its_exporters_include_otlp() {
    for (exporters, is_on, warnings) in
        [("OTLP", true, 0), ("console, otlp", true, 0), ("None", false, 0), ("zipkin", false, 1)]
    {
        let mut settings = settings(&[("ENDPOINT", "http://a")]).lenient();
        settings.values.insert("OTEL_TRACES_EXPORTER".into(), exporters.into());
        assert_eq!(settings.client(Signal::Traces).unwrap().is_some(), is_on, "{exporters}");
        assert!(settings.client(Signal::Metrics).unwrap().is_some());
        assert_eq!(settings.warnings().len(), warnings);
    }
}

#[test]
fn an_endpoint_needs_no_valid_protocol_or_resource() {
    let mut settings = settings(&[("PROTOCOL", "grpc")]);
    settings.values.insert("OTEL_RESOURCE_ATTRIBUTES".into(), "bad".into());
    assert!(settings.endpoint(Signal::Traces, "http://a").is_ok());
}

#[test]
fn the_headers_of_an_ignored_endpoint_go_to_no_other() {
    let options = [
        ("ENDPOINT", "http://a"),
        ("HEADERS", "general=1"),
        ("TRACES_ENDPOINT", "grpc://vendor"),
        ("TRACES_HEADERS", "key=secret"),
    ];
    let settings = settings(&options).lenient();
    let endpoint = settings.client(Signal::Traces).unwrap().unwrap().endpoint;
    assert_eq!(endpoint.quote(b"secret 1"), "secret *");
    assert_eq!(settings.warnings().len(), 2, "{:?}", settings.warnings());
}

#[test]
fn a_variable_that_turns_off_what_a_flag_asked_for_is_named() {
    for (name, value) in [("OTEL_SDK_DISABLED", "TRUE"), ("OTEL_TRACES_EXPORTER", "none")] {
        let mut settings = Settings::default().lenient();
        settings.values.insert(name.into(), value.into());
        settings.set("ENDPOINT", "http://a".into());
        assert!(settings.client(Signal::Traces).unwrap().is_none());
        assert!(settings.warnings()[0].starts_with(name));
    }
}
