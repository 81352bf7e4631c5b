//! Converts metrics to OTLP requests.

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::metrics::v1::{self as proto, metric::Data, number_data_point};
use opentelemetry_proto::tonic::resource::v1::Resource;
use ringtap_model::text::non_finite_name;

use super::{Protocol, key_value, scope, to_json, with_defaults};
use crate::metrics::{Kind, Metric, Sample, Series, Snapshot};

/// Collectors refuse bodies of more than a few megabytes.
const MAX_POINTS_PER_REQUEST: usize = 2000;
const CUMULATIVE: i32 = proto::AggregationTemporality::Cumulative as i32;

/// Splits a snapshot into requests of at most [`MAX_POINTS_PER_REQUEST`] data points each.
pub(super) fn requests(
    snapshot: &Snapshot,
    resource: &[(String, String)],
) -> impl Iterator<Item = ExportMetricsServiceRequest> {
    let attributes = with_defaults(Vec::new(), resource);
    let attributes = with_defaults(attributes, &[("service.name", "ringtap")]);
    let families = snapshot.families.values();
    let mut parts = families
        .flat_map(|(metric, family)| {
            family.chunks(MAX_POINTS_PER_REQUEST).map(move |part| (metric, part))
        })
        .peekable();
    std::iter::from_fn(move || {
        let mut metrics = Vec::new();
        let mut points = 0;
        while let Some((metric, part)) =
            parts.next_if(|(_, part)| points + part.len() <= MAX_POINTS_PER_REQUEST)
        {
            points += part.len();
            metrics.push(convert(metric, part, snapshot.unix_ns));
        }
        let resource_metrics = proto::ResourceMetrics {
            resource: Some(Resource { attributes: attributes.clone(), ..Default::default() }),
            scope_metrics: vec![proto::ScopeMetrics {
                scope: scope(),
                metrics,
                ..Default::default()
            }],
            ..Default::default()
        };
        (points > 0)
            .then(|| ExportMetricsServiceRequest { resource_metrics: vec![resource_metrics] })
    })
}

/// Encodes one of the [`requests`].
pub(super) fn encode(protocol: Protocol, request: &ExportMetricsServiceRequest) -> Vec<u8> {
    if protocol != Protocol::Json {
        return protocol.encode(request);
    }
    // The generated serializer leaves out NaN and the infinities. OTLP's JSON has strings for them.
    let mut json = to_json(request);
    let scopes = request.resource_metrics.iter().flat_map(|resource| &resource.scope_metrics);
    for (index, metric) in scopes.flat_map(|scope| &scope.metrics).enumerate() {
        let Some(Data::Gauge(gauge)) = &metric.data else { continue };
        let points = format!("/resourceMetrics/0/scopeMetrics/0/metrics/{index}/gauge/dataPoints");
        for (index, point) in gauge.data_points.iter().enumerate() {
            if let Some(number_data_point::Value::AsDouble(number)) = point.value
                && let Some(name) = non_finite_name(number)
                && let Some(point) = json.pointer_mut(&format!("{points}/{index}"))
            {
                point["asDouble"] = name.into();
            }
        }
    }
    json.to_string().into()
}

fn convert(metric: &Metric, family: &[Series], now: u64) -> proto::Metric {
    let numbers = || family.iter().filter_map(|series| number_point(series, now)).collect();
    let data = match metric.kind {
        Kind::Gauge => Data::Gauge(proto::Gauge { data_points: numbers() }),
        Kind::Counter => Data::Sum(proto::Sum {
            data_points: numbers(),
            aggregation_temporality: CUMULATIVE,
            is_monotonic: true,
        }),
        Kind::Histogram => Data::Histogram(proto::Histogram {
            data_points: family.iter().filter_map(|series| histogram_point(series, now)).collect(),
            aggregation_temporality: CUMULATIVE,
        }),
    };
    proto::Metric {
        name: metric.name.into(),
        description: metric.help.into(),
        data: Some(data),
        ..Default::default()
    }
}

fn attributes(series: &Series) -> Vec<KeyValue> {
    series.labels().map(|(name, value)| key_value(name, &value.into())).collect()
}

fn number_point(series: &Series, now: u64) -> Option<proto::NumberDataPoint> {
    use number_data_point::Value::{AsDouble, AsInt};
    let value = match series.sample {
        Sample::Whole(whole) => whole.try_into().map_or(AsDouble(whole as f64), AsInt),
        Sample::Real(real) => AsDouble(real),
        Sample::Histogram { .. } => return None,
    };
    Some(proto::NumberDataPoint {
        attributes: attributes(series),
        start_time_unix_nano: series.origin.start_unix_ns,
        time_unix_nano: now,
        value: Some(value),
        ..Default::default()
    })
}

fn histogram_point(series: &Series, now: u64) -> Option<proto::HistogramDataPoint> {
    let Sample::Histogram { bounds, counts, sum } = &series.sample else { return None };
    Some(proto::HistogramDataPoint {
        attributes: attributes(series),
        start_time_unix_nano: series.origin.start_unix_ns,
        time_unix_nano: now,
        count: counts.iter().copied().fold(0, u64::saturating_add),
        sum: Some(*sum),
        bucket_counts: counts.to_vec(),
        explicit_bounds: bounds.to_vec(),
        ..Default::default()
    })
}
