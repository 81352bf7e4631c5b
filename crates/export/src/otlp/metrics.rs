//! Converts metrics to OTLP requests.

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::metrics::v1::{self as proto, metric::Data, number_data_point};
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;
use ringtap_model::text::non_finite_name;

use super::{Protocol, key_value, scope, to_json, with_defaults};
use crate::http::Item;
use crate::metrics::{Kind, Metric, Sample, Series, Snapshot};

const CUMULATIVE: i32 = proto::AggregationTemporality::Cumulative as i32;

/// One series, with the metric that it belongs to.
pub(super) struct Point<'a> {
    metric: &'a Metric,
    series: &'a Series,
}

impl Item for Point<'_> {
    const PLURAL: &'static str = "data points";
    const MAX_PER_REQUEST: usize = 2000;

    fn weight(&self) -> usize {
        const TIMES_AND_VALUE: usize = 32;
        const LABEL_FRAMING: usize = 8;
        const BUCKET: usize = 16;
        let buckets = match &self.series.sample {
            Sample::Histogram { counts, .. } => counts.len(),
            _ => 0,
        };
        let labels = self.series.labels();
        let labels = labels.map(|(name, value)| LABEL_FRAMING + name.len() + value.len());
        TIMES_AND_VALUE + BUCKET * buckets + labels.sum::<usize>()
    }
}

/// Returns a snapshot's series, with those of each metric together.
pub(super) fn points(snapshot: &Snapshot) -> impl Iterator<Item = Point<'_>> {
    let families = snapshot.families.values();
    families.flat_map(|(metric, family)| family.iter().map(move |series| Point { metric, series }))
}

/// Returns the body of one request.
pub(super) fn encode(
    protocol: Protocol,
    points: &[Point],
    now: u64,
    resource: &[(String, String)],
) -> Vec<u8> {
    let families = points.chunk_by(|a, b| a.metric.name == b.metric.name);
    let metrics = families.map(|family| convert(family[0].metric, family, now)).collect();
    let attributes = with_defaults(Vec::new(), resource);
    let attributes = with_defaults(attributes, &[("service.name", "ringtap")]);
    let resource_metrics = vec![proto::ResourceMetrics {
        resource: Some(Resource { attributes, ..Default::default() }),
        scope_metrics: vec![proto::ScopeMetrics { scope: scope(), metrics, ..Default::default() }],
        ..Default::default()
    }];
    let request = ExportMetricsServiceRequest { resource_metrics };
    if protocol != Protocol::Json {
        return request.encode_to_vec();
    }
    let mut json = to_json(&request);
    let scope = &request.resource_metrics[0].scope_metrics[0];
    let written = &mut json["resourceMetrics"][0]["scopeMetrics"][0]["metrics"];
    for (index, metric) in scope.metrics.iter().enumerate() {
        restore_non_finite(metric, &mut written[index]);
    }
    json.to_string().into()
}

/// The generated serializer leaves out NaN and the infinities. OTLP's JSON has strings for them.
fn restore_non_finite(metric: &proto::Metric, json: &mut serde_json::Value) {
    let double = |point: &proto::NumberDataPoint| match point.value {
        Some(number_data_point::Value::AsDouble(number)) => Some(number),
        _ => None,
    };
    let (kind, field, numbers): (_, _, Vec<_>) = match &metric.data {
        Some(Data::Gauge(gauge)) => {
            ("gauge", "asDouble", gauge.data_points.iter().map(double).collect())
        }
        Some(Data::Sum(sum)) => ("sum", "asDouble", sum.data_points.iter().map(double).collect()),
        Some(Data::Histogram(histogram)) => {
            ("histogram", "sum", histogram.data_points.iter().map(|point| point.sum).collect())
        }
        _ => return,
    };
    for (index, number) in numbers.into_iter().enumerate() {
        if let Some(name) = number.and_then(non_finite_name) {
            json[kind]["dataPoints"][index][field] = name.into();
        }
    }
}

fn convert(metric: &Metric, family: &[Point], now: u64) -> proto::Metric {
    let family = || family.iter().map(|point| point.series);
    let numbers = || family().filter_map(|series| number_point(series, now)).collect();
    let data = match metric.kind {
        Kind::Gauge => Data::Gauge(proto::Gauge { data_points: numbers() }),
        Kind::Counter => Data::Sum(proto::Sum {
            data_points: numbers(),
            aggregation_temporality: CUMULATIVE,
            is_monotonic: true,
        }),
        Kind::Histogram => Data::Histogram(proto::Histogram {
            data_points: family().filter_map(|series| histogram_point(series, now)).collect(),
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
