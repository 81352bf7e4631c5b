//! Sends spans and metrics to servers that limit sizes, refuse, or go down.

mod replies;
mod server;
mod sizes;

use std::sync::Arc;
use std::time::Duration;

use ringtap_export::metrics::{Kind, Metric, Origin, Sample, Snapshot};
use ringtap_export::otlp::{Client, Settings, Signal};
use ringtap_export::{Cancellation, Error, Export, Format};
use ringtap_model::spans::{SpanRecord, Trace};
use server::Server;

/// Returns a client that doesn't retry.
fn client(server: &Server) -> Client {
    let mut settings = Settings::default();
    settings.set("ENDPOINT", server.url.clone());
    let mut client = settings.client(Signal::Traces).unwrap().unwrap();
    client.endpoint = client.endpoint.retry_for(Duration::ZERO).timeout(Duration::from_secs(120));
    client
}

/// Returns text that [`Server::items`] finds, with `padding` more bytes.
fn item(number: usize, padding: usize) -> String {
    format!("item-{number};{}", "x".repeat(padding))
}

fn spans(paddings: &[usize]) -> Vec<SpanRecord> {
    let span = |(number, &padding)| {
        let mut span = SpanRecord::default();
        span.attributes.push(("text".into(), item(number, padding).into()));
        span
    };
    paddings.iter().enumerate().map(span).collect()
}

fn snapshot(paddings: &[usize]) -> Snapshot {
    let metric = Metric { name: "depth", kind: Kind::Gauge, help: "" };
    let origin = Arc::<Origin>::default();
    let mut snapshot = Snapshot::at(1);
    for (number, &padding) in paddings.iter().enumerate() {
        snapshot.add(&metric, &origin, &[("text", item(number, padding).into())], Sample::Whole(1));
    }
    snapshot
}

fn export(format: Format, spans: Vec<SpanRecord>, server: &Server) -> Result<(), Error> {
    let traces = Trace::group(spans).into_iter().map(Arc::new).collect();
    Export::new(format, traces).send(&client(server).endpoint, &Cancellation::new())
}
