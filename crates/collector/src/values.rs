//! The series of one ring's values, each of which is the value's latest reading.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringtap_export::metrics::{Origin, Sample, Snapshot};
use ringtap_reader::Reading;

use crate::labels;
use crate::names::VALUE;

/// The label that holds a value's name. A writer may have a label of this name too, which keeps the
/// name in every other metric.
const LABEL: &str = "name";

/// Each value's latest reading and its time, by the value's name.
#[derive(Default)]
pub struct Values(BTreeMap<Arc<str>, (f64, u64)>);

impl Values {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// Stores a reading, and returns whether it is a new one.
    pub fn set(&mut self, reading: Reading) -> bool {
        let previous = self.0.insert(reading.name.into(), (reading.value, reading.unix_ns));
        previous.is_none_or(|(_, unix_ns)| unix_ns != reading.unix_ns)
    }

    pub fn report(&self, snapshot: &mut Snapshot, origin: &Origin) {
        if self.0.is_empty() {
            return;
        }
        let labels = labels::making_way_for(LABEL, &origin.labels);
        let origin = Arc::new(Origin { labels, start_unix_ns: origin.start_unix_ns });
        for (name, &(value, _)) in &self.0 {
            snapshot.add(&VALUE, &origin, &[(LABEL, name.clone())], Sample::Real(value));
        }
    }
}
