//! The series whose labels give a ring's rank, job and run. The other series keep their released
//! labels, and a query joins them with this one.

use std::sync::Arc;

use ringtap_export::metrics::{Origin, Sample, Snapshot};
use ringtap_reader::Role;

use crate::labels;
use crate::names::RING_INFO;

/// How many series a ring's role has.
pub const SERIES: usize = 1;

/// All the labels of one ring's series.
pub struct Info(Arc<Origin>);

impl Info {
    /// Adds `role` to the labels of the ring's other series. What is not known is empty, which
    /// Prometheus treats as a missing label.
    pub fn new(role: &Role, origin: &Origin) -> Self {
        let text = |number: Option<u32>| number.map(|it| it.to_string()).unwrap_or_default();
        let own = [
            ("rank", text(role.rank)),
            ("child_of_rank", text(role.child_of_rank)),
            ("local_rank", text(role.local_rank)),
            ("world_size", text(role.world_size)),
            // Prometheus gives every series a `job` label of its own.
            ("job_id", role.job.clone()),
            ("run", role.run.clone()),
            ("attempt", text(role.known_attempt())),
            ("parent_pid", text(role.parent_pid)),
        ];
        let mut labels = origin.labels.clone();
        for (name, value) in own {
            labels = labels::making_way_for(name, &labels);
            labels.push((name.into(), value));
        }
        Self(Arc::new(Origin { labels, start_unix_ns: origin.start_unix_ns }))
    }

    pub fn report(&self, snapshot: &mut Snapshot) {
        snapshot.add(&RING_INFO, &self.0, &[], Sample::Whole(1));
    }
}
